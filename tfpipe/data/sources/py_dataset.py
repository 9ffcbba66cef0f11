"""A Keras `PyDataset`, or Keras 2's `Sequence`. It may reshuffle, so it is read as a stream."""

from __future__ import annotations

import dataclasses
import threading
from typing import Any

import numpy as np

from tfpipe.data.source import Request, Source, untraced
from tfpipe.data.sources import stream
from tfpipe.errors import InputError, brief
from tfpipe.lazy import tf

_BASES = {("keras", "PyDataset"), ("keras", "Sequence"), ("tf_keras", "Sequence")}


def takes(request: Request) -> bool:
    """By name, so that neither Keras is imported for other data."""
    bases = type(request.data).__mro__
    return any((base.__module__.partition(".")[0], base.__name__) in _BASES for base in bases)


def open_source(request: Request) -> Source:
    options = dataclasses.replace(request.options, data=_as_dataset(request.data, request.labelled))
    return stream.open_source(dataclasses.replace(request, options=options))


def _as_dataset(batches: Any, labelled: bool) -> tf.data.Dataset:
    count = batches.num_batches if hasattr(batches, "num_batches") else len(batches)
    if count == 0:
        raise InputError("The data set is empty.")
    if hasattr(batches, "on_epoch_begin"):
        batches.on_epoch_begin()
    # One that asks for processes need not be safe in threads. The properties would warn.
    workers = 1 if getattr(batches, "_use_multiprocessing", 0) else getattr(batches, "_workers", 1)
    turns = threading.Semaphore(workers := max(workers, 1))  # Also between two passes.
    first, last = (_arrays(batches[number], labelled) for number in (0, (count or 1) - 1))
    specs = [_spec(one, other) for one, other in zip(first, last, strict=True)]

    def load(number: int) -> list[np.ndarray]:
        try:
            with turns:
                arrays = _arrays(batches[int(number)], labelled)
        except Exception as error:
            cause = f"{type(error).__name__}: {brief(error)}"
            raise InputError(f"Batch {number} of the data set failed: {cause}") from error
        for array, spec in zip(arrays, specs, strict=True):
            is_cast_safe = spec.dtype.is_floating or np.can_cast(array.dtype, _dtype(spec))
            if not (is_cast_safe and spec.shape.is_compatible_with(array.shape)):
                raise InputError(
                    f"Batch {number} of the data set has {array.dtype} of shape {array.shape}, "
                    f"but its first and last have {spec.dtype.name} of shape {spec.shape}."
                )
        return [a.astype(_dtype(spec), copy=False) for a, spec in zip(arrays, specs, strict=True)]

    def batch_at(number: tf.Tensor) -> tuple[tf.Tensor, ...]:
        tensors = tf.nest.flatten(tf.numpy_function(load, [number], [s.dtype for s in specs]))
        return tuple(tf.ensure_shape(t, spec.shape) for t, spec in zip(tensors, specs, strict=True))

    numbers = tf.data.Dataset.counter() if count is None else tf.data.Dataset.range(count)
    return numbers.map(untraced(batch_at), workers)


def _arrays(batch: Any, labelled: bool) -> list[np.ndarray]:
    """The images and, if they are wanted, the labels."""
    is_pair = isinstance(batch, list) and len(batch) == 2 and np.ndim(batch[0]) == 4
    parts = stream.image_and_label(
        tuple(batch) if isinstance(batch, tuple) or is_pair else (batch,)
    )
    parts = parts if labelled else parts[:1]
    values = [
        one for part in parts for one in (part.values() if isinstance(part, dict) else [part])
    ]
    if not len(parts) == len(values) == 1 + labelled:
        raise InputError("A PyDataset must give (images, labels): one input, and no weights.")
    try:
        arrays = list(map(np.asarray, values))
    except ValueError:
        raise InputError(
            "The images of a batch, and its labels, must each have one size."
        ) from None
    if any(array.dtype.kind not in "uifb" or not array.ndim for array in arrays):
        raise InputError("A PyDataset must give batches of decoded images, and numbers as labels.")
    if len(arrays[0]) != len(arrays[-1]):
        raise InputError(f"A batch has {len(arrays[0])} images, but {len(arrays[-1])} labels.")
    return arrays


def _spec(one: np.ndarray, other: np.ndarray) -> tf.TensorSpec:
    sizes = zip(one.shape[1:], other.shape[1:], strict=False)
    shape = [None, *(size if size == same else None for size, same in sizes)]
    return tf.TensorSpec(shape, np.result_type(one, other))


def _dtype(spec: tf.TensorSpec) -> Any:
    return spec.dtype.as_numpy_dtype
