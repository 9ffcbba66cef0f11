"""Models' outputs for single views of single images, which the cache keeps from run to run.

A batch may have a column `digest`, of its images' content. Only then is the cache used for it.
"""

import dataclasses
import functools
import math
import platform
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tfpipe.data.feed import Batch
from tfpipe.data.source import stamp
from tfpipe.engine.plan import Plan
from tfpipe.engine.prepared_model import PreparedModel
from tfpipe.store.cache import Cache
from tfpipe.store.fingerprint import software
from tfpipe.store.image_digests import ImageDigests
from tfpipe.store.shelf import ABSENT, NO_KEY, Shelf
from tfpipe.views.steps import Custom, View

_ODD = np.uint64(0x9E3779B97F4A7C15)  # Its multiples are all distinct.


@dataclasses.dataclass
class StoredOutputs:
    """One model's, on one runtime and in one precision. Their axes are views, then images."""

    shelf: Shelf
    shape: list[int]
    seed: int

    def holds(self, views: Sequence[View], batch: Batch) -> np.ndarray:
        return np.asarray(self.shelf.find(self._keys(views, batch)) != ABSENT)

    def fill(
        self, views: Sequence[View], batch: Batch, wanted: np.ndarray, outputs: np.ndarray
    ) -> None:
        """Those that it puts in `outputs` are then no longer `wanted`."""
        positions, rows = self.shelf.read(self._keys(views, batch)[wanted])
        found = tuple(axis[positions] for axis in np.nonzero(wanted))
        outputs[found] = np.ascontiguousarray(rows).view("<f4").reshape(-1, *self.shape)
        wanted[found] = False

    def add(self, views: Sequence[View], batch: Batch, made: Any, outputs: np.ndarray) -> None:
        made = made & np.isfinite(outputs).all(tuple(range(2, outputs.ndim)))
        self.shelf.add(self._keys(views, batch)[made], outputs[made].astype("<f4"))

    def _keys(self, views: Sequence[View], batch: Batch) -> np.ndarray:
        digests = batch["digest"]
        own, is_random = (
            np.array(one, np.uint64)[:, None] for one in _of_views(tuple(views), self.seed)
        )
        keys = digests * _ODD + own + is_random * batch["index"].astype(np.uint64)
        return np.where((digests == NO_KEY) | (own == NO_KEY), NO_KEY, keys)


@functools.lru_cache(maxsize=1024)
def _of_views(views: tuple[View, ...], seed: int) -> tuple[list[int], list[bool]]:
    """Each one's key, and whether it is random, so that it depends on the image's index."""
    are_random = [view.is_random for view in views]
    keys = [
        NO_KEY
        if any(isinstance(one.step, Custom) for one in view.placed())
        else stamp(view, is_random and seed)
        for view, is_random in zip(views, are_random, strict=True)
    ]
    return keys, are_random


class Recall:
    """What the cache has for one plan. Without a cache it has nothing, and keeps nothing."""

    def __init__(self, cache: Cache | None, plan: Plan) -> None:
        self.plan = plan
        self._cache = cache if cache and _can_be_kept(plan) else None
        self._digests = self._cache and ImageDigests(self._cache, plan.source)
        self._stored: dict[Any, StoredOutputs | None] = {}

    def for_plan(self, plan: Plan) -> "Recall":
        """Of other images, for the same models."""
        twin = self if plan is self.plan else Recall(self._cache, plan)
        twin._stored = self._stored
        return twin

    def outputs(self, number: int, *how_it_runs: str | None) -> StoredOutputs | None:
        if (key := (number, how_it_runs)) not in self._stored:
            self._stored[key] = self._open(self.plan.pipeline.models[number], how_it_runs)
        return self._stored[key]

    def _open(self, model: PreparedModel, how_it_runs: Any) -> StoredOutputs | None:
        runtime = model.runtime
        if not self._cache or runtime.is_opaque():
            return None
        facts = (
            (software(), platform.machine(), how_it_runs),
            (model.digest, runtime.output_name),
            (model.canvas, dataclasses.replace(model.normalization, name="")),
            self.plan.source.ignore_exif,
        )
        shelf = Shelf(self._cache, "outputs", facts, 4 * math.prod(runtime.output_shape))
        return StoredOutputs(shelf, runtime.output_shape, self.plan.pipeline.seed)

    def with_digests(self, batch: Batch) -> Batch:
        """Of images that are decoded by now. One that has changed meanwhile gets no digest."""
        if not self._digests:
            return batch
        is_same = self.plan.source.is_unchanged(batch["index"])
        return {**batch, "digest": np.where(is_same, self._digests(batch["index"]), NO_KEY)}

    def batches(self, indices: np.ndarray, size: int) -> Iterator[Batch]:
        """Of a sample, which is decoded anew."""
        self.find_digests(indices)
        return map(self.with_digests, self.plan.batches(self.plan.feed(), indices, size))

    def find_digests(self, indices: np.ndarray, tick: Callable[[], None] = lambda: None) -> None:
        """All at once, as some sources can only be read from their start."""
        if self._digests:
            self._digests(indices, tick)

    def without_pixels(self, indices: np.ndarray, size: int) -> Iterator[Batch]:
        """Batches that only stored outputs can answer."""
        if self._digests:
            digests, labels = self._digests(indices), self.plan.labels
            for part in (slice(at, at + size) for at in range(0, len(indices), size)):
                label = {} if labels is None else {"label": labels[indices[part]]}
                yield {"index": indices[part].astype(np.int32), "digest": digests[part], **label}

    def flush(self) -> None:
        for stored in filter(None, self._stored.values()):
            stored.shelf.flush()
        if self._digests:
            self._digests.flush()


def _can_be_kept(plan: Plan) -> bool:
    """A map for each view of each image would fill any disk."""
    pipeline = plan.pipeline
    is_small = all(pipeline.task.can_keep(model.runtime.output_shape) for model in pipeline.models)
    is_opaque = all(model.runtime.is_opaque() for model in pipeline.models)
    return is_small and not (is_opaque or plan.source.is_stream)
