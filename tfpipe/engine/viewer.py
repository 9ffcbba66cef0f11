"""From a batch of canvases to a model's inputs."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfpipe.data.canvas import Canvas
from tfpipe.data.feed import Batch
from tfpipe.data.host_views import Input
from tfpipe.engine.prepared_model import input_for
from tfpipe.models.preprocessing import Normalization
from tfpipe.views import render
from tfpipe.views.draws import Draws
from tfpipe.views.geometry import Size
from tfpipe.views.steps import View


class Viewer:
    """On a CPU this alone is compiled by XLA, which suits the warp but not the model."""

    def __init__(self, inputs: Sequence[Input], seed: int, *, jit: bool) -> None:
        self._inputs = inputs
        self._seed = seed
        self._jit = jit
        self._compiled = functools.cache(self._compile)

    def __call__(
        self, batch: Batch, views: tuple[View, ...], canvas: Canvas, normalization: Normalization
    ) -> tf.Tensor:
        """Views of one input size, as [views * images, height, width, channels]."""
        return self._compiled(views, canvas, normalization)(batch["inputs"], batch["index"])

    def _compile(
        self, views: tuple[View, ...], canvas: Canvas, normalization: Normalization
    ) -> Any:
        def stacked(inputs: Sequence[tf.Tensor], index: tf.Tensor) -> tf.Tensor:
            draws = Draws(self._seed, index)
            images: dict[View, tf.Tensor] = {}
            for one, tensor in zip(self._inputs, inputs, strict=True):
                own = [view for view in views if input_for(view, canvas) == one]
                steps = [render.split(view)[1] for view in own]
                rendered = render.render(tensor, steps, one.canvas.frame, draws)
                images.update(zip(own, rendered, strict=True))
            return normalization(tf.concat([images[view] for view in views], 0))

        return tf.function(stacked, jit_compile=self._jit, autograph=False)


def by_size(views: Sequence[View], default: Size) -> list[tuple[View, ...]]:
    sizes = dict.fromkeys(view.input_size(default) for view in views)
    return [tuple(view for view in views if view.input_size(default) == size) for size in sizes]
