"""The merge of one image's maps, view by view, where they are too large to hold together.

Whole maps are NumPy's, and TensorFlow gets a few pixels at a time. Those stay in the CPU's cache,
while XLA would make several copies of a whole map, whose memory TensorFlow never gives back.
"""

import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpipe.tasks import maps, merge
from tfpipe.tasks.scoring import Scoring
from tfpipe.views.geometry import Size

_VALUES_AT_ONCE = 2**19


class ViewMap(NamedTuple):
    """A pixel of the canvas is a blend of the `outputs` at its `taps`, [taps, canvas pixels]."""

    outputs: np.ndarray  # [window pixels, values]
    kind: str
    taps: np.ndarray
    blend: np.ndarray

    def at(self, pixels: Any) -> tuple[np.ndarray, np.ndarray, str]:
        return self.outputs.take(self.taps[:, pixels], 0), self.blend[:, pixels, None], self.kind


class MapMerger:
    """A total is [canvas pixels, classes]."""

    def __init__(self, scoring: Scoring, canvas: Size, threads: int) -> None:
        self._threads = threads
        self._scoring, self._how, self._canvas = scoring, scoring.options.merge, canvas
        self._shape = math.prod(canvas), scoring.task.outputs
        self._share, self._alone, self._finished = (
            tf.function(function, jit_compile=True, autograph=False)
            for function in (self._share_of, self._alone_of, self._finished_of)
        )

    def view(self, outputs: np.ndarray, kind: str, window: Size, positions: np.ndarray) -> ViewMap:
        """`positions` are as `maps.sources` gives them."""
        size = outputs.shape[:2] if outputs.ndim == 3 else maps.map_size(len(outputs), window)
        if size != window:
            outputs, kind = self._resized(outputs.reshape(*size, -1), kind, window), "logits"
        x, y = positions.reshape(-1, 2).T
        pairs = list(itertools.product(_taps(y, window[0]), _taps(x, window[1])))
        taps = np.stack([row * window[1] + column for (row, _), (column, _) in pairs])
        blend = np.stack([down * across for (_, down), (_, across) in pairs])
        return ViewMap(outputs.reshape(math.prod(window), -1), kind, taps, blend)

    def blank(self) -> Any:
        return np.full(self._shape, -np.inf if self._how == "max" else 0, np.float32)

    def baseline(self, view: ViewMap) -> np.ndarray:
        found = np.empty(self._shape, np.float32)
        self._in_parts(lambda part: np.copyto(found[part], self._alone(*view.at(part))))
        return self._as_map(found)

    def add(self, total: np.ndarray, view: ViewMap, weights: np.ndarray, number: int) -> None:
        """`weights` are all the views', [views, canvas pixels, 1], and this is view `number`."""

        def add_part(part: slice) -> None:
            share = self._share(*view.at(part), weights[:, part], np.int32(number))
            self._join(total[part], np.asarray(share))

        self._in_parts(add_part)

    def add_model(self, everyone: np.ndarray, total: np.ndarray, models: int) -> None:
        divisor = 1 if self._how == "max" else models
        self._in_parts(lambda part: self._join(everyone[part], total[part] / divisor))

    def finish(self, total: np.ndarray) -> np.ndarray:
        """Probabilities, [1, height, width, classes], in the total's memory."""
        self._in_parts(lambda part: np.copyto(total[part], self._finished(total[part])))
        return self._as_map(total)

    def on_a_grid(self, view: ViewMap, weights: np.ndarray) -> tuple[tf.Tensor, np.ndarray]:
        """The view's values and its own weights, as [1, pixels, ...]."""
        grid = maps.thinned(self._as_map(np.arange(self._shape[0]))).ravel()
        return self._aligned(*view.at(grid))[None], weights[None, grid]

    def _resized(self, outputs: np.ndarray, kind: str, window: Size) -> np.ndarray:
        logs = self._scoring.activate(tf.constant(outputs), kind)
        resized = np.empty((*window, logs.shape[-1]), np.float32)
        for at in range(0, logs.shape[-1], 16):
            resized[..., at : at + 16] = tf.image.resize(logs[..., at : at + 16], window)
        return resized

    def _in_parts(self, work: Callable[[slice], None]) -> None:
        pixels, classes = self._shape
        size = max(1, _VALUES_AT_ONCE // classes)
        first, *others = (slice(at, at + size) for at in range(0, pixels, size))
        work(first)  # Alone, so that it is compiled once.
        with ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(work, others))

    def _as_map(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(1, *self._canvas, -1)

    def _join(self, total: np.ndarray, more: np.ndarray) -> None:
        (np.maximum if self._how == "max" else np.add)(total, more, out=total)

    def _aligned(self, outputs: Any, blend: Any, kind: str) -> tf.Tensor:
        logs = self._scoring.activate(tf.convert_to_tensor(outputs), kind)
        # `TINY` bounds how far one sure view can outweigh the others' logarithms.
        takes_logs = self._how in ("gmean", "logits") or self._scoring.options.temperature != 1
        if logs.shape[0] == 1 and not takes_logs:
            return logs[0]
        return tf.math.log(merge.weighted_mean(tf.exp(logs), blend) + merge.TINY)

    def _alone_of(self, *taps: Any) -> tf.Tensor:
        return self._scoring.baseline(self._aligned(*taps))

    def _share_of(self, outputs: Any, blend: Any, kind: str, weights: Any, number: Any) -> Any:
        return merge.share(self._aligned(outputs, blend, kind), weights, number, self._how)

    def _finished_of(self, total: tf.Tensor) -> tf.Tensor:
        return merge.as_probabilities(total, self._how, self._scoring.options.temperature)


class MedianMerger(MapMerger):
    """A median needs every view, so a total is a list of them, each with its weights."""

    def __init__(self, scoring: Scoring, canvas: Size, threads: int) -> None:
        super().__init__(scoring, canvas, threads)
        self._median = tf.function(self._median_of, jit_compile=True, autograph=False)

    def blank(self) -> Any:
        return []

    def add(self, total: Any, view: ViewMap, weights: np.ndarray, number: int) -> None:
        total.append((view, weights[number]))

    def add_model(self, everyone: Any, total: Any, models: int) -> None:
        everyone += [(view, weights / models) for view, weights in total]

    def finish(self, total: Any) -> np.ndarray:
        found = np.empty(self._shape, np.float32)

        def merge_part(part: slice) -> None:
            weights = np.stack([own[part] for _, own in total])
            found[part] = self._median([view.at(part) for view, _ in total], weights)

        self._in_parts(merge_part)
        return self._as_map(found)

    def _median_of(self, views: list[Any], weights: Any) -> tf.Tensor:
        return self._scoring.merge(tf.stack([self._aligned(*taps) for taps in views]), weights)


def _taps(positions: np.ndarray, length: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The pixels that the positions lie between on one axis, with their weights."""
    below = np.floor(positions.clip(0, length - 1))
    past, first = positions - below, below.astype(np.intp)
    if not past.any():
        return [(first, 1 - past)]
    return [(first, 1 - past), (np.minimum(first + 1, length - 1), past)]
