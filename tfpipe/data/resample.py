"""Resizing as two banded matrix products, with the filters and geometry of Pillow.

It takes a third of the time of TensorFlow's antialiased resize, and computes only the part of
the resized image that is kept.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpipe.data.orientation import UPRIGHT, Turn

# Output rows in one product. Fewer waste the matrix kernel, and more multiply mostly zeros.
_BLOCK = 16
# Values above which parts take turns, so that no copy of the whole image is made.
_LARGE = 2**21


def _sinc(x: tf.Tensor) -> tf.Tensor:
    angle = np.pi * tf.maximum(x, 1e-6)
    return tf.sin(angle) / angle


def _cubic(x: tf.Tensor) -> tf.Tensor:
    return tf.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2)


# The radius of each filter, and its weight at a distance inside that radius.
_FILTERS: dict[str, tuple[float, Callable[[tf.Tensor], tf.Tensor]]] = {
    "bilinear": (1.0, lambda x: 1 - x),
    "bicubic": (2.0, _cubic),
    "lanczos": (3.0, lambda x: _sinc(x) * _sinc(x / 3)),
}


class Axis(NamedTuple):
    """Resize an axis to `resized` pixels, and keep `kept` of them from `first` on."""

    resized: tf.Tensor | int
    first: tf.Tensor | int
    kept: int


def upright_size(image: tf.Tensor, turn: Turn) -> tf.Tensor:
    size = tf.shape(image)[:2]
    return size[::-1] if turn.transposes else size


def resample(
    image: tf.Tensor,
    rows: Axis,
    columns: Axis,
    turn: Turn = UPRIGHT,
    *,
    interpolation: str,
    antialias: bool,
) -> tf.Tensor:
    """[height, width, channels] to [rows.kept, columns.kept, channels], in the same dtype.

    The result is that of the turned image, which is never made: its lines are read where they are.
    """
    channels = image.shape[-1]
    height, width = tf.unstack(upright_size(image, turn))
    if interpolation == "nearest":
        image = tf.gather(turn.apply(image, tf), _nearest(height, rows))
        return tf.gather(image, _nearest(width, columns), axis=1)
    row_at, row_weights = _band(height, rows, interpolation, antialias)
    column_at, column_weights = _band(width, columns, interpolation, antialias)
    row_at = height - 1 - row_at if turn.reverses_rows else row_at
    column_at = width - 1 - column_at if turn.reverses_columns else column_at
    top, bottom = tf.reduce_min(row_at), tf.reduce_max(row_at) + 1
    left, right = tf.reduce_min(column_at), tf.reduce_max(column_at) + 1
    stored = tf.reshape(image, [width if turn.transposes else height, -1])
    between = image.dtype if antialias else tf.float32

    def narrowed(first: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        """Those rows at their new width."""
        if turn.transposes:
            lines = stored[left:right, first * channels : end * channels]
        else:  # Transposes of two axes are several times faster than those of three.
            lines = tf.transpose(stored[first:end, left * channels : right * channels])
            lines = tf.reshape(lines, [right - left, -1])
        lines = _weighed(lines, column_at - left, column_weights, between)[: columns.kept]
        if turn.transposes:
            lines = tf.transpose(tf.reshape(lines, [columns.kept, -1, channels]), [1, 0, 2])
        else:
            lines = tf.transpose(tf.reshape(lines, [-1, end - first]))
        return tf.reshape(lines, [-1, columns.kept * channels])

    def shortened(first: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        """Those blocks of the result."""
        return _weighed(narrow, row_at[first:end] - top, row_weights[first:end], image.dtype)

    # Pillow resizes the width first, and rounds in between. Another way changes 1% of answers.
    values_a_row = tf.maximum(tf.size(column_at), columns.kept) * channels
    narrow = _in_parts(narrowed, top, bottom, values_a_row, between)
    blocks, span = tf.unstack(tf.shape(row_at))
    lines = _in_parts(shortened, 0, blocks, span * columns.kept * channels, image.dtype)
    return tf.reshape(lines[: rows.kept], [rows.kept, columns.kept, channels])


def _weighed(lines: tf.Tensor, at: tf.Tensor, weights: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    blocks = tf.matmul(weights, tf.cast(tf.gather(lines, at), tf.float32))
    return tf.reshape(as_dtype(blocks, dtype), [-1, tf.shape(lines)[1]])


def _in_parts(
    make: Callable[[Any, Any], tf.Tensor], first: Any, end: Any, values_each: Any, dtype: tf.DType
) -> tf.Tensor:
    """`make(first, end)`, from parts of that range which are small enough."""
    step = tf.maximum(_LARGE // values_each, 1)

    def joined() -> tf.Tensor:
        def add(n: tf.Tensor, done: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            start = first + n * step
            return n + 1, done.write(n, make(start, tf.minimum(start + step, end)))

        count = (end - first + step - 1) // step
        none = 0, tf.TensorArray(dtype, count, infer_shape=False)
        return tf.while_loop(lambda n, _: n < count, add, none, parallel_iterations=1)[1].concat()

    return tf.cond(end - first <= step, lambda: make(first, end), joined)


def as_dtype(pixels: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Float pixels, rounded and clipped if `dtype` is uint8."""
    if dtype == tf.uint8:
        pixels = tf.clip_by_value(pixels + 0.5, 0.0, 255.0)
    return tf.cast(pixels, dtype)


def _padded(count: int) -> int:
    return -(-count // _BLOCK) * _BLOCK


def _nearest(length: tf.Tensor, axis: Axis) -> tf.Tensor:
    doubled = 2 * (np.arange(axis.kept) + tf.cast(axis.first, tf.int64)) + 1
    return doubled * tf.cast(length, tf.int64) // (2 * tf.cast(axis.resized, tf.int64))


def _band(
    length: tf.Tensor, axis: Axis, interpolation: str, antialias: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """The source lines of each block, [blocks, span], and their weights, [blocks, _BLOCK, span]."""
    radius, weigh = _FILTERS[interpolation]
    end = tf.cast(length, tf.float32)
    scale = end / tf.cast(axis.resized, tf.float32)
    stretch = tf.maximum(scale, 1.0) if antialias else 1.0
    outputs = np.minimum(np.arange(_padded(axis.kept)), axis.kept - 1).reshape(-1, _BLOCK, 1)
    centres = ((outputs + 0.5).astype(np.float32) + tf.cast(axis.first, tf.float32)) * scale - 0.5
    span = tf.minimum(tf.math.ceil(2 * radius * stretch + (_BLOCK - 1) * scale), end)
    lines = tf.maximum(tf.floor(centres[:, :1] - radius * stretch) + 1, 0.0) + tf.range(span)
    distance = tf.abs(lines - centres) / stretch
    weights = tf.where((distance < radius) & (lines < end), weigh(distance), 0.0)
    weights /= tf.reduce_sum(weights, 2, keepdims=True)
    return tf.minimum(tf.cast(lines[:, 0], tf.int32), length - 1), weights
