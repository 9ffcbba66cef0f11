"""Exact rewrites that leave the patterns oneDNN and cuDNN run as one kernel.

Keras 3 writes batch normalisation as a multiplication and an addition, and Grappler fuses neither
them nor the residual sum that follows. Conv2D, BiasAdd, AddV2, Relu in that order is one kernel.
"""

import numpy as np
import tensorflow as tf

from tfpipe.models.graph import Graph, Node

_CONVOLUTIONS = {"Conv2D", "DepthwiseConv2dNative"}
_BATCH_NORMS = {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}
_NHWC = tf.compat.v1.AttrValue(s=b"NHWC")


def fuse(graph: Graph) -> Graph:
    graph = graph.copy()
    readers = graph.readers()
    for node in list(graph.nodes.values()):
        if _is_convolution(graph, node):
            if node.op == "Conv2D":  # A pool would leave oneDNN, and XLA would refuse it.
                _absorb_padding(graph, node)
            _absorb_scale_and_bias(graph, node, readers)
    graph.tidy()
    return graph


def absorb_pools_padding(graph: Graph) -> Graph:
    """For OpenVINO. After a ReLU, a border of zeros changes no maximum."""
    graph = graph.copy()
    for node in graph.nodes.values():
        pad = graph.nodes.get(node.input[0]) if node.op == "MaxPool" else None
        if pad is not None and pad.op == "Pad" and _channels_last(node):
            before, padding = graph.nodes.get(pad.input[0]), graph.constants.get(pad.input[1])
            is_narrow = padding is not None and padding.max() < min(node.attr["ksize"].list.i[1:3])
            if is_narrow and before is not None and before.op in ("Relu", "Relu6"):
                _absorb_padding(graph, node)
    graph.tidy()
    return graph


def _is_convolution(graph: Graph, node: Node) -> bool:
    return (
        node.op in _CONVOLUTIONS
        and _channels_last(node)
        and node.attr["T"].type == tf.float32.as_datatype_enum
        and node.input[1] in graph.constants
    )


def _channels_last(node: Node) -> bool:
    return "data_format" not in node.attr or node.attr["data_format"].s == b"NHWC"


def _absorb_padding(graph: Graph, node: Node) -> None:
    pad = graph.nodes.get(node.input[0])
    if node.attr["padding"].s != b"VALID" or pad is None or pad.op != "Pad":
        return
    padding = graph.constants.get(pad.input[1])
    if padding is not None and not padding[[0, 3]].any():
        node.input[0] = pad.input[0]
        node.attr["padding"].s = b"EXPLICIT"
        node.attr["explicit_paddings"].list.i[:] = padding.ravel().tolist()


def _absorb_scale_and_bias(graph: Graph, node: Node, readers: dict[str, list[Node]]) -> None:
    kernel = graph.constants[node.input[1]]
    # A depthwise kernel's last two axes together are the output's channels.
    channel_shape = kernel.shape[3:] if node.op == "Conv2D" else kernel.shape[2:]
    channels = int(np.prod(channel_shape))
    scale, bias = np.ones(channels), np.zeros(channels)
    last = node
    while len(readers[last.name]) == 1 and last.name != graph.output:
        follower = readers[last.name][0]
        affine = _per_channel_affine(graph, follower, last.name, channels)
        if affine is None:
            break
        scale, bias = scale * affine[0], bias * affine[0] + affine[1]
        last = follower
    if last is node:
        return
    scaled = kernel * scale.reshape(channel_shape).astype(np.float32)
    node.input[1] = graph.constant(f"{node.name}/scaled_kernel", scaled)
    offset = graph.constant(f"{node.name}/folded_bias", bias.astype(np.float32))
    graph.add("BiasAdd", last.name, [node.name, offset], T=tf.float32, data_format=_NHWC)


def _per_channel_affine(
    graph: Graph, node: Node, source: str, channels: int
) -> tuple[np.ndarray | float, np.ndarray | float] | None:
    """(a, b) if `node` computes `a * source + b` with one a and one b for each channel."""
    others = [graph.constants.get(tensor) for tensor in node.input if tensor != source]
    values = [
        value.astype(np.float64).ravel()
        for value in others
        if value is not None
        and value.ndim <= 4
        and (value.size == 1 or value.size == value.shape[-1] == channels)
    ]
    if not values or len(values) != len(others) or not _channels_last(node):
        return None
    if node.op == "Mul":
        return values[0], 0.0
    if node.op in ("AddV2", "BiasAdd"):
        return 1.0, values[0]
    if node.op in _BATCH_NORMS and "is_training" in node.attr and not node.attr["is_training"].b:
        gamma, beta, mean, variance = values
        scale = gamma / np.sqrt(variance + node.attr["epsilon"].f)
        return scale, beta - mean * scale
    return None
