"""Interrupted runs and shared folders. test_cluster.py resumes other kinds of job."""

import errno
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tfpipe
from tests import jobs, samples
from tests.jobs import assert_same_results
from tests.workers import fork
from tfpipe import files
from tfpipe.cli.main import main
from tfpipe.commands import evaluation
from tfpipe.errors import InputError
from tfpipe.store.claim import Claim
from tfpipe.store.progress import ProgressWriter, SavedProgress
from tfpipe.store.run_folder import RunFolder
from tfpipe.store.scores import Scores

_blank_reports = pytest.fixture(jobs.blank_reports, scope="module", autouse=True)


@pytest.fixture(scope="module")
def whole(pets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume") / "whole"
    cache = folder.parent / "cache"
    tfpipe.evaluate(**pets.options, views="identity", output_dir=folder, cache_dir=cache)
    return folder


@pytest.fixture
def options(pets, tmp_path):
    output = tmp_path / "out"
    return {**pets.options, "views": "identity", "batch_size": 4, "output_dir": output}


@pytest.fixture
def cached(options, whole):
    """For quick runs, which need no model."""
    return options | {"cache_dir": whole.parent / "cache"}


def _signal_itself(flags, number, before):
    """The command line, until a file is about to get a name that starts with one of `before`."""
    replace, before = os.replace, list(before)

    def late(draft, path):
        if before and os.path.basename(path).startswith(before[0]) and before.pop(0) and not before:
            signal.raise_signal(number)
        replace(draft, path)

    os.replace, sys.argv = late, ["tfpipe", "evaluate", *flags]
    main()


def test_a_process_that_is_stopped_as_it_saves_and_killed_as_it_publishes_resumes(options, whole):
    flags = jobs.as_flags(options | {"save_every": 0})
    for number, before, status, saved in (
        (signal.SIGTERM, ["data-"] * 3, 143, 12),
        (signal.SIGKILL, ["results.json"], -signal.SIGKILL, 60),
    ):
        (process := fork(_signal_itself, flags, number, before)).join(240)
        assert (process.exitcode, jobs.saved("out")) == (status, saved)
    assert tfpipe.evaluate(**options).notes == ["Resuming: 60 images are scored already."]
    assert_same_results("out", whole)
    assert not list(Path("out").glob("*.draft"))


def test_no_wrong_bit_in_a_part_gives_wrong_scores():
    with ProgressWriter("parts", 30) as writer:
        writer.add(Scores({"index": np.arange(3), "label": np.array([7, 8, 9])}, ()))
    (part,) = Path("parts").iterdir()
    whole = part.read_bytes()
    for at, mask in itertools.product(range(len(whole)), (1, 128)):
        part.write_bytes(whole[:at] + bytes([whole[at] ^ mask]) + whole[at + 1 :])
        if len((saved := SavedProgress("parts")).index):
            assert saved.scores().shared["label"].tolist() == [7, 8, 9]


def test_a_full_disk_and_damaged_parts_lose_only_time(options, whole):
    write, written = files.write, []

    def filling(path, content):
        if path.endswith(".npz"):
            if len(written) == 4:
                raise OSError(errno.ENOSPC, "No space left on device")
            written.append(Path(path))
        write(path, content)

    with mock.patch.object(files, "write", filling), pytest.raises(OSError, match="No space left"):
        tfpipe.evaluate(**options, save_every=0)
    cut, flipped, repeated, _ = written
    cut.write_bytes(cut.read_bytes()[:-40])
    with np.load(flipped) as part:
        confidence = part["0/tta/confidence"].tobytes()
    flipped.write_bytes(flipped.read_bytes().replace(confidence, bytes(len(confidence))))
    shutil.copy(repeated, repeated.with_name(f"data-{'0' * 32}.npz"))
    # With --overwrite in its flagfile, a requeued job still goes on.
    results = tfpipe.evaluate(**{**options, "batch_size": 7}, overwrite=True)
    assert results.notes == ["Resuming: 8 images are scored already."]
    assert_same_results(options["output_dir"], whole)


def test_a_changed_run_is_never_mixed_in(options, pets, tmp_path):
    images = shutil.copytree(pets.folder, tmp_path / "images")
    options["data"] = images
    saved = jobs.interrupt(options, after=8)
    samples.small_model(seed=1).save(tmp_path / "model.keras")
    for change in ({"model": tmp_path / "model.keras"}, {"merge": "max"}, {"precision": "auto"}):
        with pytest.raises(InputError, match="holds another run"):
            tfpipe.evaluate(**{**options, **change})
    shutil.copy(images / pets.ids[1], images / pets.ids[0])
    with pytest.raises(InputError, match="holds another run"):
        tfpipe.evaluate(**options)
    assert jobs.saved(options["output_dir"]) == saved
    results = tfpipe.evaluate(**options, overwrite=True)
    first, second, *_ = samples.predictions(results)
    assert (results.notes, samples.Confidences([first])) == ([], samples.Confidences([second]))


def test_progress_in_another_precision_is_kept_apart(tmp_path):
    mixed, plain = (
        RunFolder(str(tmp_path), Claim("f" * 64, "evaluate", p)) for p in ("bfloat16", "float32")
    )
    notes = []
    mixed.take(notes.append)
    with ProgressWriter(mixed.progress, 30) as writer:
        writer.add(Scores({"index": np.arange(3)}, ()))
    plain.take(notes.append)
    assert notes == ["The progress in bfloat16 is not used for float32."]
    assert (len(SavedProgress(mixed.progress).index), len(SavedProgress(plain.progress).index)) == (
        3,
        0,
    )
    with pytest.raises(InputError, match="taken over"):
        mixed.check_still_ours()


def _while(owner, name, other_job):
    """Runs another job just before the first call of `owner.name`."""
    original, pending = getattr(owner, name), [other_job]

    def later(*arguments):
        while pending:
            pending.pop()()
        return original(*arguments)

    return mock.patch.object(owner, name, later)


@pytest.mark.parametrize(
    ("owner", "name"), [(ProgressWriter, "save_unreadable"), (evaluation, "publish")]
)
def test_two_jobs_with_the_same_work_both_succeed(cached, whole, owner, name):
    with _while(owner, name, lambda: tfpipe.evaluate(**cached)):
        assert tfpipe.evaluate(**cached).examples == 60
    assert_same_results("out", whole)


@pytest.mark.parametrize(
    ("owner", "name", "cause"),
    [
        (evaluation._Evaluation, "take_folder", "holds another run"),
        (ProgressWriter, "add", "taken over"),
    ],
)
def test_a_job_leaves_the_folder_to_one_that_took_it(cached, whole, owner, name, cause):
    with (
        _while(owner, name, lambda: tfpipe.evaluate(**cached, overwrite=True)),
        pytest.raises(InputError, match=cause),
    ):
        tfpipe.evaluate(**cached, merge="max", save_every=0)
    shutil.rmtree(Path("out/parts"), ignore_errors=True)
    assert_same_results("out", whole)


def test_an_overwritten_run_is_not_finished_until_it_ends(cached, whole):
    shutil.copytree(whole, "out")
    (Path("out/parts")).mkdir()
    (Path("out/parts/mine.txt")).write_text("not tfpipe's")
    jobs.interrupt({**cached, "overwrite": True}, after=4)
    assert not (Path("out/results.json")).exists()
    assert (Path("out/parts/mine.txt")).exists()
