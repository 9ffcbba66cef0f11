"""Whether a frozen graph scales its pixels itself."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfpipe.models.graph import Graph, traced_by_shape
from tfpipe.models.mixed import PRODUCTS

DIVIDES_DEEP = "divides deep values"  # By 1023 or more, which no 8-bit image needs.


def own_scaling(graph: Graph, shape: list[int]) -> str | None:
    """By what reaches its first product from flat images, however the scaling is written."""
    first = next((node for node in graph.nodes.values() if node.op in PRODUCTS), None)
    if first is None or first.input[0] == graph.input:
        return None
    start = dataclasses.replace(graph, output=first.input[0])
    start.tidy()
    if start.calls_python():
        return None
    run = traced_by_shape(lambda images: tf.cast(start(images), tf.float32))
    try:
        black, dim, white = (run(tf.fill(shape, level)).numpy() for level in (0.0, 1.0, 255.0))
    except tf.errors.OpError:  # The warm-up names the fault.
        return None
    step, span = (np.abs(one - black).max() for one in (dim, white))
    if not span or not np.isclose(step * 255, span, rtol=0.1):
        return None
    if span < 255 * 0.02:
        return DIVIDES_DEEP if span < 0.25 else "divides"
    return "centres" if np.isclose(span, 255) and np.median(black) < -50 else None
