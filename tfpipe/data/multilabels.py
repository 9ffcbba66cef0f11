"""Any number of labels an image: lists of classes, vectors, or a column for each output."""

import re
from collections.abc import Callable

import numpy as np

from tfpipe.config.tasks import MultilabelOptions
from tfpipe.data.class_names import Spellings, loose, whole_number
from tfpipe.data.label_cells import Cells, as_number, is_bracketed
from tfpipe.data.label_columns import NAME_OF_LISTS, flag_columns, has_several, note, only_column
from tfpipe.data.label_places import item_places, refuse_hidden
from tfpipe.data.source import Source
from tfpipe.errors import InputError

UNCERTAIN = -1

_NO_LABEL = (
    *("no finding", "no findings", "none", "no label", "no labels", "nothing", "normal"),
    *("healthy", "negative", "background", "empty", "no defect"),
)
_MAPPING = re.compile(r"""\{\s*(?:"[^"]*"|'[^']*'|[0-9]+)\s*:""")
_IF_CLASSES = " If the cells list class numbers, add --label_format=list."
_MINUS_ONE = (
    "If -1 means unknown, add --uncertain_label=-1. If it means absent, and 0 is unknown or "
    "unused, add --uncertain_label=0."
)


def label_sets(
    source: Source, outputs: int, names: list[str] | None, options: MultilabelOptions
) -> tuple[np.ndarray, list[str] | None]:
    """[examples, outputs] of 0, 1 and `UNCERTAIN`, and the outputs' names where they are known."""
    if isinstance(source.labels, np.ndarray) and source.labels.dtype.kind not in "US":
        rows = source.labels
    elif has_several(source):
        rows, names = flag_columns(source, outputs, names)
    elif len(only_column(source).codes) != len(source):
        rows = np.asarray(source.labels)
    else:
        known, words = Spellings(names or []), (*_NO_LABEL, loose(options.no_label or "none"))
        cells = Cells.split(
            source, only_column(source), lambda value: known.places(value) or loose(value) in words
        )
        cells.refuse_values(
            np.array([bool(_MAPPING.match(value)) for value in cells.column.values]),
            "which is a mapping. List only the classes that are present, or give each a column.",
        )
        if not _are_vectors(cells, outputs, known, options):
            return _from_lists(cells, outputs, names, options)
        if outputs == 1 and not any(map(is_bracketed, cells.column.values)):
            cells = Cells.whole(source, cells.column)
        rows = cells.rows(cells.flags(), outputs, _IF_CLASSES * (options.label_format == "auto"))
    refuse_hidden(rows)
    uncertain = _uncertain(rows) if options.uncertain_label is None else options.uncertain_label
    flags = indicator_rows(rows, outputs, uncertain, source.name_of)
    if count := np.count_nonzero(flags == UNCERTAIN):
        note(
            source,
            f"{count:,} label(s) are {uncertain}, so uncertain, and left out of the metrics.",
        )
    return flags, names


def indicator_rows(
    labels: np.ndarray,
    outputs: int,
    uncertain: int | None,
    owner: Callable[[int], str] = lambda row: "An image",
) -> np.ndarray:
    rows = labels.reshape(len(labels), -1)
    if rows.shape[1] != outputs or rows.dtype.kind not in "uifb":
        raise InputError(f"Multi-label targets must be rows of {outputs} zeros and ones.")
    if uncertain is None and (rows == -1).any():
        raise InputError(f"The labels have -1, and do not show what it means. {_MINUS_ONE}")
    is_uncertain = rows == (-1 if uncertain is None else uncertain)
    for row, at in np.argwhere(~(is_uncertain | (rows == 0) | (rows == 1) | (rows == -1)))[:1]:
        raise InputError(
            f"{owner(row)} has the label {rows[row, at]:g}, but multi-label targets must be zeros "
            "and ones. If a number marks an unknown label, give it as --uncertain_label."
        )
    return np.where(is_uncertain, np.int8(UNCERTAIN), rows == 1)


def _uncertain(rows: np.ndarray) -> int | None:
    """The number for an unknown label: -1 beside 0, as in CheXpert, but not -1 and 1 alone."""
    minus, zeros = np.count_nonzero(rows == -1), np.count_nonzero(rows == 0)
    if not zeros:
        return 0  # Which leaves -1 for absent.
    # Pascal VOC has -1 for absent and a rare 0 for difficult. Sparse annotations look the same.
    return None if minus > rows.size / 2 and minus > 3 * zeros else -1


def _are_vectors(cells: Cells, outputs: int, known: Spellings, options: MultilabelOptions) -> bool:
    """Whether the cells have a number for each output, and not the numbers of classes."""
    column, lengths = cells.column, cells.lengths
    if options.label_format != "auto":
        return options.label_format == "vector"
    if column.from_folders or options.label_offset or not cells.are_numbers:
        return False
    is_filled = lengths > 0
    is_full = bool(is_filled.any() and (lengths[is_filled] == outputs).all())
    flags = (-1, 0, 1, options.uncertain_label or 0)
    are_flags = all(as_number(item) in flags for item in cells.items)
    are_whole = all(whole_number(item) is not None for item in cells.items)
    # A data set's two names may be its words for no and yes.
    if column.names and (len(column.names) == outputs or len(column.names) > 2):
        return outputs > 2 and is_full and are_flags
    if outputs == 1:
        return not any(is_bracketed(column.values[at]) for at in np.flatnonzero(~is_filled))
    if cells.have_repeats:
        return is_full or are_flags or not are_whole
    if is_full and are_flags:
        # Two outputs. As lists, these cells would all say the same, and so be written the same.
        kinds = np.unique(cells.codes.reshape(-1, outputs), axis=0)
        is_like_a_list = len(kinds) == 1 and all(item.isdigit() for item in cells.items)
        if is_like_a_list and is_filled.all():
            raise InputError(
                f"Every image has the label {column.values[0]!r}, which could be a 0 or 1 for each "
                "output (--label_format=vector), or two class numbers (--label_format=list)."
            )
        return not is_like_a_list
    if are_flags and lengths.max() == 1 and isinstance(cells.source.labels, dict):
        (name,) = cells.source.labels
        if known.places(name) or not NAME_OF_LISTS.search(name):
            raise InputError(
                f"The column {name!r} has only 0 and 1, as for one output, but the model has "
                f"{outputs}. Give --label_column a column for each.{_IF_CLASSES}"
            )
    return is_full and not are_whole


def _from_lists(
    cells: Cells, outputs: int, names: list[str] | None, options: MultilabelOptions
) -> tuple[np.ndarray, list[str] | None]:
    if options.no_label:
        words = [item for item in cells.items if loose(item) == loose(options.no_label)]
    elif words := _words_for_no_label(cells, outputs, names):
        note(cells.source, f"{words[0]!r} is taken to mean that an image has no label.")
    is_class = np.array([item not in words for item in cells.items], bool)
    items = [item for item in cells.items if item not in words]
    places = np.zeros(len(is_class), int)
    try:
        places[is_class], names = item_places(cells, items, outputs, names, options.label_offset)
    except InputError as error:
        known = Spellings(names or [])
        spare = [i for i in _alone(cells) if not known.places(i) and whole_number(i) is None]
        if words or len(spare) != 1:
            raise
        advice = f"If {spare[0]!r} means that an image has no label, give it as --no_label."
        raise InputError(f"{error} {advice}") from None
    table, kept = np.zeros((len(cells.lengths), outputs), np.int8), is_class[cells.codes]
    table[cells.holders[kept], places[cells.codes[kept]]] = 1
    return table[cells.column.codes], names


def _words_for_no_label(cells: Cells, outputs: int, names: list[str] | None) -> list[str]:
    """A usual word that always stands alone, where the model has no output for it."""
    words = [item for item in _alone(cells) if loose(item) in _NO_LABEL]
    others = [item for item in cells.items if item not in words]
    if names:
        is_in_a_name = any(f" {loose(w)} " in f" {loose(n)} " for w in words for n in names)
        is_spare = not (is_in_a_name or any(map(Spellings(names).places, _NO_LABEL)))
    else:
        are_numbers = not cells.column.from_folders and None not in map(whole_number, others)
        is_spare = len(others) == outputs or are_numbers
    return words if is_spare and len(set(map(loose, words))) == 1 else []


def _alone(cells: Cells) -> list[str]:
    """The items that never share a cell."""
    shared = set(np.unique(cells.codes[cells.lengths[cells.holders] > 1]).tolist())
    return [item for at, item in enumerate(cells.items) if at not in shared]
