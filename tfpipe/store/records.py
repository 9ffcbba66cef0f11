"""The hidden records of the sizes and digests of the files that tfpipe wrote in a folder.

They are immutable, which lets several jobs share a folder with no lock.
"""

import contextlib
import hashlib
import os
import re
import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from tfpipe import files
from tfpipe.store import version1

_FORMAT_VERSION = 1
_RECORD = re.compile(r"\.tfpipe-(\w+)-[0-9a-f]{32}\.(json|draft)")

Content = tuple[int, str]  # A file's size and SHA-256.


def new_hidden_name(kind: str, ending: str) -> str:
    return f".tfpipe-{kind}-{uuid.uuid4().hex}.{ending}"


def write_record(folder: str, kind: str, contents: Mapping[str, Content]) -> str:
    """Returns its name."""
    name = new_hidden_name(kind, "json")
    record = {"format_version": _FORMAT_VERSION, "files": contents}
    files.write_json(files.join(folder, name), record)
    return name


def recorded_files(folder: str) -> set[str]:
    """Of any kind. They are told by their sizes alone, which is too little to remove one."""
    recorded, records = read_records(folder, None)
    return set(records) | {
        name
        for name, versions in recorded.items()
        for version in versions
        if version is None or files.version(files.join(folder, name))[:1] == version[:1]
    }


def read_records(folder: str, kind: str | None) -> tuple[dict[str, set[Any]], list[str]]:
    """The contents that each file was written with, and the records. Version 1 kept no content."""
    recorded: dict[str, set[Any]] = defaultdict(set)
    records = hidden_names(folder, "json", kind)
    for record in (files.read_json(files.join(folder, name)) for name in records):
        with contextlib.suppress(TypeError, KeyError, AttributeError, ValueError):  # Damaged.
            if record["format_version"] <= _FORMAT_VERSION:
                for name, (size, digest) in record["files"].items():
                    recorded[name].add((size, digest))
    for name in version1.written_files(folder, kind):
        recorded.setdefault(name, {None})
    is_inside = re.compile(r"(?!/|(.*/)?\.\.(/|$))", re.DOTALL).match
    return {name: recorded[name] for name in recorded if is_inside(name)}, records


def hidden_names(folder: str, ending: str, kind: str | None) -> list[str]:
    found = (_RECORD.fullmatch(name) for name, _ in files.entries(folder))
    return [one[0] for one in found if one and one[2] == ending and kind in (None, one[1])]


def content_of(path: str, sizes: Collection[int] | None = None) -> Content | None:
    """None if it is no plain file, or has none of the sizes."""
    if not (files.is_remote(path) or os.path.isfile(path)) or files.is_folder(path):
        return None
    with contextlib.suppress(FileNotFoundError):
        size = files.size(path)
        if sizes is None or size in sizes:
            digest = hashlib.sha256()
            for chunk in files.chunks(path):
                digest.update(chunk)
            return size, digest.hexdigest()
    return None
