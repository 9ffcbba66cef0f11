"""Small Keras models, and what tfpipe makes of a model without a whole run."""

import keras
import numpy as np
from keras import layers

from tests import samples
from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine.pipeline import open_models
from tfpipe.engine.stages import on_arrays
from tfpipe.models.runtimes import RUNTIMES

SHAPE = (9, 13, 3)
IMAGES = samples.noise(5, *SHAPE).astype(np.float32) / 255


def load(model, **options):
    (loaded,) = open_models(EvaluateOptions.of({"model": model, **options}))
    return loaded


def runtime_of(model, output_name=None, **options):
    """The model's own."""
    loaded = load(model, **options)
    return RUNTIMES[loaded.runtime](loaded, [SHAPE[:2]], output_name)


def run(runtime, images):
    return on_arrays(runtime, runtime.forward("float32"), len(images))(np.float32(images))


def outputs(model, images=IMAGES, **options):
    return run(runtime_of(model, **options), images)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5, rtol=1e-4)


def trained(model):
    """No variable keeps its first value, so none can be skipped unnoticed."""
    generator = np.random.default_rng(0)
    for variable in model.weights:
        least = 0.5 if "variance" in variable.name else -0.5
        variable.assign(generator.uniform(least, least + 1, variable.shape))
    for layer in model.layers:
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
    return model


def head(x):
    return layers.Dense(4)(layers.Flatten()(x))


def functional(body=lambda x: x, shape=SHAPE, **options):
    images = keras.Input(shape, **options)
    return keras.Model(images, head(body(images)))


def build(spare=0):
    body = [layers.Normalization(), layers.DepthwiseConv2D(3), layers.BatchNormalization()]
    end = [layers.Dropout(0.5), layers.Flatten(), *(layers.Dense(4) for _ in range(1 + spare))]
    return keras.Sequential([keras.Input(SHAPE), *body, *end])


def with_an_optimizer(model):
    model.compile("adam", "mse", metrics=["mae"])
    model.optimizer.build(model.trainable_variables)
    return model
