"""A user's own view or model may change between runs, where no digest sees it."""

import importlib
import os
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfpipe
from tests import jobs, samples
from tests.samples import COMMANDS, run_into
from tfpipe.cli.main import execute
from tfpipe.store.run_folder import RunFolder

_blank_reports = pytest.fixture(jobs.blank_reports, scope="module", autouse=True)


@pytest.fixture(autouse=True)
def _project(monkeypatch):
    samples.tiny_project()
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget()


def forget():
    """As a new process would."""
    for name in ("mine", "helper"):
        sys.modules.pop(name, None)
    importlib.invalidate_caches()


def write_view(factor=1, in_file=1, only_for=-1):
    """`only_for` changes the helper for one image, which no probe sees."""
    Path("factor.txt").write_text(str(in_file))
    Path("helper.py").write_text(
        f"def scale(image):\n    return 0 if image.sum() == {only_for} else {factor}\n"
    )
    Path("mine.py").write_text(
        "import pathlib\nfrom helper import scale\n"
        "def view(image):\n"
        "    factor = int(pathlib.Path(__file__).with_name('factor.txt').read_text())\n"
        "    return image // 2 * scale(image) * factor\n"
    )


def confidences(results):
    name = "pseudo_labels.csv" if "labels" in results.summary else "predictions.csv"
    return samples.Confidences(samples.read_csv(Path(results.output_dir, name)))


@pytest.mark.parametrize(
    ("command", "edit"), [("evaluate", {"only_for": 10**6}), ("label", {"in_file": 0})]
)
def test_progress_is_dropped_when_what_a_view_imports_or_reads_changes(command, edit):
    function, options = COMMANDS[command]
    options = {**options, "views": "mine:view", "batch_size": 4, "output_dir": "out"}
    write_view()
    jobs.interrupt(options, 8, getattr(tfpipe, function))
    write_view(**edit)
    results = run_into("out", command, **options)
    assert results.notes == ["A custom view has changed, so the saved progress is not used."]
    assert (len(set(confidences(results))) == 1) == ("only_for" not in edit)


def test_labelling_resumes_and_fills_the_cache():
    options = {**COMMANDS["label"][1], "views": "mine:view", "batch_size": 4, "output_dir": "out"}
    write_view()
    saved = jobs.interrupt(options, 8, tfpipe.pseudo_label)
    results = tfpipe.pseudo_label(**options, cache_dir="cache")
    assert results.notes[0] == f"Resuming: {saved} images are scored already."
    assert results.notes[1].startswith(f"Caching {32 - saved} images")
    images = np.array([Image.open(path) for path in sorted(Path("test").rglob("*.png"))])
    expected = tf.nn.softmax(keras.saving.load_model("m.keras")(images // 2 / 255)).numpy().max(1)
    np.testing.assert_allclose(np.float32(confidences(results)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("command", "option", "figure"),
    [
        ("label", {"views": "mine:view"}, confidences),
        ("analyze", {"views": "identity, mine:view"}, lambda results: results.whole_pool),
    ],
)
def test_a_finished_run_with_a_custom_view_runs_again(command, option, figure):
    write_view()
    first = figure(run_into("out", command, **option))
    write_view(factor=0)
    assert figure(run_into("out", command, **option)) != first


def test_a_study_with_a_custom_augmentation_is_never_shown_again():
    write_view()
    with (
        mock.patch.object(RunFolder, "has_work", autospec=True, side_effect=EOFError) as asked,
        pytest.raises(EOFError),
    ):
        run_into("out", "study", augmentations="mine:view")
    assert asked.call_args.args[0].repeat


def test_a_model_that_calls_python_is_never_shown_again():
    scale = [1.0]

    def scaled(x):
        return np.float32(x * scale[0])

    def outside(x):
        return tf.ensure_shape(tf.numpy_function(scaled, [x], tf.float32), x.shape)

    layers = keras.layers.Flatten(), keras.layers.Dense(2), keras.layers.Lambda(outside, (2,))
    options = {**COMMANDS["evaluate"][1], "model": samples.tiny_model(*layers)}
    first = tfpipe.evaluate(**options)
    scale[0] = 3.0
    assert tfpipe.evaluate(**options).metrics["nll"] != first.metrics["nll"]


def test_run_flags_replay_a_custom_view_and_a_newline_from_another_folder(monkeypatch):
    write_view()
    os.rename("test", "two\nlines")
    first = run_into("out", "evaluate", views="mine:view", data="two\nlines")
    forget()
    monkeypatch.chdir("train")
    assert execute(["evaluate", "--flagfile=../out/run.flags", "--output_dir=again"]) == 0
    assert tfpipe.Results.load("again").fingerprint == first.fingerprint


def test_results_outlive_a_stopped_repeat_and_a_view_that_cannot_be_checked_starts_again():
    Path("mine.py").write_text("import os\ndef view(image):\n    return image ^ os.urandom(1)[0]\n")
    options = {
        **COMMANDS["evaluate"][1],
        "views": "mine:view",
        "batch_size": 4,
        "output_dir": "out",
    }
    first = tfpipe.evaluate(**options)
    jobs.interrupt(options, 8)
    assert tfpipe.Results.load("out") == first
    (note,) = tfpipe.evaluate(**options).notes
    assert "draws its own random numbers" in note
