"""Paths and labels from Python: a pandas DataFrame, or lists."""

import os
from typing import Any

import numpy as np

from tfpipe.data.cells import as_cell
from tfpipe.data.header import Header, header_of
from tfpipe.data.image_files import FileSource
from tfpipe.data.source import Request
from tfpipe.data.sources.rows import source_of_rows
from tfpipe.errors import InputError

_LIST = "the list of paths"


def takes(request: Request) -> bool:
    return _is_frame(request.data) or _lists(request.data) is not None


def open_source(request: Request) -> FileSource:
    if _is_frame(request.data):
        return _open_frame(request)
    lists: Any = _lists(request.data)
    paths, labels = lists
    if not request.labelled:
        return source_of_rows(request, Header(_LIST, "", ["path"], 0, 0), zip(paths), as_cell)
    if not _is_list(labels):
        raise InputError("Pass paths with their labels as a tuple, (paths, labels).")
    labels = labels.to_numpy() if _is_frame(labels) else labels
    labels = labels.numpy() if hasattr(labels, "numpy") else labels
    if len(labels) != len(paths):
        raise InputError(f"There are {len(paths)} paths, but {len(labels)} labels.")
    shape = np.shape(next(iter(labels)))
    if len(shape) > 2 or (len(shape) == 2 and shape[1] > 3):  # Rows of two or three are points.
        raise InputError("Beside paths, a label is a name, a number, a list or a mask's path.")
    header = Header(_LIST, "", ["path", "label"], 0, 0)
    return source_of_rows(request, header, zip(paths, labels, strict=True), as_cell)


def _open_frame(request: Request) -> FileSource:
    frame, name = request.data, "the DataFrame"
    if not len(frame):
        raise InputError("The DataFrame has no rows.")
    # The index comes first, as in the file that pandas would save.
    index = map(frame.index.get_level_values, range(frame.index.nlevels))
    names = [as_cell(one) for one in (*frame.index.names, *frame.columns)]
    columns = [*index, *(column for _, column in frame.items())]
    first = [next(iter(column)) for column in columns]
    header = header_of(name, names, first, request.options)
    if not isinstance(first[header.path], str | os.PathLike | int | float | None):
        raise InputError(
            f"The column {names[header.path]!r} holds no paths. Name the one that does with "
            "path_column, or pass pixels as arrays, (images, labels)."
        )
    return source_of_rows(request, header, zip(*columns, strict=True), as_cell)


def _is_frame(data: Any) -> bool:
    """By its methods, as importing pandas takes a while and it may not be installed."""
    return hasattr(data, "itertuples") and hasattr(data, "columns")


def _lists(data: Any) -> tuple[Any, Any] | None:
    """The paths and any labels: of paths alone, (paths, labels), or [(path, label), ...]."""
    if _has_paths(data):
        return data, None
    if isinstance(data, tuple) and len(data) == 2 and _has_paths(data[0]):
        return data[0], data[1]
    are_pairs = isinstance(data, list) and data and _has_paths(data[0])
    if are_pairs and all(isinstance(row, tuple) and len(row) == 2 for row in data):
        return [path for path, _ in data], [label for _, label in data]
    return None


def _is_list(values: Any) -> bool:
    """Not a set, whose order is not that of the other list."""
    return isinstance(values, list | tuple | range) or bool(getattr(values, "ndim", 0))


def _has_paths(values: Any) -> bool:
    is_flat = _is_list(values) and getattr(values, "ndim", 1) == 1
    return is_flat and isinstance(next(iter(values), None), str | os.PathLike)
