"""Regression and multi-label runs, and what the tasks make of a model's outputs."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special
from sklearn import metrics as reference

import tfpipe
from tests.samples import ROOT, noise, predictions, small_model
from tfpipe.config import flags
from tfpipe.config.commands import EvaluateOptions
from tfpipe.config.tasks import TaskOptions
from tfpipe.engine.plan import make_plan
from tfpipe.engine.step import plain_step
from tfpipe.engine.warmup import probe_of
from tfpipe.tasks.task import make_task


def write_table(header, rows):
    Path("table.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return "table.csv"


def linear(outputs):
    weights = np.random.default_rng(0).normal(0, 0.1, (9, 13, 3, outputs))
    return lambda images: np.tensordot(images - 0.5, weights, 3).astype(np.float32)


def test_regression_by_group(pets):
    model, ages = linear(1), np.linspace(-1, 2, 60)
    sites = np.array(["north", "south", "south"] * 20)
    table = write_table("path,label,site", zip(pets.ids, ages, sites, strict=True))
    options = {**pets.options, "model": model, "data": table, "image_dir": pets.folder}
    options |= {"image_size": (9, 13)}
    results = tfpipe.evaluate(**options, task="regression", group_by="site")
    mean = (model(pets.images / 255) + model(pets.images[:, :, ::-1] / 255))[:, 0] / 2
    errors = np.abs(mean - ages)
    assert results.metrics["mae"] == pytest.approx(errors.mean(), abs=1e-5)
    assert results.comparison["gain"] == pytest.approx(
        results.baseline["mae"] - errors.mean(), abs=1e-5
    )
    expected = sorted(((errors[sites == s].mean(), s) for s in ("north", "south")), reverse=True)
    assert [(g["metrics"]["mae"], g["value"], g["examples"]) for g in results.groups["site"]] == [
        (pytest.approx(mae, abs=1e-5), site, (sites == site).sum()) for mae, site in expected
    ]


@pytest.mark.parametrize("name", ["contrast_noise", "shift_scale", "centre_crops"])
def test_the_age_flagfiles_run(name):
    options = flags.parse([f"--flagfile={ROOT}/examples/age_{name}.flags"], EvaluateOptions)
    side = options.get("image_size", [32])[0]
    greys = 100 + np.arange(4, dtype=np.uint8)[:, None]
    data = np.tile(greys[..., None, None], (1, 150, 150, 3)), greys.repeat(3, 1)
    given = {"model": lambda images: images.mean((1, 2)), "data": data, "image_size": side}
    plan = make_plan(EvaluateOptions.of(given | options), labelled=True)
    result = plain_step(plan.pipeline)(tf.nest.map_structure(tf.constant, probe_of(plan)))
    assert np.max(result.models[0].baseline["error"]) < 0.05


def test_regression_columns_are_named_after_the_labels(pets):
    table = write_table("path,yaw,pitch", [(pets.folder / pets.ids[0], 1, 2)])
    given = {"model": lambda images: images[:, 0, 0, :2], "data": table, "task": "regression"}
    given |= {"image_size": (9, 13), "normalize": "none", "label_column": "pitch,yaw"}
    plan = make_plan(EvaluateOptions.of(given), labelled=True)
    columns = plan.pipeline.task.presentation.predictions({"prediction": plan.labels})
    assert columns == {"prediction_pitch": 2, "prediction_yaw": 1}


@pytest.mark.parametrize(
    ("task", "outputs"),
    [
        ("classification", [[90, 7, 3], [0.1, 50, 49.9]]),
        ("classification", [[97], [2]]),
        ("multilabel", [[97, 40], [2, 60]]),
    ],
)
def test_percentages_do_not_pass_for_logits(task, outputs):
    scoring = make_task(TaskOptions.of({"task": task}), [len(outputs[0])]).scoring
    with pytest.raises(tfpipe.InputError, match="percentages"):
        scoring.refuse_percentages(np.array(outputs))
    scoring.refuse_percentages(np.array(outputs) - 10)


def test_multilabel_from_a_column_of_lists(pets):
    model, names = lambda images: special.expit(linear(3)(images)), np.array(["sea", "sky", "sun"])
    truth = noise(60, 3) > 128
    table = write_table(
        "path,label", zip(pets.ids, ("|".join(names[t]) for t in truth), strict=True)
    )
    options = {**pets.options, "model": model, "data": table, "image_dir": pets.folder}
    options |= {"image_size": (9, 13)}
    results = tfpipe.evaluate(**options, task="multilabel")
    mean = (model(pets.images / 255) + model(pets.images[:, :, ::-1] / 255)) / 2
    expected = reference.average_precision_score(truth, mean)
    assert results.metrics["mean_average_precision"] == pytest.approx(expected)
    assert [row["prediction"] for row in predictions(results)] == [
        "|".join(names[m > 0.5]) for m in mean
    ]


def test_one_image_keeps_the_fast_path_in_regression(pets):
    options = {
        **pets.options,
        "model": small_model(1, activation="sigmoid"),
        "data": pets.folder / pets.ids[0],
    }
    results = tfpipe.predict(**{**options, "precision": "bfloat16"}, task="regression")
    assert (results.precision, results.notes) == ("bfloat16", [])


def test_a_model_of_four_channels_takes_arrays_and_says_so_of_files(pets):
    model = keras.Sequential([keras.Input((9, 13, 4)), keras.layers.GlobalAveragePooling2D()])
    images = np.concatenate([pets.images, pets.images[..., :1] // 2], -1)
    assert tfpipe.evaluate(model, (images, images.mean((1, 2)).argmax(1))).metrics["top1"] == 1
    with pytest.raises(tfpipe.InputError, match="takes 4 channels, but image files"):
        tfpipe.evaluate(model, pets.folder, normalize="none")
