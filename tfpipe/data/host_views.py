"""The part of a view that runs on the host: a plain function or `jpeg`, and the steps before it.

Python calls the functions, a batch at a time. In `tf.data`, the way into Python and back would
cost several times as much as a usual function does on a small image.
"""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.data.canvas import Canvas
from tfpipe.data.resample import as_dtype
from tfpipe.data.traces import Traces
from tfpipe.errors import InputError, brief
from tfpipe.host import cores
from tfpipe.views import custom, render
from tfpipe.views.draws import HostDraws, RepeatedDraws
from tfpipe.views.passes import Steps
from tfpipe.views.steps import Custom, Placed, View

# Called with the function's name, the image's index and the error. If it returns, the image stays.
Report = Callable[[str, int, Exception], None]
# From the views so far, [views, images, height, width, channels], and the images' indices.
_Stage = Callable[[np.ndarray, np.ndarray], np.ndarray]

# On smaller images, threads lose more in handing over the GIL than they gain.
_LEAST_PIXELS_FOR_THREADS = 64**2 + 1


@dataclasses.dataclass(frozen=True)
class Input:
    """One tensor that goes to the device: a canvas, after any steps that run on the host."""

    canvas: Canvas
    host_steps: Steps = ()


def canvases_of(inputs: Sequence[Input]) -> list[Canvas]:
    return list(dict.fromkeys(one.canvas for one in inputs))


class HostViews:
    def __init__(self, inputs: Sequence[Input], seed: int, report: Report) -> None:
        self._count, self._canvases = len(inputs), canvases_of(inputs)
        alike = collections.defaultdict(list)
        for place, one in enumerate(inputs):
            keyless = (dataclasses.replace(placed, key=()) for placed in one.host_steps)
            alike[one.canvas, *keyless].append(place)
        self._groups = [
            (places, _Repeats([inputs[place] for place in places], seed, report))
            for places in alike.values()
        ]
        self._wants_threads = any(
            one.host_steps and np.prod(one.canvas.frame.canvas) >= _LEAST_PIXELS_FOR_THREADS
            for one in inputs
        )

    def __call__(self, index: np.ndarray, canvases: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Each input's images, from each canvas's, in the order of `canvases_of`."""
        images = dict(zip(self._canvases, canvases, strict=True))
        made: dict[int, np.ndarray] = {}
        for places, repeats in self._groups:
            made.update(zip(places, repeats(images[repeats.canvas], index), strict=True))
        return tuple(made[place] for place in range(self._count))

    def added_to(self, batches: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """Gives "inputs" to batches that have "index" and "canvases"."""
        if self._wants_threads:
            return self._in_threads(batches)
        return ({**batch, "inputs": self(batch["index"], batch["canvases"])} for batch in batches)

    def _in_threads(self, batches: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """A thread takes an image at a time. Only so many batches wait as keep them all busy."""

        def of_image(batch: dict[str, Any], at: int) -> tuple[np.ndarray, ...]:
            return self(batch["index"][at, None], [one[at, None] for one in batch["canvases"]])

        def finished(batch: dict[str, Any], images: Iterable[Any]) -> dict[str, Any]:
            return {**batch, "inputs": tuple(map(np.concatenate, zip(*images, strict=True)))}

        pool, pending = ThreadPoolExecutor(threads := cores()), collections.deque[Any]()
        try:
            for batch in batches:
                count = len(batch["index"])
                pending.append((batch, pool.map(of_image, [batch] * count, range(count))))
                if (len(pending) - 1) * count >= 2 * threads:
                    yield finished(*pending.popleft())
            while pending:
                yield finished(*pending.popleft())
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


class _Repeats:
    """Inputs that differ only in their keys, as those of a `repeat` do. They share their traces."""

    def __init__(self, inputs: Sequence[Input], seed: int, report: Report) -> None:
        self.canvas, self._count = inputs[0].canvas, len(inputs)
        self._keys = [placed.key for one in inputs for placed in one.host_steps[:1]]
        self._seed, self._report, self._traces = seed, report, Traces()
        self._stages: list[_Stage] = []
        for is_function, run in itertools.groupby(inputs[0].host_steps, _is_host_function):
            if is_function:
                self._stages += map(self._calling, run)
            else:
                self._stages.append(functools.partial(self._rendered, tuple(run)))

    def __call__(self, images: np.ndarray, index: np.ndarray) -> Iterable[np.ndarray]:
        if not self._stages:
            return [images] * self._count
        views = np.repeat(images[None], self._count, 0)
        for stage in self._stages:
            views = stage(views, index)
        return views

    def _rendered(self, steps: Steps, views: np.ndarray, index: np.ndarray) -> np.ndarray:
        """One by one, as the codec needs. So a batch's size cannot change a rounding either."""

        def one(each: Sequence[tf.Tensor]) -> tf.Tensor:
            image, position, own_index = each
            draws = RepeatedDraws(self._seed, own_index[None], self._keys, position)
            changed = render.apply(image[None], steps, self.canvas.frame, draws)
            return as_dtype(changed[0], image.dtype)

        def every(*columns: tf.Tensor) -> tf.Tensor:
            return tf.map_fn(one, columns, fn_output_signature=columns[0].dtype)

        positions, rows = np.indices(views.shape[:2], np.int32).reshape(2, -1)
        columns = views.reshape(-1, *self.canvas.shape), positions, index[rows]
        shapes = [None, *self.canvas.shape], [None], [None]
        try:
            return np.reshape(self._traces.run(steps, every, *columns, shapes=shapes), views.shape)
        except tf.errors.OpError as error:
            names = View(tuple(placed.step for placed in steps))
            raise InputError(f"The view {names} cannot run here: {brief(error)}") from error

    def _calling(self, placed: Any) -> _Stage:
        function = custom.HostFunction(placed.step)
        unindexed = HostDraws(self._seed, None, self._keys)
        numbers, stream = unindexed.numbers(placed), unindexed.stream(placed.key, placed.place)

        def stage(views: np.ndarray, index: np.ndarray) -> np.ndarray:
            draws = HostDraws(self._seed, index, self._keys)
            seeds, drawn = draws.bits(stream), draws.arguments(numbers)
            applies = np.broadcast_to(draws.gate(numbers), seeds.shape)
            for at in map(tuple, np.argwhere(applies).tolist()):
                own = {name: values.item(at) for name, values in drawn.items()}
                try:
                    result = function(views[at], seeds.item(at), own)
                except Exception as error:
                    self._report(str(placed.step), int(index[at[1]]), error)
                else:
                    views[at] = self._fitted(result, views.dtype)
            return views

        return stage

    def _fitted(self, image: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if image.shape != (shape := self.canvas.shape):
            # The window has had its shift, when the canvas was painted.
            fit = dataclasses.replace(self.canvas, rounds_down=False).fit
            floats = image.astype(np.float32)
            image = self._traces.run("fit", fit, floats, shapes=[[None, None, shape[-1]]])
        if dtype == np.uint8 != image.dtype:
            return np.fmin(np.fmax(image + 0.5, 0), 255)
        return image


def _is_host_function(placed: Placed) -> bool:
    return isinstance(placed.step, Custom) and custom.runs_on_host(placed)
