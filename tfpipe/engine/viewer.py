"""From a batch of canvases to a model's inputs."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from tfpipe.views.passes import Steps
from tfpipe.views.program import Program
from tfpipe.views.steps import View

_MOST_VALUES = 2**23  # Of a long policy's views on the host at once.


class Viewer:
    """On a CPU this alone is compiled by XLA, which suits the warp but not the model."""

    def __init__(self, inputs: Sequence[Input], seed: int, *, jit: bool) -> None:
        self._places = {one: place for place, one in enumerate(inputs)}
        self._seed = seed
        self._jit = jit
        self._compiled = functools.cache(self._compile)
        self._sources = functools.cache(self._sources_of)
        self._is_long = functools.cache(lambda views: render.is_long(_device_steps(views)))

    def __call__(
        self, batch: Batch, views: tuple[View, ...], canvas: Canvas, normalization: Normalization
    ) -> tf.Tensor:
        """Views of one input size, as [views * images, height, width, channels]."""
        compiled = self._compiled(views, canvas, normalization)
        return compiled(self._inputs(batch, views, canvas), batch["index"])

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
            return compiled(self._inputs(batch, views, canvas), batch["index"], positions)
        each = [functools.partial(self, batch, (view,), canvas, normalization) for view in views]
        return tf.concat([tf.switch_case(one, each) for one in tf.unstack(positions)], 0)

    def in_pieces(
        self,
        rows: np.ndarray,
        batch: Batch,
        views: tuple[View, ...],
        canvas: Canvas,
        normalization: Normalization,
    ) -> Iterator[np.ndarray]:
        """The inputs that `rows`, [views, images], asks for. Few views are made at a time."""
        if not self._is_long(views):
            yield np.asarray(self(batch, views, canvas, normalization))[rows.ravel()]
            return
        count = _views_at_once(rows.shape[1], views, canvas)
        wanted = np.flatnonzero(rows.any(1)).astype(np.int32)
        compiled = self._compiled(views, canvas, normalization)
        inputs = self._inputs(batch, views, canvas)
        for own in np.split(wanted, range(count, len(wanted), count)):
            positions = tf.constant(np.resize(own, count))
            images = np.asarray(compiled(inputs, batch["index"], positions))
            images = images[: rows[own].size]
            yield images if rows[own].all() else images[rows[own].ravel()]

    def needs_pieces(self, images: int, views: tuple[View, ...], canvas: Canvas) -> bool:
        return _views_at_once(images, views, canvas) < len(views) and self._is_long(views)

    def _sources_of(self, views: tuple[View, ...], canvas: Canvas) -> tuple[list[int], list[int]]:
        """The places of the inputs that the views need, and which of those each one is made of."""
        places = [self._places[input_for(view, canvas)] for view in views]
        used, own = np.unique(places, return_inverse=True)
        return used.tolist(), own.tolist()

    def _inputs(self, batch: Batch, views: tuple[View, ...], canvas: Canvas) -> Any:
        """A long policy's are stacked out here, as XLA is slow with a thousand arguments."""
        inputs = [batch["inputs"][place] for place in self._sources(views, canvas)[0]]
        return tf.stack(inputs) if self._is_long(views) else inputs

    def _compile(
        self, views: tuple[View, ...], canvas: Canvas, normalization: Normalization
    ) -> Any:
        steps = _device_steps(views)
        used, places = self._sources(views, canvas)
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

        def looped(inputs: tf.Tensor, index: tf.Tensor, positions: Any = None) -> Any:
            program = Program(steps, frame, Draws(self._seed, index))

            def view(at: tf.Tensor) -> tf.Tensor:
                source = tf.gather(inputs, tf.gather(places, at)) if len(used) > 1 else inputs[0]
                return normalization(program(source, at))

            images = render.mapped(view, tf.range(len(views)) if positions is None else positions)
            return tf.reshape(images, [-1, *images.shape[2:]])

        chosen = looped if render.is_long(steps) else fused
        return tf.function(chosen, jit_compile=self._jit, autograph=False)


def _device_steps(views: Sequence[View]) -> list[Steps]:
    return [render.split(view)[1] for view in views]


def _views_at_once(images: int, views: Sequence[View], canvas: Canvas) -> int:
    values = images * math.prod(views[0].input_size(canvas.input_size)) * canvas.channels
    return max(1, _MOST_VALUES // values)


def by_size(views: Sequence[View], default: Size) -> list[tuple[View, ...]]:
    return _grouped(views, lambda view: view.input_size(default))


def _grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> list[tuple[Any, ...]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(map(tuple, groups.values()))
