"""Keras models, from a file or from the function that builds one."""

import contextlib
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpipe import demo, imports
from tfpipe.errors import InputError, brief
from tfpipe.models.keras2_draws import Keras2Draws
from tfpipe.models.keras2_models import keras_of
from tfpipe.models.keras_files import read_keras_file
from tfpipe.models.model import Model, Shape, image_input
from tfpipe.models.weights import load_weights

KERAS_FILES = (".keras", ".h5", ".hdf5")


def is_keras_model(given: Any) -> bool:
    return isinstance(given, keras_of(given).Model)


def has_diverged(model: keras.Model) -> bool:
    """A weight that is not trained may be infinite on purpose, as a mask is."""
    is_infinite = (np.isinf(weight.numpy()).any() for weight in model.trainable_weights)
    return any(np.any(weight != weight) for weight in model.get_weights()) or any(is_infinite)


def load_keras(given: Any, custom_objects: str | None) -> keras.Model:
    """From a file or a function that builds it; a live model is returned as it is."""
    if isinstance(given, str) and given.lower().endswith(KERAS_FILES):
        return read_keras_file(given, custom_objects)
    if given == demo.ADDRESS:
        return read_keras_file(demo.model(), None)
    builder = imports.load(given) if isinstance(given, str) else given
    return builder if is_keras_model(builder) else builder()


def from_keras(model: keras.Model, weights: str | None, image_size: tuple[int, ...] = ()) -> Model:
    """`image_size` is for a model that does not say which size it takes."""
    shape, dtype = _keras_input(model, image_size)
    if weights:
        if not model.built:
            _build(model, image_size or (64,), dtype)
        load_weights(model, weights)
    is_functional = isinstance(model, keras.Function) or getattr(model, "_is_graph_network", False)
    structure = getattr(model, "input", None) if is_functional else None
    names = getattr(model, "output_names", None) or []
    draws = Keras2Draws(model, for_training=False)

    def call(images: tf.Tensor, training: bool = False) -> Any:
        wrapped = images if structure is None else tf.nest.pack_sequence_as(structure, [images])
        with contextlib.nullcontext() if training else draws.in_use():
            result = model(wrapped, training=training)
        named = isinstance(result, list | tuple) and len(result) == len(set(names))
        return dict(zip(names, result, strict=True)) if named else result

    return Model(model.name, call, shape, dtype, keras_model=model)


def _build(model: keras.Model, size: tuple[int, ...], dtype: tf.DType) -> None:
    try:
        model(tf.zeros([1, size[0], size[-1], 3], dtype))
    except Exception as error:
        raise InputError(
            f"{model.name} fails on RGB images of {size[0]}x{size[-1]}. Give --image_size, or "
            f"call the model once in the function that builds it. {brief(error)}"
        ) from error


def _keras_input(model: keras.Model, image_size: tuple[int, ...]) -> tuple[Shape, tf.DType]:
    inputs = getattr(model, "inputs", None)
    if inputs:
        shape = image_input(model.name, [tensor.shape for tensor in inputs])
        return shape, tf.as_dtype(inputs[0].dtype)
    # A subclassed model has no symbolic input, but remembers the shape that it was built for.
    built_for = list((model.get_build_config() or {}).values())
    if (
        len(built_for) == 1
        and isinstance(built_for[0], tuple | list)
        and len(built_for[0]) in (3, 4)
    ):
        sides = [None] * 2 if image_size else built_for[0][1:3]
        return (None, *sides, *built_for[0][3:]), tf.float32
    return (None, None, None, 3), tf.float32
