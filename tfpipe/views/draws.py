"""Random numbers that depend only on the seed, the image's index and a step's place in its view.

They are a hash in elementwise integer arithmetic. TensorFlow's stateless generators take one seed
a call, not one an image, and give other numbers under XLA.
"""

import contextlib
import dataclasses
import functools
import math
import operator
import random
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpipe.views.steps import NOISES, Builtin, Placed, Uniform


class Range(NamedTuple):
    low: Any
    span: Any
    stream: Any


class Numbers(NamedTuple):
    """All that sets a step apart from others of its kind. Any of them may be a scalar tensor."""

    arguments: dict[str, Any]  # A `Range` for each `uniform`.
    gates: tuple[tuple[Any, Any], ...]  # A probability and a stream.
    noise: tuple[Any, ...]  # The streams of its radius and its angle.


@dataclasses.dataclass(frozen=True)
class Draws:
    seed: int
    index: Any  # [images]

    def stream(self, *salt: Any) -> int:
        """Names one random number of each image. It is signed, as every device gathers int32.

        A step's salt begins with its view's key.
        """
        return (zlib.crc32(repr((self.seed, salt)).encode()) ^ 2**31) - 2**31

    def numbers(self, placed: Placed) -> Numbers:
        step, key = placed.step, placed.key
        stream = functools.partial(self.stream, key, placed.place)
        arguments = {
            name: Range(one.low, one.high - one.low, stream(step.name, name))
            if isinstance(one, Uniform)
            else one
            for name, one in step.arguments.items()
            if isinstance(one, Uniform) or (isinstance(step, Builtin) and name != "fill")
        }
        gates = tuple((chance, self.stream(key, place, "maybe")) for chance, place in placed.gates)
        noise = (stream("radius"), stream("angle")) if step.name in NOISES else ()
        return Numbers(arguments, gates, noise)

    def bits(self, stream: Any) -> tf.Tensor:
        stream = tf.bitcast(tf.convert_to_tensor(stream, tf.int32), tf.uint32)
        return _mix(_mix(tf.cast(self.index, tf.uint32)) ^ _mix(stream))

    def share(self, stream: Any, count: int = 0) -> tf.Tensor:
        """In (0, 1): one for each image, or [images, count]."""
        bits = self.bits(stream)
        if count:
            bits = _mix(bits[:, None] ^ _mix(tf.cast(tf.range(1, count + 1), tf.uint32)))
        return (tf.cast(tf.cast(_shift(bits, 9), tf.int32), tf.float32) + 0.5) / 2**23

    def uniform(self, *salt: Any) -> tf.Tensor:
        return self.share(self.stream(*salt))

    def normal(self, numbers: Numbers, count: int) -> tf.Tensor:
        radius, angle = (self.share(stream, count) for stream in numbers.noise)
        return tf.sqrt(-2 * tf.math.log(radius)) * tf.cos(2 * math.pi * angle)

    def arguments(self, numbers: Numbers) -> dict[str, Any]:
        """Each `uniform` becomes a tensor of one value an image."""
        return {
            name: one.low + one.span * self.share(one.stream) if isinstance(one, Range) else one
            for name, one in numbers.arguments.items()
        }

    def gate(self, numbers: Numbers) -> Any:
        """Which images the step applies to."""
        each = (self.share(stream) < chance for chance, stream in numbers.gates)
        return functools.reduce(operator.and_, each, True)


@dataclasses.dataclass(frozen=True)
class RepeatedDraws(Draws):
    """For one trace of views that differ only in their keys. `position` says which key counts."""

    keys: Sequence[tuple[int, ...]]
    position: tf.Tensor

    def stream(self, *salt: Any) -> Any:
        streams = [Draws.stream(self, key, *salt[1:]) for key in self.keys]
        return tf.gather(streams, self.position)


@dataclasses.dataclass(frozen=True)
class HostDraws(Draws):
    """The same numbers in NumPy, as [views, images], for views that differ only in their keys."""

    keys: Sequence[tuple[int, ...]]

    def stream(self, *salt: Any) -> Any:
        return np.array([[Draws.stream(self, key, *salt[1:])] for key in self.keys], np.int32)

    def bits(self, stream: Any) -> Any:
        return _mix(_mix(self.index.astype(np.uint32)) ^ _mix(stream.view(np.uint32)))

    def share(self, stream: Any, count: int = 0) -> Any:
        return (_shift(self.bits(stream), 9).astype(np.float32) + 0.5) / 2**23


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


def _shift(bits: Any, by: int) -> Any:
    return (tf.bitwise if tf.is_tensor(bits) else np).right_shift(bits, np.uint32(by))


def _mix(bits: Any) -> Any:
    """MurmurHash3's 32-bit finaliser."""
    bits = (bits ^ _shift(bits, 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ _shift(bits, 13)) * np.uint32(0xC2B2AE35)
    return bits ^ _shift(bits, 16)
