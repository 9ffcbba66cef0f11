"""Several workers, as real processes, against one."""

import contextlib
import json
import re
import shutil
import signal

import numpy as np
import psutil
import pytest
import tensorflow as tf

import tfpipe
from tests import jobs, samples
from tests.jobs import as_flags, assert_same_results
from tests.workers import Workers, wait_until
from tfpipe import files
from tfpipe.errors import InputError
from tfpipe.host import has_fast_bfloat16


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    without_bfloat16 = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    started = Workers(tmp_path_factory.mktemp("workers"), [1, 2, 1], last_has=without_bfloat16)
    yield started
    started.close()


@pytest.fixture(scope="module")
def options_of(tmp_path_factory, pets):
    return jobs.make_jobs(tmp_path_factory.mktemp("jobs"), pets)


@pytest.mark.parametrize("job", ["models", "adaptive", "multilabel", "regression", "segmentation"])
def test_three_workers_resume_one_workers_run_to_its_result(workers, options_of, job, tmp_path):
    options = {**options_of[job], "output_dir": tmp_path / "three"}
    saved = jobs.interrupt(options, after=3)
    statuses, outputs, errors = workers.run(as_flags(options))
    alone = tfpipe.evaluate(**{**options, "output_dir": tmp_path / "one", "cache_dir": None})
    assert statuses == (3 if job == "models" else 0,) * 3, errors
    assert saved < alone.examples - 3
    assert f"Resuming: {saved} images" in errors[0]
    assert "Results are in" in outputs[0]
    assert outputs[1:] == errors[1:] == ("", "")
    assert_same_results(tmp_path / "three", tmp_path / "one")
    together = tfpipe.Results.load(tmp_path / "three")
    # A converted model from the cache needs no logical devices.
    assert (together.workers, len(together.devices)) == (3, 3 if job == "models" else 4)
    if job == "models":
        assert together.unreadable == 2
        cached = [np.load(path) for path in options["cache_dir"].glob("canvases-*/*.npy")]
        assert len(cached) == 3
        assert sum(map(len, cached)) == 58 - saved  # No worker read another's share.


def test_a_finished_run_of_fewer_images_than_workers_is_shown_or_redone(workers, pets, tmp_path):
    options = {**pets.options, "limit": 2, "views": "identity", "quiet": False}
    alone = tfpipe.evaluate(**options, output_dir=tmp_path / "one")
    output = shutil.copytree(alone.output_dir, tmp_path / "three")
    (output / "results.json").write_text(json.dumps({**alone.summary, "unreadable": 1}))
    flags = as_flags({**options, "output_dir": output})
    statuses, _, errors = workers.run(flags)
    assert statuses == (3, 3, 3)
    assert "finished before" in errors[0]
    shutil.copy(tmp_path / "one/results.json", output)
    assert workers.run([*flags, "--overwrite"])[0] == (0, 0, 0)
    assert_same_results(output, alone.output_dir)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--model=absent.keras", "absent.keras"), ("--seed=1", "other settings than the chief")],
)
def test_one_workers_wrong_input_ends_all(workers, pets, tmp_path, flag, cause):
    statuses, _, errors = workers.run([*pets.flags, f"--output_dir={tmp_path}"], {2: [flag]})
    assert statuses == (2, 2, 2)
    assert all(cause in error and error.count("\n") == 1 for error in errors)
    assert all(f"worker 2 ({workers.addresses[2]})" in error for error in errors[:2])
    assert not list(tmp_path.iterdir())


def test_unlike_workers_use_float32_and_need_a_shared_folder(workers, pets, tmp_path):
    flags = [*pets.flags, "--precision=auto", "--views=identity"]
    statuses, _, errors = workers.run([*flags, f"--output_dir={tmp_path}"])
    assert (statuses, tfpipe.Results.load(tmp_path).precision) == ((0, 0, 0), "float32")
    assert ("so all use float32" in errors[0]) == has_fast_bfloat16()
    # Each process has a ram:// of its own.
    statuses, _, errors = workers.run([*flags, "--output_dir=ram://out", "--worker_timeout=1"])
    assert statuses == (1, 1, 1)
    assert all("or does not share ram://out" in error for error in errors)


def test_live_functions_hide_no_difference_and_make_none(workers, pets):
    usual = {name: str(value) for name, value in pets.options.items()} | {"limit": 7}

    def run(**last):
        own = {rank: [json.dumps(usual | (last if rank == 2 else {}))] for rank in range(3)}
        return workers.run([], own, "python")[0]

    first, *others = run()
    assert others == [first, first]
    assert tfpipe.Results.load(first[0]).metrics == first[1]
    for change in ({"normalize": "signed"}, {"merge": "max"}):
        assert all("worker 2" in text and "other settings" in text for text in run(**change))


@pytest.mark.parametrize("name", ["analyze", "label", "study"])
def test_one_worker_writes_for_the_other_commands(workers, name, tmp_path):
    samples.tiny_project()
    function, options = samples.COMMANDS[name]
    paths = {k: tmp_path / v for k, v in options.items() if k == "model" or k.endswith("data")}
    flags = as_flags(options | paths | {"output_dir": tmp_path / "out", "overwrite": True})
    statuses, outputs, errors = workers.run(flags, command=function.replace("_", "-"))
    assert statuses == (0, 0, 0), errors
    assert list(map(bool, outputs)) == [True, False, False]
    assert [path.name.split("-")[1] for path in (tmp_path / "out").glob(".*")] == ["results"]


@contextlib.contextmanager
def _in_mid_run(workers, pets, folder):
    """Holds the workers at their first images, after the warm-up."""
    hold = workers.folder / "hold"
    hold.symlink_to(folder / "run.json")
    flags = [*pets.flags, "--views=tests.job_views:held", "--worker_timeout=10"]
    workers.start([*flags, f"--output_dir={folder}"])

    def are_held():
        assert not workers.has_ended(0), workers.outcome(0)
        return len(list(workers.folder.glob("held-*"))) == 3

    wait_until(are_held)
    try:
        yield
    finally:
        for path in [hold, *workers.folder.glob("held-*")]:
            path.unlink()


def test_no_worker_has_a_socket_and_one_that_is_stuck_is_named(workers, pets, tmp_path):
    with _in_mid_run(workers, pets, tmp_path):
        for process in workers.processes:
            assert psutil.Process(process.pid).net_connections("all") == []
        wait_until(
            lambda: any(
                "is stuck" in files.read(str(p)).decode() for p in tmp_path.glob("*-0.json")
            )
        )
    for status, _, error in map(workers.outcome, range(3)):
        assert status == 1
        assert re.search(r"worker . .* is stuck: it has scored nothing for 10 s", error)


def test_workers_name_one_that_is_stopped_frozen_killed_or_absent(workers, pets, tmp_path):
    """The last test with these workers."""
    chief, second, third = workers.processes
    with _in_mid_run(workers, pets, tmp_path / "stopped"):
        second.send_signal(signal.SIGTERM)
    statuses, _, errors = zip(*map(workers.outcome, range(3)), strict=True)
    assert statuses == (1, 143, 1)
    assert all(f"worker 1 ({workers.addresses[1]}) was stopped" in e for e in errors[::2])

    with _in_mid_run(workers, pets, tmp_path / "frozen"):
        chief.send_signal(signal.SIGSTOP)
    for status, _, error in map(workers.outcome, (1, 2)):
        assert status == 1
        assert re.search(r"worker 0 .* has not answered for 10 s", error)
    chief.send_signal(signal.SIGCONT)
    assert workers.outcome(0)[0] == 1

    with _in_mid_run(workers, pets, tmp_path / "killed"):
        third.kill()
    for cause in ("has not answered for 10 s", "did not start within 1 s"):
        for status, _, error in map(workers.outcome, (0, 1)):
            assert status == 1
            assert re.search(f"worker 2 .* {cause}", error)
        flags = [*pets.flags, "--worker_timeout=1", f"--output_dir={tmp_path}/killed"]
        workers.start(flags, ranks=(0, 1))


def test_a_data_set_is_not_shared(pets):
    stream = tf.data.Dataset.from_tensor_slices((pets.images, pets.labels))
    for options in ({"shard": "0/2"}, {"dask": object()}):
        with pytest.raises(InputError, match="cannot"):
            tfpipe.evaluate(pets.model, stream, **options)
