"""Images in files of their own, as class folders and tables list them."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from tfpipe import files
from tfpipe.data.source import Content, Source, in_chunks, stamp, unreadable_because

MISSING = 0  # The stamp of a file that is not there.
_CHUNK = 1024
_READ_AHEAD = 32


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
            try:
                return Content(index, files.read(files.join(self.root, self.ids[index])))
            except (OSError, ValueError) as error:
                return Content(index, b"", unreadable_because(error))

        with ThreadPoolExecutor(16) as pool:  # On a network, each read is mostly a wait.
            for start in range(0, len(indices), _READ_AHEAD):
                yield from pool.map(read, indices[start : start + _READ_AHEAD].tolist())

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


def file_stamps(root: str, ids: Sequence[str] | np.ndarray) -> np.ndarray:
    def stamp_of(id_: str) -> int:
        version = files.version(files.join(root, id_))
        return stamp(id_, version) if version else MISSING

    if not (len(ids) and files.is_remote(files.join(root, ids[0]))):
        return np.fromiter(map(stamp_of, ids), np.uint64, len(ids))
    with ThreadPoolExecutor(files.REQUESTS_IN_FLIGHT) as pool:
        return np.fromiter(pool.map(stamp_of, ids), np.uint64, len(ids))
