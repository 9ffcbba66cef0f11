"""Random numbers that depend only on the seed, the image's index and a step's place in its view.

They are a hash in elementwise integer arithmetic. TensorFlow's stateless generators take one seed
a call, not one an image, and give other numbers under XLA.
"""

import contextlib
import dataclasses
import math
import random
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.views.steps import Builtin, Placed, Uniform


@dataclasses.dataclass(frozen=True)
class Draws:
    seed: int
    index: tf.Tensor  # [images]

    def bits(self, *salt: Any) -> tf.Tensor:
        stream = tf.constant(zlib.crc32(repr((self.seed, salt)).encode()), tf.uint32)
        return _mix(_mix(tf.cast(self.index, tf.uint32)) ^ _mix(stream))

    def uniform(self, *salt: Any, count: int = 0) -> tf.Tensor:
        """In (0, 1): one for each image, or [images, count]."""
        bits = self.bits(*salt)
        if count:
            bits = _mix(bits[:, None] ^ _mix(tf.cast(tf.range(1, count + 1), tf.uint32)))
        return (tf.cast(tf.cast(_shift(bits, 9), tf.int32), tf.float32) + 0.5) / 2**23

    def normal(self, *salt: Any, count: int) -> tf.Tensor:
        radius = tf.sqrt(-2 * tf.math.log(self.uniform(*salt, "radius", count=count)))
        return radius * tf.cos(2 * math.pi * self.uniform(*salt, "angle", count=count))

    def arguments(self, placed: Placed) -> dict[str, Any]:
        """A built-in step's arguments, with each `uniform` as a tensor of one value an image."""
        step = placed.step
        arguments: dict[str, Any] = step.arguments if isinstance(step, Builtin) else {}
        for name, value in arguments.items():
            if isinstance(value, Uniform):
                share = self.uniform(placed.key, placed.place, step.name, name)
                arguments[name] = value.low + (value.high - value.low) * share
        return arguments

    def gate(self, placed: Placed) -> tf.Tensor:
        """Which images the step applies to."""
        is_open = tf.ones_like(self.index, tf.bool)
        for probability, place in placed.gates:
            is_open &= self.uniform(placed.key, place, "maybe") < probability
        return is_open


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Python's generator, from which Keras draws its seeds, and NumPy's, for a user's code."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _shift(bits: tf.Tensor, by: int) -> tf.Tensor:
    return tf.bitwise.right_shift(bits, tf.constant(by, tf.uint32))


def _mix(bits: tf.Tensor) -> tf.Tensor:
    """MurmurHash3's 32-bit finaliser."""
    bits = (bits ^ _shift(bits, 16)) * tf.constant(0x85EBCA6B, tf.uint32)
    bits = (bits ^ _shift(bits, 13)) * tf.constant(0xC2B2AE35, tf.uint32)
    return bits ^ _shift(bits, 16)
