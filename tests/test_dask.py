"""A real Dask cluster on loopback, whose second worker is three times slower."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import distributed
import numpy as np
import pytest

import tfpipe
from tests import jobs, samples
from tests.jobs import assert_same_results
from tests.workers import wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, here = tmp_path_factory.mktemp("dask"), "127.0.0.1"
    with distributed.LocalCluster(n_workers=0, host=here, dashboard_address=f"{here}:0") as local:
        start = [sys.executable, "-m", "dask", "worker", local.scheduler_address, "--no-nanny"]
        start += ["--nthreads=1", f"--host={here}", f"--dashboard-address={here}:0"]
        own = {"PYTHONPATH": str(samples.ROOT)}
        workers = [
            subprocess.Popen(
                [*start, "--no-dashboard", "--memory-limit=0"],
                env=os.environ | own | {"SLOWNESS": f"{slowness}", "MARKS": f"{folder}/{slowness}"},
                cwd=folder,
                stderr=subprocess.DEVNULL,
            )
            for slowness in (30, 90)
        ]
        try:
            with distributed.Client(local, set_as_default=False) as client:
                client.wait_for_workers(2, 240)
                yield client, workers, folder
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.parametrize("job", ["models", "segmentation"])
def test_it_resumes_one_workers_run_to_its_result(cluster, pets, tmp_path, job):
    options = jobs.make_jobs(tmp_path, pets)[job] | {"output_dir": "dask", "views": "identity"}
    jobs.interrupt(options, after=3)
    assert tfpipe.evaluate(**options, dask=cluster[0].scheduler.address).workers == 2
    assert_same_results("dask", tfpipe.evaluate(**options | {"output_dir": "one"}).output_dir)


def test_the_faster_worker_does_more_and_a_killed_one_loses_nothing(cluster, pets):
    """The last test with this cluster. The model and the images are live."""
    client, workers, folder = cluster
    data = np.tile(pets.images, (40, 1, 1, 1)), np.tile(pets.labels, 40)
    options = pets.options | {"model": pets.model, "data": data}

    def marks(slowness):
        return (folder / str(slowness)).stat().st_size if (folder / str(slowness)).exists() else 0

    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(tfpipe.evaluate, **options, views="tests.job_views:slow", dask=client)
        wait_until(lambda: run.done() or marks(30) + marks(90) > 1200)
        assert not run.done(), run.result()
        assert marks(30) > 1.5 * marks(90)
        workers[1].kill()
        found = samples.predictions(run.result())
    expected = np.tile(pets.probabilities().argmax(1), 40)
    assert [int(row["prediction"]) for row in found] == expected.tolist()
