"""Which of a table's columns hold the labels, and which output each stands for."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from tfpipe.data.class_names import OwnNames, Spellings, plain_number
from tfpipe.data.label_cells import Cells, as_number
from tfpipe.data.label_places import by_name, by_own_names
from tfpipe.data.source import Column, Source
from tfpipe.errors import InputError

Columns = dict[str, Column]

NAME_OF_LISTS = re.compile("label|class|tag|categor|target|column", re.IGNORECASE)


class Candidates(dict[str, Column]):
    """Columns that nobody named as labels. `refusal` is the message if they do not settle."""

    def __init__(self, columns: Mapping[str, Column], refusal: str) -> None:
        super().__init__(columns)
        self.refusal = refusal


def as_the_label(name: str, column: Column) -> Columns:
    """A column of 0 and 1 keeps its name, which shows that it is one output's."""
    is_one_output = any(column.values) and not NAME_OF_LISTS.search(name)
    return (_with_flags({name: column}) if is_one_output else {}) or {"label": column}


def only_column(source: Source) -> Column:
    if isinstance(source.labels, np.ndarray):
        values, codes = np.unique(source.labels.astype(str), return_inverse=True)
        return Column(values.tolist(), codes.ravel())
    if len(columns := source.labels or {}) != 1:
        _refuse_candidates(source)
        raise InputError("This task takes one --label_column.")
    return next(iter(columns.values()))


def has_several(source: Source) -> bool:
    return isinstance(source.labels, dict) and len(source.labels) > 1


def _refuse_candidates(source: Source) -> None:
    if isinstance(source.labels, Candidates):
        raise InputError(source.labels.refusal)


def note(source: Source, text: str) -> None:
    """Once, though a source's labels may be read for several models."""
    if text not in source.notes:
        source.notes.append(text)


def flag_columns(
    source: Source, outputs: int, names: list[str] | None
) -> tuple[np.ndarray, list[str]]:
    """[examples, outputs] from a column for each output, and the outputs' names."""
    columns = _chosen(source, outputs, names, _with_flags)
    given = list(columns)
    order: list[int] | np.ndarray = list(range(outputs))
    if isinstance(names, OwnNames):
        # The columns keep the order that they were given in, unless a name speaks against it.
        found = map(Spellings(names).places, given)
        if all(at in places or not places for at, places in enumerate(found)):
            names = None
        else:
            order, _ = by_own_names(given, names, lambda _: "--label_column", are_folders=False)
    elif names:
        order = by_name(given, names, Spellings(names), lambda _: "--label_column")
    if len(set(order)) < outputs:
        raise InputError("Two of the columns in --label_column name the same class.")
    rows = np.empty((len(source), outputs), np.float32)
    for place, column in zip(order, columns.values(), strict=True):
        rows[:, place] = Cells.whole(source, column).flags()[column.codes]
    return rows, names or given


def number_columns(source: Source, outputs: int, names: list[str] | None) -> np.ndarray:
    """[examples, outputs], in the order given unless `names` has every column."""
    columns = _chosen(source, outputs, names, _if_all_numbers)
    ordered = (_named(columns, names) or columns).values()
    return np.stack([Cells.whole(source, one).measures()[one.codes] for one in ordered], 1)


def _chosen(
    source: Source, outputs: int, names: list[str] | None, by_cells: Callable[[Columns], Columns]
) -> Columns:
    columns = source.labels if isinstance(source.labels, dict) else {}
    if isinstance(columns, Candidates):
        # One column that fits could as well be `is_valid` as the label.
        columns = _named(columns, names) if names else by_cells(columns) if outputs > 1 else {}
        if len(columns) != outputs:
            _refuse_candidates(source)
        shown = ", ".join(list(columns)[:20]) + ", ..." * (outputs > 20)
        note(source, f"The labels are the columns {shown}, in the order of the model's outputs.")
    if len(columns) != outputs:
        raise InputError(f"--label_column has {len(columns)} columns for {outputs} outputs.")
    return columns


def _named(columns: Columns, names: list[str] | None) -> Columns:
    """In the order of the names. Empty unless each has one column."""
    spellings = Spellings(names or [])
    found = sorted((place, name) for name in columns for place in spellings.places(name))
    is_whole = [place for place, _ in found] == list(range(len(names or ())))
    return {name: columns[name] for _, name in found if is_whole}


def _with_flags(columns: Columns) -> Columns:
    def is_flag(value: str) -> bool:
        # A lone letter is a sex or a grade as often as a truth.
        return as_number(value) in (-1, 0, 1) and not (len(value) == 1 and value.isalpha())

    return {
        name: column
        for name, column in columns.items()
        if all(is_flag(value) for value in column.values if value)
    }


def _if_all_numbers(columns: Columns) -> Columns:
    values = (value for column in columns.values() for value in column.values)
    return columns if all(plain_number(value) is not None for value in values) else {}
