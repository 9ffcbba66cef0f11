"""A real Dask cluster on loopback."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor

import distributed
import numpy as np
import pytest

import tfpipe
from tests import jobs, samples
from tests.jobs import assert_same_results
from tests.workers import end, fewer_draws, fork, wait_until

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}

_blank_reports = pytest.fixture(jobs.blank_reports, scope="module", autouse=True)


def _work(scheduler):
    async def serve():
        own = {"nthreads": 1, "memory_limit": 0, "dashboard": False, "silence_logs": "ERROR"}
        async with distributed.Worker(scheduler, **own, **LOOPBACK) as worker:
            await worker.finished()

    asyncio.run(serve())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client, and each worker's process under its folder."""
    own = {"n_workers": 0, "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(**own, **LOOPBACK) as local:
        folders = [tmp_path_factory.mktemp("dask") for _ in range(2)]
        workers = {one: fork(_work, local.scheduler_address, folder=one) for one in folders}
        try:
            with distributed.Client(local, set_as_default=False) as client, fewer_draws():
                client.wait_for_workers(2, 240)
                yield client, workers
        finally:
            end(workers.values())


@pytest.mark.parametrize("job", ["models", "segmentation"])
def test_it_resumes_one_workers_run_to_its_result(cluster, pets, job):
    options, stopped, whole = jobs.prepared(job, pets)
    shutil.copytree(stopped, "out")
    results = tfpipe.evaluate(**options, output_dir="out", dask=cluster[0].scheduler.address)
    assert results.workers == 2
    assert_same_results("out", whole)


def test_a_worker_whose_view_acts_otherwise_is_refused(cluster, pets, monkeypatch):
    monkeypatch.setenv("DIMNESS", "3")
    with pytest.raises(tfpipe.InputError, match=r"The Dask worker on .* answers unlike"):
        tfpipe.evaluate(**pets.options, views="tests.job_views:dimmed", dask=cluster[0])


def test_the_faster_worker_does_more_and_a_killed_one_loses_nothing(cluster, pets, tmp_path):
    """The last test with this cluster. The model and the images are live."""
    client, workers = cluster
    data = np.tile(pets.images, (3, 1, 1, 1)), np.tile(pets.labels, 3)
    options = pets.options | {"model": pets.model, "data": data, "views": "tests.job_views:held"}
    fast, slow = workers
    for folder in workers:
        (folder / "hold").symlink_to(tmp_path / "out/run.json")  # From after the warm-up.
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(tfpipe.evaluate, **options, dask=client, output_dir="out", save_every=0)
        try:
            wait_until(lambda: run.done() or all(any(one.glob("held-*")) for one in workers))
            (fast / "hold").unlink()
            wait_until(lambda: run.done() or jobs.saved("out") == 180 - 32)
            assert not run.done(), run.result()
        finally:
            workers[slow].kill()
            (fast / "hold").unlink(missing_ok=True)
    found = [int(row["prediction"]) for row in samples.predictions(run.result())]
    assert found == np.tile(pets.probabilities().argmax(1), 3).tolist()
