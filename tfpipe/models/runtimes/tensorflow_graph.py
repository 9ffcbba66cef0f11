"""The TensorFlow runtime: a model frozen at each input size, and rewritten for a precision."""

import hashlib
from typing import Any

import tensorflow as tf

from tfpipe.errors import InputError, brief
from tfpipe.models.endings import evident_outputs
from tfpipe.models.fusion import fuse
from tfpipe.models.graph import Graph, freeze, producer
from tfpipe.models.layout import chosen_output, from_own_layout, in_own_layout
from tfpipe.models.mixed import to_float32, to_mixed
from tfpipe.models.model import Model
from tfpipe.models.own_scaling import own_scaling
from tfpipe.models.runtime import Forward, Holder, Runtime, blaming
from tfpipe.views.geometry import Size


class TensorFlowGraph(Runtime):
    name = "tensorflow"
    joins_graph = True
    precisions = ("bfloat16", "float16")

    def __init__(self, model: Model, sizes: list[Size], output_name: str | None) -> None:
        super().__init__(model, sizes, output_name)
        self._fixed_batch, self._channels = model.shape[0], model.image_shape[2]
        self.graphs: dict[Size, Graph] = {}
        self._output_shapes: dict[Size, list[int]] = {}
        self._traces = []  # TensorFlow forgets a Python callback with the trace that made it.
        for size in sizes:
            function = _trace(model, size, output_name)
            self.graphs[size] = to_float32(_frozen(function, model.name))
            self._output_shapes[size] = _output_shape(function)
            if self.graphs[size].calls_python():
                self._traces.append(function)
        self.output_shape = self._output_shapes[sizes[0]]
        weights = (one for graph in self.graphs.values() for one in graph.weights().values())
        self.weight_bytes = sum(one.nbytes for one in weights)

    def peak_values(self) -> int:
        peak, images = 1, self._fixed_batch or 1
        for size, graph in self.graphs.items():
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
        graphs = self.graphs.values()
        if self.is_opaque():  # A callback's name differs between processes.
            weights = (one for graph in graphs for one in graph.weights().values())
            return " ".join(hashlib.sha256(one.tobytes()).hexdigest() for one in weights)
        return " ".join(graph.digest() for graph in graphs)

    def evident_outputs(self) -> str | None:
        graph = self.graphs[self.sizes[0]]
        return evident_outputs(
            graph.nodes.get(producer(graph.output)),
            lambda node: node.op,
            lambda node: [graph.nodes.get(producer(tensor)) for tensor in node.input],
        )

    def own_scaling(self) -> str | None:
        shape = [self._fixed_batch or 2, *self.sizes[0], self._channels]
        return own_scaling(self.graphs[self.sizes[0]], shape)

    def forward(
        self, precision: str | None, hold: Holder | None = None, streams: int = 1
    ) -> Forward:
        ready = {}
        for size, graph in self.graphs.items():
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
            return in_batches(
                lambda batch: tf.reshape(graph(batch, weights), [-1, *shape]),
                images,
                self._fixed_batch,
            )

        return run


def in_batches(forward: Forward, images: tf.Tensor, size: int | None) -> tf.Tensor:
    if size is None:
        return forward(images)
    count = images.shape[0] or tf.shape(images)[0]
    padded = tf.pad(images, [[0, -count % size], [0, 0], [0, 0], [0, 0]])
    outputs = tf.map_fn(forward, tf.reshape(padded, [-1, size, *images.shape[1:]]))
    return tf.reshape(outputs, [-1, *outputs.shape[2:]])[:count]


def apply(model: Model, images: tf.Tensor, output_name: str | None) -> tf.Tensor:
    """From normalised float32 images, channels last, to the chosen output in float32."""
    images = in_own_layout(model, images, tf)
    if model.dtype.is_integer:
        images = tf.round(images)
    output = chosen_output(model.call(tf.saturate_cast(images, model.dtype)), output_name)
    return tf.cast(from_own_layout(model, output, tf), tf.float32)


def _trace(model: Model, size: Size, output_name: str | None) -> Any:
    def call(images: tf.Tensor) -> tf.Tensor:
        return apply(model, images, output_name)

    spec = tf.TensorSpec([model.shape[0], *size, model.image_shape[2]])
    with blaming(model.name, size):
        return tf.function(call, autograph=False).get_concrete_function(spec)


def _frozen(function: Any, name: str) -> Graph:
    try:
        graph = freeze(function)
    except (ValueError, tf.errors.OpError) as error:
        if "incompatible with expected resource" not in str(error):
            raise InputError(f"Cannot freeze {name}: {brief(error)}") from error
        raise InputError(
            f"{name} changes its variables as it runs, so no run could be repeated. Is dropout "
            "forced on? Keras's export leaves random augmentation layers on: give the .keras file, "
            "or export without them."
        ) from error
    if graph.has_lookup_table():
        raise InputError(
            f"The output of {name} depends on a lookup table, which tfpipe cannot copy. Pick "
            "another with --output_name, or give a Python function of a batch that calls the model."
        )
    return graph


def _output_shape(function: Any) -> list[int]:
    shape = function.outputs[0].shape
    if not shape[1:].is_fully_defined():
        spec = function.inputs[0].shape  # A batch of one could lose its axis to a squeeze.
        shape = function(tf.zeros([spec[0] or 2, *spec[1:]])).shape
    return list(shape[1:]) or [1]
