"""Interrupted runs and shared folders. test_cluster.py resumes every kind of job."""

import errno
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tfpipe
from benchmarks.soak import soak
from tests import jobs, samples
from tests.jobs import assert_same_results
from tfpipe import files
from tfpipe.commands import evaluation
from tfpipe.errors import InputError
from tfpipe.store.claim import Claim
from tfpipe.store.progress import ProgressWriter, SavedProgress
from tfpipe.store.run_folder import RunFolder
from tfpipe.store.scores import Scores


@pytest.fixture(scope="module")
def whole(pets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    tfpipe.evaluate(**pets.options, views="identity", output_dir=folder)
    return folder


@pytest.fixture
def options(pets, tmp_path):
    output = tmp_path / "out"
    return {**pets.options, "views": "identity", "batch_size": 4, "output_dir": output}


def test_a_killed_process_resumes(pets, tmp_path):
    """The soak, once. It raises if the results differ."""
    flags = [*pets.flags, "--views=tests.job_views:slow", "--batch_size=1"]
    (line,) = soak(flags, tmp_path, kills=1, seed=1, most_workers=1)
    assert "the same result" in line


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
def test_two_jobs_with_the_same_work_both_succeed(options, whole, owner, name):
    with _while(owner, name, lambda: tfpipe.evaluate(**options)):
        assert tfpipe.evaluate(**options).examples == 60
    assert_same_results(options["output_dir"], whole)


@pytest.mark.parametrize(
    ("owner", "name", "cause"),
    [
        (evaluation._Evaluation, "take_folder", "holds another run"),
        (ProgressWriter, "add", "taken over"),
    ],
)
def test_a_job_leaves_the_folder_to_one_that_took_it(options, whole, owner, name, cause):
    with (
        _while(owner, name, lambda: tfpipe.evaluate(**options, overwrite=True)),
        pytest.raises(InputError, match=cause),
    ):
        tfpipe.evaluate(**options, merge="max", save_every=0)
    shutil.rmtree(options["output_dir"] / "parts", ignore_errors=True)
    assert_same_results(options["output_dir"], whole)


def test_an_overwritten_run_is_not_finished_until_it_ends(options, whole):
    shutil.copytree(whole, options["output_dir"])
    (options["output_dir"] / "parts").mkdir()
    (options["output_dir"] / "parts" / "mine.txt").write_text("not tfpipe's")
    jobs.interrupt({**options, "overwrite": True}, after=4)
    assert not (options["output_dir"] / "results.json").exists()
    assert (options["output_dir"] / "parts" / "mine.txt").exists()
