"""Each pixel's class, from a map of probabilities that is resized bilinearly to a mask's size."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

_VALUES_AT_ONCE = 2**23  # All of a large photo's would take gigabytes.
_EDGE_VALUES_AT_ONCE = 2**16  # These stay in the CPU's cache.
_MOST_EDGES = 0.5  # Of the pixels. Past this it is quicker to resize them all.


def classes_at(size: tuple[int, ...], probabilities: Any) -> np.ndarray:
    """A GPU's tensor stays there, and an array is never copied whole."""
    if "GPU" in probabilities.device:
        return _of_all_pixels(size, probabilities, probabilities.device)
    probabilities = np.asarray(probabilities)
    classes = probabilities.argmax(-1).astype(np.int32)
    if size == classes.shape:
        return classes
    rows, columns = map(_taps, classes.shape, size)
    # A blend of four pixels of one class has that class, so only the edges need the blend.
    padded = np.pad(classes, ((0, 1), (0, 1)), "edge")
    is_edge = (classes != padded[1:, :-1]) | (classes != padded[:-1, 1:])
    is_edge |= classes != padded[1:, 1:]
    if is_edge.mean() > _MOST_EDGES:
        return _of_all_pixels(size, probabilities, "CPU:0")
    classes, is_edge = (one.take(columns[0], 1).take(rows[0], 0) for one in (classes, is_edge))
    edges, at_once = np.flatnonzero(is_edge), -(-_EDGE_VALUES_AT_ONCE // probabilities.shape[-1])
    for start in range(0, len(edges), at_once):
        row, column = np.divmod(edges[start : start + at_once], size[1])
        blended = _blended(
            probabilities, [one[row] for one in rows], [one[column] for one in columns]
        )
        classes[row, column] = blended.argmax(-1)
    return classes


def _taps(length: int, resized: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pixel's two sources, and the second one's share, rounded as in `tf.image.resize`."""
    at = (np.arange(resized, dtype=np.float32) + 0.5) * (np.float32(length) / resized) - 0.5
    first, second = (one(at).clip(0, length - 1).astype(np.intp) for one in (np.floor, np.ceil))
    return first, second, at - np.floor(at)


def _blended(values: np.ndarray, rows: list[np.ndarray], columns: list[np.ndarray]) -> np.ndarray:
    """In place, and with no broadcast, which is slow over a short last axis."""
    _, width, count = values.shape
    corners = np.array(columns[:2])[:, None] + np.array(rows[:2]) * width
    found = values.reshape(-1, count).take(corners, 0)
    for share in (columns[2], rows[2]):
        first, found = found
        found -= first
        found *= share[:, None].repeat(count, 1)
        found += first
    return found


def _of_all_pixels(size: tuple[int, ...], probabilities: Any, device: str) -> np.ndarray:
    *own_size, count = probabilities.shape
    at_once = max(1, _VALUES_AT_ONCE // max(math.prod(size), math.prod(own_size)))
    classes = best = None
    with tf.device(device):
        for first in range(0, count, at_once):
            part = tf.image.resize(probabilities[..., first : first + at_once], size)
            winners = tf.argmax(part, -1, tf.int32)
            if at_once >= count:
                return winners.numpy()
            highest = tf.reduce_max(part, -1)
            classes = tf.where(highest > best, winners + first, classes) if first else winners
            best = tf.maximum(highest, best) if first else highest
    return np.asarray(classes)
