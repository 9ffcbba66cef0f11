"""Tells a table's rows from what only looks like one, or hides some."""

import os
import re

from tfpipe.data import image_paths
from tfpipe.data.header import IMAGE_NAME, Header
from tfpipe.data.image_files import file_stamps
from tfpipe.data.source import Request, compact
from tfpipe.data.sources.folders import images_under

_WORD = r"(?:grand|total|count|number|of|in|selected|(?:row|record|image|file|line|item)s?)"
_COUNT = re.compile(
    rf"(?:[\W_]*{_WORD}){{0,4}}[\W_]*?([0-9]{{1,3}}(?:[,. ]?[0-9]{{3}}){{0,3}})"
    rf"(?:\W*{_WORD}){{0,4}}\W*",
    re.IGNORECASE,
)
_NUMBERED_NAME = re.compile(r"[^\W\d]+[-/\\]?[0-9]+")  # Such as `image_66`, which may be lost.
_LONGEST_COUNT = 80


def swallows_rows(row: list[str], header: Header) -> bool:
    """Whether a cell of several lines is really the rows between two stray quotes."""
    mark = header.separator
    at = next(at for at, cell in enumerate(row) if "\n" in cell or "\r" in cell)
    quoted = row[at].strip(" ")
    has_lone_quote = quoted.startswith((mark, "\r", "\n")) or quoted.endswith(mark)

    def is_row(line: str) -> bool:
        cells = line.split(mark)
        if len(cells) <= max(header.path, 1) or not (path := cells[header.path].strip()):
            return False
        is_wide, is_image = len(cells) > at, bool(IMAGE_NAME.fullmatch(path))
        # A real note may mention an image, and a real path may lack its extension.
        return is_wide or is_image if has_lone_quote else is_wide and is_image and " " not in path

    lines = mark.join([cell.replace(mark, "") for cell in row[:at]] + row[at:]).splitlines()
    if header.path < at:  # The row's own path is on its first line.
        return any(map(is_row, lines[1:]))
    return sum(map(is_row, lines)) > 1


def stated_count(cells: list[str], before: str, header: Header, request: Request) -> int | None:
    """The number in a line such as `(66 rows)` or `Total,66`. `before` is the path above it."""
    text, path = " ".join(filter(None, cells)), cells[header.path]
    if len(text) > _LONGEST_COUNT or not (match := _COUNT.fullmatch(text)):
        return None
    if _NUMBERED_NAME.fullmatch(path):
        return None
    has_extensions = bool(IMAGE_NAME.fullmatch(before))
    # Without a word, the number may be an image's id, or the label of a row that lost its path.
    if not any(map(str.isalpha, text)) and not (has_extensions and path == text):
        return None
    if path and _is_an_image(path, request, may_be_below=not has_extensions):
        return None
    return int(re.sub(r"\D", "", match[1]))


def _is_an_image(path: str, request: Request, *, may_be_below: bool) -> bool:
    root, ids = request.options.image_dir or os.path.dirname(request.data), compact([path])
    if image_paths.find_files(root, ids).any():
        return True
    below = images_under(root, request.own_files) if may_be_below else ()
    return bool(file_stamps(root, image_paths.find_below(root, ids, below)).any())
