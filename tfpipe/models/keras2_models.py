"""Live models of Keras 2, which is the `tf_keras` package, beside those of Keras 3."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf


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
    parts: list[Any] = [
        *map(type, layers),
        *(getattr(layer, "activation", None) for layer in layers),
    ]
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


def save_model(model: Any, path: Path) -> None:
    """Of either Keras. tf_keras cannot write the dots of `x[..., ::-1]` into a `.keras` file."""
    layers = model._flatten_layers() if is_keras2(model) else []
    slicings = [
        (node, node.call_kwargs)
        for layer in layers
        for node in layer.inbound_nodes
        if any(part is Ellipsis for part in tf.nest.flatten(node.call_kwargs.get("slice_spec")))
    ]
    try:
        for node, own in slicings:
            parts = _without_dots(own["slice_spec"], len(node.keras_inputs[0].shape))
            node.call_kwargs = {**own, "slice_spec": parts}
        model.save(path)
    finally:
        for node, own in slicings:
            node.call_kwargs = own


def _without_dots(spec: Any, rank: int) -> list[Any]:
    parts = list(spec) if isinstance(spec, list | tuple) else [spec]
    named = sum(part is not None and part is not Ellipsis for part in parts)
    whole = [dict.fromkeys(("start", "stop", "step"))] * (rank - named)
    return [one for part in parts for one in (whole if part is Ellipsis else [part])]
