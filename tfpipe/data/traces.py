"""Small graphs that Python's threads run on the CPU."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf


class Traces:
    def __init__(self) -> None:
        self._traces: dict[Hashable, Any] = {}
        self._tracing = threading.Lock()

    def run(self, key: Hashable, function: Callable[..., Any], *arrays: Any, shapes: Any) -> Any:
        """From arrays to arrays. The function is traced once for each key and types."""
        with tf.device("/CPU:0"):
            tensors = list(map(tf.constant, arrays))
            specs = tuple(map(tf.TensorSpec, shapes, (one.dtype for one in tensors)))
            with self._tracing:
                if (trace := self._traces.get((key, specs))) is None:
                    trace = tf.function(function, autograph=False).get_concrete_function(*specs)
                    self._traces[key, specs] = trace
            return tf.nest.map_structure(lambda one: one.numpy(), trace(*tensors))
