"""`.tflite` files, with LiteRT's arithmetic."""

import hashlib
import queue
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe import files
from tfpipe.errors import InputError, brief
from tfpipe.host import cores
from tfpipe.models.endings import evident_outputs
from tfpipe.models.layout import chosen_output
from tfpipe.models.model import Model, image_input
from tfpipe.models.runtime import HostRuntime, from_extra


def read(path: str) -> Model:
    content = files.read(path)
    try:
        inputs = _interpreter(content, 1).get_input_details()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot load {path}: {brief(error)}") from error
    shapes = [[int(s) if s > 0 else None for s in one["shape_signature"]] for one in inputs]
    shape, dtype = image_input(path, shapes), tf.as_dtype(inputs[0]["dtype"])
    model = Model(path, content, shape, dtype, LiteRt.name)
    model.digest = hashlib.sha256(content).hexdigest()
    scale, zero = inputs[0]["quantization"]
    if scale:  # It stands for real numbers, as the model that it was made from takes them.
        model.dtype = tf.float32
        model.input_range = (dtype.min - zero) * scale, (dtype.max - zero) * scale
    return model


class LiteRt(HostRuntime):
    name = "litert"

    def images_a_call(self) -> int:
        """As it is deployed. The converter may have built that size into its reshapes."""
        return self.model.shape[0] or 1

    def evident_outputs(self) -> str | None:
        interpreter = _interpreter(self.model.call, 1)
        operations = interpreter._get_ops_details()  # No public call lists them.
        makers = {index: one for one in reversed(operations) for index in one["outputs"]}
        places = {name: one["index"] for name, one in _outputs(interpreter).items()}
        return evident_outputs(
            makers.get(chosen_output(places, self.output_name)),
            lambda node: node["op_name"],
            lambda node: map(makers.get, node["inputs"]),
        )

    def call(self, precision: str | None, streams: int) -> Callable[[np.ndarray], Any]:
        idle: dict[Any, queue.SimpleQueue] = {}  # An interpreter is not thread-safe.

        def run(images: np.ndarray) -> Any:
            waiting = idle.setdefault(images.shape, queue.SimpleQueue())
            try:
                ready = waiting.get_nowait()
            except queue.Empty:
                ready = _ready(self.model.call, images.shape, max(1, cores() // streams))
            outputs = ready(images)
            waiting.put(ready)
            return outputs

        return run


def _interpreter(content: bytes, threads: int) -> Any:
    library = from_extra("ai_edge_litert.interpreter", "litert", "A .tflite file")
    return library.Interpreter(model_content=content, num_threads=threads)


def _outputs(interpreter: Any) -> dict[str, Any]:
    for key in interpreter.get_signature_list():  # It has the names that Keras gave.
        return dict(interpreter.get_signature_runner(key).get_output_details())
    return {one["name"]: one for one in interpreter.get_output_details()}


def _ready(content: bytes, shape: tuple[int, ...], threads: int) -> Callable[[np.ndarray], Any]:
    interpreter = _interpreter(content, threads)
    (given,) = interpreter.get_input_details()
    outputs = _outputs(interpreter)
    if tuple(given["shape"]) != shape:
        interpreter.resize_tensor_input(given["index"], shape)
    interpreter.allocate_tensors()

    def run(images: np.ndarray) -> Any:
        interpreter.set_tensor(given["index"], _quantised(images, given))
        interpreter.invoke()
        return {
            name: _real(interpreter.get_tensor(one["index"]), one) for name, one in outputs.items()
        }

    return run


def _quantised(values: np.ndarray, details: dict[str, Any]) -> np.ndarray:
    (scale, zero), dtype = details["quantization"], details["dtype"]
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        values = np.rint(values / np.float32(scale or 1) + zero).clip(limits.min, limits.max)
    return values.astype(dtype, copy=False)


def _real(values: np.ndarray, details: dict[str, Any]) -> np.ndarray:
    scale, zero = details["quantization"]
    return (values.astype(np.float32) - zero) * scale if scale else values
