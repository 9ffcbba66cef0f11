"""`tfpipe pack`: a data set as sharded TFRecords, which evaluate as the original does."""

import dataclasses
import hashlib
import itertools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe import files
from tfpipe.config.commands import PackOptions
from tfpipe.data.source import Source, stamp
from tfpipe.data.sources import records
from tfpipe.data.sources.pack import MANIFEST, is_pack, name_for, write_manifest, write_masks
from tfpipe.data.stored_masks import StoredMasks
from tfpipe.engine.plan import open_data
from tfpipe.errors import InputError
from tfpipe.report.progress import Reporter
from tfpipe.store.output_folder import OutputFolder

_SHARD_BYTES = 256 * 10**6
_MASK_FILE_BYTES = 4 * 10**6
_MASKS_AT_ONCE = 32


@dataclasses.dataclass(frozen=True)
class Packed:
    output_dir: str
    images: int
    shards: list[str]
    unreadable: dict[str, str]  # The reason, by id, for each file that could not be read.


def pack(data: Any = None, output_dir: Any = None, **keywords: Any) -> Packed:
    """Writes images as sharded TFRecords, with a manifest. Files are copied, not encoded again.

    Args:
        data: The path of class folders, a table, an archive or shards.
        output_dir: The pack's folder, which `evaluate` and `predict` then take as `data`.
        **keywords: Any flag of `tfpipe pack`, by the same name.

    Raises:
        InputError: The options or data are wrong.
    """
    options = PackOptions.of({"data": data, "output_dir": output_dir, **keywords})
    path = _checked_path(options)
    source = open_data(options.data, labelled=not options.pack.unlabelled, all_columns=True)
    if not source.is_encoded:
        raise InputError("A pack holds encoded images. Give records of raw pixels as they are.")
    if source.file_of(0) is None and files.identity(source.root) == files.identity(path):
        raise InputError("--output_dir is the folder of the records that are to be packed.")
    masks = StoredMasks(source)
    has_masks = not options.pack.unlabelled and masks.are_evident

    def inputs() -> Iterator[str]:
        mask_files = masks.input_files() if has_masks else ()
        return itertools.chain(options.output.read_from, source.input_files(), mask_files)

    folder = OutputFolder(path, "pack", inputs)
    folder.check_writable([MANIFEST])
    if is_pack(path) and not options.output.overwrite:
        raise InputError(f"{path} holds a pack. Choose another --output_dir, or add --overwrite.")
    reporter = Reporter(quiet=options.output.quiet)
    for note in source.notes:
        reporter.note(note)
    stamps, unreadable = np.zeros(len(source), np.uint64), {}
    mask_stamps = np.zeros_like(stamps)
    mask_files = list(_write_masks(folder, masks, mask_stamps, reporter)) if has_masks else []

    def examples() -> Iterator[bytes]:
        for content in source.contents(np.arange(len(source))):
            id_ = str(source.ids[content.index])
            stamps[content.index] = stamp(id_, hashlib.sha256(content.image).digest())
            if content.fault:
                unreadable[id_] = content.fault
            advance(1)
            labels = _labels(source, content.index)
            yield records.packed_example(content.image, id_, labels, content.fault)

    shards: list[dict[str, Any]] = []
    with reporter.progress(len(source)) as advance:
        remaining = examples()
        for first in remaining:
            more = itertools.islice(remaining, options.pack.shard_images - 1)
            with folder.staging() as stage:
                shards.append(_write_shard(stage, len(shards), itertools.chain([first], more)))
    with folder.staging(last=MANIFEST) as stage:
        write_manifest(stage, source, stamps ^ mask_stamps, shards, mask_files)
    folder.remove_earlier()  # An earlier pack was whole until this moment.
    return Packed(path, len(source), [folder.file(shard["name"]) for shard in shards], unreadable)


def _checked_path(options: PackOptions) -> str:
    if not isinstance(options.data.data, str):
        raise InputError("pack takes the path of class folders, a table or shards as --data.")
    if not options.output.output_dir:
        raise InputError("--output_dir is missing: name a folder for the pack.")
    path = options.output.output_dir.rstrip("/")
    if f"{os.path.realpath(path)}/".startswith(f"{os.path.realpath(options.data.data)}/"):
        raise InputError("--output_dir is inside --data, where shards would pass for images.")
    if any(is_folder and name[0] != "." for name, is_folder in files.entries(path)):
        raise InputError(f"{path} holds other folders, which a pack would hide from --data.")
    return path


def _labels(source: Source, index: int) -> list[str]:
    columns = source.labels.values() if isinstance(source.labels, dict) else ()
    return [column.values[column.codes[index]] for column in columns]


def _write_masks(
    folder: OutputFolder, masks: StoredMasks, stamps: np.ndarray, reporter: Reporter
) -> Iterator[dict[str, Any]]:
    """Yields each file's entry in the manifest, and fills `stamps`."""
    masks.check_none_is_missing()
    pending, size, count = {}, 0, len(stamps)
    with ThreadPoolExecutor(8) as pool, reporter.progress(count) as advance:
        for start in range(0, count, _MASKS_AT_ONCE):
            indices = range(start, min(start + _MASKS_AT_ONCE, count))
            for index, mask in zip(indices, pool.map(masks.content, indices), strict=True):
                stamps[index] = stamp(hashlib.sha256(mask).digest())
                pending[index], size = mask, size + len(mask)
                advance(1)
                if size >= _MASK_FILE_BYTES or index == count - 1:
                    with folder.staging() as stage:
                        entry = write_masks(stage, pending)
                    yield entry
                    pending, size = {}, 0


def _write_shard(folder: Path, number: int, examples: Iterator[bytes]) -> dict[str, Any]:
    """Takes examples until the shard is full. Its content then names it."""
    count = size = 0
    with tf.io.TFRecordWriter(str(draft := folder / "shard")) as writer:
        for example in examples:
            writer.write(example)
            count, size = count + 1, size + len(example)
            if size >= _SHARD_BYTES:
                break
    with open(draft, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    shard = draft.rename(folder / name_for(f"{number:05}", digest, "tfrecord"))
    return {"name": shard.name, "images": count, "bytes": shard.stat().st_size, "sha256": digest}
