"""A pack's manifest, with which a run starts without reading a shard.

`pack.json` lists the shards and the distinct texts of each column. It names an archive that has
each image's id, stamp and place in those texts. Masks are in small zip files, as a record cannot be
read without those before it.
"""

import dataclasses
import functools
import hashlib
import io
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.data.label_columns import Candidates
from tfpipe.data.source import Column, Request, Source, compact
from tfpipe.data.sources.records import RecordSource
from tfpipe.errors import InputError, suggestion

# Version 2 adds masks, and names for numbered classes. A pack with neither is written as version 1.
FORMAT_VERSION = 2
MANIFEST = "pack.json"
_OPEN_MASK_FILES = 12  # Four shards are read at once, by several threads.
_OWN_NAME = re.compile(r"[0-9]{5,}-[0-9a-f]{16}\.tfrecord")


@dataclasses.dataclass(kw_only=True)
class MaskedPackSource(RecordSource):
    mask_files: list[dict[str, Any]]
    places: np.ndarray  # Each image's number in the whole pack.

    def __post_init__(self) -> None:
        super().__post_init__()
        self._ends = np.cumsum([one["masks"] for one in self.mask_files])
        self._archive = functools.lru_cache(_OPEN_MASK_FILES)(self._read_archive)

    def mask(self, index: int) -> bytes:
        place = int(self.places[index])
        return self._archive(int(np.searchsorted(self._ends, place, side="right"))).read(str(place))

    def input_files(self) -> Iterator[str]:
        yield from super().input_files()
        yield from (files.join(self.root, one["name"]) for one in self.mask_files)

    def _read_archive(self, number: int) -> zipfile.ZipFile:
        path = files.join(self.root, self.mask_files[number]["name"])
        content = files.read(path)
        if hashlib.sha256(content).hexdigest() != self.mask_files[number]["sha256"]:
            raise InputError(f"{path} is damaged. Copy or pack the data again.")
        return zipfile.ZipFile(io.BytesIO(content))


def write_masks(folder: Path, masks: dict[int, bytes]) -> dict[str, Any]:
    """By their images' numbers. Returns the file's entry in the manifest."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for index, mask in masks.items():
            # A bare ZipInfo has a fixed date, so the same masks give the same file.
            archive.writestr(zipfile.ZipInfo(str(index)), mask, zipfile.ZIP_DEFLATED, 1)
    digest = hashlib.sha256(content.getbuffer()).hexdigest()
    size = (folder / (name := name_for("masks", digest, "zip"))).write_bytes(content.getvalue())
    return {"name": name, "masks": len(masks), "bytes": size, "sha256": digest}


def name_for(prefix: str, digest: str, extension: str) -> str:
    """A name carries its content's digest, so a shard of another pack is never taken for it."""
    return f"{prefix}-{digest[:16]}.{extension}"


def is_pack(folder: str) -> bool:
    return files.is_folder(folder) and files.exists(files.join(folder, MANIFEST))


def write_manifest(
    folder: Path,
    source: Source,
    stamps: np.ndarray,
    shards: list[dict[str, Any]],
    masks: list[dict[str, Any]],
) -> None:
    """`source.groups` has every column that is to be kept."""
    labels = source.labels if isinstance(source.labels, dict) else {}
    ids = io.BytesIO()
    for id_ in source.ids:
        ids.write(id_.encode() + b"\xff")  # A byte that UTF-8 never has.
    arrays: Any = {"ids": np.frombuffer(ids.getbuffer(), np.uint8), "stamps": stamps}
    described: dict[str, list[dict[str, Any]]] = {"labels": [], "columns": []}
    for kind, columns in (("labels", labels), ("columns", source.groups)):
        for number, (name, column) in enumerate(columns.items()):
            arrays[f"{kind}{number}"] = column.codes
            described[kind].append(
                {"name": name, "values": column.values, "from_folders": column.from_folders}
                | ({"names": column.names} if column.names else {})
            )
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    index = name_for("index", hashlib.sha256(content.getbuffer()).hexdigest(), "npz")
    (folder / index).write_bytes(content.getvalue())
    has_names = any(column.names for column in [*labels.values(), *source.groups.values()])
    version = FORMAT_VERSION if masks or has_names else 1
    manifest = {"format_version": version, "index": index, "shards": shards, **described}
    manifest |= {"masks": masks} if masks else {}
    manifest |= {"refusal": labels.refusal} if isinstance(labels, Candidates) else {}
    (folder / MANIFEST).write_text(files.as_json({**manifest, "notes": source.notes}))


def takes(request: Request) -> bool:
    return _folder_of(request) is not None


def _folder_of(request: Request) -> str | None:
    """The data is a pack's folder, or a glob of files in one."""
    data, paths = request.data, request.paths
    if files.is_folder(data):
        if not is_pack(data) and files.glob(files.join(data, f"00000-{'?' * 16}.tfrecord")):
            raise InputError(f"{data} is a pack without its pack.json. Pack the data again.")
        return data.rstrip("/") if is_pack(data) else None
    parent, *others = {os.path.dirname(path) for path in paths}
    has_shards = len(paths) > 1 or "record" in os.path.basename(paths[0]).lower()
    return parent if has_shards and not others and is_pack(parent) else None


def open_source(request: Request) -> RecordSource:
    folder = _folder_of(request) or request.data
    chosen = None if files.is_folder(request.data) else request.paths
    manifest = _read(folder)
    try:
        return _source(folder, manifest, chosen, request)
    except (KeyError, TypeError, FileNotFoundError, zipfile.BadZipFile, EOFError) as error:
        raise InputError(f"The manifest of {folder} is damaged. Pack the data again.") from error


def _read(folder: str) -> dict[str, Any]:
    manifest = files.read_json(files.join(folder, MANIFEST))
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format_version"), int):
        raise InputError(f"The manifest of {folder} is damaged. Pack the data again.")
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(f"A newer tfpipe wrote {folder}. Upgrade to read it.")
    return manifest


def _source(
    folder: str,
    manifest: dict[str, Any],
    chosen: list[str] | None,
    request: Request,
) -> RecordSource:
    options, labelled = request.options, request.labelled
    groups = (
        [one["name"] for one in manifest["columns"]] if request.all_columns else options.columns
    )
    is_used = _used_shards(folder, manifest["shards"], chosen)
    shards = [shard for shard, used in zip(manifest["shards"], is_used, strict=True) if used]
    counts = [shard["images"] for shard in manifest["shards"]]
    rows = slice(None) if all(is_used) else np.repeat(is_used, counts)
    with files.reading(files.join(folder, manifest["index"])) as file, np.load(file) as index:

        def column(kind: str, name: str) -> Column:
            names = [one["name"] for one in manifest[kind]]
            places = [at for at, own in enumerate(names) if own.casefold() == name.casefold()]
            places.sort(key=lambda at: names[at] != name)
            if not places:
                raise InputError(f"{folder} has no column {name!r}.{suggestion(name, names)}")
            one = manifest[kind][places[0]]
            codes = index[f"{kind}{places[0]}"][rows]
            return Column(one["values"], codes, one["from_folders"], one.get("names"))

        labels = {one["name"]: column("labels", one["name"]) for one in manifest["labels"]}
        packed = [one.values for one in labels.values()]
        if options.label_column:
            labels = {n: labels.get(n) or column("columns", n) for n in options.label_column}
        elif "refusal" in manifest:
            labels = Candidates(labels, manifest["refusal"])
        # The masks are those of the label columns that were packed, and of no others.
        masks = manifest.get("masks") if labelled else None
        if masks and sorted(packed) == sorted(one.values for one in labels.values()):
            for one in masks:
                _check_size(folder, one, "file of masks")
            places = np.arange(sum(counts))[rows]
            make: Any = functools.partial(MaskedPackSource, mask_files=masks, places=places)
        else:
            make = RecordSource
        if labelled and not (labels or masks):
            raise InputError(f"{folder} was packed without labels. Use `predict`.")
        ids = re.finditer(b"([^\xff]*)\xff", index["ids"].data)
        source: RecordSource = make(
            root=folder,
            ids=compact(id_[1].decode() for id_ in ids)[rows],
            stamps=index["stamps"][rows],
            labels=labels if labelled else None,
            groups={name: column("columns", name) for name in groups},
            notes=list(manifest["notes"]),
            shards=[files.join(folder, shard["name"]) for shard in shards],
            counts=[shard["images"] for shard in shards],
        )
    if not all(is_used):
        source.notes.append(f"--data names {len(shards)} of the pack's {len(counts)} shards.")
    return source


def _used_shards(folder: str, shards: list[dict[str, Any]], chosen: list[str] | None) -> list[bool]:
    listed = [shard["name"] for shard in shards]
    names = set(listed if chosen is None else map(os.path.basename, chosen))
    for name in sorted(names - {*listed, MANIFEST}):
        if "record" in name and not _OWN_NAME.fullmatch(name) and name[0] != ".":
            raise InputError(f"{name} is not a shard of the pack in {folder}.")
    if not names.intersection(listed):
        raise InputError(f"--data names no shard. Give the pack's folder, {folder}.")
    for shard in shards:  # Also those that a glob left out: it cannot match one that is missing.
        _check_size(folder, shard, "shard")
    return [name in names for name in listed]


def _check_size(folder: str, entry: dict[str, Any], kind: str) -> None:
    path = files.join(folder, entry["name"])
    if files.version(path)[:1] != (entry["bytes"],):
        fault = "cut short or changed" if files.exists(path) else "missing"
        raise InputError(f"The {kind} {path} is {fault}. Copy or pack the data again.")
