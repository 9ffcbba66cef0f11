"""A `tf.data.Dataset` from Python. Only uint8 images stay integers."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tfpipe.data.source import MOST_CHANNELS, TEXT, Request, Source, untraced
from tfpipe.errors import InputError
from tfpipe.lazy import tf


@dataclasses.dataclass(kw_only=True)
class StreamSource(Source):
    """Has no manifest. A data set may reshuffle, so its labels travel with its images."""

    examples: tf.data.Dataset

    is_encoded = False
    is_stream = True

    def read(self, indices: np.ndarray) -> tf.data.Dataset:
        """All of them, whatever the indices."""
        return self.examples.enumerate().map(
            untraced(lambda index, example: {"index": tf.cast(index, tf.int32), **example})
        )

    def ids_of(self, indices: np.ndarray) -> np.ndarray:
        return indices.astype(TEXT)


def takes(request: Request) -> bool:
    return not isinstance(request.data, str) and isinstance(request.data, tf.data.Dataset)


def open_source(request: Request) -> StreamSource:
    dataset, labelled, limit = request.data, request.labelled, request.options.limit
    examples = dataset.map(untraced(lambda *parts: _example(parts, labelled)))
    shape = examples.element_spec["item"].shape
    if shape.rank not in (2, 3, 4) or (shape.rank > 2 and shape[-1] is None):
        raise InputError(f"The data set's images have shape {shape}; set it with tf.ensure_shape.")
    is_single = labelled and examples.element_spec["label"].shape.rank == 0
    if is_single and shape.rank == 4:
        raise InputError(f"The data set has one label for a batch of images of shape {shape}.")
    has_channels = shape.rank == 4 or (
        shape.rank == 3 and (is_single or shape[-1] <= MOST_CHANNELS)
    )
    if shape.rank - has_channels == 3:
        examples = examples.unbatch()
    if not has_channels:
        examples = examples.map(untraced(lambda one: {**one, "item": one["item"][..., None]}))
    if dataset.cardinality() == 0:
        raise InputError("The data set is empty.")
    if limit:
        examples = examples.take(limit)
    elif dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The data set repeats for ever. Remove its repeat(), or give a limit.")
    return StreamSource(
        root="",
        ids=np.empty(0, TEXT),
        stamps=np.empty(0, np.uint64),
        examples=examples,
    )


def image_and_label(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """Out of a dict with those keys, as TFDS gives. Other parts stay as they are."""
    if len(parts) == 1 and isinstance(parts[0], dict) and "image" in parts[0]:
        return tuple(parts[0][key] for key in ("image", "label") if key in parts[0])
    return parts


def _example(parts: tuple[Any, ...], labelled: bool) -> dict[str, tf.Tensor]:
    parts = image_and_label(parts)
    # For a model with a named input or output, each part is a dict of one tensor.
    tensors = [tf.nest.flatten(part) for part in (parts if labelled else parts[:1])]
    is_dense = all(len(part) == 1 and isinstance(part[0], tf.Tensor) for part in tensors)
    if len(tensors) != 1 + labelled or not is_dense:
        raise InputError("A data set must yield (image, label), or a dict with those keys.")
    image = tensors[0][0]
    if image.dtype == tf.string:
        raise InputError("The data set must yield decoded images, not paths or bytes.")
    item = image if image.dtype == tf.uint8 else tf.cast(image, tf.float32)
    return {"item": item, **({"label": tensors[1][0]} if labelled else {})}
