"""Progress, as immutable NumPy archives of scored rows.

Any worker or job may add a part at any time. A part that was cut short is passed over, and an
image that two parts hold counts once, so no rename, append or lock is needed.
"""

import contextlib
import json
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Self

import numpy as np

from tfpipe import files
from tfpipe.errors import brief
from tfpipe.store import scores
from tfpipe.store.archives import DAMAGE, as_archive, open_archive
from tfpipe.store.scores import Scores
from tfpipe.tasks.task import Rows

_PART_BYTES = 32 * 2**20
_PART_PIECES = 2048
_ENDS = ".ends"
_UNREADABLE = "unreadable.json"


class ProgressWriter:
    """Saves what is pending when its `with` block ends, also by Ctrl-C, SIGTERM or an error."""

    def __init__(self, folder: str, seconds: float, split: str = "data") -> None:
        self._split = split
        self.names: list[str] = []
        self._folder = folder
        self._seconds = seconds
        self._pending: list[Rows] = []
        self._bytes = 0
        self._saved = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self.save()
        except (KeyboardInterrupt, SystemExit):  # A scheduler signals while a loss is handled.
            self.save()
            raise

    def add(self, scored: Scores) -> None:
        rows = scores.flattened(scored)
        # Copies, as TensorFlow's small buffers each keep a large gap in the heap from being freed.
        self._pending.append({name: column.copy() for name, column in rows.items()})
        self._bytes += sum(
            sum(map(len, c)) if c.dtype == object else c.nbytes for c in rows.values()
        )

    def save_if_due(self) -> bool:
        is_full = self._bytes >= _PART_BYTES or len(self._pending) >= _PART_PIECES
        return (is_full or time.monotonic() - self._saved >= self._seconds) and self.save()

    def save(self) -> bool:
        """False if there was nothing to save. Rows stay pending until they are written."""
        if not (pending := self._pending):
            return False
        columns = {name: np.concatenate([p[name] for p in pending]) for name in pending[0]}
        for name in [name for name in columns if columns[name].dtype == object]:
            # Files, end to end: NumPy would pickle them.
            columns[name + _ENDS] = np.cumsum([len(file) for file in columns[name]])
            columns[name] = np.frombuffer(b"".join(columns[name]), np.uint8)
        # Last, as damage to a zip file's directory can silently hide the members after it.
        columns["index"] = columns.pop("index")
        self._write("npz", as_archive(columns))
        self._pending, self._bytes, self._saved = [], 0, time.monotonic()
        return True

    def save_unreadable(self, reasons: dict[int, str]) -> None:
        if reasons:
            self._write(_UNREADABLE, json.dumps(reasons).encode())

    def _write(self, suffix: str, content: bytes) -> None:
        name = f"{self._split}-{uuid.uuid4().hex}.{suffix}"
        try:
            files.write(files.join(self._folder, name), content)
        except FileNotFoundError:  # Another job removed the folder. The chief will see why.
            return
        except OSError as error:
            raise OSError(
                f"Cannot save progress in {self._folder}: {error.strerror or brief(error)}. "
                "The same command goes on from what was saved."
            ) from error
        self.names.append(name)


class SavedProgress:
    """What the folder holds at this moment. `index` is the scored examples, sorted.

    `known` names parts that a network file system's cached listing may not show yet.
    """

    def __init__(self, folder: str, known: Iterable[str] = (), split: str = "data") -> None:
        self._indices: dict[str, np.ndarray] = {}
        self._reasons: dict[int, str] = {}
        with contextlib.suppress(FileNotFoundError):
            known = [*known, *(name for name, _ in files.entries(folder))]
        for name in sorted({name for name in known if name.startswith(f"{split}-")}):
            path = files.join(folder, name)
            if name.endswith(_UNREADABLE):
                self._reasons |= {int(k): v for k, v in (files.read_json(path) or {}).items()}
            elif name.endswith(".npz"):
                with contextlib.suppress(FileNotFoundError, *DAMAGE), open_archive(path) as part:
                    if part.zip.testzip() is None:
                        self._indices[path] = part["index"]
        everything = np.sort(np.concatenate([np.empty(0, np.int32), *self._indices.values()]))
        # `np.unique` would build a hash table of ten times the size.
        self.index = everything[np.diff(everything, prepend=np.int32(-1)) > 0]

    def unreadable(self) -> dict[int, str]:
        """An image that a later attempt could read is not among them."""
        failed = np.setdiff1d(np.array(sorted(self._reasons), int), self.index, assume_unique=True)
        return {index: self._reasons[index] for index in failed.tolist()}

    def scores(self) -> Scores:
        """In source order, without the bulky columns."""
        return scores.unflattened(self._gather(self.index, lambda name: not scores.is_bulky(name)))

    def first_bulky(self, model: int) -> Rows:
        """Each bulky column of one image, which shows their names and sizes."""
        start = scores.stored_name(model, "bulky", "")
        found = self._gather(self.index[:1], lambda name: name.startswith(start))
        return {name.removeprefix(start): column for name, column in found.items()}

    def blocks(self, model: int, bulky: str) -> Iterator[np.ndarray]:
        """One bulky column in source order, a few parts' worth at a time."""
        column = scores.stored_name(model, "bulky", bulky)
        length = 4 * max(map(len, self._indices.values()))
        for start in range(0, len(self.index), length):
            yield self._gather(self.index[start : start + length], column.__eq__)[column]

    def _gather(self, index: np.ndarray, wanted: Callable[[str], bool]) -> Rows:
        rows: Rows = {}
        for path, own in self._indices.items():
            inside = (own >= index[0]) & (own <= index[-1])
            if not inside.any():
                continue
            places = np.searchsorted(index, own[inside])
            with open_archive(path) as part:
                for name in filter(wanted, part.files):
                    column = part[name]
                    if name + _ENDS in part.files:
                        pieces = np.split(column, part[name + _ENDS][:-1])
                        column = np.array([piece.tobytes() for piece in pieces], object)
                    if name not in rows:
                        rows[name] = np.empty((len(index), *column.shape[1:]), column.dtype)
                    rows[name][places] = column[inside]
        return rows
