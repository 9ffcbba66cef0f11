"""A folder of images with a metadata file, as Hugging Face's `imagefolder` has it."""

import dataclasses

import numpy as np

from tfpipe import files
from tfpipe.data.header import lists_labelled_files
from tfpipe.data.record_files import has_bytes
from tfpipe.data.source import Request, Source
from tfpipe.data.sources import folders, table
from tfpipe.errors import InputError


def takes(request: Request) -> bool:
    return (request.labelled or bool(request.options.columns)) and bool(_tables(request))


def open_source(request: Request) -> Source:
    tables, options = _tables(request), request.options
    may_be_classes = request.labelled and not options.label_column and _has_folders(request)
    if may_be_classes and not all(map(_lists_labelled_files, tables)):
        for flag in options.columns.values():
            raise InputError(
                f"--{flag} takes the labels from {tables[0]}, and not from the folders. "
                "Name their column with --label_column, or add one."
            )
        return folders.open_source(request)
    source, *others = (
        table.open_source(
            dataclasses.replace(request, options=dataclasses.replace(options, data=t))
        )
        for t in tables
    )
    if any(other.digest() != source.digest() for other in others):
        raise InputError(f"{' and '.join(tables)} differ. Give one of them as --data.")
    if may_be_classes and not options.columns and _follows_folders(source):
        return folders.open_source(request)
    if may_be_classes:
        source.notes.append(f"The labels are those of {tables[0]}, and not the folders' names.")
    return source


def _tables(request: Request) -> list[str]:
    paths = (files.join(request.data, name) for name in folders.METADATA)
    return list(filter(has_bytes, paths)) if files.is_folder(request.data) else []


def _has_folders(request: Request) -> bool:
    return len(folders.top_folders(request.data, request.own_files)) > 1


def _lists_labelled_files(path: str) -> bool:
    with files.reading(path) as file:
        return lists_labelled_files(file.read(2**16))


def _follows_folders(source: Source) -> bool:
    """Whether each label has a folder of its own, and both sort alike."""
    assert isinstance(source.labels, dict)
    (column,) = source.labels.values()
    tops = np.unique([id_.partition("/")[0] for id_ in source.ids], return_inverse=True)[1]
    are_numbers = all(value.isdecimal() for value in column.values)
    values = np.array(column.values, float if are_numbers else str)
    return len(values) > 1 and np.array_equal(tops, values.argsort().argsort()[column.codes])
