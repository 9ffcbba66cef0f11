"""Many views, or long ones, as tables of numbers for one trace. A tensor says which view to make.

The cost of tracing and compiling follows the kinds of steps, and not their count.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfpipe.views import geometry, passes
from tfpipe.views.draws import Draws, Range
from tfpipe.views.geometry import Frame, Matrix
from tfpipe.views.passes import Change, Steps
from tfpipe.views.steps import Placed
from tfpipe.views.tables import Operation, Table
from tfpipe.views.warp import is_exact, warp_one


class _Warp(NamedTuple):
    mode: str | None  # None for a pixel value.
    crops: bool
    is_exact: bool = False


class Program:
    def __init__(self, views: Sequence[Steps], frame: Frame, draws: Draws) -> None:
        self._frame, self._draws = frame, draws
        self._random_runs: list[Steps] = []
        before, last_warps, after = zip(*map(passes.stages, views), strict=True)
        self._before = Table(list(map(self._operations, before)))
        self._last_warp = Table([[self._warp(run, crop=True)] for run in last_warps])
        self._after = Table(list(map(self._operations, after)))
        self._folds = Folds(self._random_runs, frame, draws)

    def __call__(self, canvases: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        """One view's images, [images, *frame.window, channels]."""
        images = self._before.run(position, canvases, self._apply)
        images = self._last_warp.once(position, images, self._apply)
        return self._after.run(position, images, self._apply)

    def _operations(self, steps: Steps) -> list[Operation]:
        found: list[Operation] = []
        for is_geometry, run in passes.runs(steps):
            found += [self._warp(run, crop=False)] if is_geometry else map(self._change, run)
        return found

    def _change(self, placed: Placed) -> Operation:
        kind, numbers = passes.change_of(placed, self._draws)
        # Blurs of a similar radius share a trace.
        return kind._replace(reach=-(-kind.reach // 4) * 4), numbers

    def _warp(self, run: Steps, *, crop: bool) -> Operation:
        """Its numbers are a fill's value, and a matrix or else the run's position in the folds."""
        fill = passes.fill_of(run)
        mode, value = (fill, 0.0) if isinstance(fill, str) else (None, fill)
        if any(placed.is_random for placed in run):
            self._random_runs.append(run)
            return _Warp(mode, crop), (value, len(self._random_runs) - 1)
        matrix = geometry.fold(run, self._frame, self._draws, crop=crop)
        return _Warp(mode, crop, is_exact(matrix)), (value, matrix)

    def _apply(self, images: tf.Tensor, kind: Change | _Warp, numbers: Any) -> tf.Tensor:
        if isinstance(kind, Change):
            return passes.changed(images, kind, numbers, self._draws)
        value, matrix = numbers
        if not isinstance(matrix, list):
            matrix = self._folds(matrix, crop=kind.crops)
        size = self._frame.window if kind.crops else self._frame.canvas
        return warp_one(images, matrix, size, kind.mode or value, exact=kind.is_exact)


class Folds:
    """As `geometry.fold`, for any one of several runs of geometric steps."""

    def __init__(self, runs: Sequence[Steps], frame: Frame, draws: Draws) -> None:
        self._frame, self._draws = frame, draws
        self._table = Table([list(map(self._operation, run)) for run in runs])
        self._rows = 2 + any(placed.step.name == "transform" for run in runs for placed in run)

    def __call__(self, position: tf.Tensor, *, crop: bool) -> Matrix:
        stacked = self._table.run(position, self._stacked(geometry.affine()), self._apply)
        return geometry.framed(self._unstacked(stacked), self._frame, crop=crop)

    def _operation(self, placed: Placed) -> Operation:
        name, numbers = placed.step.name, self._draws.numbers(placed)
        fixed = [one for one in numbers.arguments.values() if not isinstance(one, Range)]
        if len(fixed) < len(numbers.arguments):
            # A crop rounds a tensor otherwise than a number, so its numbers are part of its kind.
            return (name, *(fixed if name == "crop" else ())), (numbers, [])
        # Fixed steps differ only in their matrices.
        own = geometry.of_step(name, numbers, self._frame, self._draws)
        return ("crop" if name == "crop" else "fixed",), (numbers._replace(arguments={}), own)

    def _apply(self, stacked: tf.Tensor, kind: Any, numbers: Any) -> tf.Tensor:
        matrix, (numbers, own) = self._unstacked(stacked), numbers
        after = geometry.followed(matrix, kind[0], numbers, self._frame, self._draws, own)
        return self._stacked(after)

    def _stacked(self, matrix: Matrix) -> tf.Tensor:
        zeros = tf.zeros_like(self._draws.index, tf.float32)
        return tf.stack([entry + zeros for row in matrix[: self._rows] for entry in row])

    def _unstacked(self, stacked: tf.Tensor) -> Matrix:
        entries = [*tf.unstack(stacked), 0.0, 0.0, 1.0]
        return [entries[:3], entries[3:6], entries[6:9]]
