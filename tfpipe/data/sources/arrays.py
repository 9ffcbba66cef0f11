"""Arrays from Python. Only uint8 images stay integers."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from tfpipe.data.source import MOST_CHANNELS, TEXT, Content, Request, Source, in_chunks
from tfpipe.errors import InputError
from tfpipe.lazy import tf


@dataclasses.dataclass(kw_only=True)
class ArraySource(Source):
    images: np.ndarray

    is_encoded = False

    def read(self, indices: np.ndarray) -> tf.data.Dataset:
        spec = tf.TensorSpec(self.images.shape[1:], self._pixels(0).dtype)
        return in_chunks(
            indices, lambda chunk: (chunk, self._pixels(chunk)), spec, _chunk_size(self.images)
        )

    def contents(self, indices: np.ndarray) -> Iterator[Content]:
        return (Content(index, self._pixels(index)) for index in indices.tolist())

    def _pixels(self, which: Any) -> np.ndarray:
        pixels = self.images[which]
        return pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32, copy=False)


def takes(request: Request) -> bool:
    return not isinstance(request.data, str)


def open_source(request: Request) -> ArraySource:
    data, labelled = request.data, request.labelled
    is_pair = isinstance(data, tuple) and len(data) == 2
    if isinstance(data[0] if is_pair else data, Iterator | Set | Mapping):
        raise InputError(
            "From Python, data is a path, arrays, lists of paths and labels, a DataFrame, a "
            "tf.data.Dataset or a PyDataset. Make a list of an iterator or a set."
        )
    if labelled and not is_pair:
        raise InputError("Pass arrays as a tuple, (images, labels).")
    images = _array(data[0] if is_pair else data, "Images")
    # One image, with its channels last, must not pass for many thin grey ones.
    if images.ndim == 3 and images.shape[-1] > MOST_CHANNELS:
        images = images[..., None]
    if images.ndim != 4 or not images.size or images.dtype.kind not in "uifb":
        raise InputError(
            "Images must be numbers of shape (count, height, width, channels), "
            f"not {images.dtype.name} of shape {images.shape}."
        )
    labels = _array(data[1], "Labels") if labelled else None
    if labels is not None and labels.shape[:1] != images.shape[:1]:
        raise InputError(f"There are {len(images)} images, but labels of shape {labels.shape}.")
    digest = hashlib.sha256(repr((images.shape, images.dtype)).encode())
    for start in range(0, len(images), size := _chunk_size(images)):
        digest.update(np.ascontiguousarray(images[start : start + size]).data)
    return ArraySource(
        root="",
        ids=np.arange(len(images)).astype(TEXT),
        stamps=np.full(len(images), int.from_bytes(digest.digest()[:8]), np.uint64),
        labels=labels.astype(str) if labels is not None and labels.dtype.kind == "O" else labels,
        images=images,
    )


def _array(given: Any, what: str) -> np.ndarray:
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"{what} of several sizes need a tf.data.Dataset, or files.") from None
    return array.astype(object) if array.dtype.kind == "T" else array


def _chunk_size(images: np.ndarray) -> int:
    return max(1, 2**22 // images[0].size)
