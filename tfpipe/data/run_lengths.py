"""Masks as run lengths in a table's cells, as on Kaggle: pairs of a start, from 1, and a length.

An image's rows are joined into one cell, a row a line. A second label column has their classes.
"""

import collections
import json
import re

import numpy as np

from tfpipe.data.class_names import Spellings, whole_number
from tfpipe.data.source import Column, ColumnBuilder

_NUMBERS = re.compile(r"[0-9\s]+")
_LONG_ENOUGH = 6  # Numbers in a cell that no box or short list of classes would have by chance.


def split_columns(columns: list[Column]) -> tuple[Column, Column | None] | None:
    """The runs and any classes, if that is what the label columns hold."""
    runs = [column for column in columns if all(map(_looks_like_runs, column.values))]
    if len(runs) != 1 or len(columns) > 2:
        return None
    return runs[0], next((column for column in columns if column is not runs[0]), None)


def are_evident(runs: Column) -> bool:
    """Whether the cells could not as well be lists of classes, or boxes."""
    try:
        lines = (line for cell in runs.values for line in cell.split("\n") if not _is_empty(line))
        return max((2 * len(_spans(line)[0]) for line in lines), default=0) >= _LONG_ENOUGH
    except ValueError:
        return False


def joined_by_image(ids: np.ndarray, columns: list[Column]) -> list[Column] | None:
    """For a table with several rows of runs for one image: each row then has all its image's."""
    if not (found := split_columns(columns)) or not are_evident(found[0]):
        return None
    rows = collections.defaultdict(list)
    for row, id_ in enumerate(ids):
        rows[id_].append(row)
    if len(rows) == len(ids):
        return None
    joined = []
    for column in columns:
        builder, codes = ColumnBuilder(), np.empty(len(ids), np.int32)
        for number, own in enumerate(rows.values()):
            lines = (column.values[code].replace("\n", " ") for code in column.codes[own])
            builder.add("\n".join(lines))
            codes[own] = number
        built = builder.build()
        joined.append(Column(built.values, built.codes[codes]))
    return joined


def as_bytes(
    runs: str, classes: str | None, stored: tuple[int, int], upright: tuple[int, int]
) -> bytes:
    """With the image's height and width, as it is stored and as EXIF turns it."""
    rows = runs.split("\n")
    names = [None] * len(rows) if classes is None else classes.split("\n")
    listed = list(zip(names, rows, strict=True)) if len(names) == len(rows) else [(classes, runs)]
    return json.dumps({"stored": stored, "upright": upright, "runs": listed}).encode()


def is_runs(content: bytes) -> bool:
    return content.startswith(b'{"stored"')


def decode(
    content: bytes, *, ignore_exif: bool, by_rows: bool, outputs: int, names: list[str] | None
) -> np.ndarray:
    """Raises ValueError with what the runs have that they should not."""
    described = json.loads(content)
    height, width = described["stored" if ignore_exif else "upright"]
    flat = np.zeros(height * width, np.int32)
    for name, text in described["runs"]:
        if _is_empty(text):
            continue
        starts, ends = _spans(text)
        if ends[-1] > flat.size:
            raise ValueError(f"a run that ends past the {width}x{height} pixels of its image")
        value = _class_of(name, outputs, names)
        lengths = np.diff(np.stack([starts, ends], 1).ravel())
        is_set = np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)
        part = flat[starts[0] : ends[-1]]
        if ((part != 0) & (part != value) & is_set).any():
            raise ValueError("two classes on one pixel")
        part[is_set] = value
    return flat.reshape(height, width) if by_rows else flat.reshape(width, height).T


def _looks_like_runs(cell: str) -> bool:
    return all(
        _is_empty(line) or (_NUMBERS.fullmatch(line) and len(line.split(None, 1)) > 1)
        for line in cell.split("\n")
    )


def _is_empty(text: str) -> bool:
    return text.strip().lower() in ("", "-1", "nan")


def _spans(text: str) -> tuple[np.ndarray, np.ndarray]:
    numbers = np.array(text.split(), np.float64).clip(max=2**40).astype(np.int64)
    if len(numbers) % 2:
        raise ValueError("an odd count of numbers, where runs are pairs of a start and a length")
    starts = numbers[::2] - 1
    ends = starts + numbers[1::2]
    if (starts[:1] < 0).any():
        raise ValueError("a run that starts at 0, where pixels count from 1")
    if (starts[1:] < ends[:-1]).any():
        raise ValueError(
            "runs that overlap or go back, where each start counts from the first pixel"
        )
    return starts, ends


def _class_of(name: str | None, outputs: int, names: list[str] | None) -> int:
    if name is None:
        if outputs > 2:
            raise ValueError(
                f"runs without a class, and the model has {outputs}. Name the columns of both, "
                "as in --label_column=EncodedPixels,ClassId"
            )
        return 1
    number = whole_number(name)
    places = Spellings(names or []).places(name) if number is None else [number]
    if len(places) != 1:
        raise ValueError(f"runs of {name!r}. --class_names must list that, and the background too")
    if not places[0]:
        raise ValueError("runs of class 0, which is the background. Count their classes from 1")
    return places[0]
