"""Which of the model's outputs a class's name or number stands for."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tfpipe.data import imagenet
from tfpipe.data.class_names import (
    OwnNames,
    Spellings,
    first_number,
    loose,
    plain_number,
    whole_number,
)
from tfpipe.data.label_cells import Cells
from tfpipe.errors import InputError, suggestion

# From a label to the name of an example that has it, for messages.
Owner = Callable[[Any], str]
# The output that each distinct label stands for, and the outputs' names if known.
Places = tuple[np.ndarray, list[str] | None]

_LIST_THEM = "List the model's classes in a file, in the order of its outputs, as --class_names."
_TWO_ORDERS = "The classes are numbers, whose text order (1, 10, 2) and number order differ. "


def item_places(
    cells: Cells, items: Sequence[str], outputs: int, names: list[str] | None, offset: int
) -> Places:
    """Of some of the cells' items."""
    numbers: list[Any] = [whole_number(item) for item in items]
    column = cells.column
    if not offset and not column.from_folders and not Spellings(names or []).places("-1"):
        refuse_hidden(np.array(numbers))
    if not column.names or offset or None in numbers:
        return _by_spelling(items, outputs, names, offset, cells.owner, column.from_folders)
    own = column.names
    unnamed = (item for item, n in zip(items, numbers, strict=True) if n not in range(len(own)))
    cells.refuse_items(unnamed, f"but the data set names only the classes 0 to {len(own) - 1}.")
    if len(own) >= outputs if names is None else _share_an_order(own, names):
        given = np.array(numbers, np.int64)
        found = class_numbers(given, outputs, 0, lambda row: cells.owner(items[row]))
        return found, names or own[:outputs]
    spelt = [own[number] for number in numbers]
    if names is None and not imagenet.classes_for(spelt, outputs):
        raise InputError(
            f"The data set names {len(own)} classes, but the model has {outputs}. {_LIST_THEM}"
        )
    return _by_spelling(
        spelt, outputs, names, 0, lambda name: cells.owner(items[spelt.index(name)]), True
    )


def refuse_hidden(numbers: np.ndarray) -> None:
    if numbers.size and (numbers == -1).all():
        raise InputError(
            "Every label is -1, which is how a data set hides the labels of its test split. "
            "Score a split that has labels, or use `predict`."
        )


def class_numbers(
    labels: np.ndarray, outputs: int, offset: int, owner: Owner = lambda row: "An image"
) -> np.ndarray:
    """From indices, or from one-hot rows, which may be smoothed. `owner` takes a row."""
    if labels.dtype.kind not in "uifb":
        raise InputError("A data set's labels must be class indices or one-hot rows.")
    if labels.ndim == 2 and labels.shape[1] == outputs:
        is_one_class = np.isclose(labels.sum(1), 1, atol=0.02) & (labels.max(1) > 0.5)
        for row in np.flatnonzero(~is_one_class | (labels.min(1) < 0)):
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


def _share_an_order(own: list[str], names: list[str]) -> bool:
    """Whether the lists are as long, and no name, not even its start, points to another place."""
    if len(own) != len(names):
        return False
    if imagenet.classes_for(own, len(own)):
        return own == sorted(own) and imagenet.are_synsets_of(own, names)
    if imagenet.has_order(own) and imagenet.has_order(names):
        return True
    spellings, others = Spellings(names), [loose(name) for name in names]
    wholes, starts = set(others), {start for one in others for start in accumulate(one, initial="")}

    def agrees(at: int, name: str) -> bool:
        if places := spellings.places(name):
            return at in places
        name, other = loose(name), others[at]
        has_alike = name in starts or not wholes.isdisjoint(accumulate(name, initial=""))
        return other.startswith(name) or name.startswith(other) or not has_alike

    return all(agrees(at, name) for at, name in enumerate(own))


def _by_spelling(
    values: Sequence[str],
    outputs: int,
    names: list[str] | None,
    offset: int,
    owner: Owner,
    are_folders: bool,
) -> Places:
    numbers = [whole_number(value) for value in values]
    texts = [value for value, number in zip(values, numbers, strict=True) if number is None]
    if offset and texts:
        raise InputError(f"--label_offset needs numbers, but {owner(texts[0])} has {texts[0]!r}.")
    if isinstance(names, OwnNames) and not offset:
        return by_own_names(values, names, owner, are_folders)
    if names is None and (synsets := imagenet.classes_for(values, outputs)):
        names = synsets
    if names is not None and not offset:
        spellings = Spellings(names)
        if texts or any(map(spellings.places, values)):
            return by_name(values, names, spellings, owner), names
        if first_number(names) == 1:
            offset = _offset_of_a_list_from_1(numbers, outputs, are_folders)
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


def _offset_of_a_list_from_1(numbers: list[Any], outputs: int, are_folders: bool) -> int:
    """The labels may count as the list does, or be indices all the same."""
    if 0 in numbers:
        return 0
    if are_folders and outputs > 9:
        raise InputError(f"{_TWO_ORDERS}List the folders in the model's order as --class_names.")
    if max(numbers, default=outputs) < outputs:
        raise InputError(
            f"--class_names is numbered from 1, but no label is 0 or {outputs} to show how the "
            "labels count. If from 1, add --label_offset=-1. If from 0, list the names unnumbered."
        )
    return -1


def by_own_names(values: Sequence[str], names: OwnNames, owner: Owner, are_folders: bool) -> Places:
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
            else _by_spelling(values, outputs, None, 0, owner, are_folders)
        )
        return places, names
    if imagenet.are_synsets_of(values, names):
        return _by_spelling(values, outputs, None, 0, owner, are_folders)
    value = next((value for value in unknown if whole_number(value) is None), unknown[0])
    examples = ", ".join(map(repr, names[:3])) + ", ..." * (outputs > 3)
    fault = f"is {len(found[value])} times" if found[value] else "is not"
    raise InputError(
        f"{owner(value)} has the label {value!r}, which {fault} among the model's own class names "
        f"({examples}), so its output is unknown.{suggestion(value, names)} List the data's names "
        "in a file, in the order of the model's outputs, as --class_names."
    )


def by_name(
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
        raise InputError(_TWO_ORDERS + _LIST_THEM)
    rank = {value: place for place, value in enumerate(ordered)}
    return np.array([rank[value] for value in values], np.int32), ordered
