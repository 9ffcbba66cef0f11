"""Each image's content as 64 bits. The cache keeps them, so a file is read for this only once."""

import hashlib
from collections.abc import Callable

import numpy as np

from tfpipe.data.source import Source
from tfpipe.store.cache import Cache
from tfpipe.store.shelf import NO_KEY, Shelf


class ImageDigests:
    def __init__(self, cache: Cache, source: Source) -> None:
        self._source = source
        self._shelf = Shelf(cache, "digests", source.root, 8)
        self._digests = np.full(len(source), NO_KEY, np.uint64)

    def __call__(self, indices: np.ndarray, tick: Callable[[], None] = lambda: None) -> np.ndarray:
        """`NO_KEY` for an image that cannot be read, or has changed since it was listed.

        `tick` is called for each image that has to be read.
        """
        source, unknown = self._source, self._unknown(indices)
        if len(unknown) and source.is_encoded:
            positions, rows = self._shelf.read(source.stamps[unknown])
            self._digests[unknown[positions]] = np.ascontiguousarray(rows).view("<u8")[:, 0]
        if len(unknown := self._unknown(indices)):
            found = np.full(len(unknown), NO_KEY, "<u8")
            for content in source.contents(unknown):
                tick()
                if not content.fault:
                    found[np.searchsorted(unknown, content.index)] = _digest(content.image)
            found[~source.is_unchanged(unknown)] = NO_KEY
            self._digests[unknown] = found
            if source.is_encoded:  # Arrays have one stamp for all their images.
                self._shelf.add(np.where(found == NO_KEY, NO_KEY, source.stamps[unknown]), found)
        return self._digests[indices]

    def _unknown(self, indices: np.ndarray) -> np.ndarray:
        return np.sort(indices[self._digests[indices] == NO_KEY])

    def flush(self) -> None:
        self._shelf.flush()


def _digest(image: bytes | np.ndarray) -> int:
    if isinstance(image, np.ndarray):
        image = repr((image.shape, image.dtype)).encode() + image.tobytes()
    return int.from_bytes(hashlib.sha256(image).digest()[:8])
