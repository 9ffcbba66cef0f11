"""`analyze` on a real model: its report, and its flagfiles in the other commands."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfpipe
from tests import pages, samples
from tests.analyses import (
    held_out,
    keywords,
    merged,
)
from tests.pages import unhurried  # noqa: F401
from tfpipe import InputError
from tfpipe.config.commands import ExportOptions

MIXED_POOL = "identity, hflip, hflip, repeat(2, rotate(uniform(-20, 20)) * noise(0.1)), zoom(1.1)"


@pytest.fixture(scope="module")
def analysed(pets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("it's # analysed")
    options = {**pets.options, "model": shutil.copy(pets.model_path, folder), "seed": 3}
    return tfpipe.analyze(**options, views=MIXED_POOL, output_dir=folder / "out")


def test_a_flagfile_reproduces_its_figures_through_evaluate(analysed):
    policy = analysed.searched[-1]
    assert any("key(1)" in view for view in policy["views"])
    assert len(set(policy["view_weights"])) > 1
    results = tfpipe.evaluate(**keywords(analysed, f"searched/{len(policy['views'])}.flags"))
    assert results.metrics == pytest.approx(policy["all_images"], abs=1e-5)
    hits = np.array([row["label"] == row["prediction"] for row in samples.predictions(results)])
    assert hits[held_out(analysed)].mean() == policy["metrics"]["top1"]
    assert analysed.whole_pool["view_weights"] == pytest.approx(np.array([1, 2, 1, 1, 1]) / 6)


def test_predict_and_export_take_the_flagfile_as_it_is(analysed):
    assert tfpipe.predict(**keywords(analysed)).views == analysed.recommended["views"]
    assert Path(
        tfpipe.export(**keywords(analysed, options=ExportOptions)), "saved_model.pb"
    ).exists()


def test_the_report_has_the_pools_pictures_with_no_model(pets, analysed):
    results = tfpipe.analyze(run=analysed.run, output_dir="again", seed=3)
    assert results.recommended == analysed.recommended
    page = pages.report(results)
    sheet = page.figure(pets.ids[0])
    assert sheet.captions() == [[entry["view"]] for entry in results.per_view]
    np.testing.assert_array_equal(sheet.images()[1], pets.images[0, :, ::-1])
    shown = {lines[-1] for lines in page.figure("Confidently wrong").captions()}
    assert shown
    assert shown <= set(np.array(pets.ids)[held_out(results)])
    assert "trained without augmentation" in page.text


def test_no_reuse_of_the_output_folder_destroys_a_run(pets, analysed):
    def content():
        return {path: path.read_bytes() for path in Path(analysed.run).rglob("*.*")}

    before = content()
    for options in ({"run": analysed.run}, pets.options):
        with pytest.raises(InputError, match="never replaces"):
            tfpipe.analyze(**options, output_dir=analysed.run, overwrite=True)
    assert content() == before


def test_an_ensemble_or_one_of_several_models_gets_its_own_flagfile(pets, tmp_path):
    samples.small_model(seed=1).save(tmp_path / "other.keras")
    options = {**pets.options, "model": [pets.model_path, tmp_path / "other.keras"], "limit": 40}
    with pytest.raises(InputError, match="one model at a time"):
        tfpipe.analyze(**options)
    tfpipe.evaluate(**options, save_outputs=True, ensemble=True, output_dir="both")
    assert keywords(tfpipe.analyze(run="both"))["ensemble"]
    shutil.rmtree("both/models/ensemble")
    with pytest.raises(InputError, match=r"--run=.*both/models/model\.keras"):
        tfpipe.analyze(run="both")
    found = keywords(tfpipe.analyze(run="both/models/other.keras"))
    assert found["model"] == str(tmp_path / "other.keras")
    assert "limit" not in found


def test_the_flagfile_gives_the_analysed_decisions_and_sets_everywhere(tmp_path):
    """The images come in pairs, so that some tie at each threshold."""
    images = np.repeat(samples.noise(60, 8, 8, 3), 2, 0).astype(np.uint8)
    keras.utils.set_random_seed(0)
    layers = [keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(1, "sigmoid")]
    (model := keras.Sequential(layers)).save("m.keras")
    yes = model(images / 255 + images[:, :, ::-1] / 255).numpy()[:, 0]
    labels = stats.rankdata(yes) + np.random.default_rng(0).normal(0, 20, 120) > 60
    samples.write_folders(tmp_path / "data", images, labels.astype(int), ["no", "yes"])
    options = {"normalize": "unit", "views": "flip", "output_dir": "a"}
    results = tfpipe.analyze("m.keras", "data", **options, target_sensitivity=0.9, coverage=0.9)
    assert results.pool_precision == "float32"
    flags, policy = keywords(results), results.recommended
    assert flags["temperature"] != 1
    assert tfpipe.evaluate(**flags).metrics == pytest.approx(policy["all_images"], abs=1e-5)

    p = merged(results, policy, np.load("a/pool/outputs/values.npy"))
    answers = p[:, 1] > policy["threshold"]
    sets = (p >= policy["set_threshold"]) | (p == p.max(1, keepdims=True))
    paths = [f"data/{row['id']}" for row in samples.read_csv(Path("a/split.csv"))]
    folder = tfpipe.export(**keywords(results, options=ExportOptions))
    served = tf.saved_model.load(folder).serve([tf.io.read_file(path) for path in paths])
    np.testing.assert_array_equal(served["prediction"], answers)
    np.testing.assert_array_equal(served["set"], sets)
    predictor = tfpipe.Predictor(**flags | {"class_names": ["no", "yes"]})
    found = [(one["prediction"] == "yes", one["set_size"]) for one in map(predictor, paths)]
    assert found == list(zip(answers, sets.sum(1), strict=True))


@pytest.fixture(scope="module")
def of_patients(pets, tmp_path_factory):
    """The classes are a Python list, and not in text order."""
    folder, names = tmp_path_factory.mktemp("patients"), list("gfedcba")
    rows = [
        f"{pets.folder / i},{names[n]},{at},a"
        for at, (i, n) in enumerate(zip(pets.ids, pets.labels, strict=True))
    ]
    (folder / "t.csv").write_text("\n".join(["path,label,patient,site", *rows]))
    options = pets.options | {"data": folder / "t.csv", "class_names": names, "views": "flip"}
    options |= {"unit_column": "patient", "pool_units": True, "group_by": "site"}
    return tfpipe.analyze(**options, coverage=0.8, output_dir=folder / "out")


def test_the_report_has_the_groups(of_patients):
    assert "By site" in pages.report(of_patients).text


def test_the_flagfile_keeps_the_classes_and_their_order(of_patients, pets):
    flags, expected = keywords(of_patients), of_patients.recommended["all_images"]
    assert tfpipe.evaluate(**flags).metrics == pytest.approx(expected, abs=1e-5)
    other = {"data": pets.folder / pets.ids[0], "unit_column": None, "pool_units": False}
    assert tfpipe.predict(**flags | other).class_names == list("gfedcba")


def test_a_pooled_answers_thresholds_do_not_serve_one_image(of_patients):
    with pytest.raises(InputError, match="one image at a time"):
        tfpipe.Predictor(**keywords(of_patients))
