"""What a frozen graph shows of its two ends: how it scales its pixels, and what it returns."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfpipe.models.graph import Graph, Node, producer

_SHAPE_ONLY = {"Reshape", "Squeeze", "Cast", "Transpose", "ExpandDims"}
_LINEAR = {"MatMul", "Conv2D"}
_PRODUCTS = {*_LINEAR, "DepthwiseConv2dNative", "BatchMatMulV2", "Einsum"}


def evident_outputs(graph: Graph) -> str | None:
    node = _maker(graph, graph.output)
    if node is None or node.op not in (*_LINEAR, "BiasAdd", "LogSoftmax", "Softmax", "Sigmoid"):
        return None
    return "probabilities" if _gives_probabilities(graph, node) else "logits"


def _maker(graph: Graph, tensor: str) -> Node | None:
    node = graph.nodes.get(producer(tensor))
    return _maker(graph, node.input[0]) if node is not None and node.op in _SHAPE_ONLY else node


def _gives_probabilities(graph: Graph, node: Node | None) -> bool:
    """A matrix after a softmax may group its classes, or pick some of them."""
    if node is None or node.op not in (*_LINEAR, "BiasAdd"):
        return node is not None and node.op in ("Softmax", "Sigmoid")
    values, source = graph.constants.get(node.input[1]), _maker(graph, node.input[0])
    if values is None or source is None or not _gives_probabilities(graph, source):
        return False
    if node.op == "BiasAdd":
        return not values.any()
    # Sigmoids do not add up to 1, so they may only be averaged.
    most = values.reshape(-1, values.shape[-1]).sum(0) if source.op == "Sigmoid" else values
    return bool(values.min() >= 0 and most.max() <= 1.001)


def own_scaling(graph: Graph, shape: list[int]) -> str | None:
    """By what reaches its first product from flat images, however the scaling is written."""
    first = next((node for node in graph.nodes.values() if node.op in _PRODUCTS), None)
    if first is None or first.input[0] == graph.input:
        return None
    start = dataclasses.replace(graph, output=first.input[0])
    start.tidy()
    if start.calls_python():
        return None
    run = tf.function(lambda images: tf.cast(start(images), tf.float32), autograph=False)
    try:
        black, dim, white = (run(tf.fill(shape, level)).numpy() for level in (0.0, 1.0, 255.0))
    except tf.errors.OpError:  # The warm-up names the fault.
        return None
    step, span = (np.abs(one - black).max() for one in (dim, white))
    if not span or not np.isclose(step * 255, span, rtol=0.1):
        return None
    if span < 255 * 0.02:
        return "divides"
    return "centres" if np.isclose(span, 255) and np.median(black) < -50 else None
