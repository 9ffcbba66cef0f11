"""Files from Keras 2. tf_keras reads them, unless Keras 3 is sure to compute the same."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import keras

from tfpipe.models import keras2_allowed as allowed
from tfpipe.models.hdf5_checks import refuse_other_files
from tfpipe.models.keras2_safety import refuse_code, refuse_unlisted
from tfpipe.models.keras_configs import SavedConfig, objects_in
from tfpipe.models.runtime import from_extra


def read_keras2_file(local: str, path: str, saved: SavedConfig, objects: dict[str, Any]) -> Any:
    refuse_code(saved.config)
    refuse_other_files(local)
    # What a module merely imports from either Keras must not stand in for the other's.
    objects = {
        name: value
        for name, value in objects.items()
        if str(value.__module__).partition(".")[0] not in ("keras", "tf_keras")
        or ".applications." in value.__module__
    }
    if saved.is_hdf5 and (model := _in_keras3(local, saved.config, objects)) is not None:
        return model
    for one in objects_in(saved.config):
        if _is_keras3_layer(objects.get(name := str(one["class_name"]))):
            raise ValueError(
                f"only Keras 2 reads it rightly, but {name} in --custom_objects is a Keras 3 "
                "layer. Derive it from tf_keras.layers.Layer."
            )
    tf_keras = from_extra("tf_keras", "keras2", f"{path}, a file from Keras 2,")
    refuse_unlisted(saved.config, tf_keras.saving.get_custom_objects() | objects, tf_keras)
    with tf_keras.saving.custom_object_scope(objects), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The initializer .* is unseeded")
        return tf_keras.saving.load_model(local, objects, compile=False, safe_mode=True)


def _in_keras3(local: str, config: dict[str, Any], objects: dict[str, Any]) -> Any:
    """None if Keras 3 cannot read the file, or might compute something else."""
    with contextlib.suppress(Exception):
        custom = keras.saving.get_custom_objects() | objects
        layers = list(_saved_layers(config))
        if not all(_means_the_same(layer, custom) for layer in layers):
            return None
        model = keras.saving.load_model(local, objects, compile=False, safe_mode=True)
        plain = [
            layer["config"]
            for layer in layers
            if layer["class_name"] not in (*allowed.MODELS, "InputLayer")
        ]
        return model if _match_layers(model, plain, local) else None
    return None


def _match_layers(model: keras.Model, saved: list[dict[str, Any]], local: str) -> bool:
    """Weights go by position, which follows the layers' order and which of them train."""
    pairs = list(zip(_loaded_layers(model), saved, strict=True))
    # Keras 3 hands a model's `trainable` down to its layers, which thaws the frozen ones.
    thawed = [layer for layer, own in pairs if layer.trainable and not own.get("trainable", True)]
    for layer in thawed:
        layer.trainable = False
    if thawed:
        model.load_weights(local)
    return all(
        (layer.name, layer.trainable) == (own["name"], own.get("trainable", True))
        for layer, own in pairs
    )


def _means_the_same(layer: dict[str, Any], custom: dict[str, Any]) -> bool:
    name, settings = layer["class_name"], layer["config"]
    calls = layer.get("inbound_nodes", [])
    # Keras 3 overrides a call's own `training`, and drops its other arguments in places.
    if any(value is not None for call in calls for one in call for value in _arguments(one)):
        return False
    if name in allowed.MODELS:
        return len(calls) <= 1  # The two count a nested model's calls from different starts.
    if name == "TimeDistributed":
        inner = settings["layer"]
        return inner["class_name"] not in allowed.MODELS and _means_the_same(inner, custom)
    if name not in allowed.SHARED_LAYERS and not _is_keras3_layer(custom.get(name)):
        return False
    axis = settings.get("axis", -1)
    if axis is None or (isinstance(axis, list) and len(axis) != 1):
        return False  # Keras 3 puts its default in their place.
    activation = settings.get("activation") or "linear"
    if isinstance(activation, dict):
        return activation["class_name"] in allowed.SHARED_LAYERS
    # Its hard_sigmoid has a slope of 1/6, where Keras 2's has 1/5.
    return activation in allowed.SHARED_ACTIVATIONS or activation in custom


def _arguments(inbound: list[Any]) -> list[Any]:
    return list(inbound[3].values()) if len(inbound) > 3 else []


def _is_keras3_layer(given: Any) -> bool:
    return inspect.isclass(given) and issubclass(given, keras.Layer)


def _saved_layers(layer: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield layer
    if layer["class_name"] in allowed.MODELS:
        for inner in layer["config"]["layers"]:
            yield from _saved_layers(inner)


def _loaded_layers(layer: keras.Layer) -> Iterator[keras.Layer]:
    if type(layer).__name__ in allowed.MODELS:
        for inner in layer.layers:
            yield from _loaded_layers(inner)
    elif not isinstance(layer, keras.layers.InputLayer):
        yield layer
