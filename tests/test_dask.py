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
            for slowness in (3, 9)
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


def test_a_worker_whose_view_acts_otherwise_is_refused(cluster, pets, monkeypatch):
    monkeypatch.setenv("DIMNESS", "3")
    with pytest.raises(tfpipe.InputError, match=r"The Dask worker on .* answers unlike"):
        tfpipe.evaluate(**pets.options, views="tests.job_views:dimmed", dask=cluster[0])


def test_the_faster_worker_does_more_and_a_killed_one_loses_nothing(cluster, pets):
    """The last test with this cluster. The model and the images are live."""
    client, workers, folder = cluster
    data = np.tile(pets.images, (10, 1, 1, 1)), np.tile(pets.labels, 10)
    options = pets.options | {"model": pets.model, "data": data}

    expected = np.tile(pets.probabilities().argmax(1), 10).tolist()
    fast, slow = folder / "3", folder / "9"

    def run():
        results = tfpipe.evaluate(**options, views="tests.job_views:slow", dask=client)
        return [int(row["prediction"]) for row in samples.predictions(results)]

    assert run() == expected
    before = slow.stat().st_size
    assert fast.stat().st_size > 1.2 * before
    with ThreadPoolExecutor(1) as pool:
        again = pool.submit(run)
        wait_until(lambda: slow.stat().st_size > before + 40)  # Past its warm-up, and in a chunk.
        workers[1].kill()
        assert again.result() == expected
