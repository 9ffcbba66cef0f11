"""TFRecords of `tf.train.Example`s, each with an encoded image or raw pixels."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.data.cells import as_cell
from tfpipe.data.raw_pixels import RawPixels, are_raw
from tfpipe.data.record_files import (
    buffer_size,
    checked_compression,
    features_of,
    has_bytes,
    scan,
    values_of,
)
from tfpipe.data.shards import refuse_training_beside_held_out
from tfpipe.data.source import ColumnBuilder, Content, Request, Source, compact, stamp, untraced
from tfpipe.errors import InputError, suggestion
from tfpipe.lazy import tf

# ImageNet's usual keys, then those of TensorFlow Datasets.
_IMAGE_KEYS = ("image/encoded", "image", "image_raw", "img_raw")
_LABEL_KEYS = ("image/class/label", "label", "labels", "class", "target")
_ID_KEYS = ("image/filename", "file_name", "id")
# Every record of a pack has this feature: empty, or why its file could not be read.
_FAULT_KEY = "tfpipe/unreadable"
_AT_ONCE = 32  # Handing over records one by one takes longer than decoding a small image.
_QUICKLY_SCANNED_BYTES = 2**27


@dataclasses.dataclass(kw_only=True)
class RecordSource(Source):
    shards: list[str]
    counts: list[int]
    image_key: str = _IMAGE_KEYS[0]
    label_key: str = ""
    compression: str = ""

    is_sequential = True

    def __post_init__(self) -> None:
        self._versions = list(map(files.version, self.shards))

    def is_unchanged(self, indices: np.ndarray) -> np.ndarray:
        shard_of = np.searchsorted(np.cumsum(self.counts), indices, side="right")
        changed = [
            n for n in set(shard_of.tolist()) if files.version(self.shards[n]) != self._versions[n]
        ]
        return ~np.isin(shard_of, changed)

    def read(self, indices: np.ndarray) -> tf.data.Dataset:
        """Opens only the shards that hold the indices, and reads no further than the last."""
        starts = np.cumsum([0, *self.counts])
        shard_of = np.searchsorted(starts, indices, side="right") - 1
        needed, sizes = np.unique(shard_of, return_counts=True)
        lengths = indices[np.cumsum(sizes) - 1] - starts[needed] + 1
        wanted = np.zeros(len(self), bool)
        wanted[indices] = True
        is_wanted = tf.constant(wanted)

        def read_shard(path: tf.Tensor, start: tf.Tensor, length: tf.Tensor) -> tf.data.Dataset:
            def numbered(number: tf.Tensor, items: tf.Tensor) -> dict[str, tf.Tensor]:
                index = tf.cast(start + number * _AT_ONCE, tf.int32) + tf.range(tf.size(items))
                kept = tf.where(tf.gather(is_wanted, index))[:, 0]
                return {"index": tf.gather(index, kept), "item": tf.gather(items, kept)}

            # An error ends a shard, so a damaged record cannot shift the indices after it.
            records = tf.data.TFRecordDataset(path, self.compression, buffer_size(self.root))
            return records.take(length).batch(_AT_ONCE).enumerate().map(untraced(numbered))

        paths = tf.constant([self.shards[shard] for shard in needed], tf.string)
        return (
            tf.data.Dataset.from_tensor_slices((paths, starts[needed], lengths))
            .interleave(untraced(read_shard), cycle_length=4, num_parallel_calls=4)
            .unbatch()
        )

    def content(self, item: tf.Tensor) -> tf.Tensor:
        feature = {self.image_key: tf.io.FixedLenFeature([], tf.string)}
        return tf.io.parse_single_example(item, feature)[self.image_key]

    def content_on_host(self, item: bytes) -> bytes:
        content, fault = self._encoded(features_of(item))
        if fault:
            raise ValueError(fault)
        return content

    def contents(self, indices: np.ndarray) -> Iterator[Content]:
        wanted, starts = np.sort(indices), np.cumsum([0, *self.counts])
        pieces = np.split(wanted, np.searchsorted(wanted, starts[1:-1]))
        for shard, start, own in zip(self.shards, starts.tolist(), pieces, strict=False):
            left = set(own.tolist())
            for index, features in enumerate(scan(shard, self.compression) if left else (), start):
                if index in left:
                    left.remove(index)
                    yield self._content(index, features)
                if not left:
                    break

    def is_near(self, indices: np.ndarray) -> np.ndarray:
        """Records can only be read from a shard's start."""
        record_bytes = files.size(self.shards[0]) / max(self.counts[0], 1)
        is_near = indices * record_bytes <= _QUICKLY_SCANNED_BYTES
        return is_near if is_near.any() else ~is_near

    def input_files(self) -> Iterator[str]:
        return iter(self.shards)

    def _content(self, index: int, features: Any) -> Content:
        return Content(index, *self._encoded(features))

    def _encoded(self, features: Any) -> tuple[bytes, str]:
        values = features[self.image_key].bytes_list.value
        return bytes(values[0]) if values else b"", _text(features[_FAULT_KEY])


@dataclasses.dataclass(kw_only=True)
class RawRecordSource(RecordSource):
    pixels: RawPixels

    is_encoded = False

    def read(self, indices: np.ndarray) -> tf.data.Dataset:
        def parsed(element: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            return {**element, "item": self.pixels.in_graph(element["item"], element["index"])}

        return super().read(indices).map(untraced(parsed))

    def name_of(self, index: int) -> str:
        return str(self.ids[index])

    def _content(self, index: int, features: Any) -> Content:
        return Content(index, self.pixels.on_host(features, index))


def packed_example(content: bytes, id_: str, labels: list[str], fault: str) -> bytes:
    example = tf.train.Example()
    features = example.features.feature
    features[_IMAGE_KEYS[0]].bytes_list.value.append(content)
    for key, texts in ((_ID_KEYS[0], [id_]), ("label", labels), (_FAULT_KEY, [fault])):
        features[key].bytes_list.value.extend(text.encode() for text in texts)
    return bytes(example.SerializeToString(deterministic=True))


def takes(request: Request) -> bool:
    return True


def open_source(request: Request) -> RecordSource:
    return open_shards(request, request.paths)


def open_shards(
    request: Request,
    shards: list[str],
    own_keys: tuple[str, ...] = (),
    own_shape: Callable[[str], tuple[int, ...]] = lambda key: (),
) -> RecordSource:
    """Reads every record once, so that a cut shard or a wrong label stops the run at its start.

    The data set may know its keys for the image and the label, and the shape of a raw feature.
    """
    options = request.options
    for folder in filter(files.is_folder, shards):
        raise InputError(f"--data matches the folder {folder}. A glob must match TFRecord files.")
    if request.labelled:
        refuse_training_beside_held_out(shards)
    compression = next(map(checked_compression, filter(has_bytes, shards)), "")
    examples = (one for shard in filter(has_bytes, shards) for one in scan(shard, compression))
    if not (start := list(itertools.islice(examples, 8))):
        raise InputError(f"{shards[0]} is empty.")
    first = start[0]
    image_key = _key(first, "image_key", options.image_key, (*_IMAGE_KEYS, *own_keys[:1]))
    keys = {name: _key(first, flag, name, ()) for name, flag in options.columns.items()}
    usual = (*_LABEL_KEYS[:2], *own_keys[1:], *_LABEL_KEYS[2:])
    label_key = _key(first, "label_key", options.label_key, usual) if request.labelled else ""
    shape = own_shape(image_key) or options.record_shape
    pixels = RawPixels(image_key, shape) if are_raw(start, image_key, shape) else None
    id_key = next((key for key in _ID_KEYS if key in first), None)
    builders = {key: ColumnBuilder() for key in [*keys.values(), label_key] if key}
    counts = [0] * len(shards)

    def ids() -> Iterator[str]:
        for number, shard in enumerate(shards):
            for record in scan(shard, compression) if has_bytes(shard) else ():
                if _FAULT_KEY in record:
                    raise InputError(
                        f"{shard} is part of a pack, and needs the pack.json beside it. "
                        "Give one whole pack as --data; if packing was cut short, repeat it."
                    )
                for key, builder in builders.items():
                    builder.add(_text(record[key]))
                name = _text(record[id_key]) if id_key else ""
                name = name or f"{os.path.basename(shard)}:{counts[number]}"
                if pixels:
                    pixels.add(record, name)
                yield name
                counts[number] += 1

    kind: Any = functools.partial(RawRecordSource, pixels=pixels) if pixels else RecordSource
    reading = (image_key, shape) if pixels else image_key
    source: RecordSource = kind(
        root=os.path.dirname(shards[0]),
        ids=compact(ids()),
        stamps=_stamps(
            [(reading, os.path.basename(shard), files.version(shard)) for shard in shards], counts
        ),
        labels={"label": builders[label_key].build()} if label_key else None,
        groups={name: builders[key].build() for name, key in keys.items()},
        shards=shards,
        counts=counts,
        image_key=image_key,
        label_key=label_key,
        compression=compression,
    )
    return source


def _stamps(versions: list[Any], counts: list[int]) -> np.ndarray:
    """From something for each shard that changes when the shard does."""
    return np.concatenate(
        [
            np.uint64(stamp(number, version)) + np.arange(count, dtype=np.uint64)
            for number, (version, count) in enumerate(zip(versions, counts, strict=True))
        ]
    )


def _key(features: Any, flag: str, given: str | None, usual: tuple[str, ...]) -> str:
    for key in [given] if given else usual:
        if key in features:
            return key
    wanted = given or usual[0]
    raise InputError(
        f"The records have no feature {wanted!r}; see --{flag}."
        f"{suggestion(wanted, sorted(features))}"
    )


def _text(feature: Any) -> str:
    values = values_of(feature)
    return as_cell(list(values) if len(values) > 1 else values[0] if values else None)
