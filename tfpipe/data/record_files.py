"""TFRecord files: whether a file is one, how it is compressed, and its examples."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from tfpipe import files
from tfpipe.data.header import IMAGE_NAME
from tfpipe.errors import InputError
from tfpipe.lazy import tf

KINDS_OF_DATA = (
    "class folders or a zip of them, a table (CSV, JSON Lines, Parquet), TFRecords, a TFDS folder, "
    "WebDataset tar shards or a pack"
)
_WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}
_FRAME = 12  # A record starts with its length and the length's checksum.


def compression_of(path: str) -> str | None:
    """ "", "GZIP" or "ZLIB"; None for a file of another kind.

    Only the checksum tells, as a plain record's length can spell either magic number.
    """
    try:
        with tf.io.gfile.GFile(path, "rb") as file:
            start = file.read(2**16)
    except tf.errors.PermissionDeniedError:
        raise InputError(f"You have no permission to read {path}.") from None
    except tf.errors.OpError:
        raise InputError(f"Cannot read {path}.") from None
    if _is_frame(start):
        return ""
    for name, bits in _WINDOW_BITS.items():
        with contextlib.suppress(zlib.error):
            unpacker = zlib.decompressobj(bits)
            if _is_frame(frame := unpacker.decompress(start, _FRAME)) or (
                unpacker.eof and not frame
            ):
                return name
    return None


def checked_compression(path: str) -> str:
    if (compression := compression_of(path)) is not None:
        return compression
    if IMAGE_NAME.fullmatch(path):
        raise InputError(f"{path} is an image. Give its class folders or a table as --data.")
    raise InputError(f"{path} is a file of an unknown kind. --data takes {KINDS_OF_DATA}.")


def has_bytes(path: str) -> bool:
    """False for a pipe too, whose opening would wait."""
    return any(files.version(path)[:1])


def _is_frame(start: bytes) -> bool:
    """The checksum is a CRC-32C, rotated and offset."""
    crc = 0xFFFFFFFF
    for byte in start[:8]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return start[8:_FRAME] == (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def buffer_size(path: str) -> int | None:
    """Each refill of a remote shard's buffer is a request."""
    return 2**24 if files.is_remote(path) else None


def features_of(record: bytes) -> Any:
    return tf.train.Example.FromString(record).features.feature


def values_of(feature: Any) -> Any:
    kind = feature.WhichOneof("kind")
    return getattr(feature, kind).value if kind else []


def scan(shard: str, compression: str) -> Iterator[Any]:
    """The features of each example."""
    length = 0
    with contextlib.suppress(tf.errors.OpError):
        records = tf.data.TFRecordDataset(shard, compression, buffer_size(shard))
        for batch in records.batch(64).as_numpy_iterator():
            length += sum(map(len, batch)) + (_FRAME + 4) * len(batch)
            try:
                yield from map(features_of, batch)
            except DecodeError:
                raise InputError(f"The records of {shard} are not tf.train.Examples.") from None
        if _ends_after(shard, compression, length):
            return
    if checked_compression(shard) != compression:
        raise InputError(f"{shard} is not compressed as the shards before it are.")
    raise InputError(f"{shard} is cut short or damaged. Copy it again.")


def _ends_after(shard: str, compression: str, length: int) -> bool:
    """TensorFlow takes a file that is cut inside a record's frame for a whole one."""
    size = files.size(shard)
    if not compression:
        return size == length
    with tf.io.gfile.GFile(shard, "rb") as file:
        file.seek(max(size - 4, 0))
        # GZIP ends with its content's length, unless several files were joined.
        if compression == "GZIP" and file.read(4) == (length % 2**32).to_bytes(4, "little"):
            return True
    unpacker = zlib.decompressobj(_WINDOW_BITS[compression])
    with contextlib.suppress(zlib.error):
        for chunk in files.chunks(shard):
            while chunk:
                if unpacker.eof:
                    unpacker = zlib.decompressobj(_WINDOW_BITS[compression])
                unpacker.decompress(chunk, 2**24)
                chunk = unpacker.unused_data or unpacker.unconsumed_tail
        return unpacker.eof
    return False
