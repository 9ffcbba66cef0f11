"""A user's text stays text in a CSV cell."""

import re

_FORMULA = re.compile(r"'*(?![-+][0-9]*\.?[0-9]+\Z)[=+\-@\s]")


def as_text(text: str) -> str:
    """A spreadsheet would run a cell such as `=1+1`; a leading apostrophe stops that."""
    return f"'{text}" if _FORMULA.match(text) else text


def as_word(text: str) -> str:
    return text if re.fullmatch(r"[-+][\w.-]+", text) else as_text(text)


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
