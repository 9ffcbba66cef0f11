"""The text of a label's cell: one item, a list of them, or numbers."""

import array
import collections
import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Iterable

import numpy as np

from tfpipe.config.options import as_truth
from tfpipe.data.cells import without_numpy
from tfpipe.data.class_names import loose, may_be_thousands, plain_number
from tfpipe.data.source import Column, Source
from tfpipe.errors import InputError

# Also as Python prints a tuple, a set, an array or a tensor.
_BRACKETED = re.compile(r"(?:array\(|tensor\()?(\[.*\])(?:, dtype=\S+)?\)?|([({].*[)}])", re.DOTALL)
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_MARK = re.compile("[|;,]")
_BOXES = re.compile(r"(?:[^\W\d]\S*(?: +-?[0-9.]+){4}(?: +|\Z))+")
_BOX_ITEMS = 5
_NO_NUMBER = ("nan", "null", "none")
_BELOW_THOUSAND = re.compile("[-+\N{MINUS SIGN}]?[0-9]{1,3}")


class SemicolonColumn(Column):
    """Spreadsheets part cells by semicolons where it is the point that marks thousands."""


@dataclasses.dataclass(frozen=True)
class Cells:
    """A column's distinct values, each split into items. `codes` has those of all, end to end."""

    source: Source
    column: Column
    items: list[str]
    codes: np.ndarray
    lengths: np.ndarray

    @classmethod
    def whole(cls, source: Source, column: Column) -> "Cells":
        count = len(column.values)
        return cls(source, column, column.values, np.arange(count), np.ones(count, int))

    @classmethod
    def split(
        cls, source: Source, column: Column, is_one: Callable[[str], object] = lambda value: False
    ) -> "Cells":
        """Spaces part the items only in a column that has no other mark between them."""
        marked = any(_MARK.search(value) and not is_one(value) for value in column.values)
        known: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        codes, lengths = array.array("i"), array.array("i")
        for value in column.values:
            items = [value] if column.from_folders or is_one(value) else _items(value, marked)
            codes.extend(map(known.__getitem__, items))
            lengths.append(len(items))
        return cls(source, column, list(known), np.asarray(codes), np.asarray(lengths))

    @property
    def holders(self) -> np.ndarray:
        """The value that each of `codes` is in."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def are_numbers(self) -> bool:
        return all(as_number(item) is not None or loose(item) in _NO_NUMBER for item in self.items)

    @property
    def have_repeats(self) -> bool:
        parts = np.split(self.codes, np.cumsum(self.lengths)[:-1])
        return any(len(set(part.tolist())) < len(part) for part in parts)

    def owner(self, item: str) -> str:
        """The name of an example that has the item."""
        return self._example(self.holders[(self.codes == self.items.index(item)).argmax()])

    def refuse_items(self, wrong: Iterable[str], why: str) -> None:
        for item in wrong:
            raise InputError(f"{self.owner(item)} has the label {item!r}, {why}")

    def refuse_values(self, is_wrong: np.ndarray, why: str) -> None:
        for at in np.flatnonzero(is_wrong).tolist():
            value = self.column.values[at]
            shown = value if len(value) <= 60 else f"{value[:60]}..."
            raise InputError(f"{self._example(at)} has the label {shown!r}, {why}")

    def flags(self) -> np.ndarray:
        """Each item as a number, where it may also be a truth or empty."""
        numbers = [as_number(item or "0") for item in self.items]
        self.refuse_items(_without(self.items, numbers), "which is neither 0 nor 1.")
        return np.array(numbers, np.float32)

    def numbers(self) -> np.ndarray:
        """Each item as a measure."""
        numbers = [plain_number(item) for item in self.items]
        self.refuse_items(_without(self.items, numbers), "which is not a plain number.")
        with_comma = [item for item in self.items if "," in item]
        if all(map(may_be_thousands, with_comma)):
            self.refuse_items(with_comma, "whose comma may mark decimals or thousands.")
        else:
            with_point = (item for item in self.items if "." in item)
            self.refuse_items(with_point, f"but others have decimal commas: {with_comma[0]}.")
        return np.array(numbers)

    def measures(self) -> np.ndarray:
        """As `numbers`, for quantities that a spreadsheet may have written as 1.250 for 1250."""
        numbers = self.numbers()
        dotted = [item for item in self.items if not _BELOW_THOUSAND.fullmatch(item)]
        if all("." in item and may_be_thousands(item.replace(".", ",")) for item in dotted):
            # What writes decimals gives 950.000 and 1.050, or else 950 and 1.05.
            is_mixed = any(item.endswith("0") for item in dotted) and any(
                abs(number) >= 100 and "." not in item
                for item, number in zip(self.items, numbers, strict=True)
            )
            if is_mixed or isinstance(self.column, SemicolonColumn):
                self.refuse_items(
                    dotted,
                    "whose point may mark decimals or thousands. Write thousands with no mark "
                    "(1250), or decimals with a fourth digit (1.2500).",
                )
        return numbers

    def rows(self, numbers: np.ndarray, width: int, advice: str = "") -> np.ndarray:
        """[examples, width], from a number for each item."""
        why = f"but the model needs {width} number(s) an image.{advice}"
        self.refuse_values(self.lengths != width, why)
        return numbers[self.codes].reshape(-1, width)[self.column.codes]

    def _example(self, value: int) -> str:
        rows = np.flatnonzero(self.column.codes == value)
        return self.source.name_of(rows[0]) if len(rows) else "An empty class folder"


def is_bracketed(value: str) -> bool:
    return bool(_BRACKETED.fullmatch(value))


def has_boxes(value: str) -> bool:
    """Whether it is names, each followed by a box, as in Kaggle's ImageNet."""
    return bool(_BOXES.fullmatch(value))


def as_number(item: str) -> float | None:
    truth = as_truth(item)
    return plain_number(item) if truth is None else float(truth)


def _without(items: list[str], numbers: list[float | None]) -> Iterable[str]:
    return (item for item, number in zip(items, numbers, strict=True) if number is None)


def _items(value: str, marked: bool) -> list[str]:
    if has_boxes(value):
        return list(dict.fromkeys(value.split()[::_BOX_ITEMS]))
    if match := _BRACKETED.fullmatch(value):
        value = without_numpy(match[1] or match[2])
        if value.startswith('["'):
            with contextlib.suppress(ValueError, RecursionError):
                return [str(item) for item in json.loads(value)]
        if value[1] in "'\"":
            return [single or double for single, double in _QUOTED.findall(value)]
        if not re.search(r"[^\W\deE]", value):  # Numbers, which may be nested.
            return re.findall(r"[^][(){}\s|;,]+", value)
        value = value[1:-1]
    parts = _MARK.split(value) if marked else value.split()
    return [item for part in parts if (item := part.strip(" []'\""))]
