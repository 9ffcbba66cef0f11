"""Labels as written, to numbers in the order of the model's outputs.

They are checked here, on the host: on a device a label out of range would pass in silence.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tfpipe.config.options import as_truth
from tfpipe.data import imagenet
from tfpipe.data.class_names import (
    OwnNames,
    Spellings,
    loose,
    may_be_thousands,
    plain_number,
    whole_number,
)
from tfpipe.data.source import Column, Source
from tfpipe.errors import InputError, suggestion

# From a label to the name of an example that has it, for messages.
Owner = Callable[[Any], str]

_LIST_THEM = "List the model's classes in a file, in the order of its outputs, as --class_names."


def only_column(source: Source) -> Column:
    if isinstance(source.labels, np.ndarray):
        values, codes = np.unique(source.labels.astype(str), return_inverse=True)
        return Column(values.tolist(), codes.ravel())
    columns = list((source.labels or {}).values())
    if len(columns) != 1:
        raise InputError("This task takes one --label_column.")
    return columns[0]


def classes(
    source: Source, outputs: int, names: list[str] | None, offset: int
) -> tuple[np.ndarray, list[str] | None]:
    """Each example's class, and the classes' names where they are known."""
    if isinstance(source.labels, np.ndarray) and source.labels.dtype.kind not in "US":
        return class_numbers(source.labels, outputs, offset, source.name_of), names
    column = only_column(source)
    if len(column.codes) != len(source):
        raise InputError("Each image needs one label.")

    def owner(value: str) -> str:
        return _example(source, column, value)

    if "" in column.values:
        raise InputError(f"{owner('')} has no label.")
    places, names = _places(column.values, outputs, names, offset, owner, column.from_folders)
    return places[column.codes], names


def class_numbers(
    labels: np.ndarray, outputs: int, offset: int, owner: Owner = lambda row: "An image"
) -> np.ndarray:
    """From indices, or from one-hot rows, which may be smoothed. `owner` takes a row."""
    if labels.dtype.kind not in "uifb":
        raise InputError("A data set's labels must be class indices or one-hot rows.")
    if labels.ndim == 2 and labels.shape[1] == outputs:
        is_one_class = np.isclose(labels.sum(1), 1, atol=0.02) & (labels.max(1) > 0.5)
        for row in np.flatnonzero(~is_one_class):
            raise InputError(
                f"{owner(row)} has a label that is not one-hot. Is it --task=multilabel?"
            )
        return labels.argmax(1).astype(np.int32)
    if labels.size != len(labels):
        raise InputError(f"Labels have shape {labels.shape}, but the model has {outputs} classes.")
    numbers = labels.ravel().astype(np.float64) + offset
    for row in np.flatnonzero(~np.isin(numbers, np.arange(outputs))):
        counts_from_1 = not offset and numbers[row] == outputs and 0 not in numbers
        raise InputError(
            f"{owner(row)} has the label {numbers[row] - offset:.10g}, but the model's {outputs} "
            f"classes are {-offset} to {outputs - 1 - offset}."
            + " If they count from 1, add --label_offset=-1."
            * bool(counts_from_1)
        )
    return numbers.astype(np.int32)


def _places(
    values: Sequence[str],
    outputs: int,
    names: list[str] | None,
    offset: int,
    owner: Owner,
    are_folders: bool,
) -> tuple[np.ndarray, list[str] | None]:
    """The output that each distinct label stands for, and the outputs' names if known."""
    numbers = [whole_number(value) for value in values]
    texts = [value for value, number in zip(values, numbers, strict=True) if number is None]
    if offset and texts:
        raise InputError(f"--label_offset needs numbers, but {owner(texts[0])} has {texts[0]!r}.")
    if isinstance(names, OwnNames) and not offset:
        return _by_own_names(values, names, owner, are_folders)
    if names is None and (synsets := imagenet.classes_for(values, outputs)):
        names = synsets
    if names is not None and not offset:
        spellings = Spellings(names)
        if texts or any(map(spellings.places, values)):
            return _by_name(values, names, spellings, owner), names
    if not texts and (names is not None or offset or not are_folders):
        given = np.array(numbers, np.int64)
        return class_numbers(given, outputs, offset, lambda row: owner(values[row])), names
    # One "NaN" among class numbers must not turn them all into names.
    if texts and len(texts) < len(values) and not are_folders:
        raise InputError(
            f"{owner(texts[0])} has the label {texts[0]!r}, but others have class numbers. "
            f"Are they all names? {_LIST_THEM}"
        )
    return _in_text_order(values, outputs)


def _by_own_names(
    values: Sequence[str], names: OwnNames, owner: Owner, are_folders: bool
) -> tuple[np.ndarray, list[str] | None]:
    spellings, outputs = Spellings(names), len(names)
    found = {value: spellings.places(value) for value in values}
    unknown = [value for value, places in found.items() if len(places) != 1]
    if not unknown:
        return np.array(list(found.values()), np.int32).ravel(), names
    numbers = [whole_number(value) for value in values]
    if None not in numbers:
        places, _ = (
            (np.array(numbers, np.int32), None)
            if all(number in range(outputs) for number in numbers)
            else _places(values, outputs, None, 0, owner, are_folders)
        )
        return places, names
    if imagenet.are_synsets_of(values, names):
        return _places(values, outputs, None, 0, owner, are_folders)
    value = next((value for value in unknown if whole_number(value) is None), unknown[0])
    examples = ", ".join(map(repr, names[:3])) + ", ..." * (outputs > 3)
    fault = f"is {len(found[value])} times" if found[value] else "is not"
    raise InputError(
        f"{owner(value)} has the label {value!r}, which {fault} among the model's own class names "
        f"({examples}), so its output is unknown.{suggestion(value, names)} List the data's names "
        "in a file, in the order of the model's outputs, as --class_names."
    )


def _by_name(
    values: Sequence[str], names: list[str], spellings: Spellings, owner: Owner
) -> np.ndarray:
    found = [spellings.places(value) for value in values]
    # Where a text stands among class numbers, the text is the likelier fault.
    for value, places in sorted(
        zip(values, found, strict=True), key=lambda pair: pair[0].isdigit()
    ):
        if len(places) != 1:
            fault = f"is in --class_names {len(places)} times." if places else None
            fault = fault or f"is not in --class_names.{suggestion(value, names)}"
            raise InputError(f"{owner(value)} has the label {value!r}, which {fault}")
    return np.array(found, np.int32).ravel()


def _in_text_order(values: Sequence[str], outputs: int) -> tuple[np.ndarray, list[str]]:
    """As Keras and torchvision number their class folders."""
    ordered = sorted(values)
    if len(ordered) != outputs:
        examples = ", ".join(ordered[:4]) + ", ..." * (len(ordered) > 4)
        first = {loose(value): value for value in reversed(ordered)}
        twins = [
            f" {first[loose(v)]!r} and {v!r} count as two." for v in ordered if first[loose(v)] != v
        ]
        raise InputError(
            f"The data has {len(ordered)} classes ({examples}), but the model has {outputs}."
            f"{''.join(twins[:1])} {_LIST_THEM}"
        )
    numbers = [number for value in ordered if (number := plain_number(value)) is not None]
    if len(numbers) == len(ordered) and numbers != sorted(numbers):
        raise InputError(
            "The classes are numbers, whose text order (1, 10, 2) and number order differ. "
            + _LIST_THEM
        )
    rank = {value: place for place, value in enumerate(ordered)}
    return np.array([rank[value] for value in values], np.int32), ordered


def label_sets(
    source: Source, outputs: int, names: list[str] | None, offset: int
) -> tuple[np.ndarray, list[str] | None]:
    """[examples, outputs] of 0 and 1, from one column of lists or a column for each label."""
    if isinstance(source.labels, np.ndarray):
        return indicator_rows(source.labels, outputs), names
    columns = source.labels or {}
    if len(columns) > 1:
        if len(columns) != outputs:
            raise InputError(f"--label_column has {len(columns)} columns for {outputs} outputs.")
        flags = np.stack([_flags(source, column) for column in columns.values()], 1)
        if isinstance(names, OwnNames):
            return _columns_by_own_names(flags, list(columns), names)
        if names is None:
            return flags, list(columns)
        places = _by_name(list(columns), names, Spellings(names), lambda _: "--label_column")
        return flags[:, np.argsort(places)], names
    column = only_column(source)
    known = Spellings(names or [])
    marked = any(re.search("[|;,]", value) for value in column.values)
    lists = [
        [value] if column.from_folders or known.places(value) else _items(value, marked)
        for value in column.values
    ]
    holder = {item: at for at, items in enumerate(lists) for item in items}

    def owner(item: str) -> str:
        return _example(source, column, column.values[holder[item]])

    places, names = _places(list(holder), outputs, names, offset, owner, column.from_folders)
    place = dict(zip(holder, places, strict=True))
    table = np.zeros((len(lists), outputs), np.int8)
    for row, items in enumerate(lists):
        table[row, [place[item] for item in items]] = 1
    return table[column.codes], names


def _columns_by_own_names(
    flags: np.ndarray, columns: list[str], names: OwnNames
) -> tuple[np.ndarray, list[str] | None]:
    """The columns keep the order that they were given in, unless a name speaks against it."""
    found = map(Spellings(names).places, columns)
    if all(at in places or not places for at, places in enumerate(found)):
        return flags, columns
    places, _ = _by_own_names(columns, names, lambda _: "--label_column", are_folders=False)
    return flags[:, np.argsort(places)], names


def indicator_rows(labels: np.ndarray, outputs: int) -> np.ndarray:
    rows = labels.reshape(len(labels), -1)
    if rows.shape[1] != outputs or not np.isin(rows, (0, 1)).all():
        raise InputError(f"Multi-label targets must be rows of {outputs} zeros and ones.")
    return rows.astype(np.int8)


def targets(source: Source, outputs: int) -> np.ndarray:
    """[examples, outputs] of float32."""
    if isinstance(source.labels, np.ndarray):
        return target_rows(source.labels, outputs)
    columns = [_numbers(source, column) for column in (source.labels or {}).values()]
    return target_rows(np.stack(columns, 1), outputs)


def target_rows(labels: np.ndarray, outputs: int) -> np.ndarray:
    rows = labels.reshape(len(labels), -1)
    if rows.shape[1] != outputs:
        raise InputError(
            f"The model has {outputs} outputs, but an image has {rows.shape[1]} label(s)."
        )
    if rows.dtype.kind not in "uifb" or not (np.abs(rows) < 1e38).all():
        raise InputError("Regression labels must be finite numbers.")
    return rows.astype(np.float32)


def _items(value: str, marked: bool) -> list[str]:
    """Spaces part the items only in a column that has no other mark between them."""
    parts = re.split("[|;,]" if marked else r"\s", value)
    return [item for part in parts if (item := part.strip(" []'\""))]


def _example(source: Source, column: Column, value: str) -> str:
    rows = np.flatnonzero(column.codes == column.values.index(value))
    return source.name_of(rows[0]) if len(rows) else "An empty class folder"


def _refuse_any(source: Source, column: Column, wrong: Iterable[str], why: str) -> None:
    for value in wrong:
        raise InputError(f"{_example(source, column, value)} has the label {value!r}, {why}.")


def _flags(source: Source, column: Column) -> np.ndarray:
    truths = [as_truth(loose(value) or "0") for value in column.values]
    wrong = (value for value, truth in zip(column.values, truths, strict=True) if truth is None)
    _refuse_any(source, column, wrong, "which is neither 0 nor 1")
    return np.array(truths, np.int8)[column.codes]


def _numbers(source: Source, column: Column) -> np.ndarray:
    numbers = [plain_number(value) for value in column.values]
    wrong = (value for value, number in zip(column.values, numbers, strict=True) if number is None)
    _refuse_any(source, column, wrong, "which is not a plain number")
    with_comma = [value for value in column.values if "," in value]
    if all(map(may_be_thousands, with_comma)):
        _refuse_any(source, column, with_comma, "whose comma may mark decimals or thousands")
    elif with_point := [value for value in column.values if "." in value]:
        _refuse_any(source, column, with_point, f"but others have decimal commas: {with_comma[0]}")
    return np.array(numbers)[column.codes]
