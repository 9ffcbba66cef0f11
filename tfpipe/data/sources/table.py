"""A table of paths and labels, as people, spreadsheets and pandas save it: CSV or JSON Lines."""

import csv
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from tfpipe import files
from tfpipe.data.cells import as_cell, without_numpy
from tfpipe.data.header import Header, header_of, read_header
from tfpipe.data.image_files import FileSource
from tfpipe.data.source import Request
from tfpipe.data.sources.rows import source_of_rows
from tfpipe.data.sources.table_lines import stated_count, swallows_rows
from tfpipe.data.spreadsheet import from_text
from tfpipe.errors import InputError

_JSON_LINES = (".jsonl", ".ndjson")
_MOST_KEYS = 20_000


def takes(request: Request) -> bool:
    is_named_so = request.data.lower().endswith((".csv", ".tsv", ".txt", *_JSON_LINES))
    return is_named_so and not files.is_folder(request.data)


def open_source(request: Request) -> FileSource:
    path = request.data
    if path.lower().endswith(_JSON_LINES):
        return _open_json_lines(request)
    with files.reading_text(path) as text:
        header, lines = read_header(path, text, request.options)
        return source_of_rows(request, header, _rows(lines, header, request), _cell, path)


def _cell(text: str) -> str:
    return from_text(without_numpy(text) if "np." in text else text)


def _rows(lines: Iterable[str], header: Header, request: Request) -> Iterator[list[str]]:
    width, before = len(header.names), ""
    pairs = itertools.pairwise(itertools.chain(_filled(lines, header), [(0, [])]))
    for count, ((line, cells), (next_line, _)) in enumerate(pairs):
        stated = None if next_line else stated_count(cells, before, header, request)
        if stated == count:
            return
        if stated is not None and not cells[header.path].isdecimal():
            raise _fault(header, line, f"a count of {stated:,} rows, but {count:,} are above it")
        if any(cells[width:]):
            raise _fault(header, line, "more cells than the header")
        if not (before := cells[header.path]):
            raise _fault(header, line, "no path")
        yield cells


def _filled(lines: Iterable[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """The rows that are neither blank nor the header again, each with its first line's number."""
    # Without `strict`, a quote that is never closed would swallow the rows after it.
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    width, line = len(header.names), header.lines + 1
    try:
        for row in reader:
            last = header.lines + reader.line_num
            if last > line and swallows_rows(row, header):
                raise _fault(
                    header,
                    line,
                    f'a stray quote ("), which makes one cell of the rows down to line {last}. '
                    "Remove the quotes on both lines",
                )
            cells = [cell.strip() for cell in row] + [""] * (width - len(row))
            if any(cells) and cells != header.names:
                yield line, cells
            line = last + 1
    except csv.Error as error:
        raise _fault(header, line, f"a stray quote or a huge cell ({error})") from None


def _fault(header: Header, line: int, what: str) -> InputError:
    return InputError(f"Line {line} of {header.table} has {what}.")


def _open_json_lines(request: Request) -> FileSource:
    """Reads the file twice, since a key may first appear in any line."""
    path = request.data
    first: dict[str, Any] = {}
    for row in _objects(path):
        if not row.keys() <= first.keys():
            first |= {key: value for key, value in row.items() if key not in first}
        if len(first) > _MOST_KEYS:
            raise InputError(f"{path} has more than {_MOST_KEYS:,} different keys.")
    if not first:
        raise InputError(f"{path} is empty.")
    names = list(first)
    header = header_of(path, names, list(first.values()), request.options)
    rows = (list(map(row.get, names)) for row in _objects(path))
    return source_of_rows(request, header, rows, as_cell, path)


def _objects(path: str) -> Iterator[dict[str, Any]]:
    with files.reading_text(path) as text:
        for number, line in enumerate(text, 1):
            if line.strip():
                try:
                    row = json.loads(line)
                except (ValueError, RecursionError):
                    row = None
                if not isinstance(row, dict):
                    raise InputError(
                        f"Line {number} of {path} is not one JSON object, such as "
                        '{"file_name": "a.png", "label": 0}.'
                    )
                yield row
