"""From the cells of `--unit_column` to each image's unit."""

import re

import numpy as np

from tfpipe.data.source import Column, Source
from tfpipe.errors import InputError

# How R, pandas, databases and spreadsheets write a missing value.
_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")


def read_units(source: Source, name: str, column: Column) -> None:
    """An image with an empty cell is a unit of its own, which has no name."""
    numbers: dict[str, int] = {}
    cells = map(_plain, column.shown)
    codes = [-1 if cell in _MISSING else numbers.setdefault(cell, len(numbers)) for cell in cells]
    source.units = np.array(codes, np.int32)[column.codes]
    if (is_empty := source.units < 0).all():
        raise InputError(f"--unit_column={name} is empty for every image.")
    if empty := int(is_empty.sum()):
        source.notes.append(f"{empty:,} image(s) have no {name}. Each is a unit of its own.")
    source.units[is_empty] = len(numbers) + np.arange(empty)
    source.unit_column, source.unit_names = name, [*numbers, *[""] * empty]


def _plain(cell: str) -> str:
    """pandas writes 7 as 7.0 in a table where another cell is empty."""
    return re.sub(r"^(\d+)\.0$", r"\1", cell.strip())
