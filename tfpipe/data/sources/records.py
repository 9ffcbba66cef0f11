"""TFRecords of `tf.train.Example`s, each with an encoded image."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe import files
from tfpipe.data.source import ColumnBuilder, Content, Request, Source, compact, stamp, untraced
from tfpipe.errors import InputError, brief, suggestion

# ImageNet's usual keys, then those of TensorFlow Datasets.
_IMAGE_KEYS = ("image/encoded", "image", "image_raw")
_LABEL_KEYS = ("image/class/label", "label")
_ID_KEYS = ("image/filename", "file_name", "id")
# Every record of a pack has this feature: empty, or why its file could not be read.
_FAULT_KEY = "tfpipe/unreadable"
_AT_ONCE = 32  # Handing over records one by one takes longer than decoding a small image.
_QUICKLY_SCANNED_BYTES = 2**27
_GZIP_MAGIC = b"\x1f\x8b\x08"


@dataclasses.dataclass(kw_only=True)
class RecordSource(Source):
    shards: list[str]
    counts: list[int]
    image_key: str = _IMAGE_KEYS[0]
    compression: str = ""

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
            records = tf.data.TFRecordDataset(path, self.compression, _buffer(self.root)).take(
                length
            )
            return records.batch(_AT_ONCE).enumerate().map(untraced(numbered))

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
        content, fault = self._content(_features(item))
        if fault:
            raise ValueError(fault)
        return content

    def contents(self, indices: np.ndarray) -> Iterator[Content]:
        wanted, starts = np.sort(indices), np.cumsum([0, *self.counts])
        pieces = np.split(wanted, np.searchsorted(wanted, starts[1:-1]))
        for shard, start, own in zip(self.shards, starts.tolist(), pieces, strict=False):
            left = set(own.tolist())
            for index, features in enumerate(_scan(shard, self.compression) if left else (), start):
                if index in left:
                    left.remove(index)
                    yield Content(index, *self._content(features))
                if not left:
                    break

    def is_near(self, indices: np.ndarray) -> np.ndarray:
        """Records can only be read from a shard's start."""
        record_bytes = files.size(self.shards[0]) / max(self.counts[0], 1)
        is_near = indices * record_bytes <= _QUICKLY_SCANNED_BYTES
        return is_near if is_near.any() else ~is_near

    def input_files(self) -> Iterator[str]:
        return iter(self.shards)

    def _content(self, features: Any) -> tuple[bytes, str]:
        values = features[self.image_key].bytes_list.value
        return bytes(values[0]) if values else b"", _text(features[_FAULT_KEY])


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
    """Reads every record once, so that a cut shard or a wrong label stops the run at its start."""
    shards, options, labelled = request.paths, request.options, request.labelled
    for folder in filter(files.is_folder, shards):
        raise InputError(f"--data matches the folder {folder}. A glob must match TFRecord files.")
    with tf.io.gfile.GFile(shards[0], "rb") as file:
        compression = "GZIP" if file.read(3) == _GZIP_MAGIC else ""
    first = next((record for shard in shards for record in _scan(shard, compression)), None)
    if first is None:
        raise InputError(f"{shards[0]} has no records.")
    image_key = _key(first, "image", options.image_key, _IMAGE_KEYS)
    keys = {name: _key(first, "label", name, ()) for name in options.group_by}
    label_key = _key(first, "label", options.label_key, _LABEL_KEYS) if labelled else None
    id_key = next((key for key in _ID_KEYS if key in first), None)
    builders = {key: ColumnBuilder() for key in [*keys.values(), label_key] if key}
    counts = [0] * len(shards)

    def ids() -> Iterator[str]:
        for number, shard in enumerate(shards):
            for record in _scan(shard, compression):
                if _FAULT_KEY in record:
                    raise InputError(
                        f"{shard} is part of a pack, and needs the pack.json beside it. "
                        "Give one whole pack as --data; if packing was cut short, repeat it."
                    )
                for key, builder in builders.items():
                    builder.add(_text(record[key]))
                name = _text(record[id_key]) if id_key else ""
                yield name or f"{os.path.basename(shard)}:{counts[number]}"
                counts[number] += 1

    return RecordSource(
        root=os.path.dirname(shards[0]),
        ids=compact(ids()),
        stamps=_stamps(
            [(image_key, os.path.basename(shard), files.version(shard)) for shard in shards], counts
        ),
        labels={"label": builders[label_key].build()} if label_key else None,
        groups={name: builders[key].build() for name, key in keys.items()},
        shards=shards,
        counts=counts,
        image_key=image_key,
        compression=compression,
    )


def _stamps(versions: list[Any], counts: list[int]) -> np.ndarray:
    """From something for each shard that changes when the shard does."""
    return np.concatenate(
        [
            np.uint64(stamp(number, version)) + np.arange(count, dtype=np.uint64)
            for number, (version, count) in enumerate(zip(versions, counts, strict=True))
        ]
    )


def _buffer(path: str) -> int | None:
    """Each refill of a remote shard's buffer is a request."""
    return 2**24 if files.is_remote(path) else None


def _features(record: bytes) -> Any:
    return tf.train.Example.FromString(record).features.feature


def _scan(shard: str, compression: str) -> Iterator[Any]:
    try:
        for records in (
            tf.data.TFRecordDataset(shard, compression, _buffer(shard))
            .batch(64)
            .as_numpy_iterator()
        ):
            yield from map(_features, records)
    except Exception as error:  # TensorFlow's errors for the framing, and protobuf's inside it.
        raise InputError(
            f"{shard} is cut short, damaged or not a TFRecord file of examples: {brief(error)}"
        ) from error


def _key(features: Any, what: str, given: str | None, usual: tuple[str, ...]) -> str:
    for key in [given] if given else usual:
        if key in features:
            return key
    wanted = given or usual[0]
    raise InputError(
        f"The records have no feature {wanted!r}; see --{what}_key."
        f"{suggestion(wanted, sorted(features))}"
    )


def _text(feature: Any) -> str:
    kind = feature.WhichOneof("kind")
    values = getattr(feature, kind).value if kind else []
    return "|".join(v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values)
