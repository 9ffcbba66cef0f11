"""The one warp: floor, fold and gather, which `tf.vectorized_map` converts and XLA compiles.

Images are [images, height, width, channels] of any dtype; results are float32. Matrices are those
of `geometry`. TensorFlow's own projective transform has neither an XLA kernel nor a converter.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.views.geometry import Matrix, Size

Fill = str | float  # The number may also be a scalar tensor.


def is_fixed(matrix: Matrix) -> bool:
    return all(isinstance(entry, int | float) for row in matrix for entry in row)


def is_affine(matrix: Matrix) -> bool:
    return is_fixed(matrix[2:]) and matrix[2] == [0, 0, 1]


def is_exact(matrix: Matrix) -> bool:
    """Whether every output pixel is a copy of one input pixel."""
    return (
        is_fixed(matrix)
        and is_affine(matrix)
        and all(abs(entry - round(entry)) <= 1e-9 for row in matrix for entry in row)
    )


def warp(images: tf.Tensor, matrices: Sequence[Matrix], size: Size, fill: Fill) -> tf.Tensor:
    """Resamples bilinearly, to [matrices, images, *size, channels]."""
    exact = all(map(is_exact, matrices))
    projective = not all(map(is_affine, matrices))
    stacked = _stack(matrices, images)
    if exact:
        stacked = tf.round(stacked)

    def one_view(matrix: tf.Tensor) -> tf.Tensor:
        x, y = _coordinates(matrix, size, projective=projective)
        return _sample(images, x, y, fill, exact=exact)

    return tf.vectorized_map(one_view, stacked, fallback_to_while_loop=False)


def warp_one(
    images: tf.Tensor, matrix: Matrix, size: Size, fill: Fill, *, exact: bool
) -> tf.Tensor:
    """By a matrix whose entries may also be scalar tensors, which all images share."""
    entries = [tf.cast(entry, tf.float32) for row in matrix for entry in row]
    if any(entry.shape.rank for entry in entries):
        entries = [entry + tf.zeros(tf.shape(images)[:1]) for entry in entries]
    stacked = tf.round(entries) if exact else tf.stack(entries)
    x, y = _coordinates(stacked, size, projective=not is_affine(matrix))
    return _sample(images, x, y, fill, exact=exact)


def coverage(images: tf.Tensor, matrix: Matrix, size: Size) -> tf.Tensor:
    """How much of each output pixel comes from inside the image: [images, *size, 1]."""
    return warp(tf.ones_like(images[..., :1]), [matrix], size, 0.0)[0]


def _stack(matrices: Sequence[Matrix], images: tf.Tensor) -> tf.Tensor:
    """[matrices, 9], or [matrices, 9, images] when a matrix differs between images."""
    if all(map(is_fixed, matrices)):
        return tf.constant(np.reshape(matrices, (-1, 9)), tf.float32)
    zeros = tf.zeros(tf.shape(images)[:1])
    return tf.stack([[entry + zeros for row in matrix for entry in row] for matrix in matrices])


def _coordinates(matrix: tf.Tensor, size: Size, *, projective: bool) -> tuple[Any, Any]:
    m = tf.unstack(matrix[..., None, None])
    column = np.arange(size[1], dtype=np.float32)
    row = np.arange(size[0], dtype=np.float32)[:, None]
    x = m[0] * column + (m[1] * row + m[2])
    y = m[3] * column + (m[4] * row + m[5])
    if not projective:
        return x, y
    depth = m[6] * column + (m[7] * row + m[8])
    depth = tf.where(tf.abs(depth) < 1e-12, 1e-12, depth)
    return _clip(x / depth, -1e6, 1e6), _clip(y / depth, -1e6, 1e6)


def _sample(images: tf.Tensor, x: Any, y: Any, fill: Fill, *, exact: bool) -> tf.Tensor:
    _, height, width, channels = images.shape
    pixels = tf.reshape(images, [-1, height * width, channels])
    batch_dims = x.shape.rank - 2
    offset = 0.0 if isinstance(fill, str) else fill
    total = None
    for row, row_weight in _taps(y, height, fill, exact=exact):
        for column, column_weight in _taps(x, width, fill, exact=exact):
            tap = tf.gather(pixels, row * width + column, axis=1, batch_dims=batch_dims)
            term = (tf.cast(tap, tf.float32) - offset) * (row_weight * column_weight)[..., None]
            total = term if total is None else total + term
    return total + offset  # type: ignore[operator]


def _taps(position: Any, length: int, fill: Fill, *, exact: bool) -> list[tuple[Any, Any]]:
    """The pixels that a position lies between on one axis, each with its weight.

    They are the nearest even and the nearest odd pixel, not the floor and the next. XLA may compute
    a position twice, for the gather and for the weight, and round the two differently. That would
    swap the floor's weights at a whole pixel, while these taps move only where they weigh nothing.
    """
    if exact:
        taps = [(position, tf.ones_like(position))]
    else:
        even, odd = 2 * tf.floor(position / 2 + 0.5), 2 * tf.floor(position / 2) + 1
        taps = [(at, 1 - tf.abs(position - at)) for at in (even, odd)]
    if not isinstance(fill, str):
        taps = [(at, tf.where((at >= 0) & (at < length), weight, 0.0)) for at, weight in taps]
        fill = "edge"
    return [(tf.cast(_inside(at, length, fill), tf.int32), weight) for at, weight in taps]


def _inside(pixel: Any, length: int, fill: str) -> Any:
    if fill == "wrap":
        pixel = pixel % length
    elif fill in ("reflect", "mirror"):
        # reflect repeats the edge pixel (b a | a b), and mirror does not (b | a b).
        repeated = int(fill == "reflect")
        period = max(2 * (length - 1 + repeated), 1)
        pixel = pixel % period
        pixel = tf.minimum(pixel, period - repeated - pixel)
    return _clip(pixel, 0.0, length - 1.0)


def _clip(values: Any, least: float, most: float) -> Any:
    return tf.minimum(tf.maximum(values, least), most)
