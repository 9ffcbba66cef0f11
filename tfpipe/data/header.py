"""Where a table starts, what separates its cells, and which columns have paths and labels."""

import collections
import csv
import dataclasses
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from tfpipe.config.data import DataOptions
from tfpipe.errors import InputError, suggestion

IMAGE_NAME = re.compile(
    r".+\.(jpe?g|jpe|jfif|jp2|jxl|png|webp|bmp|tiff?|gif|avif|hei[cf]|p[bgnp]m|tga|dcm)",
    re.IGNORECASE,
)

# In the name of a folder or a column whose pictures are made from the images, and named alike.
NOT_THE_IMAGES = re.compile(
    r"mask|labels?(?![a-z])|annot|trimap|segmentation|ground.?truth|depth|thumb"
    r"|(?<![a-z])(gt|seg)(s|fine|coarse|map|file|path|name|im[a-z]*)?(?![a-z])",
    re.IGNORECASE,
)

# In order of preference, as `_plain` writes them.
_PATH_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "fname", "file", "imagename"),
    *("imagefile", "image", "img"),
)
_ID_NAMES = ("imageid", "id", "name")  # They may name the files, or only the rows.
_LABEL_NAMES = ("label", "labels", "class", "classname", "target", "category", "mask", "tags")
# What pandas calls a column with no name, and its index once that is a column.
_UNNAMED = re.compile(r"Unnamed: [0-9.]+")
_INDEX = re.compile(r"(image_?)?id|index|level_[0-9]|__index_level_[0-9]__", re.IGNORECASE)
_SEARCH_LINES = 100
_SEPARATORS = ",;\t|"


@dataclasses.dataclass(frozen=True)
class Header:
    table: str  # The file's path, for messages.
    separator: str
    names: list[str]
    lines: int  # Before the first row.
    path: int  # The column of image paths.

    def position(self, name: str) -> int:
        exact = [i for i, cell in enumerate(self.names) if cell == name]
        matches = exact or [i for i, cell in enumerate(self.names) if _plain(cell) == _plain(name)]
        if not matches:
            raise InputError(f"{self.table} has no column {name!r}.{suggestion(name, self.names)}")
        if len(matches) > 1:
            raise InputError(f"{self.table} has {len(matches)} columns named {name!r}.")
        return matches[0]

    def other_names(self) -> list[str]:
        """Those that `group_by` can name, other than the paths'."""
        counts = collections.Counter(self.names)
        return [n for at, n in enumerate(self.names) if n and at != self.path and counts[n] == 1]

    @property
    def id_position(self) -> int:
        """The column that names the rows, which may be the paths'."""
        named = (at for at, name in enumerate(self.names) if _plain(name) in ("id", "imageid"))
        return next(named, self.path)

    def label_positions(self, taken: Sequence[int]) -> list[int]:
        """The one column with a label's usual name, or else all that are not yet `taken`."""
        others = ((i, name) for i, name in enumerate(self.names) if i != self.path)
        named = [i for i, name in others if name and not _UNNAMED.fullmatch(name)]
        if not named:
            raise InputError(f"{self.table} has no labels. Add a column, or use `predict`.")
        usual = [i for i in named if _plain(self.names[i]) in _LABEL_NAMES]
        best = [i for i in usual if _plain(self.names[i]) == "label"] or usual
        found = best or [i for i in named if i not in taken and not self._is_index(i)]
        if len(best) > 1 or not found or len({self.names[i] for i in found}) < len(found):
            raise InputError(self.which_labels)
        return found

    @property
    def which_labels(self) -> str:
        names = list(filter(None, self.names))
        return (
            f"Which column of {self.table} has the labels? Name it with --label_column. "
            f"It has: {', '.join(names[:50])}{', ..' * (len(names) > 50)}."
        )

    def _is_index(self, position: int) -> bool:
        """After the paths, an "index" or "id" is more likely a class's."""
        return position < self.path and bool(_INDEX.fullmatch(self.names[position]))


def lists_labelled_files(start: bytes) -> bool:
    """Beside class folders, a metadata file may as well hold captions, or anything else."""
    line = re.split("[\r\n]", start[: 2**16].decode("utf-8-sig", "replace").lower())[0]
    is_json = line.lstrip().startswith("{")
    names = re.findall(r'(?<!\\)"(\w+)"\s*:', line) if is_json else _cells(line, _separator(line))
    return "file_name" in names and bool({"label", "labels"} & {*names})


def header_of(
    table: str, names: list[str], first_row: Sequence[Any], options: DataOptions
) -> Header:
    """For a table that knows its columns' names."""
    return _with_path(Header(table, "", names, 0, 0), first_row, options)


def _with_path(header: Header, first_row: Sequence[Any], options: DataOptions) -> Header:
    if options.path_column:
        return dataclasses.replace(header, path=header.position(options.path_column))
    plain = list(map(_plain, header.names))
    labels = (*_LABEL_NAMES, *filter(None, map(_plain, options.label_column)))
    images = {
        at: os.fspath(cell)
        for at, cell in enumerate(first_row[: len(plain)])
        if isinstance(cell, str | os.PathLike) and IMAGE_NAME.fullmatch(os.fspath(cell))
    }
    photos = [
        at
        for at, cell in images.items()
        if not (plain[at].startswith(labels) or NOT_THE_IMAGES.search(header.names[at]))
        and not cell.startswith(("http://", "https://"))
    ]
    paths, ids = (
        [plain.index(n) for n in names if n in plain] for names in (_PATH_NAMES, _ID_NAMES)
    )
    if not (found := [*paths, *(at for at in ids if at in images), *photos, *ids, *images]):
        raise _no_paths(header.table, None)
    return dataclasses.replace(header, path=found[0])


def read_header(
    table: str, text: Iterator[str], options: DataOptions
) -> tuple[Header, Iterator[str]]:
    """The header, and the lines after it."""
    start = list(itertools.islice(text, _SEARCH_LINES))
    if not any(line.strip() for line in start):
        raise InputError(f"{table} is empty.")
    try:
        header = _find(table, start, options)
    except csv.Error as error:
        raise InputError(f"{table} is not a CSV table: {error}.") from None
    return header, itertools.chain(start[header.lines :], text)


def _find(table: str, lines: list[str], options: DataOptions) -> Header:
    """Looks under any title: for the path column's name, or else above the first image name."""
    path_column = options.path_column
    wanted = [_plain(path_column)] if path_column else (*_PATH_NAMES, *_ID_NAMES)
    named: list[Header] = []
    for number, line in enumerate(lines):
        separator = _separator(line)
        cells = _cells(line, separator)
        if any(map(IMAGE_NAME.fullmatch, cells)):
            if named:
                header = _likeliest(named)
            else:
                names = _names_above(lines[:number], cells, separator)
                header = Header(table, separator, names, number, 0)
            return _with_path(header, _cells(line, header.separator), options)
        plain = [_plain(cell) for cell in cells]
        if found := [plain.index(name) for name in wanted if name in plain]:
            named.append(Header(table, separator, cells, number + 1, found[0]))
    if not named:
        raise _no_paths(table, path_column)
    return _likeliest(named)


def _no_paths(table: str, path_column: str | None) -> InputError:
    column = f"column {path_column!r}" if path_column else "column of image paths"
    return InputError(f"{table} has no {column}. Name the right one with --path_column.")


def _names_above(lines: list[str], row: list[str], separator: str) -> list[str]:
    """The names of the first row's columns. A narrower line than the row is mostly a title."""
    if lines and not lines[-1].startswith("# "):
        above = _cells(lines[-1], separator)
        has_unnamed_index = above[:1] == [""] and _width(above) == _width(row) - 1 > 0
        if _width(above) >= _width(row) or has_unnamed_index:
            return above
        # CelebA counts its rows in the first line, and names all columns but the paths'.
        is_counted = len(lines) > 1 and lines[-2].strip().isdecimal()
        if is_counted and _width(above) == _width(row) - 1:
            return ["path", *filter(None, above)]
    return [f"column {i + 1}" * bool(cell) for i, cell in enumerate(row)]


def _likeliest(headers: list[Header]) -> Header:
    """A title such as "Image", or a label such as "file", can also match a path column's name."""

    def evidence(header: Header) -> tuple[bool, int]:
        return any(_plain(name) in _LABEL_NAMES for name in header.names), _width(header.names)

    return max(headers, key=evidence)


def _separator(line: str) -> str:
    marked = max(_SEPARATORS, key=lambda candidate: len(_cells(line, candidate)))
    if len(_cells(line, marked)) > 1:
        return marked
    # As in ImageNet's val.txt. In any other line a space is part of a name.
    words = _cells(line, " ")
    return " " if _width(words) > 1 and IMAGE_NAME.fullmatch(words[0]) else marked


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _width(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())
