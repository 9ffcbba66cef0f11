"""The part of a view that runs in `tf.data`: a host function or `jpeg`, and the steps before it."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfpipe.data.canvas import Canvas
from tfpipe.data.resample import as_dtype
from tfpipe.views import custom, render
from tfpipe.views.draws import Draws, RepeatedDraws
from tfpipe.views.passes import Steps
from tfpipe.views.steps import Custom, Placed

# Called with the function's name, the image's index and the error.
Report = Callable[[str, int, Exception], None]


@dataclasses.dataclass(frozen=True)
class Input:
    """One tensor that goes to the device: a canvas, after any steps that run on the host."""

    canvas: Canvas
    host_steps: Steps = ()

    def prepare(self, image: tf.Tensor, draws: Draws, report: Report) -> tf.Tensor:
        dtype = image.dtype

        def after(steps: list[Placed], image: tf.Tensor) -> tf.Tensor:
            if not steps:
                return image
            changed = render.apply(image[None], tuple(steps), self.canvas.frame, draws)
            return as_dtype(changed[0], dtype)

        waiting: list[Placed] = []
        for placed in self.host_steps:
            if not (isinstance(placed.step, Custom) and custom.runs_on_host(placed)):
                waiting.append(placed)
                continue
            result = _call(placed, placed.step, after(waiting, image), draws, report)
            image, waiting = as_dtype(self.canvas.fit(result), dtype), []
        return after(waiting, image)


def prepare_all(
    inputs: Sequence[Input], images: Mapping[Canvas, tf.Tensor], draws: Draws, report: Report
) -> tuple[tf.Tensor, ...]:
    """Inputs that differ only in their keys, as those of a `repeat` do, share a trace."""
    alike = defaultdict(list)
    for one in inputs:
        alike[one.canvas, *(dataclasses.replace(p, key=()) for p in one.host_steps)].append(one)
    prepared: dict[Input, tf.Tensor] = {}
    for group in alike.values():
        found = _repeated(group, images[group[0].canvas], draws, report)
        prepared.update(zip(group, found, strict=True))
    return tuple(prepared[one] for one in inputs)


def _repeated(
    group: list[Input], image: tf.Tensor, draws: Draws, report: Report
) -> list[tf.Tensor]:
    if len(group) == 1:
        return [group[0].prepare(image, draws, report)]
    keys = [one.host_steps[0].key for one in group]

    def prepare(position: tf.Tensor) -> tf.Tensor:
        own = RepeatedDraws(draws.seed, draws.index, keys, position)
        return group[0].prepare(image, own, report)

    stacked = tf.map_fn(prepare, tf.range(len(group)), fn_output_signature=image.dtype)
    return list(tf.unstack(stacked, len(group)))


def _call(
    placed: Placed, step: Custom, image: tf.Tensor, draws: Draws, report: Report
) -> tf.Tensor:
    function, numbers = custom.HostFunction(step), draws.numbers(placed)
    drawn = draws.arguments(numbers)
    names = list(drawn)

    def call(pixels: np.ndarray, index: int, seed: int, applies: bool, *own: float) -> np.ndarray:
        try:
            if applies:
                return function(pixels, int(seed), dict(zip(names, map(float, own), strict=True)))
        except Exception as error:  # Raised here it would reach the user as TensorFlow's.
            report(str(step), int(index), error)
        return pixels.astype(np.float32)

    seed = draws.bits(draws.stream(placed.key, placed.place))[0]
    applies = draws.gate(numbers)[0]
    arguments = [image, draws.index[0], tf.cast(seed, tf.int64), applies]
    arguments += [values[0] for values in drawn.values()]
    result = tf.numpy_function(call, arguments, tf.float32)
    return tf.ensure_shape(result, [None, None, image.shape[-1]])
