"""`.onnx` files, with ONNX Runtime's arithmetic."""

import dataclasses
import hashlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe import files
from tfpipe.errors import InputError, brief
from tfpipe.host import cores
from tfpipe.models.model import Model, image_input
from tfpipe.models.runtime import HostRuntime, from_extra

_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


@dataclasses.dataclass
class OnnxFile:
    content: bytes
    weights: dict[str, bytes]  # Of the files beside it that it names.
    outputs: list[str]

    def session(self, threads: int) -> Any:
        library = _library()
        options = library.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        if self.weights:
            buffers = list(self.weights.values())
            options.add_external_initializers_from_files_in_memory(
                list(self.weights), buffers, list(map(len, buffers))
            )
        return library.InferenceSession(self.content, options, ["CPUExecutionProvider"])


def read(path: str) -> Model:
    _library()
    content = files.read(path)
    try:
        folder = os.path.dirname(path)
        graph = from_extra("onnx", "onnx", "An .onnx file").load_model_from_string(content).graph
        weights = {name: files.read(files.join(folder, name)) for name in _weight_files(graph)}
        file = OnnxFile(content, weights, [one.name for one in graph.output])
        inputs = file.session(1).get_inputs()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot load {path}: {brief(error)}") from error
    shapes = [
        [side if isinstance(side, int) and side > 0 else None for side in one.shape]
        for one in inputs
    ]
    shape, kind = image_input(path, shapes), inputs[0].type
    digest = " ".join(hashlib.sha256(one).hexdigest() for one in [content, *weights.values()])
    dtype = tf.as_dtype(_TYPES.get(kind, kind[len("tensor(") : -1]))
    return Model(path, file, shape, dtype, OnnxRuntime.name, digest=digest)


class OnnxRuntime(HostRuntime):
    name = "onnxruntime"

    def images_a_call(self) -> int:
        """Dynamic quantisation takes its scale from the whole batch, so images go alone."""
        return self.model.shape[0] or 1

    def call(self, precision: str | None, streams: int) -> Callable[[np.ndarray], Any]:
        session = self.model.call.session(max(1, cores() // streams))
        name, outputs = session.get_inputs()[0].name, self.model.call.outputs
        dtype = self.model.dtype

        def run(images: np.ndarray) -> Any:
            if dtype.is_integer:
                images = np.rint(images).clip(dtype.min, dtype.max)
            found = session.run(outputs, {name: images.astype(dtype.as_numpy_dtype, copy=False)})
            return dict(zip(outputs, found, strict=True))

        return run


def _library() -> Any:
    """It reports to its makers, unless a variable forbids that while it is imported."""
    before, os.environ[_NO_TELEMETRY] = os.environ.get(_NO_TELEMETRY), "1"
    try:
        library = from_extra("onnxruntime", "onnx", "An .onnx file")
    finally:
        del os.environ[_NO_TELEMETRY]
        os.environ.update({} if before is None else {_NO_TELEMETRY: before})
    library.disable_telemetry_events()  # In case the caller had imported it.
    return library


def _weight_files(graph: Any) -> list[str]:
    """PyTorch's exporter keeps the weights in `model.onnx.data`."""
    attributes = (one.t for node in graph.node for one in node.attribute)
    tensors = [*graph.initializer, *attributes]
    names = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
    for name in names:
        if os.path.isabs(name) or ".." in name.split("/"):
            raise ValueError(f"its weights are outside its folder, in {name}")
    return sorted(names)
