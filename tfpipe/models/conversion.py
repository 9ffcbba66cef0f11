"""From a runtime's model to OpenVINO's, which takes and gives what a `Forward` does.

They use OpenVINO's front ends, and not `convert_model`, which sends telemetry if the caller
imported OpenVINO first.
"""

import copy
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.errors import recorded_warnings
from tfpipe.models.fusion import absorb_pools_padding
from tfpipe.models.layout import chosen_name, chosen_output
from tfpipe.views.geometry import Size


def shareable(array: np.ndarray) -> np.ndarray:
    """OpenVINO only reads it, but would copy one that is marked read-only, as a tensor's is."""
    array = np.ascontiguousarray(array)
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array))


def convert(ov: Any, core: Any, source: Any, size: Size) -> Any:
    from openvino._offline_transformations import apply_moc_transformations

    converted = CONVERTERS[source.name](ov, core, source, size)
    # Once for all precisions: the weights take their last layout, with batch normalisation in.
    apply_moc_transformations(converted, True)
    return converted


def _from_tensorflow(ov: Any, core: Any, source: Any, size: Size) -> Any:
    """The weights pass as inputs, and then become constants that share the graph's memory."""
    graph, model = absorb_pools_padding(source.graphs[size]), source.model
    weights = graph.weights()
    definition = tf.compat.v1.GraphDef(library=graph.library, versions=graph.versions)

    def add(name: str, op: str, dtype: Any) -> Any:
        node = definition.node.add(name=name, op=op)
        node.attr["dtype"].type = tf.as_dtype(dtype).as_datatype_enum
        return node.attr

    def add_input(name: str, dtype: Any, shape: Any) -> None:
        add(name, "Placeholder", dtype)["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())

    add_input(graph.input, tf.float32, [model.shape[0], *size, model.image_shape[2]])
    for name, value in graph.constants.items():
        if name in weights:
            add_input(name, value.dtype, value.shape)
        else:
            add(name, "Const", value.dtype)["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
    definition.node.extend(graph.nodes.values())
    last = definition.node.add(name="tfpipe_output", op="Identity", input=[graph.output])
    last.attr["T"].type = tf.float32.as_datatype_enum
    converted = _read(core, {"model.pb": definition.SerializeToString()})
    inputs = {one.get_friendly_name().removesuffix(":0"): one for one in converted.get_parameters()}
    for name in weights.keys() & inputs.keys():
        constant = ov.op.Constant(shareable(weights[name]), shared_memory=True)
        inputs[name].output(0).replace(constant.output(0))
    output = converted.output("tfpipe_output:0").get_node().input_value(0)
    return ov.Model([output], [inputs[graph.input]])


def _from_onnx(ov: Any, core: Any, source: Any, size: Size) -> Any:
    file = source.model.call
    converted = _read(core, {"tfpipe.onnx": file.content, **file.weights})
    named = {name: one for one in converted.outputs for name in one.get_names()}
    output = named[chosen_name(file.outputs, source.output_name)]
    return _channels_last(ov, converted, output, source, size)


def _from_torch(ov: Any, core: Any, source: Any, size: Size) -> Any:
    import torch
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

    class Chosen(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            module = source.model.call
            self.inner = copy.deepcopy(module).cpu() if source.is_on_gpu else module

        def forward(self, images: Any) -> Any:
            return chosen_output(self.inner(images), source.output_name)

    example = torch.zeros(2, source.model.image_shape[2], *size)
    with recorded_warnings() as found, torch.no_grad():
        traced = torch.jit.trace(Chosen().eval(), example, check_trace=False)
        decoder = TorchScriptPythonDecoder(traced, example_input=example)
    # A hub's classifiers branch only on shapes.
    if source.is_opaque() and any(one.category is torch.jit.TracerWarning for one in found):
        raise ValueError("it may branch on its input, which a trace would not follow")
    front_end = ov.frontend.FrontEndManager().load_by_framework("pytorch")
    loaded = front_end.load(decoder)
    (place,) = loaded.get_inputs()
    loaded.set_element_type(place, ov.Type.f32)
    loaded.set_partial_shape(place, ov.PartialShape([-1, *example.shape[1:]]))
    converted = front_end.convert(loaded)
    return _channels_last(ov, converted, converted.output(0), source, size)


def _read(core: Any, contents: dict[str, bytes]) -> Any:
    """The first is the model's own file."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in contents.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        return core.read_model(Path(folder, next(iter(contents))))


def _channels_last(ov: Any, converted: Any, result: Any, source: Any, size: Size) -> Any:
    ops, model = ov.opset13, source.model
    images = own = ops.parameter([model.shape[0] or -1, *size, model.image_shape[2]], np.float32)
    if model.channels_first:
        own = ops.transpose(images, [0, 3, 1, 2])
    elif len(model.shape) == 3:
        own = ops.squeeze(images, [3])
    if model.dtype.is_integer:
        own = ops.clamp(ops.round(own), model.dtype.min, model.dtype.max)
    (given,) = converted.get_parameters()
    given.output(0).replace(ops.convert(own, given.get_element_type()).output(0))
    output = result.get_node().input_value(0)
    if model.channels_first and len(source.output_shape) == 3:
        output = ops.transpose(output, [0, 2, 3, 1])
    return ov.Model([ops.convert(output, np.float32).output(0)], [images])


CONVERTERS: dict[str, Callable[[Any, Any, Any, Size], Any]] = {
    "tensorflow": _from_tensorflow,
    "onnxruntime": _from_onnx,
    "torch": _from_torch,
}
