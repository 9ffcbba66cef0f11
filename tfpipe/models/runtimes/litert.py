"""`.tflite` files, with LiteRT's arithmetic."""

import hashlib
import queue
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe import files
from tfpipe.host import cores
from tfpipe.models.endings import evident_outputs
from tfpipe.models.layout import chosen_name
from tfpipe.models.model import Model, image_input
from tfpipe.models.runtime import Forward, HostRuntime, from_extra, while_loading


def read(path: str) -> Model:
    content = files.read(path)
    with while_loading(path):
        inputs = _interpreter(content, 1).get_input_details()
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
        return evident_outputs(
            makers.get(_chosen_output(interpreter, self.output_name)["index"]),
            lambda node: node["op_name"],
            lambda node: map(makers.get, node["inputs"]),
        )

    def call(self, precision: str | None, streams: int) -> Forward:
        idle = defaultdict[Any, Any](queue.SimpleQueue)  # An interpreter is not thread-safe.
        threads = max(1, cores() // streams)

        def run(images: np.ndarray) -> np.ndarray:
            waiting = idle[images.shape]
            try:
                ready = waiting.get_nowait()
            except queue.Empty:
                ready = _ready(self.model.call, images.shape, self.output_name, threads)
            output = ready(images)
            waiting.put(ready)
            return output

        return run


def _interpreter(content: bytes, threads: int) -> Any:
    library = from_extra("ai_edge_litert.interpreter", "litert", "A .tflite file")
    return library.Interpreter(model_content=content, num_threads=threads)


def _chosen_output(interpreter: Any, name: str | None) -> dict[str, Any]:
    outputs = {one["name"]: one for one in interpreter.get_output_details()}
    for key in list(interpreter.get_signature_list())[:1]:  # It has the names that Keras gave.
        outputs = interpreter.get_signature_runner(key).get_output_details()
    return outputs[chosen_name(outputs, name)]


def _ready(
    content: bytes, shape: tuple[int, ...], output_name: str | None, threads: int
) -> Forward:
    interpreter = _interpreter(content, threads)
    (given,) = interpreter.get_input_details()
    made = _chosen_output(interpreter, output_name)
    if tuple(given["shape"]) != shape:
        interpreter.resize_tensor_input(given["index"], shape)
    interpreter.allocate_tensors()
    quantised, (scale, zero) = _quantiser(given), made["quantization"]

    def run(images: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(given["index"], quantised(images))
        interpreter.invoke()
        output = interpreter.get_tensor(made["index"])
        return (output.astype(np.float32) - zero) * scale if scale else output

    return run


def _quantiser(details: dict[str, Any]) -> Callable[[np.ndarray], np.ndarray]:
    (scale, zero), dtype = details["quantization"], details["dtype"]
    if not np.issubdtype(dtype, np.integer):
        return lambda values: values.astype(dtype, copy=False)
    step, least, most = map(np.float32, (scale or 1, np.iinfo(dtype).min, np.iinfo(dtype).max))
    return lambda values: np.rint(values / step + zero).clip(least, most).astype(dtype)
