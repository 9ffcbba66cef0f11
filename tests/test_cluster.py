"""Several workers, as real processes on loopback, against one."""

import contextlib
import json
import shutil
import signal
import socket

import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from benchmarks.processes import free_addresses, tf_config
from tests import jobs
from tests.jobs import as_flags, assert_same_results
from tests.workers import Workers, wait_until
from tfpipe.cluster import link
from tfpipe.cluster.spec import read_cluster_spec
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
    assert (together.workers, len(set(together.devices))) == (3, 4)
    if job == "models":
        assert together.unreadable == 2
        cached = [np.load(path) for path in options["cache_dir"].glob("*/*.npy")]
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


def test_unlike_workers_use_float32_and_need_a_shared_folder(workers, pets):
    # Each process has a ram:// of its own.
    flags = [*pets.flags, "--precision=auto", "--views=identity", "--output_dir=ram://out"]
    statuses, _, errors = workers.run(flags)
    assert statuses == (2, 2, 2)
    assert ("so all use float32" in errors[0]) == has_fast_bfloat16()
    assert all("cannot see what worker 1" in error and "-float32-" in error for error in errors)


@contextlib.contextmanager
def _in_mid_run(workers, pets, folder):
    """Holds the workers at their first images, after the warm-up."""
    hold = workers.folder / "hold"
    hold.symlink_to(folder / "parts")
    flags = [*pets.flags, "--views=tests.job_views:held", "--worker_timeout=2"]
    workers.start([*flags, f"--output_dir={folder}"])
    wait_until(lambda: len(list(folder.glob("parts/*/*.hello"))) == 3)
    yield
    hold.unlink()


def test_workers_name_one_that_is_stopped_frozen_or_killed(workers, pets, tmp_path):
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
        assert f"worker 0 ({workers.addresses[0]}) has not answered for 2 s" in error

    third.kill()
    third.wait()
    chief.send_signal(signal.SIGCONT)
    workers.start(pets.flags, ranks=(0, 1))
    workers.outcome(0)  # Of the run that the others gave up.
    for status, _, error in map(workers.outcome, (0, 1)):
        assert status == 1
        assert f"worker 2 ({workers.addresses[2]}) has died" in error


def test_a_worker_that_never_starts_is_named(monkeypatch):
    addresses = free_addresses(3)
    monkeypatch.setenv("TF_CONFIG", tf_config(addresses, 1))
    with socket.create_server(read_cluster_spec().workers[0].endpoint):
        with pytest.raises(link.WorkerLostError, match=rf"^worker 2 \({addresses[2]}\) did not"):
            link._call_roll(read_cluster_spec(), 0.2)
        monkeypatch.setenv("TF_CONFIG", tf_config(addresses, 0))
        with pytest.raises(InputError, match="cannot use its port"):
            link._call_roll(read_cluster_spec(), 0.2)


def test_what_workers_cannot_do_is_refused_before_they_join(pets, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", tf_config(free_addresses(2), 0))
    stream = tf.data.Dataset.from_tensor_slices((pets.images, pets.labels))
    with pytest.raises(InputError, match="cannot share"):
        tfpipe.evaluate(pets.model, stream)
    with pytest.raises(InputError, match="at the start of the program"):
        tfpipe.evaluate(**pets.options)
