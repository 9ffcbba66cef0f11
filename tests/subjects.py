"""A small model for each runtime, with a way to call that runtime directly."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tests import deployed
from tests.samples import noise, small_model

IMAGES = noise(23, 9, 13, 3)
UNIT = IMAGES / np.float32(255)
FLIPPED = np.ascontiguousarray(UNIT[:, :, ::-1])
LABELS = np.arange(23) % 7


@dataclasses.dataclass
class Subject:
    runtime: str
    model: Any
    direct: Callable[[np.ndarray], np.ndarray]  # From unit images, channels last, to logits.
    options: dict = dataclasses.field(default_factory=dict)

    def run(self, command, data, **options):
        given = {"normalize": "unit", "precision": "float32", "quiet": True}
        results = command(self.model, data, **given | self.options | options)
        assert results.runtime == self.runtime
        return results


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory()


@functools.cache
def subject(name, is_map=False):
    """It gives seven outputs, or a map of three classes."""
    path = Path(_folder().name, f"{name} {is_map}".replace(" ", "_"))
    match name.split():
        case ["tensorflow"]:
            model = deployed.keras_map() if is_map else small_model(activation=None)
            return Subject(name, model, lambda x: model(x).numpy(), {"runtime": name})
        case ["torch"]:
            module = deployed.torch_net(is_map)
            return Subject(name, module, deployed.in_torch(module), {"runtime": name})
        case ["function"]:
            direct = subject("tensorflow", is_map).direct
            return Subject("python", direct, direct)
        case ["onnx"]:
            path = deployed.as_onnx(subject("torch", is_map).model, path.with_suffix(".onnx"), UNIT)
            return Subject("onnxruntime", path, deployed.in_onnx(path))
        case ["quantised", "onnx"]:
            path = deployed.quantised_onnx(subject("onnx", is_map).model, path.with_suffix(".onnx"))
            return Subject("onnxruntime", path, deployed.in_onnx(path))
        case [*quantised, "tflite"]:
            model, path = subject("tensorflow", is_map).model, path.with_suffix(".tflite")
            deployed.as_tflite(model, path, UNIT if quantised else None)
            return Subject("litert", path, deployed.in_litert(path))
        case ["openvino", "from", source]:
            options = {"runtime": "openvino"} if source == "onnx" else {}
            return dataclasses.replace(subject(source, is_map), runtime="openvino", options=options)


NAMES = [
    *("tensorflow", "torch", "onnx", "tflite", "function", "quantised onnx", "quantised tflite"),
    *("openvino from tensorflow", "openvino from torch", "openvino from onnx"),
]


def softmax(logits):
    return tf.nn.softmax(logits).numpy()
