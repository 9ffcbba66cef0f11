"""Maps of classes, brought from their views back to the canvas."""

import math
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tfpipe.errors import InputError
from tfpipe.tasks.merge import TINY
from tfpipe.views import geometry
from tfpipe.views.geometry import Matrix, Size
from tfpipe.views.warp import coverage, warp

# A pixel that no view covers takes the views' nearest edges, by this trace of a weight.
_TRACE = 1e-6


def align(
    values: tf.Tensor, matrices: Iterable[Matrix], window: Size, canvas: Size
) -> tuple[Any, Any]:
    warped, covered = [], []
    for logs, back in zip(tf.unstack(values), map(geometry.inverse, matrices), strict=True):
        if logs.shape.rank == 3:
            logs = tf.reshape(logs, [-1, *map_size(logs.shape[1], window), logs.shape[2]])
        if tuple(logs.shape[1:3]) != window:
            logs = tf.nn.log_softmax(tf.image.resize(logs, window))
        warped.append(warp(tf.exp(logs), [back], canvas, "edge")[0])
        covered.append(coverage(logs, back, canvas))
    return tf.math.log(tf.stack(warped) + TINY), tf.stack(covered) + _TRACE


def sources(matrix: Matrix, window: Size, canvas: Size) -> tuple[tf.Tensor, tf.Tensor]:
    """For one image's canvas: each pixel's (x, y) in the view, and its weight as `align` has it."""
    grid = tf.stack(tf.meshgrid(*(tf.range(float(side)) for side in window[::-1])), -1)[None]
    back = geometry.inverse(matrix)
    return warp(grid, [back], canvas, "edge")[0, 0], coverage(grid, back, canvas)[0] + _TRACE


def map_size(pixels: int, window: Size) -> Size:
    """Of a map that the model has flattened by rows. It has the input's aspect ratio."""
    height, width = (round(side * math.sqrt(pixels / math.prod(window))) for side in window)
    if height * width != pixels or height * window[1] != width * window[0]:
        raise InputError(
            f"The model gives {pixels} pixels, which is no map of {window[0]}x{window[1]} images. "
            "Reshape its output to (height, width, classes)."
        )
    return height, width


def thinned(values: Any) -> Any:
    """[images, height, width, classes] on an even grid of at most 64 by 64 pixels."""
    down, across = (-(-side // 64) for side in values.shape[1:3])
    return values[:, down // 2 :: down, across // 2 :: across]


def sampled(values: Any) -> Any:
    """About 4,096 of the last axis."""
    return values[..., :: values.shape[-1] // 4096 | 1]
