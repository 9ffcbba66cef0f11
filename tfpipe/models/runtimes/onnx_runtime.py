"""`.onnx` files, with ONNX Runtime's arithmetic."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe import files
from tfpipe.host import cores
from tfpipe.models.endings import evident_outputs
from tfpipe.models.layout import chosen_name
from tfpipe.models.model import Model, image_input
from tfpipe.models.runtime import Forward, HostRuntime, from_extra, while_loading

_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


@dataclasses.dataclass
class OnnxFile:
    content: bytes
    weights: dict[str, bytes]  # Of the files beside it that it names.
    outputs: list[str]
    makers: dict[str, tuple[str, list[str]]]  # By tensor: the operation, and its inputs.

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
    with while_loading(path):
        folder = os.path.dirname(path)
        parsed = from_extra("onnx", "onnx", "An .onnx file").load_model_from_string(content)
        weights = {name: files.read(files.join(folder, name)) for name in _weight_files(parsed)}
        makers = {
            name: (node.op_type, list(node.input))
            for node in parsed.graph.node
            for name in node.output
        }
        file = OnnxFile(content, weights, [one.name for one in parsed.graph.output], makers)
        inputs = file.session(1).get_inputs()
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

    def evident_outputs(self) -> str | None:
        file = self.model.call
        name = chosen_name(file.outputs, self.output_name)
        return evident_outputs(
            file.makers.get(name), lambda node: node[0], lambda node: map(file.makers.get, node[1])
        )

    def call(self, precision: str | None, streams: int) -> Forward:
        session = self.model.call.session(max(1, cores() // streams))
        name, dtype = session.get_inputs()[0].name, self.model.dtype
        wanted = [chosen_name(self.model.call.outputs, self.output_name)]

        def run(images: np.ndarray) -> np.ndarray:
            if dtype.is_integer:
                images = np.rint(images).clip(dtype.min, dtype.max)
            (output,) = session.run(wanted, {name: images.astype(dtype.as_numpy_dtype, copy=False)})
            return np.asarray(output)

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


def _tensors(message: Any) -> Iterator[Any]:
    """At any depth: a branch or a function has its own."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "DESCRIPTOR") else value:
                yield from _tensors(inner)


def _weight_files(parsed: Any) -> list[str]:
    """PyTorch's exporter keeps the weights in `model.onnx.data`."""
    names = {e.value for one in _tensors(parsed) for e in one.external_data if e.key == "location"}
    for name in names:
        if os.path.isabs(name) or ".." in name.split("/"):
            raise ValueError(f"its weights are outside its folder, in {name}")
    return sorted(names)
