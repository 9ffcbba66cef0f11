"""`.keras` and `.h5` files, read without running any Python that they hold."""

import inspect
import re
from typing import Any

import keras

from tfpipe import files, imports
from tfpipe.errors import InputError, brief, recorded_warnings
from tfpipe.models.keras2_files import read_keras2_file
from tfpipe.models.keras_configs import HOLDS_CODE, SavedConfig, objects_in, read_config, unknown
from tfpipe.models.weights import check_same_variables

_UNKNOWN = re.compile(r"(?:Unknown [\w ]+:|Could not locate \w+) '([^']+)'")


def read_keras_file(path: str, custom_objects: str | None) -> keras.Model:
    if not files.exists(path):
        raise InputError(f"There is no model file {path}.")
    known = vars(imports.load(custom_objects)) if custom_objects else {}
    objects = {k: v for k, v in known.items() if inspect.isclass(v) or inspect.isfunction(v)}
    with files.as_local(path) as local:
        saved = read_config(local, path)
        try:
            if saved.is_keras2:
                return read_keras2_file(local, path, saved, objects)
            return _read_keras3_file(local, saved, objects)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"Cannot load {path}: {_cause(error)}") from error


def _read_keras3_file(local: str, saved: SavedConfig, objects: dict[str, Any]) -> keras.Model:
    if not (saved.is_hdf5 and _locate_operations(saved.config, objects)):
        with recorded_warnings() as warned:
            model = keras.saving.load_model(local, objects, compile=False, safe_mode=True)
        # Only then, as the file may rightly have more: the state that a custom `compile` adds.
        if any("freshly-initialized" in str(one.message) for one in warned):
            check_same_variables(model, local)
        return model
    config = {
        "module": "keras.src.models",
        "registered_name": saved.config["class_name"],
    } | saved.config
    model = keras.saving.deserialize_keras_object(config, objects, safe_mode=True)
    model.load_weights(local)
    return model


def _locate_operations(config: dict[str, Any], objects: dict[str, Any]) -> bool:
    """Gives each operation between layers its module, and says whether there is one.

    An `.h5` file leaves that out, so Keras looks for `x / 127.5` or `x - 1` among its layers.
    """
    modules = {
        kind.__name__: kind.__module__
        for kind in keras.Operation.__subclasses__()
        if kind.__module__.startswith("keras.src.ops.")
    }
    operations = [
        one
        for one in objects_in(config)
        if "inbound_nodes" in one
        and one["class_name"] in modules
        and "trainable" not in one["config"]  # Add and Subtract are layers too.
        and (one["class_name"] not in objects or hasattr(keras.layers, one["class_name"]))
    ]
    for one in operations:
        one.update(module=modules[one["class_name"]], registered_name=None)
    return bool(operations)


def _cause(error: Exception) -> str:
    text = str(error)
    if "arbitrary code" in text or "safe_mode" in text:
        return HOLDS_CODE
    if name := _UNKNOWN.search(text):
        return unknown(name[1])
    return brief(error)
