"""Labels as written, to numbers in the order of the model's outputs.

They are checked here, on the host: on a device a label out of range would pass in silence.
"""

import numpy as np

from tfpipe.data.class_names import Spellings, plain_number, whole_number
from tfpipe.data.label_cells import Cells, as_number, has_boxes, is_bracketed
from tfpipe.data.label_columns import (
    flag_columns,
    has_several,
    number_columns,
    only_column,
)
from tfpipe.data.label_places import class_numbers, item_places, refuse_hidden
from tfpipe.data.source import Column, Source
from tfpipe.errors import InputError

__all__ = ["class_numbers", "classes", "only_column", "target_rows", "targets"]


def classes(
    source: Source, outputs: int, names: list[str] | None, offset: int
) -> tuple[np.ndarray, list[str] | None]:
    """Each example's class, and the classes' names where they are known."""
    if isinstance(source.labels, np.ndarray) and source.labels.dtype.kind not in "US":
        given = source.labels if offset else _without_signs(source.labels, outputs)
        return class_numbers(given, outputs, offset, source.name_of), names
    if has_several(source):
        rows, names = flag_columns(source, outputs, names)
        rows = _without_signs(rows, outputs)
        try:
            return class_numbers(rows, outputs, 0, source.name_of), names
        except InputError as error:
            raise InputError(f"{error} {getattr(source.labels, 'refusal', '')}".strip()) from None
    column = only_column(source)
    if len(column.codes) != len(source):
        raise InputError("Each image needs one label.")
    cells, known = Cells.whole(source, column), Spellings(names or [])
    if "" in column.values:
        raise InputError(f"{cells.owner('')} has no label.")
    if not column.from_folders and not all(map(known.places, column.values)):
        if vectors := _one_hot_cells(cells, outputs):
            rows = _without_signs(vectors.rows(vectors.flags(), outputs), outputs)
            return class_numbers(rows, outputs, 0, source.name_of), names
        if all((is_bracketed(v) and v[0] != "(") or has_boxes(v) for v in column.values):
            cells = Cells.split(source, column)
            why = "which is not one class. Is it --task=multilabel?"
            cells.refuse_values(cells.lengths != 1, why)
        are_signs = set(map(whole_number, column.values)) == {-1, 1}
        if are_signs and outputs == 2 and not offset and not column.names:
            return (cells.numbers() > 0).astype(np.int32)[column.codes], names
    places, names = item_places(cells, cells.items, outputs, names, offset)
    return places[cells.codes][column.codes], names


def _without_signs(labels: np.ndarray, outputs: int) -> np.ndarray:
    """0 and 1 for labels that are all -1 and 1, of two classes or one-hot."""
    refuse_hidden(labels)
    is_yes_or_no = outputs == 2 or labels.size > len(labels)
    has_signs = is_yes_or_no and labels.dtype.kind in "if" and (np.abs(labels) == 1).all()
    return labels > 0 if has_signs else labels


def _one_hot_cells(whole: Cells, outputs: int) -> Cells | None:
    """Cells with larger numbers are names, such as the ages `(25, 32)`."""
    values = whole.column.values
    if outputs == 2 and "0,1" in values and set(values) <= {"0,1", "1,0"}:
        return Cells.split(whole.source, whole.column)
    cells = Cells.split(whole.source, whole.column, lambda value: plain_number(value) is not None)
    are_shares = cells.are_numbers and all((as_number(item) or 0) <= 1 for item in cells.items)
    return cells if are_shares and cells.lengths.max() > 1 else None


def targets(source: Source, outputs: int, names: list[str] | None = None) -> np.ndarray:
    """[examples, outputs] of float32."""
    if isinstance(source.labels, np.ndarray):
        return target_rows(source.labels, outputs)
    if has_several(source):
        return target_rows(number_columns(source, outputs, names), outputs)
    column = only_column(source)
    if column.names and None not in map(plain_number, column.names):  # Ages as class folders.
        Cells.whole(source, column).refuse_items({"-1"} & {*column.values}, "which hides it.")
        column = Column(column.shown, column.codes)
    is_vector = outputs > 1 or any(map(is_bracketed, column.values))
    cells = (Cells.split if is_vector else Cells.whole)(source, column)
    rows = cells.rows(cells.measures(), outputs)
    if column.names:
        refuse_hidden(rows)
    return target_rows(rows, outputs)


def target_rows(labels: np.ndarray, outputs: int) -> np.ndarray:
    rows = labels.reshape(len(labels), -1)
    if rows.shape[1] != outputs:
        raise InputError(
            f"The model has {outputs} outputs, but an image has {rows.shape[1]} label(s)."
        )
    if rows.dtype.kind not in "uifb" or not (np.abs(rows) < 1e38).all():
        raise InputError("Regression labels must be finite numbers.")
    return rows.astype(np.float32)
