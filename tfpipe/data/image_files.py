"""Images in files of their own, as class folders and tables list them."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tfpipe import files
from tfpipe.data.source import NO_SUCH_FILE, Content, Source, in_chunks, stamp, unreadable_because
from tfpipe.lazy import tf

MISSING = 0  # The stamp of a file that is not there, or whose reading may never end.
_CHUNK = 1024
_READ_AHEAD, _BYTES_AHEAD = 32, 2**25


@dataclasses.dataclass(kw_only=True)
class FileSource(Source):
    """An id is a path relative to `root`. `listed_in` is the table that lists them, if one does."""

    listed_in: str | None = None

    def read(self, indices: np.ndarray) -> tf.data.Dataset:
        def paths(chunk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return chunk, np.array([path.encode() for path in self._paths(chunk)], object)

        return in_chunks(indices, paths, tf.TensorSpec([], tf.string), _CHUNK)

    def content(self, item: tf.Tensor) -> tf.Tensor:
        return tf.io.read_file(item)

    def content_on_host(self, item: bytes) -> bytes:
        return files.read(item.decode())

    def contents(self, indices: np.ndarray) -> Iterator[Content]:
        def read(index: int) -> Content:
            path = self.file_of(index)
            if self.stamps[index] == MISSING:
                return Content(index, b"", why_missing(path))
            try:
                return Content(index, files.read(path))
            except (OSError, ValueError) as error:
                return Content(index, b"", unreadable_because(error))

        left, count = indices, 8 if self.is_remote else 2
        with ThreadPoolExecutor(16) as pool:  # On a network, each read is mostly a wait.
            while len(left):
                found, left = list(pool.map(read, left[:count].tolist())), left[count:]
                largest = max(len(one.image) for one in found)
                count = min(_BYTES_AHEAD // (largest + 1) + 1, _READ_AHEAD)
                yield from found

    def missing(self, indices: np.ndarray) -> np.ndarray:
        return indices[self.stamps[indices] == MISSING]

    def is_unchanged(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray(file_stamps(self.root, self.ids[indices]) == self.stamps[indices])

    @functools.cached_property
    def is_remote(self) -> bool:
        return files.is_remote(self.file_of(0))

    def file_of(self, index: int) -> str:
        return files.join(self.root, self.ids[index])

    def input_files(self) -> Iterator[str]:
        yield from filter(None, [self.listed_in])
        yield from self._paths(slice(None))

    def _paths(self, which: np.ndarray | slice) -> Iterator[str]:
        return (files.join(self.root, id_) for id_ in self.ids[which])


def _is_special(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def why_missing(path: str | None) -> str:
    return "a pipe, socket or device, not a file" if path and _is_special(path) else NO_SUCH_FILE


def file_stamps(root: str, ids: Sequence[str] | np.ndarray) -> np.ndarray:
    def stamp_of(id_: str) -> int:
        version = files.version(path := files.join(root, id_))
        # Pipes, sockets and devices have no size, so other files need no second look.
        is_there = version and (version[0] or not _is_special(path))
        return stamp(id_, version) if is_there else MISSING

    if not (len(ids) and files.is_remote(files.join(root, ids[0]))):
        return np.fromiter(map(stamp_of, ids), np.uint64, len(ids))
    with ThreadPoolExecutor(files.REQUESTS_IN_FLIGHT) as pool:
        return np.fromiter(pool.map(stamp_of, ids), np.uint64, len(ids))
