"""Examples whose image is not encoded: an array's bytes, or a list of numbers."""

from __future__ import annotations

import array
import re
from typing import Any

import numpy as np

from tfpipe.data.record_files import values_of
from tfpipe.data.source import MOST_CHANNELS
from tfpipe.errors import InputError
from tfpipe.lazy import tf

_ENCODED = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff.*\xff\xd9|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM....\0{4}"
    rb"|....ftyp|P[1-7]\s+[#0-9]|\0\0\0\x0cjP",
    re.DOTALL,
)
_PREFIXES = ("", "image/", "image_", "img_")
# Without a depth, from the values or the bytes of a pixel to its channels. Four bytes could be
# RGBA or one float.
_CHANNELS_BY_BYTES = {1: 1, 3: 3, 8: 1, 12: 3, 24: 3}
_SAY_THE_SHAPE = (
    "Give the array's shape as it was written, such as --record_shape=32,32,3, or 3,32,32 if its "
    "channels came first."
)


def are_raw(examples: list[Any], key: str, given: tuple[int, ...]) -> bool:
    """From the first few, since one damaged image is no sign of raw pixels."""
    if examples[0][key].WhichOneof("kind") in ("int64_list", "float_list"):
        return True
    contents = [b"".join(one[key].bytes_list.value[:1]) for one in examples]
    if not all(contents) or any(map(_ENCODED.match, contents)):
        return False
    if shape := given or _shape(examples[0], key):
        return bool(given) or len(contents[0]) % max(shape[0] * shape[1], 1) == 0
    return len(contents) > 1 and len(set(map(len, contents))) == 1


class RawPixels:
    """Learns the images' sizes and type from `add`, and then reads them.

    Whole numbers up to 255 are uint8, and all else is float32 with its values unchanged.
    """

    def __init__(self, key: str, given: tuple[int, ...]) -> None:
        self._key = key
        self._is_planar = len(given) == 3 and given[0] <= MOST_CHANNELS < given[2]
        self._given = (*given[1:], given[0]) if self._is_planar else given
        self._sizes = array.array("i")
        self._layout: tuple[str, int, int] = ("", 0, 0)  # List, channels, bytes a value.
        self._are_whole = self._fit_uint8 = True

    def add(self, example: Any, name: str) -> None:
        feature = example[self._key]
        if not (shape := self._given or _shape(example, self._key)):
            raise InputError(f"{name} has raw pixels, but no height and width. {_SAY_THE_SHAPE}")
        kind, values = feature.WhichOneof("kind"), values_of(feature)
        length = len(values[0]) if kind == "bytes_list" else len(values)
        a_pixel = length / max(shape[0] * shape[1], 1)
        usual = _CHANNELS_BY_BYTES.get(int(a_pixel), 0) if kind == "bytes_list" else int(a_pixel)
        channels = shape[2] if len(shape) > 2 else usual
        width = a_pixel / channels if min(channels, *shape) > 0 else 0
        if width not in ((1, 4, 8) if kind == "bytes_list" else (1,)):
            unit = "bytes, of 8, 32 or 64 bits a value" if kind == "bytes_list" else "values"
            raise InputError(
                f"{name} is no image of shape {shape}: it has {length:,} {unit}. {_SAY_THE_SHAPE}"
            )
        if self._sizes and self._layout != (kind, channels, width):
            raise InputError(f"{name} has other channels or another type than the images before.")
        self._layout = kind, channels, int(width)
        self._sizes.extend(shape[:2])
        if kind == "float_list":
            self._are_whole = self._fit_uint8 = False
        elif self._are_whole and (kind, width) != ("bytes_list", 1):
            numbers = self._numbers(feature)
            low, high = numbers.min(), numbers.max()
            # A float's bits, unless it is 0 or next to it, make a far larger integer than a pixel.
            self._are_whole = kind == "int64_list" or -(2**20) < low <= high < 2**20
            self._fit_uint8 &= bool(low >= 0 and high < 256)

    def on_host(self, example: Any, index: int) -> np.ndarray:
        size, channels = self._sizes[2 * index : 2 * index + 2], self._layout[1]
        flat = self._numbers(example[self._key]).astype(self._dtype.as_numpy_dtype)
        return (flat.reshape(channels, -1).T if self._is_planar else flat).reshape(*size, channels)

    def in_graph(self, record: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
        kind, channels, _ = self._layout
        dtype = {"bytes_list": tf.string, "int64_list": tf.int64, "float_list": tf.float32}[kind]
        feature = tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)
        flat = tf.io.parse_single_example(record, {self._key: feature})[self._key]
        if kind == "bytes_list":
            flat = tf.io.decode_raw(flat[0], self._stored_type)
        if self._is_planar:
            flat = tf.transpose(tf.reshape(flat, [channels, -1]))
        sizes = np.array(self._sizes, np.int32).reshape(-1, 2)
        size = sizes[0] if (sizes == sizes[0]).all() else tf.unstack(tf.gather(sizes, index))
        return tf.cast(tf.reshape(flat, [*size, channels]), self._dtype)

    @property
    def _dtype(self) -> tf.DType:
        return tf.uint8 if self._fit_uint8 else tf.float32

    @property
    def _stored_type(self) -> np.dtype:
        width = self._layout[2]
        return np.dtype("u1" if width == 1 else f"<{'i' if self._are_whole else 'f'}{width}")

    def _numbers(self, feature: Any) -> np.ndarray:
        if self._layout[0] == "bytes_list":
            return np.frombuffer(feature.bytes_list.value[0], self._stored_type)
        return np.asarray(values_of(feature))


def _shape(example: Any, key: str) -> tuple[int, ...]:
    """Height, width and perhaps channels, as the example's other features give them."""

    def numbers(*names: str) -> list[int]:
        keys = (prefix + name for prefix in (f"{key}/", *_PREFIXES) for name in names)
        return next((list(example[one].int64_list.value) for one in keys if one in example), [])

    if len(size := numbers("height", "rows") + numbers("width", "cols")) == 2:
        return (*size, *numbers("depth", "channels", "num_channels")[:1])
    shape = numbers("shape")
    # Channels that may come first need the user's word.
    is_clear = len(shape) == 2 or (len(shape) == 3 and not shape[0] <= MOST_CHANNELS < shape[2])
    return tuple(shape) if is_clear else ()
