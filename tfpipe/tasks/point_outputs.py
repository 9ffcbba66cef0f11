"""A model's points, from coordinates or heat maps to places in the view that it was given."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpipe.errors import InputError
from tfpipe.views.geometry import Matrix, Size

HEAT_MAPS = "heat maps"


class Reading(NamedTuple):
    """What a model's numbers mean, in the words of `--point_format`."""

    units: str
    order: str
    origin: str

    def __str__(self) -> str:
        return ",".join(self)

    @property
    def flag(self) -> str:
        return self.origin if self.units == HEAT_MAPS else str(self)

    def place(self, numbers: Any, cells: Any) -> tuple[Any, Any]:
        """x and y, as a share of the view's size and some pixels more. Tensors or arrays."""
        numbers = numbers[..., ::-1] if self.order == "yx" else numbers
        is_corner = float(self.origin in ("corner", "scaled"))  # Only heat maps tell them apart.
        is_aligned = float(self.origin == "aligned")
        if self.units == "pixels":
            return 0 * numbers, numbers - is_corner / 2
        if self.units == HEAT_MAPS:
            numbers = (numbers + (self.origin == "corner") / 2) / (cells - is_aligned)
        share = (numbers + 1) / 2 if self.units == "signed" else numbers
        return share, -is_aligned * share - is_corner / 2


def are_heat_maps(shape: Sequence[int]) -> bool:
    sides = [side for side in shape if side > 1]
    # Rows of four or five numbers are points with a depth or a visibility, and no map.
    return len(sides) == 3 or (len(sides) == 2 and min(sides) > 5)


def count_points(shape: Sequence[int], window: Size, layout: str | None) -> int:
    sides, values = [side for side in shape if side > 1], math.prod(shape)
    if are_heat_maps(shape):
        if len(sides) == 2:
            return 1
        # The maps are the two sides that are more like the input's.
        last, first = (
            abs(math.log(sides[at] * window[1] / sides[at + 1] / window[0])) for at in (0, 1)
        )
        is_unclear = last == first or (first < last and sides[0] == sides[2])
        if is_unclear and layout not in ("channels_last", "channels_first"):
            raise InputError(
                f"Heat maps of shape {tuple(shape)} do not show which axis has the points. Say "
                "--point_format=channels_last or channels_first."
            )
        is_first = layout == "channels_first" or (layout != "channels_last" and first < last)
        return sides[0 if is_first else 2]
    if len(sides) == 2 and sides[1] <= 3:
        return sides[0]
    if len(sides) == 1 and not values % (each := 3 if layout == "scores" or values % 2 else 2):
        return values // each
    raise InputError(
        "Keypoints need (points, 2) or (points, 3) from the model, flat or not, or a heat map for "
        f"each point; not {tuple(shape)}."
    )


def decode(outputs: tf.Tensor, count: int, layout: str | None) -> tuple[Any, Any, Any]:
    """Each point's two numbers and its score, and the width and height of any heat maps."""
    shape = list(outputs.shape[1:])
    if not are_heat_maps(shape):
        rows = tf.reshape(outputs, [-1, count, math.prod(shape) // count])
        return rows[..., :2], rows[..., 2:] if rows.shape[-1] > 2 else 0 * rows[..., :1], None
    sides = [side for side in shape if side > 1] + [1] * (count == 1)
    maps = tf.reshape(outputs, [-1, *sides])
    is_first = sides[2] != count or (sides[0] == count and layout == "channels_first")
    down, across = (2, 3) if is_first else (1, 2)
    profiles = [tf.reduce_max(maps, other) for other in (down, across)]
    profiles = [one if is_first else tf.transpose(one, [0, 2, 1]) for one in profiles]
    cells = np.array([one.shape[-1] for one in profiles], np.float32)
    peaks = tf.stack(list(map(_peak, profiles)), -1)
    return peaks, tf.reduce_max(profiles[0], -1, keepdims=True), cells


def _peak(profile: tf.Tensor) -> tf.Tensor:
    """Between cells, by a parabola: through the logarithms if it can, which fits a Gaussian."""
    cells, top = np.arange(profile.shape[-1], dtype=np.float32), tf.reduce_max(profile, -1)
    spread = top - tf.reduce_min(profile, -1)
    is_top = tf.cast(profile >= (top - 1e-6 * spread)[..., None], tf.float32)
    ties = tf.reduce_sum(is_top, -1)
    middle = tf.reduce_sum(is_top * cells, -1) / ties
    before, after = (
        tf.reduce_sum(tf.where(tf.equal(middle[..., None] + step, cells), profile, 0.0), -1)
        for step in (-1, 1)
    )
    has_logs = tf.minimum(before, after) > 1e-3 * tf.abs(top)
    fall, other = (tf.where(has_logs, tf.math.log(top / one), top - one) for one in (before, after))
    is_inside = (ties < 2) & (middle > 0) & (middle < cells[-1])
    return middle + tf.where(is_inside, tf.math.divide_no_nan(fall - other, 2 * (fall + other)), 0)


def entries(matrices: Sequence[Matrix], images: Any) -> tf.Tensor:
    """[views, images, 1, 9]."""
    zeros = tf.zeros([images])
    rows = [tf.stack([entry + zeros for row in one for entry in row], -1) for one in matrices]
    return tf.stack(rows)[:, :, None]


def moved(points: Any, matrix: Any) -> Any:
    """[..., 2] through `entries`, with no matrix product, which TF32 would round."""
    whole = points[..., :1] * matrix[..., 0::3] + points[..., 1:2] * matrix[..., 1::3]
    whole += matrix[..., 2::3]
    return whole[..., :2] / whole[..., 2:]


def is_mirrored(matrix: Any) -> Any:
    """Whether the determinant of `entries` is negative."""
    terms = (
        matrix[..., at] * matrix[..., 3 + (at + turn) % 3] * matrix[..., 6 + (at - turn) % 3] * turn
        for at in range(3)
        for turn in (1, -1)
    )
    return sum(terms) < 0
