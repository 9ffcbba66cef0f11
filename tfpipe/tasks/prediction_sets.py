"""Prediction sets: each class whose probability reaches a threshold, the top class and the answer.

An image's row has its set as a list of classes or as a bit for each class, whichever is smaller.
No more than 1 / threshold classes can be in a set.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from tfpipe.data.source import TEXT
from tfpipe.lazy import tf
from tfpipe.tasks.arrays import library_of
from tfpipe.tasks.scoring import Tensors


@dataclasses.dataclass(frozen=True)
class PredictionSets:
    threshold: float
    classes: int

    def members(self, merged: tf.Tensor, answer: tf.Tensor) -> tf.Tensor:
        """The answer is not the top class under a threshold between two classes."""
        xp = library_of(merged)
        is_top = xp.equal(xp.argmax(merged, -1, xp.int32)[:, None], self._numbers)
        return (merged >= self.threshold) | is_top | xp.equal(answer[:, None], self._numbers)

    def score(self, merged: tf.Tensor, answer: tf.Tensor, label: tf.Tensor | None) -> Tensors:
        xp = library_of(merged)
        members = self.members(merged, answer)
        bits = xp.cast(members, xp.int32)
        scores = {"set": self._packed(merged, bits), "set_size": xp.reduce_sum(bits, -1)}
        if label is not None:
            scores["covered"] = xp.reduce_any(members & xp.equal(label[:, None], self._numbers), -1)
        return scores

    def in_words(self, packed: np.ndarray, sizes: np.ndarray, names: np.ndarray) -> np.ndarray:
        """Each set's names, in the order of the classes."""
        texts = names.astype(str).astype(object)
        if self._is_list:
            sets = (np.sort(row[:size]) for row, size in zip(packed, sizes, strict=True))
        else:
            sets = (np.flatnonzero(np.unpackbits(row)) for row in packed)
        return np.array(["|".join(texts[one]) for one in sets], TEXT)

    @property
    def _numbers(self) -> np.ndarray:
        return np.arange(self.classes, dtype=np.int32)

    @property
    def _is_list(self) -> bool:
        return self.threshold * self.classes > 32  # A class's number takes 32 bits.

    def _packed(self, merged: tf.Tensor, bits: tf.Tensor) -> tf.Tensor:
        xp = library_of(merged)
        if self._is_list:
            return xp.math.top_k(merged, int(1.001 / self.threshold)).indices
        padded = xp.pad(bits, [[0, 0], [0, -self.classes % 8]])
        octets = xp.reshape(padded, [-1, -(-self.classes // 8), 8])
        return xp.cast(xp.reduce_sum(octets * [128, 64, 32, 16, 8, 4, 2, 1], -1), xp.uint8)
