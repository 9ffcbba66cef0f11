"""Labelled points as people write them, to [examples, points, 2]: x and y, or NaN if hidden."""

import dataclasses
import re
from collections.abc import Mapping

import numpy as np

from tfpipe.data.class_names import loose
from tfpipe.data.label_cells import Cells, as_number
from tfpipe.data.label_columns import Candidates, Columns
from tfpipe.data.source import Column, Source
from tfpipe.errors import InputError

_AXIS = "(?P<axis>(?i:x|y|v|vis|visible|visibility))"
_COLUMN_NAMES = (
    re.compile(rf"(?P<point>.+?)(?:[\W_]+|(?<=\d)|(?<=[a-z])(?=[A-Z])){_AXIS}"),
    re.compile(rf"{_AXIS}(?:[\W_]+|(?=\d)|$)(?P<point>.*)"),
    re.compile(rf"(?P<point>.+?)[\W_]+{_AXIS}[\W_]*(?P<number>\d+)"),
)
_MISSING = ("", "nan", "na", "n/a", "<na>", "null", "none")


def read_points(
    source: Source, count: int, names: list[str] | None, form: Mapping[str, str]
) -> tuple[np.ndarray, list[str] | None]:
    """Also the points' names, where known. `form` has the answers of `--label_points`."""
    if isinstance(source.labels, np.ndarray):
        rows = source.labels
    elif len(named := _by_point(columns := source.labels or {})) == count:
        names = _ordered(list(named), names, named)
        rows = np.stack([_of_point(source, own) for own in named.values()], 1)
        form = {**form, "order": "xy"}
    elif named:
        raise InputError(
            f"The labels have {len(named)} point(s), but the model gives {count}. Name the columns "
            "with --label_column; or, if it gives a score with each, say --point_format=scores."
        )
    else:
        rows = _unnamed(source, columns, count)
    points = point_rows(rows, count, form)
    if np.isnan(points).all():
        raise InputError("No image has a visible point in its label.")
    return points, names


def point_rows(rows: np.ndarray, count: int, form: Mapping[str, str]) -> np.ndarray:
    """From two numbers a point, or three with its visibility. Signed units become fractions."""
    shapes = [shape for n in (2, 3) for shape in ((count, n), (count * n,))]
    if rows.shape[1:] not in shapes:
        raise InputError(_wrong_count(count, f"has labels of shape {rows.shape[1:]}"))
    try:
        rows = np.where(rows == "None", "nan", rows) if rows.dtype.kind == "U" else rows
        rows = rows.astype(np.float32).reshape(len(rows), count, -1)
    except ValueError:
        raise InputError("Labelled points must be numbers.") from None
    points, flags = rows[..., :2][..., :: -1 if form.get("order") == "yx" else 1], rows[..., 2:]
    if (flags > 2).any():
        raise InputError("A point's third label is its visibility, from 0 to 2, but some are more.")
    units, values = form.get("units"), points[np.isfinite(points)]
    if not units and (values > 0).any() and values.max() <= 1.5:
        raise InputError(
            "The labelled points are all below 1.5. Give their units: --label_points=fractions "
            "(0 to 1), signed (-1 to 1) or pixels."
        )
    if units == "fractions" and ((values > -1) & (values < -0.2)).sum() > 0.05 * len(values):
        raise InputError("Many labelled points are between -1 and 0. Is it --label_points=signed?")
    is_hidden = (flags <= 0).any(-1) | ~np.isfinite(points).all(-1)
    if units == "signed":
        points = (points + 1) / np.float32(2)
    is_hidden |= (points < (-0.5 if units in (None, "pixels") else 0)).any(-1)
    is_hidden |= (points == 0).all(-1) & ~(flags > 0).any(-1)  # COCO's marker, without its flag.
    return np.where(is_hidden[..., None], np.float32(np.nan), points)


def _by_point(columns: Columns) -> dict[str, Columns]:
    """From names such as `nose_x`, `x1` and `noseX`. Empty if a named column has no such name."""
    found: dict[str, Columns] = {}
    for name, column in columns.items():
        if match := next(filter(None, (one.fullmatch(name) for one in _COLUMN_NAMES)), None):
            point = match["point"] + match.groupdict().get("number", "")
            point = f"point{point}" if point.isdecimal() or not point else point
            found.setdefault(point, {})[match["axis"][0].lower()] = column
    found = {point: own for point, own in found.items() if own.keys() >= {"x", "y"}}
    is_all = sum(map(len, found.values())) == len(columns)
    return found if is_all or isinstance(columns, Candidates) else {}


def _ordered(given: list[str], names: list[str] | None, named: dict[str, Columns]) -> list[str]:
    """Puts `named` in the order of the names, if they are its own."""
    spelt = {loose(point): point for point in given}
    wanted = list(map(loose, names or given))
    if set(wanted) == spelt.keys():
        for key in wanted:
            named[spelt[key]] = named.pop(spelt[key])
    elif any(key in spelt and key != own for key, own in zip(wanted, spelt, strict=False)):
        raise InputError(f"--class_names has only some of the labels' points: {', '.join(given)}.")
    return names or given


def _of_point(source: Source, own: Columns) -> np.ndarray:
    x, y = (_column(source, own[axis]) for axis in "xy")
    if "v" not in own:
        return np.stack([x, y, np.full_like(x, np.nan)], 1)
    flags = [str(n) if (n := as_number(text)) is not None else text for text in own["v"].values]
    return np.stack([x, y, _column(source, Column(flags, own["v"].codes))], 1)


def _unnamed(source: Source, columns: Columns, count: int) -> np.ndarray:
    """A vector in a cell, or columns in the order that they were named."""
    widths = (2 * count, 3 * count)
    if isinstance(columns, Candidates):
        split = {name: Cells.split(source, column) for name, column in columns.items()}
        found = [n for n, one in split.items() if one.are_numbers and one.lengths.max() in widths]
        if len(found) != 1:
            raise InputError(columns.refusal)
        columns = {found[0]: columns[found[0]]}
    if len(columns) in widths:
        return np.stack([_column(source, column) for column in columns.values()], 1)
    if len(columns) != 1:
        raise InputError(_wrong_count(count, f"has {len(columns)} label columns"))
    cells = Cells.split(source, column := next(iter(columns.values())))
    numbers, width = _numbers(cells)[cells.codes], max(int(cells.lengths.max()), widths[0])
    is_blank = np.bincount(cells.holders, np.isfinite(numbers), len(cells.lengths)) == 0
    why = f"but the model's {count} point(s) need {widths[0]} or {widths[1]} numbers in every row."
    cells.refuse_values(~is_blank & ((cells.lengths != width) | (width not in widths)), why)
    rows = np.full((len(is_blank), width), np.nan)
    rows[~is_blank] = numbers[~is_blank[cells.holders]].reshape(-1, width)
    return rows[column.codes]


def _column(source: Source, column: Column) -> np.ndarray:
    return _numbers(Cells.whole(source, column))[column.codes]


def _numbers(cells: Cells) -> np.ndarray:
    is_missing = [item.lower() in _MISSING for item in cells.items]
    items = ["0" if missing else one for one, missing in zip(cells.items, is_missing, strict=True)]
    return np.where(is_missing, np.nan, dataclasses.replace(cells, items=items).numbers())


def _wrong_count(count: int, found: str) -> str:
    return (
        f"The model gives {count} point(s), which need x, y and perhaps a visibility each, but an "
        f"image {found}. If the model gives a score with each, say --point_format=scores."
    )
