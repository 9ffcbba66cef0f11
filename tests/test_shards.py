"""Shards that run at different times, against one whole run."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

import tfpipe
from tests import jobs
from tests.jobs import as_flags, assert_same_results
from tfpipe.cli.main import execute
from tfpipe.cluster.shards import turn_to_publish
from tfpipe.engine.devices import Devices
from tfpipe.errors import InputError
from tfpipe.store.run_folder import Claim, RunFolder


@pytest.mark.parametrize(("job", "order"), [("models", [1, 0]), ("segmentation", [2, 0, 2, 1])])
def test_the_shard_that_completes_the_run_publishes_it(pets, tmp_path, job, order):
    options = jobs.make_jobs(tmp_path, pets)[job] | {"views": "identity", "output_dir": "out"}
    for number in order:
        assert not Path("out/results.json").exists()
        status = execute(["evaluate", *as_flags(options), f"--shard={number}/{max(order) + 1}"])
        assert status == (3 if job == "models" and number == order[-1] else 0)
    assert_same_results("out", tfpipe.evaluate(**options | {"output_dir": "whole"}).output_dir)
    assert not Path("out/parts").exists()


def test_other_work_is_refused_and_a_retry_after_the_end_loses_nothing(pets):
    options = pets.options | {"views": "identity", "output_dir": "out"}
    assert tfpipe.evaluate(**options, shard="0/2") is None
    with pytest.raises(InputError, match="holds another run"):
        tfpipe.evaluate(**options, shard="1/2", merge="max")
    first = tfpipe.evaluate(**options, shard=(1, 2))
    assert (first.examples, first.workers) == (60, 2)
    assert tfpipe.evaluate(**options, shard="0/2") == first
    assert tfpipe.evaluate(**options, shard="0/2", overwrite=True) is None
    assert tfpipe.Results.load("out") == first
    again = tfpipe.evaluate(**options, shard="1/2", overwrite=True)
    assert (again.metrics, again.timing == first.timing) == (first.metrics, False)


def test_shards_on_unlike_machines_are_never_mixed(pets):
    def shard(folder, which, suits):
        with mock.patch.object(Devices, "best_precision", return_value=suits):
            options = {"precision": "auto", "views": "identity", "output_dir": folder}
            return tfpipe.evaluate(**pets.options | options, shard=which)

    shard("a", "0/2", "float32")
    assert shard("a", "1/2", "bfloat16").precision == "float32"
    shard("b", "0/2", "bfloat16")
    with pytest.raises(InputError, match="Run all with --precision=float32"):
        shard("b", "1/2", "float32")


def test_one_shard_at_a_time_has_the_turn_and_a_killed_one_loses_it(tmp_path):
    folder, inside = RunFolder(str(tmp_path), Claim("f" * 64)), threading.Lock()

    def publish(number):
        with turn_to_publish(folder, (number, 4), 60):
            assert inside.acquire(blocking=False)
            time.sleep(0.05)
            inside.release()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(publish, range(4)))
    with turn_to_publish(folder, (0, 4), 60), turn_to_publish(folder, (1, 4), 0):
        assert len(list(Path(folder.progress).iterdir())) == 2


@pytest.mark.parametrize("shard", ["2/2", "1", "-1/2", "a/b", "/4"])
def test_a_wrong_shard_is_refused(shard, capsys):
    assert execute(["evaluate", f"--shard={shard}"]) == 2
    assert "I from 0 to N - 1" in capsys.readouterr().err
