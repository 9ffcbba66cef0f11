"""The table of sources: from what the user gave as data to its manifest."""

import dataclasses
from typing import Protocol

import numpy as np

from tfpipe import demo, files
from tfpipe.config.data import DataOptions
from tfpipe.data.source import OwnFiles, Request, Source
from tfpipe.data.sources import (
    arrays,
    folders,
    image_folder,
    listed,
    mask_folder,
    pack,
    parquet,
    py_dataset,
    records,
    stream,
    table,
    tars,
    tfds,
    zips,
)
from tfpipe.data.unit_column import read_units
from tfpipe.errors import InputError


class SourceModule(Protocol):
    def takes(self, request: Request) -> bool: ...

    def open_source(self, request: Request) -> Source: ...


# The first that takes the data opens it.
SOURCES: tuple[SourceModule, ...] = (
    *(mask_folder, stream, py_dataset, listed, arrays),
    *(pack, tars, zips, parquet, tfds, image_folder, table, folders, records),
)

_REFUSED = {
    (".xlsx", ".xls", ".ods"): "save the table as CSV",
    (".7z", ".rar"): "unpack it, or make it a zip",
    (".arrow",): "save the data set with `to_parquet`",
}


def open_source(
    options: DataOptions,
    *,
    labelled: bool,
    own_files: OwnFiles = lambda folder, names: set(),
    all_columns: bool = False,
) -> Source:
    if options.data is None:
        raise InputError("--data is missing: give class folders, a table, an archive or shards.")
    if isinstance(options.data, str) and options.data == demo.ADDRESS:
        unit_column = options.unit_column or demo.UNIT_COLUMN
        options = dataclasses.replace(options, data=demo.table(), unit_column=unit_column)
    request = Request(options, labelled, own_files, all_columns)
    if isinstance(options.data, str):
        _check_path(options.data, request.paths)
    source = next(kind for kind in SOURCES if kind.takes(request)).open_source(request)
    for flag in () if source.groups else options.columns.values():
        raise InputError(f"--{flag} needs columns, as a table, a pack or shards have.")
    if (name := options.unit_column) and not all_columns:
        read_units(source, name, source.groups[name])
        source.groups = {name: source.groups[name] for name in options.group_by}
    source.ignore_exif = options.ignore_exif
    return source


def _check_path(data: str, matches: list[str]) -> None:
    if not matches:
        raise InputError(f"There is nothing at --data={data}.")
    for endings, advice in _REFUSED.items():
        if matches[0].lower().endswith(endings) and not files.is_folder(matches[0]):
            raise InputError(f"--data cannot be {matches[0]}: {advice}.")


def sample(
    count: int,
    size: int | None,
    classes: np.ndarray | None,
    seed: int,
    units: np.ndarray | None = None,
) -> np.ndarray:
    """`size` sorted indices, drawn from each class in proportion to its size.

    With `units`, whole units are drawn, never all or none, and `size` holds only on average.
    """
    if size is None or size >= count:
        return np.arange(count, dtype=np.int32)
    if units is not None:
        _, first, codes = np.unique(units, return_index=True, return_inverse=True)
        wanted = max(min(round(size * len(first) / count), len(first) - 1), min(size, 1))
        chosen = sample(
            len(first), wanted, None if classes is None else _rarest(classes, codes), seed
        )
        return np.flatnonzero(np.isin(codes, chosen)).astype(np.int32)
    generator = np.random.default_rng(seed)
    order = generator.permutation(count)
    if classes is not None:
        shuffled_classes = generator.permutation(classes.max() + 1)[classes]
        order = order[np.argsort(shuffled_classes[order], kind="stable")]
    return np.sort(order[(2 * np.arange(size) + 1) * count // (2 * size)]).astype(np.int32)


def _rarest(classes: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Of each unit's classes, as that is the one that a sample could most easily miss."""
    order = np.lexsort([classes, np.bincount(classes)[classes], units])
    return classes[order[np.unique(units[order], return_index=True)[1]]]
