"""The Source seam: a data set's manifest, and how its images are read. See `sources/`."""

from __future__ import annotations

import array
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tfpipe.config.data import DataOptions
from tfpipe.data import shards
from tfpipe.errors import brief
from tfpipe.lazy import tf

TEXT = np.dtypes.StringDType()
MOST_CHANNELS = 4
NO_SUCH_FILE = "no such file"
# From a folder and its listing to the files under it that tfpipe wrote.
OwnFiles = Callable[[str, Iterable[str]], set[str]]


@dataclasses.dataclass(frozen=True)
class Column:
    """A text for each example, held as the distinct `values` and an index into them.

    A list is held as JSON. `names` are the data set's own for the class numbers in `values`.
    """

    values: list[str]
    codes: np.ndarray
    from_folders: bool = False
    names: list[str] | None = None

    @property
    def shown(self) -> list[str]:
        names = {str(number): name for number, name in enumerate(self.names or ())}
        return [names.get(value, value) for value in self.values]


class ColumnBuilder:
    def __init__(self) -> None:
        self._values: dict[str, int] = {}
        self._codes = array.array("i")

    def add(self, value: str) -> None:
        self._codes.append(self._values.setdefault(value, len(self._values)))

    def build(self) -> Column:
        return Column(list(self._values), np.array(self._codes, np.int32))


@dataclasses.dataclass(frozen=True)
class Request:
    """What a source is opened from. With `all_columns`, `groups` gets every column that it can."""

    options: DataOptions
    labelled: bool
    own_files: OwnFiles
    all_columns: bool

    @property
    def data(self) -> Any:
        return self.options.data

    @functools.cached_property
    def paths(self) -> list[str]:
        """What the data's path, glob or folder of shards matches."""
        return shards.matches(self.data, self.own_files)


@dataclasses.dataclass(frozen=True)
class Content:
    index: int
    image: Any  # Encoded bytes; or pixels, from a source that is not encoded.
    fault: str = ""  # Why there is none.


@dataclasses.dataclass(kw_only=True)
class Source:
    """`stamps` has a number for each image that changes when the image does.

    `labels` has the label columns by name, as text, or numbers from Python; None if unlabelled.
    """

    root: str
    ids: np.ndarray
    stamps: np.ndarray
    labels: dict[str, Column] | np.ndarray | None = None
    groups: dict[str, Column] = dataclasses.field(default_factory=dict)
    unit_column: str | None = None
    units: np.ndarray | None = None  # An int32 code for each image, from that column.
    unit_names: list[str] = dataclasses.field(default_factory=list)  # By code; some may be empty.
    notes: list[str] = dataclasses.field(default_factory=list)
    ignore_exif: bool = False
    # A table's name for its column of images, and its cells there, if they are not the `ids`.
    id_column: str = "id"
    written_ids: np.ndarray | None = None

    is_encoded = True
    is_stream = False  # It has no manifest, and cannot be read again.
    is_sequential = False  # An image is reached only by reading many before it.

    def __len__(self) -> int:
        return len(self.ids)

    @functools.cached_property
    def is_remote(self) -> bool:
        """Whether `content` is mostly a wait."""
        return False

    def read(self, indices: np.ndarray) -> tf.data.Dataset:
        """{"index", "item"} for the sorted indices. An item is an image, or leads to one."""
        raise NotImplementedError

    def content(self, item: tf.Tensor) -> tf.Tensor:
        """An item's encoded image, in the graph."""
        return item

    def content_on_host(self, item: bytes) -> bytes:
        return item

    def contents(self, indices: np.ndarray) -> Iterator[Content]:
        """Those images that can be read again, without the graph. Sorted indices stay in order."""
        return iter(())

    def mask(self, index: int) -> bytes | None:
        """The image's mask, as an encoded image. None if the source holds no masks of its own.

        Threads ask in about the order of `read`. The image's stamp must cover its mask, and
        `labels` may be empty, but not None.
        """
        return None

    def is_near(self, indices: np.ndarray) -> np.ndarray:
        """Which images `contents` reaches quickly."""
        return np.ones(len(indices), bool)

    def missing(self, indices: np.ndarray) -> np.ndarray:
        """Those that were not there when the source was opened. No stamp covers their pixels."""
        return indices[:0]

    def is_unchanged(self, indices: np.ndarray) -> np.ndarray:
        """Which images still have their stamps."""
        return np.ones(len(indices), bool)

    def file_of(self, index: int) -> str | None:
        """The image's path, if it has a file of its own."""
        return None

    def input_files(self) -> Iterator[str]:
        return iter(())

    def ids_of(self, indices: np.ndarray) -> np.ndarray:
        """Of sorted indices."""
        return self.ids if len(indices) == len(self) else self.ids[indices]

    def name_of(self, index: int) -> str:
        """For messages."""
        return str(self.ids[index]) if self.is_encoded else f"image {index}"

    def digest(self) -> str:
        digest = hashlib.sha256(self.stamps.tobytes())
        digest.update(repr(self.ids[self.missing(np.arange(len(self)))].tolist()).encode())
        if self.written_ids is not None or self.id_column != "id":
            written = () if self.written_ids is None else self.written_ids.tolist()
            digest.update(repr((self.id_column, written)).encode())
        columns = [*self.groups.items()]
        if self.units is not None:
            columns.append(("", Column(self.unit_names, self.units)))
        if isinstance(self.labels, dict):
            columns += self.labels.items()
        elif self.labels is not None:
            digest.update(repr((self.labels.dtype, self.labels.shape)).encode())
            digest.update(self.labels.tobytes())
        for name, column in columns:
            digest.update(repr((name, column.values, column.from_folders)).encode())
            digest.update(repr(column.names).encode() if column.names else b"")
            digest.update(column.codes.tobytes())
        return digest.hexdigest()

    @functools.cached_property
    def image_spec(self) -> tf.TensorSpec:
        """Of a decoded image, as far as it is known."""
        if self.is_encoded:
            return tf.TensorSpec([None, None, 3], tf.uint8)
        return self.read(np.arange(1)).element_spec["item"]


def unreadable_because(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return NO_SUCH_FILE
    return getattr(error, "strerror", None) or brief(error)


def in_chunks(
    indices: np.ndarray,
    fetch: Callable[[np.ndarray], tuple[np.ndarray, Any]],
    item: tf.TensorSpec,
    size: int,
    in_flight: int | None = None,
) -> tf.data.Dataset:
    """Elements that come a chunk at a time, so that the graph never holds them all.

    `fetch` gives those of a chunk's indices that it has, and their items.
    """

    def load(start: int) -> tuple[np.ndarray, Any]:
        return fetch(indices[start : start + size].astype(np.int32))

    def chunk_at(start: tf.Tensor) -> dict[str, tf.Tensor]:
        index, items = tf.numpy_function(load, [start], [tf.int32, item.dtype])
        index.set_shape([None])
        items.set_shape([None, *item.shape])
        return {"index": index, "item": items}

    return tf.data.Dataset.range(0, len(indices), size).map(untraced(chunk_at), in_flight).unbatch()


def untraced(function: Any) -> Any:
    """Keeps AutoGraph off a `tf.data` function: converting its source takes most of a second."""
    return tf.autograph.experimental.do_not_convert(function)


def compact(texts: Iterable[str]) -> np.ndarray:
    """An array of texts, in a quarter of a list's memory."""
    remaining = iter(texts)
    chunks = iter(lambda: list(itertools.islice(remaining, 65536)), [])
    return np.concatenate([np.array(chunk, TEXT) for chunk in itertools.chain([[]], chunks)])


def stamp(*facts: Any) -> int:
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=8).digest())
