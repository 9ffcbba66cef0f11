"""The TensorFlow runtime: a model frozen at each input size, and rewritten for a precision."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from tfpipe.errors import InputError, brief, suggestion
from tfpipe.models.fusion import fuse
from tfpipe.models.graph import Graph, freeze, producer
from tfpipe.models.loading import Model
from tfpipe.models.mixed import to_float32, to_mixed
from tfpipe.models.runtime import Forward, Holder
from tfpipe.views.geometry import Size

_SHAPE_ONLY = {"Reshape", "Squeeze", "Cast", "Transpose", "ExpandDims"}
_LAST_OPERATION = {
    **dict.fromkeys(["Softmax", "Sigmoid"], "probabilities"),
    **dict.fromkeys(["MatMul", "BiasAdd", "Conv2D", "LogSoftmax"], "logits"),
}


class TensorFlowGraph:
    def __init__(self, model: Model, sizes: Iterable[Size], output_name: str | None) -> None:
        self._fixed_batch, self._channels = model.shape[0], model.image_shape[2]
        self._graphs: dict[Size, Graph] = {}
        self._output_shapes: dict[Size, list[int]] = {}
        self._traces = []  # TensorFlow forgets a Python callback with the trace that made it.
        for size in sizes:
            function = _trace(model, size, output_name)
            self._graphs[size] = to_float32(_frozen(function, model.name))
            self._output_shapes[size] = _output_shape(function)
            if self._graphs[size].calls_python():
                self._traces.append(function)

    @property
    def output_shape(self) -> list[int]:
        return next(iter(self._output_shapes.values()))

    @property
    def weight_bytes(self) -> int:
        return sum(w.nbytes for graph in self._graphs.values() for w in graph.weights().values())

    def peak_values(self) -> int:
        peak, images = 1, self._fixed_batch or 1
        for size, graph in self._graphs.items():
            with tf.Graph().as_default() as traced:
                weights = {
                    k: tf.compat.v1.placeholder(w.dtype, w.shape)
                    for k, w in graph.weights().items()
                }
                pixels = tf.compat.v1.placeholder(tf.float32, [images, *size, self._channels])
                graph(pixels, weights)
            made = {pixels.op}
            for operation in traced.get_operations():  # In running order.
                if any(tensor.op in made for tensor in operation.inputs):
                    made.add(operation)
            peak = max(peak, *(t.shape.num_elements() or 0 for op in made for t in op.outputs))
        return -(-peak // images)

    def is_opaque(self) -> bool:
        return bool(self._traces)

    def digest(self) -> str:
        graphs = self._graphs.values()
        if self.is_opaque():  # A callback's name differs between processes.
            weights = (one for graph in graphs for one in graph.weights().values())
            return " ".join(hashlib.sha256(one.tobytes()).hexdigest() for one in weights)
        return " ".join(graph.digest() for graph in graphs)

    def evident_outputs(self) -> str | None:
        graph = next(iter(self._graphs.values()))
        node = graph.nodes.get(producer(graph.output))
        while node is not None and node.op in _SHAPE_ONLY:
            node = graph.nodes.get(producer(node.input[0]))
        return None if node is None else _LAST_OPERATION.get(node.op)

    def forward(self, precision: str | None, hold: Holder | None) -> Forward:
        ready = {}
        for size, graph in self._graphs.items():
            if precision:
                graph = fuse(graph)
            if precision not in (None, "float32"):
                graph = to_mixed(graph, tf.as_dtype(precision))
            weights = {name: hold(value) for name, value in graph.weights().items()} if hold else {}
            ready[size] = graph, weights

        def run(images: tf.Tensor) -> tf.Tensor:
            size = (images.shape[1], images.shape[2])
            graph, weights = ready[size]
            shape = self._output_shapes[size]
            return _in_batches(
                lambda batch: tf.reshape(graph(batch, weights), [-1, *shape]),
                images,
                self._fixed_batch,
            )

        return run


def _in_batches(forward: Forward, images: tf.Tensor, size: int | None) -> tf.Tensor:
    if size is None:
        return forward(images)
    count = images.shape[0] or tf.shape(images)[0]
    padded = tf.pad(images, [[0, -count % size], [0, 0], [0, 0], [0, 0]])
    outputs = tf.map_fn(forward, tf.reshape(padded, [-1, size, *images.shape[1:]]))
    return tf.reshape(outputs, [-1, *outputs.shape[2:]])[:count]


def apply(model: Model, images: tf.Tensor, output_name: str | None) -> tf.Tensor:
    """From normalised float32 images, channels last, to the chosen output in float32."""
    if model.channels_first:
        images = tf.transpose(images, [0, 3, 1, 2])
    elif len(model.shape) == 3:
        images = images[..., 0]
    if model.dtype.is_integer:
        images = tf.round(images)
    output = _choose(model.call(tf.saturate_cast(images, model.dtype)), output_name)
    if not output.dtype.is_floating:
        raise InputError(
            f"{model.name} returns {output.dtype.name} values, but views are merged by their "
            "scores. It must return logits, probabilities or other real numbers."
        )
    if model.channels_first and output.shape.rank == 4:
        output = tf.transpose(output, [0, 2, 3, 1])
    return tf.cast(output, tf.float32)


def _trace(model: Model, size: Size, output_name: str | None) -> Any:
    def call(images: tf.Tensor) -> tf.Tensor:
        return apply(model, images, output_name)

    spec = tf.TensorSpec([model.shape[0], *size, model.image_shape[2]])
    try:
        return tf.function(call, autograph=False).get_concrete_function(spec)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{model.name} fails on images of {size[0]}x{size[1]}: {brief(error)}"
        ) from error


def _frozen(function: Any, name: str) -> Graph:
    try:
        return freeze(function)
    except (ValueError, tf.errors.OpError) as error:
        raise InputError(
            f"Cannot freeze {name}. Does it change its variables as it runs? Keras's export leaves "
            "random augmentation layers on: give the .keras file, or export without them. "
            + brief(error)
        ) from error


def _output_shape(function: Any) -> list[int]:
    shape = function.outputs[0].shape
    if not shape[1:].is_fully_defined():
        spec = function.inputs[0].shape  # A batch of one could lose its axis to a squeeze.
        shape = function(tf.zeros([spec[0] or 2, *spec[1:]])).shape
    return list(shape[1:]) or [1]


def _named(result: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, tf.Tensor]]:
    """Each tensor, under its key or position; nested ones as `head/logits`."""
    if not tf.nest.is_nested(result):
        yield "/".join(path) or "0", result
        return
    for key, inner in result.items() if isinstance(result, Mapping) else enumerate(result):
        if inner is not None:
            yield from _named(inner, (*path, str(key)))


def _choose(outputs: Any, name: str | None) -> tf.Tensor:
    result = dict(_named(outputs))
    if name is None and len(result) == 1:
        return next(iter(result.values()))
    if name is None:
        raise InputError(
            f"The model's outputs are {', '.join(result)}. Pick one with --output_name."
        )
    if str(name) not in result:
        raise InputError(f"The model has no output {name!r}.{suggestion(str(name), result)}")
    return result[str(name)]
