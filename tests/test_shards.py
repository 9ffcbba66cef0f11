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
from tfpipe import files
from tfpipe.cli.main import execute
from tfpipe.cluster.turn import turn_in
from tfpipe.engine.devices import Devices
from tfpipe.errors import InputError
from tfpipe.store.progress import ProgressWriter
from tfpipe.store.run_folder import RunFolder

_blank_reports = pytest.fixture(jobs.blank_reports, scope="module", autouse=True)


@pytest.fixture(scope="module")
def options(pets, tmp_path_factory):
    """Most runs are quick, as they find the model's outputs in the cache."""
    cache = tmp_path_factory.mktemp("cache")
    return pets.options | {"views": "identity", "output_dir": "out", "cache_dir": cache}


def test_the_shard_that_completes_the_run_publishes_it(pets):
    options, _, whole = jobs.prepared("models", pets)
    for number, status in ((1, 0), (0, 3)):
        assert not Path("out/results.json").exists()
        flags = as_flags(options | {"output_dir": "out", "shard": f"{number}/2"})
        assert execute(["evaluate", *flags]) == status
    assert_same_results("out", whole)
    assert not Path("out/parts").exists()


def test_other_work_is_refused_and_a_retry_after_the_end_loses_nothing(options):
    assert tfpipe.evaluate(**options, shard="0/2") is None
    assert tfpipe.evaluate(**options, shard="0/2") is None
    with pytest.raises(InputError, match="holds another run"):
        tfpipe.evaluate(**options, shard="1/2", merge="max")
    first = tfpipe.evaluate(**options, shard=(1, 2))
    assert (first.examples, first.workers) == (60, 2)
    assert tfpipe.evaluate(**options, shard="0/2") == first
    assert tfpipe.evaluate(**options, shard="0/2", overwrite=True) is None
    assert tfpipe.Results.load("out") == first
    again = tfpipe.evaluate(**options, shard="1/2", overwrite=True)
    assert again.metrics == pytest.approx(first.metrics, abs=1e-6)
    assert again.timing != first.timing


def test_shards_on_unlike_machines_are_never_mixed(options):
    def shard(folder, which, suits):
        with mock.patch.object(Devices, "fast_precisions", return_value=[suits]):
            own = {"precision": "auto", "output_dir": folder, "cache_dir": None}
            return tfpipe.evaluate(**options | own, shard=which)

    shard("a", "0/2", "float32")
    assert shard("a", "1/2", "bfloat16").precision == "float32"
    shard("out", "0/2", "bfloat16")
    with pytest.raises(InputError, match="Run all again with --precision=float32 --overwrite"):
        shard("out", "1/2", "float32")
    assert tfpipe.evaluate(**options, overwrite=True, shard="1/2") is None
    assert tfpipe.evaluate(**options, overwrite=True, shard="0/2").precision == "float32"


def test_what_shards_have_repeated_is_kept_by_a_look_and_by_a_whole_run(options):
    """The first run's publisher is killed before it tidies up."""
    with mock.patch.object(RunFolder, "close", RunFolder.finished):
        first = tfpipe.evaluate(**options)
    (mark := Path("out/.tfpipe-turn-7.json")).touch()
    assert tfpipe.evaluate(**options, shard="0/2", overwrite=True) is None
    assert tfpipe.evaluate(**options) == first
    again = tfpipe.evaluate(**options, overwrite=True)
    assert again.notes == ["Resuming: 30 images are scored already."]
    assert again.metrics == pytest.approx(first.metrics, abs=1e-6)
    assert not Path("out/parts").exists()
    assert not mark.exists()


def test_a_view_that_acts_otherwise_is_refused_or_starts_all_again(options, monkeypatch):
    options = options | {"views": "tests.job_views:dimmed"}
    assert tfpipe.evaluate(**options, shard="0/2") is None
    monkeypatch.setenv("DIMNESS", "3")
    with pytest.raises(InputError, match="not what other shards had"):
        tfpipe.evaluate(**options, shard="1/2")
    assert tfpipe.evaluate(**options, shard="1/2", overwrite=True) is None
    first = tfpipe.evaluate(**options, shard="0/2")
    assert first.examples == 60
    # A repeat that loses its progress does not show the results that it kept.
    monkeypatch.setattr(ProgressWriter, "_write", lambda *_: None)
    with pytest.raises(InputError, match="Progress went missing"):
        tfpipe.evaluate(**options)
    assert tfpipe.Results.load("out") == first


def test_shards_that_run_together_publish_and_analyse_once(options):
    def shard(number):
        return tfpipe.analyze(**options | {"views": "flip"}, shard=(number, 3))

    real = RunFolder.publish
    with (
        mock.patch.object(RunFolder, "publish", autospec=True, side_effect=real) as publish,
        ThreadPoolExecutor(3) as threads,
    ):
        found = list(filter(None, threads.map(shard, range(3))))
    assert found == [tfpipe.Results.load("out")] * len(found) != []
    assert [call.args[0].claim.command for call in publish.mock_calls] == ["evaluate", "analyze"]


def test_a_shard_under_srun_prints_whatever_its_rank(options, monkeypatch, capsys):
    for name, value in {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1"}.items():
        monkeypatch.setenv(name, value)
    assert execute(["evaluate", *as_flags(options), "--shard=0/1"]) == 0
    assert "Results are in" in capsys.readouterr().out


def test_one_shard_at_a_time_has_the_turn_on_a_slow_store(tmp_path, monkeypatch):
    inside, entries = threading.Lock(), files.entries
    monkeypatch.setattr(files, "entries", lambda folder: time.sleep(0.02) or entries(folder))
    (tmp_path / ".tfpipe-turn-killed.json").write_text('"its last beat"')

    def publish(number):
        with turn_in(str(tmp_path), number, 1, print):
            assert inside.acquire(blocking=False)
            time.sleep(0.01 if number else 1.5)  # Even for longer than the timeout.
            inside.release()

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(publish, range(16)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shard", ["2/2", "1", "-1/2", "a/b", "/4"])
def test_a_wrong_shard_is_refused(shard, capsys):
    assert execute(["evaluate", f"--shard={shard}"]) == 2
    assert "I from 0 to N - 1" in capsys.readouterr().err
