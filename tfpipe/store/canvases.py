"""Decoded canvases in the cache, under their images' stamps. It stores no label."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfpipe.data.canvas import Canvas
from tfpipe.data.source import Source, in_chunks, untraced
from tfpipe.store.cache import Cache
from tfpipe.store.shelf import ABSENT, NO_KEY, Shelf


class CanvasCache:
    def __init__(self, cache: Cache, source: Source, canvases: Sequence[Canvas]) -> None:
        self._cache, self._source = cache, source
        self._shapes = [canvas.shape for canvas in canvases]
        self._dtypes = [canvas.dtype for canvas in canvases]
        self._sizes = [math.prod(canvas.shape) * canvas.dtype.itemsize for canvas in canvases]
        facts = source.root, list(canvases), source.ignore_exif
        self._shelf = Shelf(cache, "canvases", facts, sum(self._sizes))

    def announce(self, count: int) -> None:
        megabytes = count * self._shelf.record_bytes / 1e6
        self._cache.note(
            f"Caching {count:,} images in {self._cache.path} takes {megabytes:,.1f} MB."
        )

    def read(self, indices: np.ndarray) -> tf.data.Dataset | None:
        """{"index", "canvases"} for those of the indices that are stored; None if none is."""
        places = self._shelf.find(self._source.stamps[indices])
        in_file_order = indices[np.argsort(places)[np.sum(places == ABSENT) :]]
        if not len(in_file_order):
            return None

        def fetch(chunk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            positions, rows = self._shelf.read(self._source.stamps[chunk])
            return chunk[positions], rows

        def unpack(element: dict[str, tf.Tensor]) -> dict[str, object]:
            parts = tf.split(element["item"], self._sizes)
            return {
                "index": element["index"],
                "canvases": tuple(map(_restored, parts, self._shapes, self._dtypes)),
            }

        size = sum(self._sizes)
        spec = tf.TensorSpec([size], tf.uint8)
        elements = in_chunks(in_file_order, fetch, spec, max(1, 2**22 // size), in_flight=2)
        return elements.map(untraced(unpack))

    def add(self, index: np.ndarray, canvases: Sequence[np.ndarray]) -> None:
        # A file that was swapped after it was listed has other pixels than its stamp's.
        keys = np.where(self._source.is_unchanged(index), self._source.stamps[index], NO_KEY)
        rows = [canvas.reshape(len(index), -1).view(np.uint8) for canvas in canvases]
        self._shelf.add(keys, np.concatenate(rows, 1))

    def flush(self) -> None:
        self._shelf.flush()


def _restored(octets: tf.Tensor, shape: tuple[int, ...], dtype: np.dtype) -> tf.Tensor:
    if dtype == np.uint8:
        return tf.reshape(octets, shape)
    return tf.bitcast(tf.reshape(octets, [*shape, dtype.itemsize]), dtype)
