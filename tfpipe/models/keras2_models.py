"""Live models of Keras 2, which is the `tf_keras` package, beside those of Keras 3."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import keras


def is_keras2(given: Any) -> bool:
    """Of a model or a layer. Nobody holds one unless tf_keras has been imported."""
    tf_keras = sys.modules.get("tf_keras")
    return tf_keras is not None and isinstance(given, tf_keras.layers.Layer)


def keras_of(model: Any) -> Any:
    """The package that a model or a layer belongs to."""
    return sys.modules["tf_keras"] if is_keras2(model) else keras


def clone(model: Any) -> Any:
    """With new weights. tf_keras copies through configs, which name custom parts only by name."""
    tf_keras, layers = keras_of(model), list(model._flatten_layers())
    parts = [*map(type, layers), *(getattr(layer, "activation", None) for layer in layers)]
    custom = {
        part.__name__: part
        for part in parts
        if hasattr(part, "__name__") and not part.__module__.startswith("tf_keras.src.layers")
    }
    with tf_keras.saving.custom_object_scope(custom):
        return tf_keras.models.clone_model(model)


@contextlib.contextmanager
def seeds_from_python(model: Any) -> Iterator[None]:
    """Once its `set_random_seed` has been called, tf_keras draws seeds from its own generator."""
    if not is_keras2(model):
        yield
        return
    holder = sys.modules["tf_keras.src.backend"]._SEED_GENERATOR
    own, holder.generator = getattr(holder, "generator", None), None
    try:
        yield
    finally:
        holder.generator = own
