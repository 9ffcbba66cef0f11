"""Which files `--data` names: a path, a glob, a range, a folder of shards, or part of a zip."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfpipe import files
from tfpipe.data.header import IMAGE_NAME
from tfpipe.data.splits import TRAIN, splits_in
from tfpipe.errors import InputError, check_utf8

if TYPE_CHECKING:
    from tfpipe.data.source import OwnFiles, Request

PARQUET, TAR, ZIP = (".parquet", ".parq"), (".tar",), (".zip",)
COMPRESSED_TAR = (".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")

_DEPTH = 4  # As in a Hugging Face repository's data/CONFIG/SPLIT/0000.parquet.
_RANGE = re.compile(r"\{([0-9]{1,9})\.\.([0-9]{1,9})\}")
_ARCHIVE = re.compile(r"\.(zip|tar)(?=/)", re.IGNORECASE)
# What ends a shard's name, as Hugging Face, WebDataset and Spark write it.
_NUMBER = re.compile(
    r"[0-9]+(?:-of-(?P<count>[0-9]+))?(?:-[0-9a-f-]{16,}(?:[.]c[0-9]+)?)?(?=(?:[.][a-z]+)+$)"
)
_PARTITION = re.compile(r"(?:^|/)(?!split=)(\w+)=[^/]*/[^/]*[.]parq(?:uet)?$")


def matches(data: str, own_files: OwnFiles) -> list[str]:
    """A folder stands for its shards if it has some, and no images."""
    if files.is_folder(data):
        found = _in_folder(data, own_files)
    else:
        pattern, _ = archive_and_folder(data)
        found = list(_in_range(pattern)) or files.glob(pattern)
    return list(map(check_utf8, found))


def _in_folder(root: str, own_files: OwnFiles) -> list[str]:
    found = []
    for path in _walk(root, own_files, _DEPTH):
        name = os.path.basename(path)
        if IMAGE_NAME.fullmatch(name) or not ("." in name or name.isupper()):
            return [root]
        found.append(path)
    # Beside tars, Parquet files only describe them.
    return _of_kind(found, TAR + COMPRESSED_TAR) or _of_kind(found, PARQUET) or [root]


def _walk(root: str, own_files: OwnFiles, depth: int) -> Iterator[str]:
    try:
        entries = files.entries(root)
    except PermissionError:
        raise InputError(f"You have no permission to read {root}.") from None
    own = own_files(root, (name for name, _ in entries))
    for name, is_folder in entries:
        if name.startswith((".", "_")) or name in own:
            continue
        if not is_folder:
            yield files.join(root, name)
        elif depth > 1:
            yield from _walk(files.join(root, name), own_files, depth - 1)
        else:  # Images may lie deeper. With no name, it counts as one.
            yield files.join(root, f"{name}/")


def _in_range(pattern: str) -> Iterator[str]:
    """Of `val-{000..099}.tar`."""
    if not (braces := _RANGE.search(pattern)) or files.exists(pattern):
        return
    for number in range(int(braces[1]), int(braces[2]) + 1):
        path = _RANGE.sub(str(number).zfill(len(braces[1])), pattern, count=1)
        if not (found := list(_in_range(path)) or files.glob(path)):
            raise InputError(f"There is no {path}, which --data names.")
        yield from found


def archive_and_folder(data: str) -> tuple[str, str]:
    """`pets.zip/test` is the folder `test` in that file, unless `pets.zip` is itself a folder."""
    for ending in _ARCHIVE.finditer(data):
        if not files.is_folder(archive := data[: ending.end()]):
            return archive, data[ending.end() + 1 :]
    return data, ""


def as_data(request: Request, folder: str) -> str:
    """What `--data` would be for that folder of the same archives."""
    is_folder = files.is_folder(request.data)
    archives = _glob_of(request.paths[0]) if is_folder else archive_and_folder(request.data)[0]
    return f"{archives}/{folder}".rstrip("/")


def _glob_of(path: str) -> str:
    """Of the shards that differ from it only in their numbers."""
    folder, name = os.path.split(path)
    return files.join(folder, _NUMBER.sub("*", name, count=1))


def _of_kind(paths: list[str], endings: tuple[str, ...]) -> list[str]:
    return [path for path in paths if path.lower().endswith(endings)]


def has(request: Request, endings: tuple[str, ...]) -> bool:
    return any(not files.is_folder(path) for path in _of_kind(request.paths, endings))


def choose(request: Request, endings: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The shards, and notes on them. A score is never of several splits, or of half a download."""
    paths, is_folder = _of_kind(request.paths, endings), files.is_folder(request.data)
    is_named = request.options.label_column or request.options.label_key
    if request.labelled and not is_named and (partition := _PARTITION.search(paths[0])):
        raise InputError(
            f"{request.data} has its column {partition[1]!r} only in its folders' names. Save it "
            "without partition_cols; or, if another column has the labels, give --label_column."
        )
    sets: dict[str, list[str]] = {}
    for path in paths:
        sets.setdefault(_glob_of(path), []).append(path)
    root = os.path.join(folder_of(paths), "")
    splits = {splits_in(glob.removeprefix(root)) for glob in sets}
    if (is_folder and len(sets) > 1) or (request.labelled and len(splits) > 1):
        choices = [f"--data='{glob}'" for glob in list(sets)[:8]] + ["..."] * (len(sets) > 8)
        raise InputError(f"{request.data} holds several splits. Choose: {' or '.join(choices)}")
    notes = []
    for glob, own in sets.items():
        number = _NUMBER.search(os.path.basename(own[0]))
        if number and len(own) < int(number["count"] or 0):
            notes.append(f"--data has {len(own)} of the {int(number['count'])} shards {glob}.")
    if notes and is_folder:
        raise InputError(f"{notes[0]} Fetch the others, or give that glob to score only these.")
    return paths, notes


def refuse_training_beside_held_out(paths: list[str]) -> None:
    """For TFRecords, whose names follow too many patterns for `choose` to offer globs."""
    root = folder_of(paths)
    named = {splits_in(path.removeprefix(root)): path for path in reversed(paths)}
    training = [path for splits, path in named.items() if TRAIN in splits]
    held_out = [path for splits, path in named.items() if splits and TRAIN not in splits]
    if training and held_out:
        raise InputError(
            f"--data matches several splits, as in {training[0]} and {held_out[0]}. "
            "Give a glob of one split's shards."
        )


def folder_of(paths: list[str]) -> str:
    """The deepest that holds them all."""
    # `commonpath` would drop a slash of "://".
    return os.path.dirname(os.path.commonprefix(paths))  # noqa: RUF071
