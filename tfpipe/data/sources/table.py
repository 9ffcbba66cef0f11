"""A table of paths and labels, as people and spreadsheets save it."""

import csv
import functools
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tfpipe import files
from tfpipe.data.header import IMAGE_NAME, Header, read_header
from tfpipe.data.image_files import MISSING, FileSource, file_stamps
from tfpipe.data.source import Column, ColumnBuilder, Request, compact
from tfpipe.data.spreadsheet import from_text
from tfpipe.errors import InputError


def takes(request: Request) -> bool:
    is_named_so = request.data.lower().endswith((".csv", ".tsv", ".txt"))
    return is_named_so and not files.is_folder(request.data)


def open_source(request: Request) -> FileSource:
    path, options, labelled = request.data, request.options, request.labelled
    root = options.image_dir or os.path.dirname(path)
    with files.reading_text(path) as text:
        header, lines = read_header(path, text, options.path_column)
        groups = _column_names(header) if request.all_columns else options.group_by
        group_at = {name: header.position(name) for name in groups}
        label_at = {name: header.position(name) for name in options.label_column if labelled}
        if labelled and not label_at:
            label_at = {"label": header.label_position([*map(header.position, options.group_by)])}
        builders = {at: ColumnBuilder() for at in [*label_at.values(), *group_at.values()]}
        ids = compact(_rows(lines, header, builders))
    if not len(ids):
        raise InputError(f"{path} has no rows.")
    stamps = _find_files(root, ids)
    if not stamps.any():
        raise InputError(
            f"None of the files in {path} exists, such as {files.join(root, ids[0])}. "
            "--image_dir names the folder that its paths are relative to, and --path_column "
            "their column."
        )
    columns = {at: builder.build() for at, builder in builders.items()}
    kept = _first_mentions(path, ids, [columns[at] for at in label_at.values()])
    columns = {at: Column(column.values, column.codes[kept]) for at, column in columns.items()}
    source = FileSource(
        root=root,
        listed_in=path,
        ids=ids if len(kept) == len(ids) else ids[kept],
        stamps=stamps[kept],
        labels={name: columns[at] for name, at in label_at.items()} or None,
        groups={name: columns[at] for name, at in group_at.items()},
    )
    if len(kept) < len(ids):
        source.notes.append(f"{len(ids) - len(kept)} repeated row(s) of {path} count once.")
    return source


def _column_names(header: Header) -> list[str]:
    """Those that `group_by` can name, other than the paths'."""
    named = [name for at, name in enumerate(header.names) if name and at != header.path]
    return [name for name in named if header.names.count(name) == 1]


def _rows(
    lines: Iterable[str], header: Header, builders: dict[int, ColumnBuilder]
) -> Iterator[str]:
    """Yields each row's id, and adds its other cells to `builders`."""
    # Without `strict`, a quote that is never closed would swallow the rows after it.
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    width = len(header.names)
    read = 0

    def fault(what: str) -> InputError:
        return InputError(f"Line {header.lines + read + 1} of {header.table} has {what}.")

    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * (width - len(row))
            if any(cells) and cells != header.names:
                if any(cells[width:]):
                    raise fault("more cells than the header")
                if not cells[header.path]:
                    raise fault("no path")
                for position, builder in builders.items():
                    builder.add(from_text(cells[position]))
                yield from_text(cells[header.path]).removeprefix("./")
            read = reader.line_num
    except csv.Error as error:
        raise fault(f"a stray quote or a huge cell ({error})") from None


def _find_files(root: str, ids: np.ndarray) -> np.ndarray:
    """The files' stamps. Ids that name no file as written are mended in place."""
    stamps = file_stamps(root, ids)
    for mend in (lambda id_: id_.replace("\\", "/").removeprefix("./"), _completer(root)):
        missing = np.flatnonzero(stamps == MISSING)
        mended = compact(mend(ids[row]) for row in missing)
        changed = mended != ids[missing]
        ids[missing] = mended
        stamps[missing[changed]] = file_stamps(root, mended[changed])
    return stamps


def _completer(root: str) -> Callable[[str], str]:
    """Finds the files of ids that lack an extension, or differ in case as Windows allows."""

    @functools.cache
    def by_stem(folder: str) -> dict[str, str]:
        """Names that share a stem are joined by slashes: lists would take twice the memory."""
        names: dict[str, str] = {}
        for name, _ in files.entries(files.join(root, folder)):
            stem = _loose(_stem(name))
            names[stem] = f"{names[stem]}/{name}" if stem in names else name
        return names

    @functools.cache
    def real_folder(folder: str) -> str:
        is_top = folder == os.path.dirname(folder)
        return folder if is_top or files.is_folder(files.join(root, folder)) else completed(folder)

    def completed(id_: str) -> str:
        folder, name = os.path.split(id_)
        folder, stem = real_folder(folder), _stem(name)
        matches = by_stem(folder).get(_loose(stem), name).split("/")
        if stem != name:
            matches = [match for match in matches if _loose(match) == _loose(name)] or [name]
        if len(matches) > 1:
            matches = [match for match in matches if _stem(match) == stem] or matches
        if len(matches) > 1:
            raise InputError(f"{id_!r} could be {' or '.join(matches)}. Write the whole name.")
        return os.path.join(folder, matches[0])

    return completed


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if IMAGE_NAME.fullmatch(name.rstrip()) else name


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()


def _first_mentions(path: str, ids: np.ndarray, labels: list[Column]) -> np.ndarray:
    keys = np.fromiter(map(hash, ids), np.int64, len(ids))
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    for column in labels:
        if len(differing := np.flatnonzero(column.codes != column.codes[first][which])):
            row = differing[0]
            both = (column.values[column.codes[at]] for at in (first[which[row]], row))
            raise InputError(
                f"{path} gives {ids[row]} two labels: {' and '.join(map(repr, both))}."
            )
    return np.sort(first)
