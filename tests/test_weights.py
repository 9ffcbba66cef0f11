"""`--weights` fills every variable of a Keras model, or is refused."""

import warnings
import zipfile
from unittest import mock

import h5py
import keras
import pytest
import tensorflow as tf
from keras import layers

from tests.loaded import (
    IMAGES,
    SHAPE,
    assert_close,
    build,
    functional,
    load,
    outputs,
    trained,
    with_an_optimizer,
)
from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine.pipeline import open_models
from tfpipe.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.body = keras.Sequential([layers.Conv2D(2, 3), layers.Flatten()])
        self.last = layers.Dense(4)
        self.accuracy = keras.metrics.Mean()

    def call(self, x):
        return self.last(self.body(x))


@pytest.fixture(scope="module")
def model():
    return with_an_optimizer(trained(build()))


def keras_2_checkpoint(model):
    def node(**children):
        return tf.train.Checkpoint(**children)

    def copied(layer, *names):
        return node(
            **{n: tf.Variable(v.numpy()) for n, v in zip(names, layer.weights, strict=True)}
        )

    parts = [
        copied(model.layers[0], "adapt_mean", "adapt_variance", "count"),
        copied(model.layers[1], "depthwise_kernel", "bias"),
        copied(model.layers[2], "gamma", "beta", "moving_mean", "moving_variance"),
        copied(model.layers[5], "kernel", "bias"),
    ]
    named = {f"layer_with_weights-{number}": part for number, part in enumerate(parts)}
    node(**named, optimizer=node(iter=tf.Variable(3))).save("w/ckpt")


SAVERS = {
    "w.weights.h5": lambda model: model.save_weights("w.weights.h5"),
    "w.keras": lambda model: model.save("w.keras"),
    "w.h5": lambda model: model.save("w.h5"),
    "root": lambda model: tf.train.Checkpoint(model).write("root"),
    "named-1.index": lambda model: tf.train.Checkpoint(net=model, step=tf.Variable(1)).save(
        "named"
    ),
}


@pytest.mark.parametrize("path", SAVERS)
def test_weights_go_into_a_built_model(model, path):
    SAVERS[path](model)
    assert_close(load(build, weights=path).call(IMAGES), model(IMAGES))
    with pytest.raises(InputError, match="Cannot load --weights"):
        load(lambda: build(spare=1), weights=path)
    SAVERS[path](build(spare=1))
    with pytest.raises(InputError, match=r"no place for its variable|count mismatch"):
        load(build, weights=path)


def test_a_keras_2_checkpoint(model):
    keras_2_checkpoint(model)
    assert_close(outputs(build, weights="w"), model(IMAGES))
    with pytest.raises(InputError, match=r"no value for the model's variable .*dense.*/kernel"):
        load(lambda: build(spare=1), weights="w")


def test_a_checkpoint_with_two_models(model):
    tf.train.Checkpoint(ema=build(), model=model).write("two")
    assert_close(load(build, weights="two").call(IMAGES), model(IMAGES))
    tf.train.Checkpoint(student=build(), teacher=model).write("two")
    with pytest.raises(InputError, match="student and teacher in it both fit"):
        load(build, weights="two")


@pytest.mark.parametrize("path", ["w.weights.h5", "root"])
def test_a_subclassed_model(path):
    live = Subclassed()
    live(IMAGES)
    expected = trained(live)(IMAGES)
    assert load(live).image_shape == SHAPE
    assert_close(outputs(live), expected)
    SAVERS[path](live)
    assert_close(outputs(Subclassed, weights=path, image_size="9x13"), expected)
    with pytest.raises(InputError, match="would change the live model"):
        load(live, weights=path)


def test_a_glob_of_checkpoints_gives_one_model_each(model):
    checkpoint = tf.train.Checkpoint(model=model)
    for _ in range(2):
        checkpoint.save("run [1]/ckpt")
    models = open_models(EvaluateOptions.of({"model": build, "weights": "run [1]/*"}))
    assert [one.name for one in models] == ["ckpt-1", "ckpt-2"]
    assert_close(load(build, weights="run [1]").call(IMAGES), model(IMAGES))


@keras.saving.register_keras_serializable("tests")
class Nested(keras.Layer):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.stages = [[layers.Dense(3)]]

    def build(self, shape):
        self.stages[0][0].build(shape)

    def call(self, x):
        return self.stages[0][0](x)


def test_layers_that_an_older_keras_did_not_save_are_not_left_random():
    functional(Nested()).save("whole.keras")
    with zipfile.ZipFile("whole.keras") as whole, zipfile.ZipFile("m.keras", "w") as older:
        whole.extractall()
        with h5py.File("model.weights.h5", "r+") as file:
            del file["layers/nested/stages"]
        for name in whole.namelist():
            older.write(name)
    for options in ({"model": "m.keras"}, {"model": "whole.keras", "weights": "model.weights.h5"}):
        with pytest.raises(InputError, match="no value for the model's variable layers/nested"):
            load(**options)


def test_a_harmless_warning_does_not_refuse_a_file_with_training_state():
    model = keras.Sequential([keras.Input(SHAPE), keras.layers.Flatten(), keras.layers.Dense(2)])
    model.critic_opt = keras.optimizers.Adam()  # As a custom `compile` adds.
    model.save("m.keras")
    load_model = keras.saving.load_model

    def warning(*arguments, **keywords):
        warnings.warn("An argument is deprecated.", stacklevel=1)
        return load_model(*arguments, **keywords)

    with mock.patch("keras.saving.load_model", warning):
        assert_close(load("m.keras").call(IMAGES), model(IMAGES))
