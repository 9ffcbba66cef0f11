"""`EvaluationCallback`, against the model's own outputs, and the page that describes it."""

import os
import re
import runpy
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfpipe
from tests.samples import HEIGHT, ROOT, WIDTH, noise, small_model
from tests.test_watch import calls_of, nll, scalars
from tfpipe.cli.main import execute
from tfpipe.engine.step import Step

PAGE = (ROOT / "docs/following.md").read_text()


def compiled():
    model = keras.Sequential(
        [keras.Input((HEIGHT, WIDTH, 3)), keras.layers.Dropout(0.2, seed=1), small_model()]
    )
    model.compile("sgd", "sparse_categorical_crossentropy")
    return model


def fit(pets, model, *callbacks, epochs=3):
    own = {"batch_size": 20, "epochs": epochs, "callbacks": list(callbacks), "verbose": 0}
    return model.fit(pets.images / 255, pets.labels, **own).history


def test_it_scores_each_epochs_weights_and_changes_nothing(pets, monkeypatch):
    model, expected = compiled(), []
    steps = calls_of(monkeypatch, Step, "__init__")
    history = fit(
        pets,
        model,
        tfpipe.EvaluationCallback(pets.folder, normalize="unit", tensorboard_dir="logs"),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: expected.append(nll(pets, model))),
    )
    assert history["tta_nll"] == expected
    assert (len(set(history["tta_nll"])), len(steps)) == (3, 1)
    assert scalars("logs", "tta_nll") == list(enumerate(np.float32(history["tta_nll"]), 1))
    assert [path for path in Path().rglob("*") if path.is_dir()] == [Path("logs")]
    assert tf.config.experimental.tensor_float_32_execution_enabled()
    fit(pets, alone := compiled())
    np.testing.assert_equal(model.get_weights(), alone.get_weights())


def test_early_stopping_monitors_it_on_a_dataset_and_divergence_gives_nan(pets):
    model = compiled()
    data = tf.data.Dataset.from_tensor_slices((pets.images / 255, pets.labels)).shuffle(60).batch(7)
    callback = tfpipe.EvaluationCallback(data, prefix="v_")
    stopping = keras.callbacks.EarlyStopping("v_nll", mode="min", min_delta=99, patience=1)
    with pytest.raises(tfpipe.InputError, match="Put EvaluationCallback before it"):
        fit(pets, model, stopping, callback)
    assert fit(pets, model, callback, stopping, epochs=9)["v_nll"][1:] == [nll(pets, model)]
    model.set_weights([np.nan * weight for weight in model.get_weights()])
    assert np.isnan(fit(pets, model, callback, epochs=1)["v_top1"]).all()


def test_the_pages_callbacks(pets):
    (block,) = re.findall(r"```python\n(.*?)```", PAGE, re.S)
    exec(block, {"model": compiled(), "images": pets.images / 255, "labels": pets.labels})
    assert os.listdir() == ["best.keras"]


def test_the_page_leads_from_the_training_to_two_runs(monkeypatch):
    folder = Path("runs/fashion")
    folder.mkdir(parents=True)
    for number, image in enumerate(noise(20, 28, 28)):
        Image.fromarray(image).save(folder / f"{number}.png")
    for name in ("pool", "validation", "test"):
        rows = "".join(f"{number}.png,{number % 10}\n" for number in range(20))
        (folder / f"{name}.csv").write_text(f"path,label\n{rows}")
    train = keras.Model.fit

    def briefly(*arguments, callbacks, **options):
        """The page's own example runs the other two callbacks."""
        train(*arguments, **options | {"epochs": 1, "callbacks": callbacks[2:]})

    monkeypatch.setattr(keras.Model, "fit", briefly)
    runpy.run_module("examples.fashion_training")
    lines = re.findall(r"^    tfpipe ((?:watch|evaluate) .*)", PAGE.replace("\\\n", ""), re.M)
    for line in lines:
        flags = shlex.split(line.replace("idle_seconds=60", "idle_seconds=0"))
        assert execute([*flags, "--precision=float32"]) == 0
    runs = [tfpipe.Results.load(f"runs/{name}") for name in ("baseline", "candidate")]
    assert [run.options["data"] for run in runs] == [os.path.abspath(folder / "test.csv")] * 2
