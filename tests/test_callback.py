"""`EvaluationCallback`, against the model's own outputs."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests.samples import HEIGHT, WIDTH, small_model
from tests.test_watch import calls_of, nll, scalars
from tfpipe.engine.step import Step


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
