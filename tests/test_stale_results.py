"""A command never shows, resumes or reads what is no longer true."""

import importlib
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfpipe
from tests import jobs, pages, samples
from tests.samples import COMMANDS, predictions, run_into, snapshot
from tfpipe import files
from tfpipe.cli.main import execute
from tfpipe.engine import runner
from tfpipe.engine.scorer import Scorer
from tfpipe.errors import InputError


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
    ("command", "edit"),
    [("evaluate", {"only_for": 10**6}), ("evaluate", {"in_file": 0}), ("label", {"factor": 0})],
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
        ("study", {"augmentations": "mine:view"}, lambda results: results.trainings),
        ("analyze", {"views": "identity, mine:view"}, lambda results: results.whole_pool),
    ],
)
def test_a_finished_run_with_a_custom_view_runs_again(command, option, figure):
    write_view()
    first = figure(run_into("out", command, **option))
    write_view(factor=0)
    assert figure(run_into("out", command, **option)) != first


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


def test_a_file_that_arrives_during_a_run_is_in_neither_the_results_nor_the_cache():
    paths = sorted(Path("test").rglob("*.png"))
    Path("t.csv").write_text("".join(f"{path},{path.parent.name}\n" for path in paths))
    for path in paths[:5]:
        path.rename(path.name)
    options = {"data": "t.csv", "cache_dir": "cache"}
    score = runner.Runner.score_into

    def late(*arguments):
        shutil.copy(paths[0].name, paths[0])
        return score(*arguments)

    with mock.patch.object(runner.Runner, "score_into", late):
        assert run_into("first", "evaluate", **options).unreadable == 5
    paths[0].unlink()
    assert run_into("second", "evaluate", **options).unreadable == 5
    Path("t.csv").write_text(Path("t.csv").read_text().replace(paths[0].name, "another.png"))
    with pytest.raises(InputError, match="another run"):
        run_into("second", "evaluate", **options)


def test_what_tfpipe_wrote_among_the_data_is_not_data(monkeypatch):
    monkeypatch.chdir("test")
    here = {"data": ".", "model": "../m.keras"}
    first = tfpipe.evaluate(**COMMANDS["evaluate"][1] | here, cache_dir="cache", profile_dir="p")
    jobs.interrupt(COMMANDS["evaluate"][1] | here | {"output_dir": "stopped"}, 1)
    run_into("served", "export", **here)
    run_into(".", "preview", data=".")
    masks = [run_into(".", "masks", data=".", model="../map.keras", overwrite=True) for _ in "12"]
    assert [row["id"] for row in predictions(masks[1])] == [r["id"] for r in predictions(first)]
    assert tfpipe.evaluate(**COMMANDS["evaluate"][1] | here).timing == first.timing
    for emptied in (first.output_dir, *Path("cache").glob("*-v2")):
        shutil.rmtree(emptied)
    Path("made early").mkdir()
    assert run_into("made early", "evaluate", **here).metrics == pytest.approx(
        first.metrics, abs=1e-6
    )


@pytest.mark.parametrize("command", ["evaluate", "analyze", "label"])
def test_a_report_that_fails_costs_no_results(command):
    with mock.patch("tfpipe.report.page._template", side_effect=ZeroDivisionError("no page")):
        run_into("out", command)
    assert tfpipe.Results.load("out").unreadable == 0
    assert not Path("out/report.html").exists()


def test_odd_exif_tags_leave_the_report_its_pictures():
    exif = (
        b"Exif\0\0II*\0\x08\0\0\0\x02\0"
        b"\x12\x01\x03\0\x01\0\0\0\x06\0\0\0"  # Orientation 6.
        b"\x1a\x01\x02\0\x03\0\0\x0072\0\0\0\0\0\0"  # XResolution as text.
    )
    Image.new("RGB", (40, 20)).save("odd.jpg", exif=exif)
    results = tfpipe.predict(**COMMANDS["evaluate"][1] | {"data": "odd.jpg", "resize": "crop"})
    assert pages.report(results).figure("Most confident").images()[0].shape == (40, 20, 3)


def test_another_search_repeats_no_model_pass_but_new_groups_are_read():
    paths = sorted(Path("test").rglob("*.png"))
    Path("t.csv").write_text(
        "path,label,site\n" + "".join(f"{p},{p.parent.name},x\n" for p in paths)
    )
    options = {"data": "t.csv", "group_by": "site"}
    run_into("out", "analyze", **options)
    pool = snapshot("out/pool")
    with mock.patch.object(Scorer, "score", side_effect=AssertionError):
        assert run_into("out", "analyze", **options, max_views=1, overwrite=True).max_views == 1
    assert snapshot("out/pool") == pool
    Path("t.csv").write_text(Path("t.csv").read_text().replace(",x", ",y"))
    again = tfpipe.analyze(run="out/pool", output_dir="out", max_views=1)
    assert again.groups["site"][0]["value"] == "y"


def test_a_pool_that_is_kept_names_the_model_where_it_is_now():
    run_into("out", "analyze")
    os.rename("m.keras", "epoch3.keras")
    assert run_into("out", "analyze", model="epoch3.keras", overwrite=True).model == "epoch3.keras"
    assert "/epoch3.keras\n" in Path("out/policy.flags").read_text()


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


def test_labels_follow_a_folder_that_moved_and_a_deleted_table_comes_back():
    run_into("out", "label")
    os.rename("test", "batch1")
    table = Path(run_into("out", "label", data="batch1").output_dir, "pseudo_labels.csv")
    assert all(os.path.exists(row["path"]) for row in samples.read_csv(table))
    table.unlink()
    run_into("out", "label", data="batch1")
    assert table.exists()


def test_a_file_system_without_times_still_shows_a_change():
    files.write(path := f"ram://{os.getcwd()}/a", "one")
    before = files.version(path)
    files.write(path, "two")
    assert files.version(path) != before


def test_splits_may_differ_in_their_type_of_pixels():
    floats = np.float32(samples.noise(5, 4, 4, 3))
    assert run_into("out", "label", data=floats, validation_data="validation").labels["kept"] == 5
