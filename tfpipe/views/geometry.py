"""Geometric steps as 3x3 matrices that take an output pixel (x, y, 1) to where it is read from.

x runs right and y down. A matrix is nested lists whose entries are Python floats, or tensors of
one value an image for a random view. So a fixed view is worked out in float64 before tracing, and
no matrix product runs on a device, where TF32 would cost a coordinate its fraction.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfpipe.views.draws import Draws, Numbers
from tfpipe.views.steps import Placed

Matrix = list[list[Any]]
Size = tuple[int, int]  # Height, width.


@dataclasses.dataclass(frozen=True)
class Frame:
    """The model's input as a window in the middle of the canvas."""

    canvas: Size
    window: Size

    @property
    def margin(self) -> Size:
        return self.canvas[0] - self.window[0], self.canvas[1] - self.window[1]

    @property
    def corner(self) -> Size:
        """On a whole pixel, rounded as torchvision does."""
        return round(self.margin[0] / 2), round(self.margin[1] / 2)

    @property
    def centre(self) -> tuple[float, float]:
        """(x, y), in the window's pixels."""
        return (self.window[1] - 1) / 2, (self.window[0] - 1) / 2


def affine(a: Any = 1.0, b: Any = 0.0, c: Any = 0.0, d: Any = 1.0) -> Matrix:
    return [[a, b, 0.0], [c, d, 0.0], [0.0, 0.0, 1.0]]


def translation(x: Any, y: Any) -> Matrix:
    return [[1.0, 0.0, x], [0.0, 1.0, y], [0.0, 0.0, 1.0]]


def product(*matrices: Matrix) -> Matrix:
    result = matrices[0]
    for right in matrices[1:]:
        result = [[_dot(row, column) for column in zip(*right, strict=True)] for row in result]
    return result


def inverse(m: Matrix) -> Matrix:
    def cofactor(row: int, column: int) -> Any:
        r, s, c, d = (row + 1) % 3, (row + 2) % 3, (column + 1) % 3, (column + 2) % 3
        return _dot((m[r][c], -m[r][d]), (m[s][d], m[s][c]))

    determinant = _dot(m[0], [cofactor(0, column) for column in range(3)])
    return [[cofactor(column, row) / determinant for column in range(3)] for row in range(3)]


def rescaling(source: Size, target: Size) -> Matrix:
    """From the pixels of an image of size `target` to the same places in one of size `source`."""
    x, y = source[1] / target[1], source[0] / target[0]
    return product(translation((x - 1) / 2, (y - 1) / 2), affine(x, d=y))


def fold(steps: Sequence[Placed], frame: Frame, draws: Draws, *, crop: bool) -> Matrix:
    """One matrix for neighbouring steps: onto the canvas, from the window or else the canvas."""
    matrix = affine()
    for placed in steps:
        name, numbers = placed.step.name, draws.numbers(placed)
        matrix = followed(matrix, name, numbers, frame, draws)
    return framed(matrix, frame, crop=crop)


def of_step(name: str, numbers: Numbers, frame: Frame, draws: Draws) -> Matrix:
    """About the window's centre, and whatever its gates say."""
    return _STEPS[name](frame, **draws.arguments(numbers))


def followed(
    matrix: Matrix,
    name: str,
    numbers: Numbers,
    frame: Frame,
    draws: Draws,
    own: Matrix | None = None,
) -> Matrix:
    """The matrix with one more step. `own` is that step's, if it is known already."""
    after = product(matrix, own or of_step(name, numbers, frame, draws))
    if name == "crop":
        # Crops count from the canvas's own centre, half a pixel off in an odd margin.
        (height, width), (top, left) = frame.margin, frame.corner
        after = product(translation(width / 2 - left, height / 2 - top), after)
    if not numbers.gates:
        return after
    gate = draws.gate(numbers)
    return [
        [tf.where(gate, new, old) for new, old in zip(*rows, strict=True)]
        for rows in zip(after, matrix, strict=True)
    ]


def framed(matrix: Matrix, frame: Frame, *, crop: bool) -> Matrix:
    """The same move in pixels, of one that is about the window's centre."""
    (x, y), (top, left) = frame.centre, frame.corner
    origin = translation(-x, -y) if crop else translation(-x - left, -y - top)
    return product(translation(x + left, y + top), matrix, origin)


def _dot(left: Sequence[Any], right: Sequence[Any]) -> Any:
    pairs = zip(left, right, strict=True)
    return sum((a * b for a, b in pairs if not (_is_zero(a) or _is_zero(b))), 0.0)


def _is_zero(entry: Any) -> bool:
    return isinstance(entry, int | float) and entry == 0


def _cos_sin(degrees: Any) -> tuple[Any, Any]:
    radians = degrees * (math.pi / 180)
    if tf.is_tensor(radians):
        return tf.cos(radians), tf.sin(radians)
    # Rounded so that quarter turns are exact.
    return round(math.cos(radians), 14), round(math.sin(radians), 14)


def _tan(degrees: Any) -> Any:
    cos, sin = _cos_sin(degrees)
    return sin / cos


def _round(number: Any) -> Any:
    return tf.round(number) if tf.is_tensor(number) else float(round(number))


def _rotate(frame: Frame, degrees: Any) -> Matrix:
    cos, sin = _cos_sin(degrees)
    return affine(cos, -sin, sin, cos)


def _crop(frame: Frame, x: Any, y: Any) -> Matrix:
    def offset(share: Any, margin: int) -> Any:
        # A random share gives the two outermost positions as often as the others.
        pixel = (
            tf.floor(share * (margin + 0.999)) if tf.is_tensor(share) else _round(share * margin)
        )
        return pixel - margin / 2

    return translation(offset(x, frame.margin[1]), offset(y, frame.margin[0]))


def _transform(frame: Frame, **numbers: Any) -> Matrix:
    entries = [*numbers.values(), 1.0]
    x, y = frame.centre
    return product(translation(-x, -y), [entries[:3], entries[3:6], entries[6:]], translation(x, y))


_STEPS: dict[str, Callable[..., Matrix]] = {
    "hflip": lambda frame: affine(-1.0),
    "vflip": lambda frame: affine(d=-1.0),
    "transpose": lambda frame: affine(0.0, 1.0, 1.0, 0.0),
    "rot90": lambda frame, turns: _rotate(frame, 90 * _round(turns)),
    "rotate": _rotate,
    "shear": lambda frame, x, y: product(affine(b=_tan(x)), affine(c=_tan(y))),
    "zoom": lambda frame, factor: affine(1 / factor, d=1 / factor),
    "shift": lambda frame, x, y: translation(-x * frame.window[1], -y * frame.window[0]),
    "shift_pixels": lambda frame, x, y: translation(-x, -y),
    "crop": _crop,
    "transform": _transform,
}
