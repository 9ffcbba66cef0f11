"""Rows of equal size in the cache, each under a key of 64 bits and with a checksum."""

import contextlib
import functools
import itertools
import re
import threading
import time
import uuid
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfpipe.store.cache import Cache
from tfpipe.store.fingerprint import digest_of

# Version 1 had no checksums, so its files cannot be trusted. They are in other folders.
_FORMAT_VERSION = 2
_FILE_BYTES = 64 * 2**20
_FILE_NAME = re.compile(r"[0-9]+-[0-9a-f]{32}\.npy")
NO_KEY = 0  # Nothing is filed under it.
ABSENT = -1


class _Listing(NamedTuple):
    files: list[tuple[Path, int]]  # With the offset of each one's first record.
    starts: np.ndarray  # The place of each one's first record.
    keys: np.ndarray  # Sorted.
    places: np.ndarray  # Those keys'.


class Shelf:
    """It finds what was there at its first look. `facts` are all that changes a row, but its key.

    Several threads may use it at once.
    """

    def __init__(self, cache: Cache, kind: str, facts: Any, row_bytes: int) -> None:
        self.folder = cache.path / f"{kind}-{digest_of(facts)[:32]}-v{_FORMAT_VERSION}"
        self._cache = cache
        self._record = np.dtype([("row", "u1", (row_bytes,)), ("key", "<u8"), ("checksum", "<u4")])
        self.record_bytes = self._record.itemsize
        self._pending: list[np.ndarray] = []
        self._pending_bytes = 0
        self._lock = threading.Lock()
        self._mark_used = functools.cache(cache.mark_used)

    @functools.cached_property
    def _listing(self) -> _Listing:
        files, keys = [], [np.zeros(0, np.uint64)]
        # The newest first, so that a row that was damaged gives way to its replacement.
        for path in sorted(self.folder.glob("*.npy"), reverse=True):
            with contextlib.suppress(Exception):  # NumPy raises many types on a damaged header.
                records = np.load(path, mmap_mode="r") if _FILE_NAME.fullmatch(path.name) else None
                if records is not None and (records.dtype, records.ndim) == (self._record, 1):
                    keys.append(np.array(records["key"]))
                    files.append((path, records.offset))
        everything = np.concatenate(keys)
        order = np.argsort(everything, kind="stable")
        return _Listing(files, np.cumsum(list(map(len, keys))), everything[order], order)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Their places, or `ABSENT`. Rows are quickest to read in the order of their places."""
        listing = self._listing
        if not len(listing.keys):
            return np.full(keys.shape, ABSENT)
        at = np.searchsorted(listing.keys, keys).clip(max=len(listing.keys) - 1)
        return np.where(listing.keys[at] == keys, listing.places[at], ABSENT)

    def read(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the keys whose rows are there and whole, and those rows' bytes."""
        listing, places = self._listing, self.find(keys)
        positions = np.argsort(places, kind="stable")[np.sum(places == ABSENT) :]
        places, records = places[positions], np.zeros(len(positions), self._record)
        numbers = np.searchsorted(listing.starts, places, side="right") - 1
        breaks = np.flatnonzero((np.diff(places) != 1) | (np.diff(numbers) != 0)) + 1
        # Read, not mapped, and a run of neighbours at a time: that is the least copying.
        for first, end in itertools.pairwise([0, *breaks, len(places)] if len(places) else []):
            path, offset = listing.files[numbers[first]]
            self._mark_used(path)
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                file.seek(
                    offset + (places[first] - listing.starts[numbers[first]]) * self.record_bytes
                )
                file.readinto(records[first:end].view(np.uint8).data)
        is_whole = records["checksum"] == _checksums(keys[positions], records["row"])
        if is_whole.all():
            return positions, records["row"]
        return positions[is_whole], records["row"][is_whole]

    def add(self, keys: np.ndarray, rows: np.ndarray) -> None:
        if not (self._cache.is_writable and (kept := keys != NO_KEY).any()):
            return
        records = np.empty(kept.sum(), self._record)
        records["key"], records["row"] = keys[kept], rows[kept].reshape(len(records), -1).view("u1")
        records["checksum"] = _checksums(records["key"], records["row"])
        with self._lock:
            self._pending.append(records)
            self._pending_bytes += records.nbytes
        if self._pending_bytes >= min(_FILE_BYTES, self._cache.limit / 16):
            self.flush()

    def flush(self) -> None:
        with self._lock:
            pending, self._pending, self._pending_bytes = self._pending, [], 0
        if pending:
            path = self.folder / f"{time.time_ns()}-{uuid.uuid4().hex}.npy"
            self._cache.write(path, lambda draft: np.save(draft, np.concatenate(pending)))


def _checksums(keys: np.ndarray, rows: np.ndarray) -> list[int]:
    """They cover the key too, so that one row cannot pass for another."""
    pairs = zip(keys.tolist(), rows, strict=True)
    return [zlib.crc32(row, zlib.crc32(key.to_bytes(8))) for key, row in pairs]
