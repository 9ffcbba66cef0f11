"""Applies views' steps to canvases [images, height, width, channels]. Results are float32."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfpipe.views import custom, geometry, passes
from tfpipe.views.draws import Draws
from tfpipe.views.geometry import Frame, Matrix
from tfpipe.views.passes import Steps
from tfpipe.views.program import Folds, Program
from tfpipe.views.steps import View
from tfpipe.views.warp import is_exact, is_fixed, warp

# Views that are traced one by one run as one fused kernel. Past these limits XLA takes long to
# compile that, so they become a `Program`.
MOST_VIEWS = 32
_MOST_TRACED_STEPS = 10
_MOST_STEPS_A_VIEW = 5


def split(view: View) -> tuple[Steps, Steps]:
    """The steps that run on the host, up to the last host function, and those for the device."""
    steps = tuple(placed for placed in view.placed() if not placed.is_size)
    cut = max((i + 1 for i, placed in enumerate(steps) if custom.runs_on_host(placed)), default=0)
    return steps[:cut], steps[cut:]


def is_long(views: Sequence[Steps]) -> bool:
    counts = [sum(p.is_random or not p.is_geometry for p in steps) for steps in views]
    return (
        len(views) > MOST_VIEWS
        or sum(counts) > _MOST_TRACED_STEPS
        or max(counts, default=0) > _MOST_STEPS_A_VIEW
    )


def render(canvases: tf.Tensor, views: Sequence[Steps], frame: Frame, draws: Draws) -> list[Any]:
    """Each view's images, [images, *frame.window, channels]."""
    if is_long(views):
        program = Program(views, frame, draws)
        return list(tf.unstack(mapped(lambda at: program(canvases, at), tf.range(len(views)))))
    stages = [passes.stages(steps) for steps in views]
    # Most views begin with their only warp. Those of one kind share a vectorised map.
    alike: dict[Any, dict[int, Matrix]] = defaultdict(dict)
    for position, (before, last_warp, _) in enumerate(stages):
        matrix = geometry.fold(last_warp, frame, draws, crop=True)
        alike[before, passes.fill_of(last_warp), is_exact(matrix), is_fixed(matrix)][position] = (
            matrix
        )
    warped: dict[int, tf.Tensor] = {}
    for (before, fill, *_), matrices in alike.items():
        source = apply(canvases, before, frame, draws)
        if not any(stages[position][1] for position in matrices):
            warped.update(dict.fromkeys(matrices, _window(source, frame)))
            continue
        stacked = warp(source, list(matrices.values()), frame.window, fill)
        warped.update(zip(matrices, tf.unstack(stacked, len(matrices)), strict=True))
    return [apply(warped[i], after, frame, draws) for i, (_, _, after) in enumerate(stages)]


def _window(canvases: tf.Tensor, frame: Frame) -> tf.Tensor:
    """Much quicker to trace and to compile than the warp that gives the same."""
    (top, left), (height, width) = frame.corner, frame.window
    return tf.cast(canvases[:, top : top + height, left : left + width], tf.float32)


def one_each(
    canvases: tf.Tensor, views: Sequence[Steps], choice: tf.Tensor, frame: Frame, draws: Draws
) -> tf.Tensor:
    """For each image, only the view that `choice` gives the position of."""

    def image(at: tf.Tensor) -> tf.Tensor:
        program = Program(views, frame, Draws(draws.seed, tf.gather(draws.index, [at])))
        return program(tf.gather(canvases, [at]), tf.gather(choice, at))[0]

    return mapped(image, tf.range(tf.size(choice)))


def mapped(view: Callable[[tf.Tensor], tf.Tensor], positions: tf.Tensor) -> tf.Tensor:
    """One at a time, so that what lies between a view's steps is held for no others."""
    return tf.map_fn(view, positions, fn_output_signature=tf.float32, parallel_iterations=2)


def apply(images: tf.Tensor, steps: Steps, frame: Frame, draws: Draws) -> tf.Tensor:
    """Runs the steps with no final crop, so the images keep their size."""
    for is_geometry, run in passes.runs(steps):
        if is_geometry:
            matrix = geometry.fold(run, frame, draws, crop=False)
            images = warp(images, [matrix], frame.canvas, passes.fill_of(run))[0]
            continue
        for placed in run:
            images = passes.changed(images, *passes.change_of(placed, draws), draws)
    return images


def whole_matrix(steps: Steps, frame: Frame, draws: Draws) -> Matrix:
    """From the view's pixels to the canvas's, through all of its geometric steps."""
    run = tuple(placed for placed in steps if placed.is_geometry)
    if is_long([run]):
        return Folds([run], frame, draws)(tf.constant(0), crop=True)
    return geometry.fold(run, frame, draws, crop=True)
