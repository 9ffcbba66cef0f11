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
    py_dataset,
    records,
    stream,
    table,
    tfds,
)
from tfpipe.errors import InputError


class SourceModule(Protocol):
    def takes(self, request: Request) -> bool: ...

    def open_source(self, request: Request) -> Source: ...


# The first that takes the data opens it.
SOURCES: tuple[SourceModule, ...] = (
    mask_folder,
    stream,
    py_dataset,
    listed,
    arrays,
    pack,
    tfds,
    image_folder,
    table,
    folders,
    records,
)


def open_source(
    options: DataOptions,
    *,
    labelled: bool,
    own_files: OwnFiles = lambda folder, names: set(),
    all_columns: bool = False,
) -> Source:
    if options.data is None:
        raise InputError("--data is missing: give class folders, a CSV, a pack or a TFRecord glob.")
    if isinstance(options.data, str) and options.data == demo.ADDRESS:
        options = dataclasses.replace(options, data=demo.images())
    request = Request(options, labelled, own_files, all_columns)
    if isinstance(options.data, str):
        _check_path(options.data, request.paths)
    source = next(kind for kind in SOURCES if kind.takes(request)).open_source(request)
    if options.group_by and not source.groups:
        raise InputError("--group_by needs a CSV, a pack or TFRecords as --data.")
    source.ignore_exif = options.ignore_exif
    return source


def _check_path(data: str, matches: list[str]) -> None:
    if not matches:
        raise InputError(f"There is nothing at --data={data}.")
    endings = (".xlsx", ".xls", ".ods", ".zip", ".tar", ".tar.gz", ".tgz")
    if data.lower().endswith(endings) and not files.is_folder(data):
        raise InputError(f"--data cannot be {data}: save a table as CSV, and unpack an archive.")


def sample(count: int, size: int | None, classes: np.ndarray | None, seed: int) -> np.ndarray:
    """`size` sorted indices, drawn from each class in proportion to its size."""
    if size is None or size >= count:
        return np.arange(count, dtype=np.int32)
    generator = np.random.default_rng(seed)
    order = generator.permutation(count)
    if classes is not None:
        shuffled_classes = generator.permutation(classes.max() + 1)[classes]
        order = order[np.argsort(shuffled_classes[order], kind="stable")]
    return np.sort(order[(2 * np.arange(size) + 1) * count // (2 * size)]).astype(np.int32)
