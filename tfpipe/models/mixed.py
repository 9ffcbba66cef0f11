"""Mixed precision as a rewrite of the graph: products in 16 bits, statistics in float32."""

import tensorflow as tf

from tfpipe.models.graph import Graph, Node, producer

PRODUCTS = {
    "Conv2D",
    "DepthwiseConv2dNative",
    "MatMul",
    "BatchMatMulV2",
    "Einsum",
}

# Cheap operations that lose little in 16 bits, and so stay in the type that reaches them.
# The value is how many leading inputs hold data; None is all but a last axis argument.
_FOLLOWERS: dict[str, int | None] = {
    **dict.fromkeys(["Relu", "Relu6", "LeakyRelu", "Elu", "Sigmoid", "Tanh", "Identity"], 1),
    **dict.fromkeys(["MaxPool", "Pad", "Reshape", "Transpose", "Squeeze", "ExpandDims"], 1),
    **dict.fromkeys(["Shape", "StridedSlice", "Tile"], 1),
    **dict.fromkeys(["BiasAdd", "AddV2", "Mul"], 2),
    "ConcatV2": None,
}


def to_mixed(graph: Graph, dtype: tf.DType) -> Graph:
    graph = graph.copy()
    head = _head(graph)
    narrow: set[str] = set()
    for node in list(graph.nodes.values()):
        data = _data_inputs(node)
        computed = [tensor for tensor in data if tensor not in graph.constants]
        lower = (
            "T" in node.attr
            and node.attr["T"].type == tf.float32.as_datatype_enum
            and node.name not in head
            and bool(computed)
            and (
                node.op in PRODUCTS
                or (node.op in _FOLLOWERS and all(tensor in narrow for tensor in computed))
            )
        )
        for position, tensor in enumerate(node.input):
            if lower and position < len(data):
                if tensor not in narrow:
                    node.input[position] = _cast(graph, tensor, tf.float32, dtype)
            elif tensor in narrow:
                node.input[position] = _cast(graph, tensor, dtype, tf.float32)
        if lower:
            node.attr["T"].type = dtype.as_datatype_enum
            if node.op != "Shape":
                narrow.add(node.name)
    graph.tidy()
    return graph


def to_float32(graph: Graph) -> Graph:
    """Undoes a 16-bit policy that the model was saved with."""
    narrow = (tf.float16, tf.bfloat16)
    graph = graph.copy()
    for name, value in graph.constants.items():
        if tf.as_dtype(value.dtype) in narrow:
            graph.constant(name, value.astype("float32"))
    codes = [dtype.as_datatype_enum for dtype in narrow]
    for node in graph.nodes.values():
        for attribute in node.attr.values():
            if attribute.type in codes:
                attribute.type = tf.float32.as_datatype_enum
    return graph


def _data_inputs(node: Node) -> list[str]:
    count = _FOLLOWERS.get(node.op, len(node.input))
    return list(node.input[: -1 if count is None else count])


def _head(graph: Graph) -> set[str]:
    """The last products and all after them: logits in 16 bits would tie, and blur confidence."""
    feeds_a_product: set[str] = set()
    for node in reversed(graph.nodes.values()):
        if node.op in PRODUCTS or node.name in feeds_a_product:
            feeds_a_product.update(map(producer, node.input))
    return set(graph.nodes) - feeds_a_product


def _cast(graph: Graph, tensor: str, source: tf.DType, target: tf.DType) -> str:
    name = f"{tensor.replace(':', '_')}/as_{target.name}"
    if tensor in graph.constants:
        return graph.constant(name, graph.constants[tensor].astype(target.as_numpy_dtype))
    return graph.add("Cast", name, [tensor], SrcT=source, DstT=target)
