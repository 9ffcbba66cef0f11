"""A view's passes over the pixels: a warp for neighbouring geometric steps, and each other step."""

import itertools
from typing import Any, NamedTuple

import tensorflow as tf

from tfpipe.views import custom
from tfpipe.views.colour import blur_radius, recolour
from tfpipe.views.draws import Draws, Numbers
from tfpipe.views.steps import Builtin, Custom, Placed
from tfpipe.views.warp import Fill

Steps = tuple[Placed, ...]


class Change(NamedTuple):
    """A kind of step that moves no pixel."""

    step: str | Custom
    reach: int = 0  # Of a blur.


def runs(steps: Steps) -> list[tuple[bool, Steps]]:
    grouped = itertools.groupby(steps, lambda placed: placed.is_geometry)
    return [(is_geometry, tuple(run)) for is_geometry, run in grouped]


def stages(steps: Steps) -> tuple[Steps, Steps, Steps]:
    """The steps before the last warp, its own, and those after it. That warp also crops."""
    end = max((i + 1 for i, placed in enumerate(steps) if placed.is_geometry), default=0)
    start = max((i + 1 for i in range(end) if not steps[i].is_geometry), default=0)
    return steps[:start], steps[start:end], steps[end:]


def fill_of(run: Steps) -> Fill:
    fills: list[Any] = [p.step.arguments.get("fill") for p in run if isinstance(p.step, Builtin)]
    return next((fill for fill in reversed(fills) if fill not in (None, "edge")), "edge")


def change_of(placed: Placed, draws: Draws) -> tuple[Change, Numbers]:
    step, numbers = placed.step, draws.numbers(placed)
    if isinstance(step, Custom):
        return Change(step), numbers
    if step.name != "blur":
        return Change(step.name), numbers
    radius = blur_radius(*step.values)
    numbers.arguments["radius"] = float(radius)
    return Change(step.name, radius), numbers


def changed(images: tf.Tensor, kind: Change, numbers: Numbers, draws: Draws) -> tf.Tensor:
    images = tf.cast(images, tf.float32)
    if isinstance(kind.step, Custom):
        after = custom.apply_in_graph(images, kind.step, draws.arguments(numbers))
    else:
        after = recolour(images, kind.step, numbers, draws, kind.reach)
    if not numbers.gates:
        return after
    return tf.where(draws.gate(numbers)[:, None, None, None], after, images)
