"""Images inside larger files, such as archives and Parquet shards, which Python reads."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from tfpipe import files
from tfpipe.data import shards
from tfpipe.data.source import Content, Source, compact, stamp, unreadable_because, untraced
from tfpipe.errors import InputError
from tfpipe.lazy import tf

MOST_BYTES = 2**29
TOO_LARGE = f"more than the limit of {MOST_BYTES:,} bytes"
# An item that starts so is no image. The graph's decoder drops it, and the host reads the rest.
_FAULT = b"\0fault "
# Handing over images one by one takes longer than decoding a small one.
_CHUNK_IMAGES, _CHUNK_BYTES = 256, 2**21


@dataclasses.dataclass(frozen=True)
class Container:
    path: str
    version: tuple[int, ...]

    @classmethod
    def at(cls, path: str) -> Container:
        return cls(path, files.version(path))

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if not self.version or not self.version[0]:  # A FIFO has no size either.
            raise InputError(f"{self.path} is empty, or a link to nothing. Fetch it again.")
        try:
            with files.reading_in_parts(self.path) as file:
                yield file
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {unreadable_because(error)}.") from error

    def damaged(self, kind: str, file: IO[bytes]) -> InputError:
        file.seek(0)
        if file.read(24) == b"version https://git-lfs.":
            return InputError(f"{self.path} is a Git LFS pointer. Fetch it with `git lfs pull`.")
        return InputError(f"{self.path} is cut short, damaged or not {kind}. Fetch it again.")


@dataclasses.dataclass(kw_only=True)
class ContainerSource(Source):
    containers: list[Container]
    container_of: np.ndarray  # For each image.

    def contents_of(self, container: int, file: IO[bytes], run: np.ndarray) -> Iterator[Content]:
        """Of sorted indices that are all in the one container, which is open as `file`."""
        raise NotImplementedError

    def contents(self, indices: np.ndarray) -> Iterator[Content]:
        return self._in_order(np.sort(indices))

    def _in_order(self, indices: np.ndarray) -> Iterator[Content]:
        runs = np.split(indices, np.flatnonzero(np.diff(self.container_of[indices])) + 1)
        for run in filter(len, runs):
            number, done = int(self.container_of[run[0]]), 0
            try:
                with self.containers[number].open() as file:
                    for content in self.contents_of(number, file, run):
                        done += 1
                        yield content
            except InputError as error:  # It was whole when the source was opened.
                yield from (Content(index, b"", str(error)) for index in run[done:].tolist())

    def items(self, indices: np.ndarray) -> Iterator[tuple[int, bytes]]:
        """What `read` gives, in any order."""
        for one in self._in_order(indices):
            yield one.index, _FAULT + one.fault.encode() if one.fault else one.image

    def read(self, indices: np.ndarray) -> tf.data.Dataset:
        """Not `from_generator`, which changes the allocator's settings for the whole process."""
        remaining: Iterator[tuple[int, bytes]] = iter(())

        def load(number: int) -> tuple[np.ndarray, np.ndarray]:
            nonlocal remaining
            remaining = remaining if number else self.items(indices)
            chunk = _next_chunk(remaining)
            return np.array(list(chunk), np.int32), np.array(list(chunk.values()), object)

        def chunk_at(number: tf.Tensor) -> dict[str, tf.Tensor]:
            index, items = tf.numpy_function(load, [number], [tf.int32, tf.string])
            return {"index": tf.reshape(index, [-1]), "item": tf.reshape(items, [-1])}

        # There is at most a chunk an image, and they are empty once the images run out.
        chunks = tf.data.Dataset.range(len(indices)).map(untraced(chunk_at))
        has_images = untraced(lambda chunk: tf.size(chunk["index"]) > 0)
        return chunks.take_while(has_images).prefetch(2).unbatch()

    def content_on_host(self, item: bytes) -> bytes:
        if item.startswith(_FAULT):
            raise ValueError(item.removeprefix(_FAULT).decode(errors="replace"))
        return item

    def is_unchanged(self, indices: np.ndarray) -> np.ndarray:
        numbers = self.container_of[indices]
        held = {number: self.containers[number] for number in set(numbers.tolist())}
        return np.isin(numbers, [n for n, one in held.items() if one == Container.at(one.path)])

    def input_files(self) -> Iterator[str]:
        return (container.path for container in self.containers)


def _next_chunk(items: Iterator[tuple[int, bytes]]) -> dict[int, bytes]:
    chunk, size = {}, 0
    for index, item in items:
        chunk[index] = item
        if (size := size + len(item)) >= _CHUNK_BYTES or len(chunk) == _CHUNK_IMAGES:
            break
    return chunk


def stamps_in(
    containers: list[Container], container_of: np.ndarray, places: np.ndarray, *choices: Any
) -> np.ndarray:
    """From each image's container and its place there. `choices` say what else selects it."""
    named = zip(_names(containers), containers, strict=True)
    of_containers = np.array([stamp(name, one.version, choices) for name, one in named], np.uint64)
    return of_containers[container_of] + places.astype(np.uint64)


def _names(containers: list[Container]) -> list[str]:
    root = shards.folder_of([one.path for one in containers])
    return [one.path[len(root) :].lstrip("/") for one in containers]


def distinct(names: np.ndarray, containers: list[Container], numbers: np.ndarray) -> np.ndarray:
    """Ids: the images' own names, unless some are missing or repeated. Then their places lead."""
    hashes = np.fromiter(map(hash, names), np.int64, len(names))
    if len(np.unique(hashes)) == len(names) and not (names == "").any():
        return names
    paths = _names(containers)
    rows = np.arange(len(names)) - np.searchsorted(numbers, numbers)
    return compact(
        f"{paths[number]}:{row}:{name}" if name else f"{paths[number]}:{row}"
        for number, row, name in zip(numbers, rows, names, strict=True)
    )
