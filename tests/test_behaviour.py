"""Workers are compared by their answers where no digest can tell."""

import dataclasses
import gc

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine.behaviour import behaviour_of, check_same_behaviour
from tfpipe.engine.plan import fingerprint_of, make_plan
from tfpipe.errors import InputError


def behaviour(pets, **changes):
    options = EvaluateOptions.of(pets.options | {"views": "identity"} | changes)
    plan = make_plan(options, labelled=True)
    if "model" in changes and "views" not in changes:
        gc.collect()  # A Python callback must outlive this.
    return behaviour_of(plan, fingerprint_of("evaluate", options, {"data": plan}))


def calling_python(pets, scale):
    def scale_in_python(images):
        scaled = tf.numpy_function(lambda x: x * np.float32(scale), [images], tf.float32)
        return tf.ensure_shape(scaled, images.shape)

    shape = pets.images.shape[1:]
    layer = keras.layers.Lambda(scale_in_python, output_shape=shape)
    return {"model": keras.Sequential([keras.Input(shape), layer, pets.model])}


def sure_model(pets, scale):
    layers = keras.layers.Flatten(), keras.layers.Dense(7, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input(pets.images.shape[1:]), *layers])
    return {"model": model, "views": "f", "functions": {"f": lambda image: image * scale}}


@pytest.mark.parametrize("make", [calling_python, sure_model])
def test_a_difference_is_refused_and_rounding_is_not(pets, make):
    chief, rounded, other = (behaviour(pets, **make(pets, scale)) for scale in (1, 1 - 1e-6, 0.9))
    check_same_behaviour(chief, rounded, "worker 1")
    with pytest.raises(InputError, match="worker 1 has a model or a custom view that answers"):
        check_same_behaviour(chief, other, "worker 1")


def test_a_random_view_and_a_run_that_its_digest_covers_are_not_compared(pets):
    tosses = iter([1] * 10 + [2] * 20)
    assert behaviour(pets, views=[lambda image: image // next(tosses)], limit=1) is None
    assert behaviour(pets, views=[lambda image: image[99]]) is None  # The warm-up names the fault.
    assert behaviour(pets) is None


def test_a_model_that_calls_python_is_still_known_by_its_weights(pets):
    def digest(model):
        changes = calling_python(dataclasses.replace(pets, model=model), 1)
        plan = make_plan(EvaluateOptions.of(pets.options | changes), labelled=True)
        return plan.pipeline.models[0].runtime.digest()

    assert digest(pets.model) == digest(pets.model) != digest(keras.models.clone_model(pets.model))
