"""Checks a Keras 2 config before tf_keras sees it.

tf_keras's safe mode does not cover `.h5` files. In either format it imports any module, and calls
any TensorFlow function, that the config names.
"""

import inspect
import re
from typing import Any

from tfpipe.models import keras2_allowed as allowed
from tfpipe.models.keras_configs import HOLDS_CODE, objects_in, unknown, values_in

_KERAS_MODULE = re.compile(
    r"(tf_)?keras(\.src)?(\.(activations|constraints|engine|initializers|layers|mixed_precision|"
    r"models|regularizers)(\.[a-z0-9_]+(?<!_test))*)?"
)
_OP_LAYERS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
_ATTRIBUTE_LAYERS = ("ClassMethod", "InstanceMethod", "InstanceProperty")


def refuse_code(config: Any) -> None:
    """What neither tf_keras nor --custom_objects would mend, so it is said first."""
    for one in objects_in(config):
        name = str(one["class_name"]).rpartition(">")[2]
        if name in ("Lambda", "__lambda__"):
            raise ValueError(HOLDS_CODE)
        if name == "KerasLayer":
            raise ValueError(
                "its TensorFlow Hub layer would fetch and run a program that is not in the file. "
                "If you trust that program, build the model with --model=module:function, and "
                "give this file as --weights."
            )


def refuse_unlisted(config: Any, custom: dict[str, Any], tf_keras: Any) -> None:
    """`custom` has the classes and functions that the user has named or registered."""
    if "_COMPOSITE_TYPE" in values_in(config):  # It marks a second config, inside a string.
        raise _not_allowed("a composite tensor")
    classes = {*allowed.MODELS, *allowed.LAYERS, *allowed.VALUES, *_OP_LAYERS}
    for module in (tf_keras.initializers, tf_keras.regularizers, tf_keras.constraints):
        classes |= {name for name, value in vars(module).items() if inspect.isclass(value)}
    for one in objects_in(config):
        name, settings = str(one["class_name"]), one.get("config")
        if name == "function":
            _check_function(one, custom)
        elif name in _OP_LAYERS:
            _check_module(one, name)
            _check_operation(name, settings)
        elif _is_custom(one, custom):
            continue
        elif name in classes:
            _check_module(one, name)
            _check_activations(settings, custom)
        else:
            is_built_in = hasattr(tf_keras.layers, name) or name in _ATTRIBUTE_LAYERS
            raise _not_allowed(f"the layer {name}") if is_built_in else _unknown(name)


def _is_custom(one: dict[str, Any], custom: dict[str, Any]) -> bool:
    """tf_keras imports the `module` only if it does not find the class under this key."""
    key = one.get("registered_name", one["class_name"])
    found: Any = custom.get(str(key))
    return hasattr(found, "get_config") and one["class_name"] in (key, found.__name__)


def _check_module(one: dict[str, Any], name: str) -> None:
    module = one.get("module")
    if module is not None and not _KERAS_MODULE.fullmatch(str(module)):
        raise _not_allowed(f"the Python module {module}")
    # tf_keras falls back on this name, which would then escape the checks.
    if one.get("registered_name") not in (None, name):
        raise _unknown(one["registered_name"])


def _check_function(one: dict[str, Any], custom: dict[str, Any]) -> None:
    name = str(one.get("config"))
    if name in custom:
        return
    is_built_in = one.get("module") in ("builtins", "keras.activations", "tf_keras.activations")
    is_same = one.get("registered_name") in (None, "function", name)
    if not (name in allowed.ACTIVATIONS and is_built_in and is_same):
        raise _unknown(name)


def _check_activations(settings: Any, custom: dict[str, Any]) -> None:
    for key in ("activation", "recurrent_activation"):
        name = settings.get(key) if isinstance(settings, dict) else None
        if isinstance(name, str) and name not in allowed.ACTIVATIONS and name not in custom:
            raise _unknown(name)


def _check_operation(layer: str, settings: Any) -> None:
    if layer != "TensorFlowOpLayer":
        if settings["function"] not in allowed.FUNCTIONS:
            raise _not_allowed(f"tf.{settings['function']}")
    elif not isinstance(node := settings["node_def"], dict) or "class_name" in node:
        # A dict with a class is decoded first, and may turn into the bytes of another operation.
        raise _not_allowed("an encoded operation")
    elif node.get("op") not in allowed.OPERATIONS:
        raise _not_allowed(f"the operation {node.get('op')}")


def _unknown(name: Any) -> ValueError:
    return ValueError(unknown(name))


def _not_allowed(what: str) -> ValueError:
    return ValueError(
        f"it uses {what}, which tfpipe does not know to be safe. Build the model with "
        "--model=module:function, and give this file as --weights."
    )
