"""From a batch of canvases to a model's inputs."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.data.canvas import Canvas
from tfpipe.data.feed import Batch
from tfpipe.data.host_views import Input
from tfpipe.engine.prepared_model import input_for
from tfpipe.models.preprocessing import Normalization
from tfpipe.views import render
from tfpipe.views.draws import Draws
from tfpipe.views.geometry import Size
from tfpipe.views.program import Program
from tfpipe.views.steps import View


class Viewer:
    """On a CPU this alone is compiled by XLA, which suits the warp but not the model."""

    def __init__(self, inputs: Sequence[Input], seed: int, *, jit: bool) -> None:
        self._places = {one: place for place, one in enumerate(inputs)}
        self._seed = seed
        self._jit = jit
        self._compiled = functools.cache(self._compile)

    def __call__(
        self, batch: Batch, views: tuple[View, ...], canvas: Canvas, normalization: Normalization
    ) -> tf.Tensor:
        """Views of one input size, as [views * images, height, width, channels]."""
        return self._compiled(views, canvas, normalization)(batch["inputs"], batch["index"])

    def at(
        self,
        positions: tf.Tensor,
        batch: Batch,
        views: tuple[View, ...],
        canvas: Canvas,
        normalization: Normalization,
    ) -> tf.Tensor:
        """Only the views at some positions, which a tensor gives. All choices share a trace."""
        if self._is_long(views):
            compiled = self._compiled(views, canvas, normalization)
            return compiled(batch["inputs"], batch["index"], positions)
        each = [functools.partial(self, batch, (view,), canvas, normalization) for view in views]
        return tf.concat([tf.switch_case(one, each) for one in tf.unstack(positions)], 0)

    def _is_long(self, views: tuple[View, ...]) -> bool:
        return render.is_long([render.split(view)[1] for view in views])

    def _compile(
        self, views: tuple[View, ...], canvas: Canvas, normalization: Normalization
    ) -> Any:
        steps = [render.split(view)[1] for view in views]
        places = [self._places[input_for(view, canvas)] for view in views]
        frame = input_for(views[0], canvas).canvas.frame

        def fused(inputs: Sequence[tf.Tensor], index: tf.Tensor) -> tf.Tensor:
            draws = Draws(self._seed, index)
            images: dict[int, tf.Tensor] = {}
            for own in _grouped(range(len(views)), places.__getitem__):
                rendered = render.render(
                    inputs[places[own[0]]], [steps[i] for i in own], frame, draws
                )
                images.update(zip(own, rendered, strict=True))
            return normalization(tf.concat([images[i] for i in range(len(views))], 0))

        def looped(inputs: Sequence[tf.Tensor], index: tf.Tensor, positions: Any = None) -> Any:
            program = Program(steps, frame, Draws(self._seed, index))
            used, own = np.unique(places, return_inverse=True)
            sources = tf.stack([inputs[place] for place in used])

            def view(at: tf.Tensor) -> tf.Tensor:
                source = tf.gather(sources, tf.gather(own, at)) if len(used) > 1 else sources[0]
                return normalization(program(source, at))

            images = render.mapped(view, tf.range(len(views)) if positions is None else positions)
            return tf.reshape(images, [-1, *images.shape[2:]])

        chosen = looped if render.is_long(steps) else fused
        return tf.function(chosen, jit_compile=self._jit, autograph=False)


def by_size(views: Sequence[View], default: Size) -> list[tuple[View, ...]]:
    return _grouped(views, lambda view: view.input_size(default))


def _grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> list[tuple[Any, ...]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(map(tuple, groups.values()))
