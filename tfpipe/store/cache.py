"""Decoded canvases on a local disk, in immutable files that any number of runs may share.

The folder's name covers every setting that changes a pixel, and each canvas is filed under its
image's stamp, with a checksum. Labels are not stored, so none can be stale.
"""

import contextlib
import itertools
import math
import re
import time
import uuid
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfpipe import files
from tfpipe.data.canvas import Canvas
from tfpipe.data.source import Source, in_chunks, untraced
from tfpipe.errors import InputError, brief
from tfpipe.store.fingerprint import digest_of
from tfpipe.store.output_folder import OutputFolder

# Version 1 had no checksums, so its files cannot be trusted. They are in other folders.
_FORMAT_VERSION = 2
_FILE_BYTES = 64 * 2**20
_FILE_NAME = re.compile(r"[0-9]+-[0-9a-f]{32}\.npy")


class CanvasCache:
    def __init__(
        self,
        directory: str,
        source: Source,
        canvases: Sequence[Canvas],
        note: Callable[[str], None],
    ) -> None:
        if files.is_remote(directory):
            raise InputError("--cache_dir must be a local or mounted folder.")
        key = digest_of(_FORMAT_VERSION, source.root, list(canvases), source.ignore_exif)
        self._folder = Path(directory, f"{key[:16]}-v{_FORMAT_VERSION}")
        self._files = OutputFolder(str(self._folder), "cache")
        self._source = source
        self._shapes = [canvas.shape for canvas in canvases]
        self._sizes = [math.prod(shape) for shape in self._shapes]
        self._record = np.dtype(
            [("pixels", "u1", (sum(self._sizes),)), ("stamp", "<u8"), ("checksum", "<u4")]
        )
        self._note = note
        self._pending: list[np.ndarray] = []
        self._writable = True

    def announce(self, count: int) -> None:
        megabytes = count * self._record.itemsize / 1e6
        self._note(f"Caching {count:,} images in {self._folder} takes {megabytes:,.1f} MB.")

    def read(self, indices: np.ndarray) -> tf.data.Dataset | None:
        """{"index", "canvases"} for those of the indices that are stored; None if none is."""
        stored = []
        # The newest first, so that a canvas that was damaged gives way to its replacement.
        for path in sorted(self._folder.glob("*.npy"), reverse=True):
            with contextlib.suppress(Exception):  # NumPy raises many types on a damaged header.
                records = np.load(path, mmap_mode="r") if _FILE_NAME.fullmatch(path.name) else None
                if records is not None and (records.dtype, records.ndim) == (self._record, 1):
                    stored.append((path, records.offset, np.array(records["stamp"])))
        if not any(len(stamps) for *_, stamps in stored):
            return None
        wanted = self._source.stamps
        stamps = np.concatenate([stamps for *_, stamps in stored])
        starts = np.cumsum([0, *(len(stamps) for *_, stamps in stored)])
        order = np.argsort(stamps, kind="stable")
        place = order[np.searchsorted(stamps, wanted, sorter=order).clip(max=len(order) - 1)]
        found = indices[stamps[place[indices]] == wanted[indices]]
        if not len(found):
            return None

        def fetch(chunk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Read, not mapped, and a run of neighbours at a time: that is the least copying."""
            places, content = place[chunk], np.zeros((len(chunk), size), np.uint8)
            numbers = np.searchsorted(starts, places, side="right") - 1
            breaks = np.flatnonzero((np.diff(places) != 1) | (np.diff(numbers) != 0)) + 1
            for first, end in itertools.pairwise([0, *breaks, len(chunk)]):
                path, offset, _ = stored[numbers[first]]
                with open(path, "rb") as file:
                    file.seek(offset + (places[first] - starts[numbers[first]]) * size)
                    file.readinto(content[first:end].data)
            records = content.view(self._record)[:, 0]
            is_whole = records["checksum"] == _checksums(wanted[chunk], records["pixels"])
            return (chunk, content) if is_whole.all() else (chunk[is_whole], content[is_whole])

        def unpack(element: dict[str, tf.Tensor]) -> dict[str, object]:
            parts = tf.split(element["item"][: sum(self._sizes)], self._sizes)
            return {
                "index": element["index"],
                "canvases": tuple(map(tf.reshape, parts, self._shapes)),
            }

        size = self._record.itemsize
        in_file_order = found[np.argsort(place[found])]
        spec = tf.TensorSpec([size], tf.uint8)
        elements = in_chunks(in_file_order, fetch, spec, max(1, 2**22 // size), in_flight=2)
        # What a file deleted meanwhile held is then decoded like any other missing image.
        return elements.ignore_errors().map(untraced(unpack))

    def add(self, index: np.ndarray, canvases: Sequence[np.ndarray]) -> None:
        if not self._writable:
            return
        records = np.empty(len(index), self._record)
        records["stamp"] = self._source.stamps[index]
        records["pixels"] = np.concatenate([c.reshape(len(index), -1) for c in canvases], 1)
        records["checksum"] = _checksums(records["stamp"], records["pixels"])
        # A file that was swapped after it was listed has other pixels than its stamp's.
        self._pending.append(records[self._source.is_unchanged(index)])
        if len(self._pending) * records.nbytes >= _FILE_BYTES:
            self.flush()

    def flush(self) -> None:
        pending, self._pending = self._pending, []
        if not pending:
            return
        try:
            with self._files.staging() as stage:
                np.save(stage / f"{time.time_ns()}-{uuid.uuid4().hex}.npy", np.concatenate(pending))
            # So that it is never taken for a class, even once it is emptied.
            self._folder.with_name(".tfpipe-cache").touch()
        except (OSError, InputError) as error:
            self._writable = False
            self._note(f"The run goes on without adding to the cache: {brief(error)}")


def _checksums(stamps: np.ndarray, pixels: np.ndarray) -> list[int]:
    """They cover the stamp too, so that one image's pixels cannot pass for another's."""
    pairs = zip(stamps.tolist(), pixels, strict=True)
    return [zlib.crc32(row, zlib.crc32(stamp.to_bytes(8))) for stamp, row in pairs]
