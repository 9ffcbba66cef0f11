"""Two workers, as real processes, against one. test_worker_failures.py loses some."""

import json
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
from tfpipe.cluster.workers import Cluster
from tfpipe.errors import InputError
from tfpipe.host import has_fast_bfloat16

_blank_reports = pytest.fixture(jobs.blank_reports, scope="module", autouse=True)


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    without_bfloat16 = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    started = Workers(tmp_path_factory.mktemp("workers"), [1, 2], last_has=without_bfloat16)
    yield started
    started.close()


@pytest.mark.parametrize("job", ["models", "adaptive", "segmentation"])
def test_they_resume_one_workers_run_to_its_result(workers, pets, job, tmp_path):
    options, stopped, whole = jobs.prepared(job, pets)
    output, saved = shutil.copytree(stopped, tmp_path / "out"), jobs.saved(stopped)
    cache = {"cache_dir": tmp_path / "cache"} if job == "models" else {}
    statuses, outputs, errors = workers.run(as_flags(options | cache | {"output_dir": output}))
    assert statuses == (3 if job == "models" else 0,) * 2, errors
    assert f"Resuming: {saved} images" in errors[0]
    assert "Results are in" in outputs[0]
    assert outputs[1] == errors[1] == ""
    assert_same_results(output, whole)
    together = tfpipe.Results.load(output)
    assert saved < together.examples - 3
    assert (together.workers, len(together.devices)) == (2, 3)
    if job == "models":
        assert together.unreadable == 2
        cached = [np.load(path) for path in tmp_path.glob("cache/canvases-*/*.npy")]
        assert len(cached) == 2
        assert sum(map(len, cached)) == 58 - saved  # No worker read another's share.


def test_unlike_workers_use_float32(workers, pets, tmp_path):
    flags = [*pets.flags, "--precision=auto", "--views=identity", f"--output_dir={tmp_path}"]
    statuses, _, errors = workers.run(flags)
    assert (statuses, tfpipe.Results.load(tmp_path).precision) == ((0, 0), "float32")
    assert ("so all use float32" in errors[0]) == has_fast_bfloat16()


def test_a_run_of_fewer_images_than_workers_ends_and_is_shown_again(workers, pets, tmp_path):
    flags = [*pets.flags, "--views=identity", "--limit=1", f"--output_dir={tmp_path}"]
    assert workers.run(flags)[0] == (0, 0)
    results = tfpipe.Results.load(tmp_path)
    assert results.examples == 1
    (tmp_path / "results.json").write_text(json.dumps({**results.summary, "unreadable": 1}))
    statuses, _, errors = workers.run(flags)
    assert statuses == (3, 3)
    assert "finished before" in errors[0]


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--model=absent.keras", "absent.keras"), ("--seed=1", "other settings than the chief")],
)
def test_one_workers_wrong_input_ends_all(workers, pets, tmp_path, flag, cause):
    statuses, _, errors = workers.run([*pets.flags, f"--output_dir={tmp_path}"], {1: [flag]})
    assert statuses == (2, 2)
    assert all(cause in error and error.count("\n") == 1 for error in errors)
    assert f"worker 1 ({workers.addresses[1]})" in errors[0]
    assert not list(tmp_path.iterdir())


def test_workers_need_a_shared_folder(workers, pets):
    """Each process has a ram:// of its own."""
    statuses, _, errors = workers.run([*pets.flags, "--output_dir=ram://out", "--worker_timeout=1"])
    assert statuses == (1, 1)
    assert all("or does not share ram://out" in error for error in errors)


def _with_a_live_function(options, changes=()):
    """It is given in both ways."""
    functions = {"same": lambda image: image}
    try:
        views = {"views": ["same", functions["same"]], "functions": functions}
        results = tfpipe.evaluate(**options | views | dict(changes), limit=7)
    except InputError as error:
        return str(error)
    return [results.output_dir, results.metrics]


def test_live_functions_hide_no_difference_and_make_none(workers, pets):
    first, second = workers.run([pets.options], command=_with_a_live_function)[0]
    assert first == second
    assert tfpipe.Results.load(first[0]).metrics == first[1]
    refusals = workers.run([pets.options], {1: [{"normalize": "signed"}]}, _with_a_live_function)[0]
    assert all("worker 1" in text and "other settings" in text for text in refusals)


def _flags_of(name, folder):
    samples.tiny_project()
    options = samples.COMMANDS[name][1]
    paths = {k: folder / v for k, v in options.items() if k == "model" or k.endswith("data")}
    return as_flags(options | paths | {"output_dir": folder / "out", "overwrite": True})


@pytest.mark.parametrize(("name", "command"), [("analyze", "analyze"), ("label", "pseudo-label")])
def test_one_worker_writes_for_the_other_commands(workers, name, command, tmp_path):
    statuses, outputs, errors = workers.run(_flags_of(name, tmp_path), command=command)
    assert statuses == (0, 0), errors
    assert list(map(bool, outputs)) == [True, False]
    assert [path.name.split("-")[1] for path in (tmp_path / "out").glob(".*")] == ["results"]


def test_a_studys_workers_meet_before_the_chief_trains(workers, tmp_path):
    statuses, _, errors = workers.run(_flags_of("study", tmp_path), {1: ["--steps=2"]}, "study")
    assert statuses == (2, 2)
    assert all("other settings than the chief" in error for error in errors)


def test_no_worker_has_a_socket_and_one_that_is_stopped_is_named(workers, pets, tmp_path):
    (hold := workers.folder / "hold").symlink_to(tmp_path / "run.json")  # From after the warm-up.
    workers.start([*pets.flags, "--views=tests.job_views:held", f"--output_dir={tmp_path}"])
    try:
        wait_until(lambda: workers.has_ended(0) or len(list(workers.folder.glob("held-*"))) == 2)
        for process in workers.processes:
            assert psutil.Process(process.pid).net_connections("all") == []
        workers.send_signal(1, signal.SIGTERM)
    finally:
        hold.unlink()
    statuses, _, errors = workers.outcomes()
    assert statuses == (1, 143)
    assert f"worker 1 ({workers.addresses[1]}) was stopped" in errors[0]


def test_a_worker_tells_its_count_and_hears_of_failures_while_it_scores(pets, monkeypatch):
    def check(cluster, scored):
        if scored >= 8:
            raise OSError("Another has failed.")

    monkeypatch.setattr(Cluster, "check", check)
    with pytest.raises(OSError, match="Another has failed"):
        tfpipe.evaluate(**pets.options, views="identity", batch_size=4, output_dir="out")
    assert jobs.saved("out") == 8


def test_a_data_set_is_not_shared(pets):
    stream = tf.data.Dataset.from_tensor_slices((pets.images, pets.labels))
    for options in ({"shard": "0/2"}, {"dask": object()}):
        with pytest.raises(InputError, match="cannot"):
            tfpipe.evaluate(pets.model, stream, **options)
