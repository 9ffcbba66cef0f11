"""Rows that each name an image file, from whatever kind of table, as a source."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.data import image_paths, run_lengths
from tfpipe.data.header import NOT_THE_IMAGES, Header
from tfpipe.data.image_files import MISSING, FileSource, file_stamps
from tfpipe.data.label_cells import SemicolonColumn
from tfpipe.data.label_columns import Candidates, as_the_label
from tfpipe.data.source import Column, ColumnBuilder, Request, compact
from tfpipe.data.sources.folders import images_under
from tfpipe.data.splits import splits_in
from tfpipe.errors import InputError

# For Keras's generators, masks too lie in a folder such as `masks/images`.
_ABOVE_IMAGES = re.compile(r"^.*(?<!masks)(?<!labels)/(images|imgs?)(?=/|$)", re.IGNORECASE)
_NEGATED = re.compile(r"(without|no[nt]?|un)[\W_]?mask", re.IGNORECASE)


def source_of_rows(
    request: Request,
    header: Header,
    rows: Iterable[Sequence[Any]],
    as_cell: Callable[[Any], str],
    listed_in: str | None = None,
) -> FileSource:
    """`listed_in` is the table's file. Without one, paths start from the working folder."""
    groups = header.other_names() if request.all_columns else request.options.columns
    group_at = {name: header.position(name) for name in groups}
    label_at, refusal = _label_positions(request, header)
    id_at = header.path if request.labelled else header.id_position
    builders = {at: ColumnBuilder() for at in [*label_at.values(), *group_at.values()]}
    own_ids: list[str] = []

    def paths() -> Iterator[str]:
        for number, row in enumerate(rows, 1):
            for position, builder in builders.items():
                builder.add(as_cell(row[position]))
            if not (path := as_cell(row[header.path]).removeprefix("./")):
                raise InputError(f"Row {number} of {header.table} has no path.")
            if id_at != header.path:
                own_ids.append(as_cell(row[id_at]))
            yield path

    try:
        ids = compact(paths())
    except UnicodeEncodeError as error:
        raise InputError(f"The name {error.object!a} is not UTF-8. Rename it.") from None
    if not len(ids):
        raise InputError(f"{header.table} has no rows.")
    written = compact(own_ids) if own_ids else None
    # Kaggle's whales have their label under `Id`.
    if own_ids and ("" in own_ids or len(set(own_ids)) < len(np.unique(ids))):
        id_at, written = header.path, None
    columns = {at: builder.build() for at, builder in builders.items()}
    if header.separator == ";":
        columns = {at: SemicolonColumn(one.values, one.codes) for at, one in columns.items()}
    labels = {name: columns[at] for name, at in label_at.items()}
    if list(labels) == ["label"]:
        labels = as_the_label(header.names[label_at["label"]], labels["label"])
    source = source_of_columns(
        request,
        header.table,
        ids,
        Candidates(labels, refusal) if refusal else labels,
        {name: columns[at] for name, at in group_at.items()},
        listed_in,
        written,
    )
    if not request.labelled:
        source.id_column = header.names[id_at] or "id"
    return source


def source_of_columns(
    request: Request,
    table: str,
    ids: np.ndarray,
    labels: dict[str, Column],
    groups: dict[str, Column],
    listed_in: str | None,
    written: np.ndarray | None = None,
) -> FileSource:
    """`written` has the table's own ids, for a submission, if they are not its paths."""
    if written is None and not request.labelled:
        written = ids.copy()
    source = _located(request, table, ids, listed_in)
    if joined := run_lengths.joined_by_image(source.ids, list(labels.values())):
        labels.update(zip(list(labels), joined, strict=True))
    kept = _first_mentions(table, source, list(labels.values()), getattr(labels, "refusal", ""))
    if repeats := len(source) - len(kept):
        source.ids, source.stamps = source.ids[kept], source.stamps[kept]
        for columns in (labels, groups):
            for name, column in columns.items():
                columns[name] = dataclasses.replace(column, codes=column.codes[kept])
    if written is not None and (written[kept] != source.ids).any():
        source.written_ids = written[kept]
    if repeats and not joined:
        source.notes.append(f"{repeats} repeated row(s) of {table} count once.")
    source.labels, source.groups = labels or None, groups
    return source


def _label_positions(request: Request, header: Header) -> tuple[dict[str, int], str]:
    """The columns by name and, if they are only candidates, the message for when they fail."""
    options = request.options
    if not request.labelled or options.label_column:
        named = options.label_column if request.labelled else ()
        return {name: header.position(name) for name in named}, ""
    found = header.label_positions([*map(header.position, options.columns)])
    if len(found) == 1:
        return {"label": found[0]}, ""
    return {header.names[at]: at for at in found}, header.which_labels


def _located(request: Request, table: str, ids: np.ndarray, listed_in: str | None) -> FileSource:
    """Looks elsewhere only if no file is where the table says.

    Otherwise one lost image could be replaced by its mask, or by its namesake in another split.
    """
    given = request.options.image_dir
    root = given or (os.path.dirname(listed_in) if listed_in else os.getcwd())
    stamps, notes = image_paths.find_files(root, ids), []
    may_start_above = listed_in and not given and not stamps.any()
    if may_start_above and (above := image_paths.folder_above(root, ids)):
        root, stamps = above, image_paths.find_files(above, ids)
        notes.append(f"The paths in {table} start from {root}.")
    if not stamps.any() and (listed_in or given):
        written, ids = ids, image_paths.find_below(root, ids, images_under(root, request.own_files))
        stamps = file_stamps(root, ids)
        found = stamps != MISSING
        _check_found_by_name(table, written[found], ids[found], is_folder_given=bool(given))
        example = ids[found.argmax()]
        notes.append(f"The images of {table} were found by name under {root}, such as {example}.")
    if not stamps.any():
        raise InputError(
            f"None of the files in {table} exists, such as {files.join(root, ids[0][:300])}. "
            "--image_dir names the folder that its paths are relative to, and --path_column "
            "their column."
        )
    return FileSource(root=root, listed_in=listed_in, ids=ids, stamps=stamps, notes=notes)


def _check_found_by_name(
    table: str, written: np.ndarray, found: np.ndarray, *, is_folder_given: bool
) -> None:
    """Other pictures often have the images' names."""
    if not len(found):
        return
    # The folders that the table does not mention.
    added = {
        path.rsplit("/", id_.count("/") + 1)[0] for id_, path in zip(written, found, strict=True)
    }
    own, other = splits_in(os.path.basename(table)), splits_in(found[0]) - splits_in(written[0])
    if _are_of_masks(added, is_folder_given):
        where = "among masks or the like"
    elif own and other and not own & other and not is_folder_given:
        where = "in another split"
    else:
        return
    raise InputError(
        f"The images of {table} are only found {where}, as in {found[0]}, where other pictures "
        "may have the same names. Name the images' own folder with --image_dir."
    )


def _are_of_masks(folders: set[str], is_folder_given: bool) -> bool:
    """A data set's name may have that word too, as may classes: `with_mask` and `without_mask`."""
    paths = (_ABOVE_IMAGES.sub("", folder).split("/") for folder in folders)
    names = {next(filter(NOT_THE_IMAGES.search, path), "") for path in paths}
    are_classes = len(names) > 1 and (is_folder_given or any(map(_NEGATED.match, names)))
    return all(names) and not are_classes


def _first_mentions(
    table: str, source: FileSource, labels: list[Column], refusal: str
) -> np.ndarray:
    keys = image_paths.file_keys(source.root, source.ids, source.stamps)
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    for column in labels:
        for row in np.flatnonzero(column.codes != column.codes[first][which]):
            both = (repr(column.values[column.codes[at]]) for at in (first[which[row]], row))
            raise InputError(
                refusal or f"{table} gives {source.ids[row]} two labels: {' and '.join(both)}."
            )
    return np.sort(first)
