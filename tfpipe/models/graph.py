"""A model as a flat graph of operations with its weights beside it, which tfpipe may rewrite.

Rewriting a copy leaves the caller's model and TensorFlow's process-wide options untouched, and
treats Keras models and SavedModels alike.
"""

import dataclasses
import functools
import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tfpipe.models.graph_digests import Functions

Node = Any  # tf.compat.v1.NodeDef; a tensor is named "node", or "node:1" for a later output.

_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}

# What Keras computes from weights alone: reshaped biases, and batch normalisation's factors.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Identity": lambda x: x,
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "Maximum": np.maximum,
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Reshape": np.reshape,
    "Transpose": np.transpose,
}


@dataclasses.dataclass
class Graph:
    """Operations in running order, from the tensor `input` to the tensor `output`."""

    nodes: dict[str, Node]
    constants: dict[str, np.ndarray]
    input: str
    output: str
    library: Any
    versions: Any

    def copy(self) -> "Graph":
        nodes = {name: _clone(node) for name, node in self.nodes.items()}
        return dataclasses.replace(self, nodes=nodes, constants=dict(self.constants))

    def add(self, op: str, name: str, inputs: list[str], **attributes: Any) -> str:
        """Adds an operation, or replaces the one of that name. Call `tidy` after the last."""
        node = tf.compat.v1.NodeDef(name=name, op=op, input=inputs)
        for key, value in attributes.items():
            if isinstance(value, tf.DType):
                node.attr[key].type = value.as_datatype_enum
            else:
                node.attr[key].CopyFrom(value)
        self.nodes[name] = node
        return name

    def constant(self, name: str, value: Any) -> str:
        self.constants[name] = np.asarray(value)
        return name

    def readers(self) -> dict[str, list[Node]]:
        readers = defaultdict(list)
        for node in self.nodes.values():
            for tensor in node.input:
                readers[producer(tensor)].append(node)
        return readers

    def tidy(self) -> None:
        """Drops what the output does not need, and restores the running order."""
        ordered: dict[str, Node] = {}
        seen = set()
        stack = [(producer(self.output), False)]
        while stack:
            name, expanded = stack.pop()
            if expanded:
                ordered[name] = self.nodes[name]
            elif name not in seen:
                seen.add(name)
                if name in self.nodes:
                    stack.append((name, True))
                    stack.extend((producer(tensor), False) for tensor in self.nodes[name].input)
        self.nodes = ordered
        self.constants = {name: value for name, value in self.constants.items() if name in seen}

    def weights(self) -> dict[str, np.ndarray]:
        """The constants that may be passed as arguments: XLA needs the others as literals."""
        return {name: value for name, value in self.constants.items() if _is_weight(value)}

    def calls_python(self) -> bool:
        inner = (node for function in self.library.function for node in function.node_def)
        return any("PyFunc" in node.op for node in [*self.nodes.values(), *inner])

    def has_lookup_table(self) -> bool:
        """Or another resource that is no variable. Freezing leaves it behind."""
        return not self.readers().keys() <= {self.input, *self.nodes, *self.constants}

    def digest(self) -> str:
        """Changes with any operation or weight, and not with the names that Keras made up."""
        place = {self.input: 0}
        digest, functions = hashlib.sha256(), Functions(self.library)
        for name, node in self.nodes.items():
            for source in map(producer, node.input):
                if source not in place and source in self.constants:
                    value = self.constants[source]
                    texts = value.tolist() if value.dtype == object else None  # Not by address.
                    digest.update(repr((value.shape, value.dtype, texts)).encode())
                    digest.update(value.tobytes() if texts is None else b"")
                place.setdefault(source, len(place))
            place.setdefault(name, len(place))
            inputs = [(place[producer(t)], t.partition(":")[2]) for t in node.input]
            digest.update(repr((functions.operation(node), inputs)).encode())
        result = self.output.partition(":")[2], self.constants.get(self.output)
        digest.update(repr(result).encode())
        return digest.hexdigest()

    def __call__(self, images: tf.Tensor, weights: Mapping[str, Any] | None = None) -> tf.Tensor:
        """Writes the operations into the function being traced; `weights` replace constants."""
        definition = tf.compat.v1.GraphDef(library=self.library, versions=self.versions)
        # Grappler cannot see the shape that an XLA call returns, and without it fuses no sums.
        feeds = {self.input: tf.ensure_shape(images, images.shape)}
        for name, value in self.constants.items():
            feeds[name] = tf.convert_to_tensor((weights or {}).get(name, value))
        for name, feed in feeds.items():
            # Replaced on import. A placeholder would stay behind, and stop TensorFlow 2.20's XLA.
            stand_in = definition.node.add(name=name, op="Const")
            stand_in.attr["dtype"].type = feed.dtype.as_datatype_enum
            stand_in.attr["value"].tensor.dtype = feed.dtype.as_datatype_enum
        definition.node.extend(self.nodes.values())
        output = self.output if ":" in self.output else f"{self.output}:0"
        return tf.graph_util.import_graph_def(
            definition, {f"{name}:0": feed for name, feed in feeds.items()}, [output], name="model"
        )[0]


def freeze(function: Any) -> Graph:
    """Turns a concrete function of one tensor, with one result, into a `Graph`."""
    if not _is_flat(function.graph):
        function.graph.clear_collection("table_initializer")  # Its copy would log a warning.
        # This also inlines calls and handles control flow, but copies the weights many times.
        function = convert_variables_to_constants_v2(function, lower_control_flow=False)
    definition = function.graph.as_graph_def()
    variables = {id(variable.handle): variable for variable in function.graph.variables}
    captured = {
        # Without a copy. A variable that changes later gets a new buffer.
        inner.op.name: tf.convert_to_tensor(variables.get(id(outer), outer))
        for outer, inner in function.graph.captures
    }
    graph = Graph(
        nodes={},
        constants={name: np.asarray(value) for name, value in captured.items()},
        input=function.inputs[0].op.name,
        output=function.outputs[0].name.removesuffix(":0"),
        library=definition.library,
        versions=definition.versions,
    )
    for node in definition.node:
        # Control edges only order variable reads and assertions, and neither is kept.
        node.input[:] = [t.removesuffix(":0") for t in node.input if not t.startswith("^")]
        node.ClearField("device")
        node.ClearField("experimental_debug_info")
        for key in [key for key in node.attr if key.startswith("_")]:
            del node.attr[key]
        if node.op == "Const":
            graph.constant(node.name, tf.make_ndarray(node.attr["value"].tensor))
        elif node.op != "Placeholder":
            graph.nodes[node.name] = node
    graph.tidy()
    _fold_constants(graph)
    return graph


def traced_by_shape(function: Callable[[tf.Tensor], Any]) -> Callable[[tf.Tensor], Any]:
    """As `tf.function`, which would take many models' traces for retracing, and warn."""
    whole = tf.function(function, autograph=False)
    traced = functools.cache(lambda shape: whole.get_concrete_function(tf.TensorSpec(shape)))
    return lambda images: traced(tuple(images.shape))(images)


def producer(tensor: str) -> str:
    return tensor.partition(":")[0]


def _is_flat(graph: tf.Graph) -> bool:
    return not any(
        op.type in _CALLS
        or (op.type != "ReadVariableOp" and any(t.dtype == tf.resource for t in op.inputs))
        for op in graph.get_operations()
    )


def _fold_constants(graph: Graph) -> None:
    aliases: dict[str, str] = {}
    for name, node in list(graph.nodes.items()):
        node.input[:] = [aliases.get(tensor, tensor) for tensor in node.input]
        if node.input and all(tensor in graph.constants for tensor in node.input):
            values = [graph.constants[tensor] for tensor in node.input]
            if node.op == "ReadVariableOp":
                graph.constant(name, values[0])
            elif node.op == "Squeeze":
                axes = tuple(node.attr["squeeze_dims"].list.i) or None
                graph.constant(name, np.squeeze(values[0], axes))
            elif node.op in _ARITHMETIC:
                graph.constant(name, _ARITHMETIC[node.op](*values))
        if name in graph.constants:
            del graph.nodes[name]
        elif node.op == "Identity":
            aliases[name] = node.input[0]
    graph.output = aliases.get(graph.output, graph.output)
    graph.tidy()


def _is_weight(value: np.ndarray) -> bool:
    return value.size > 16 and tf.as_dtype(value.dtype).is_floating


def _clone(node: Node) -> Node:
    clone = tf.compat.v1.NodeDef()
    clone.CopyFrom(node)
    return clone
