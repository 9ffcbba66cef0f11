"""CSV files, in which a user's text stays text."""

import contextlib
import csv
import io
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.data.spreadsheet import as_text, as_word, from_text

_ROWS_AT_ONCE = 16384
_OF_CLASSES = re.compile(r"label|uncertain|set|prediction(_\d+)?")


def write_table(
    path: Path, columns: Mapping[str, np.ndarray], *, is_for_a_program: bool = False
) -> None:
    """For a program, a word such as `-aB1` has no apostrophe. It could call nothing in a sheet."""
    escape = as_word if is_for_a_program else as_text
    count = len(next(iter(columns.values())))
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        file.write(_lines([map(escape, columns)]))
        for start in range(0, count, _ROWS_AT_ONCE):
            cells = [_cells(one[start : start + _ROWS_AT_ONCE], escape) for one in columns.values()]
            file.write(_lines(zip(*cells, strict=True)))


def read_cells(path: str) -> dict[str, list[str]]:
    with files.reading_text(path) as text:
        return {name: rest for name, *rest in zip(*filter(None, csv.reader(text)), strict=True)}


def read_table(path: str, names: Collection[str]) -> dict[str, np.ndarray]:
    """Columns of numbers become numbers, except ids and the classes' `names`."""
    columns = {}
    for name, cells in read_cells(path).items():
        column = np.array(list(map(from_text, cells)), object)
        if name != "id" and not (_OF_CLASSES.fullmatch(name) and set(cells) <= set(names)):
            for kind in (np.int64, np.float64):
                with contextlib.suppress(ValueError, OverflowError):
                    column = np.array(cells, kind)
                    break
        columns[from_text(name)] = column
    return columns


def _cells(column: np.ndarray, escape: Callable[[str], str]) -> list[Any]:
    if column.dtype.kind == "f":
        # The shortest text that reads back the same. NumPy gives a float32 million an exponent.
        cells, large = column.astype(str).astype(object), np.abs(column) >= 1e6
        cells[large] = column[large].tolist()
        return list(cells)
    if column.dtype.kind in "iub":
        return list(column.tolist())
    return [escape(str(value)) for value in column.tolist()]


def _lines(rows: Any) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
