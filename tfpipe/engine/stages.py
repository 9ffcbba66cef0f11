"""The step in three stages: compiled views, models that take arrays, and compiled scoring.

Between the stages the models get only the rows that matter, in calls that suit a CPU's cache.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.data.feed import Batch
from tfpipe.engine.devices import OnDevice, padded
from tfpipe.engine.plan import Pipeline
from tfpipe.models.graph import traced_by_shape
from tfpipe.models.runtime import Forward, Runtime, in_calls_of

# A batch's `wanted`, [images, models], may spare a model some views. Their outputs are zeros.
NO_VIEW, LEADING_VIEW, ALL_VIEWS = range(3)


class Stages:
    def __init__(
        self,
        views: Callable[[Batch], Any],
        finish: Callable[[Batch, Any], Any],
        leading: list[list[int]],
        pipeline: Pipeline,
    ) -> None:
        """`leading` is as in `Step`."""
        self._functions = [tf.function(stage, autograph=False) for stage in (views, finish)]
        self._leading, self._models = leading, pipeline.models
        self._traced: dict[Any, Any] = {}
        self._tracing = threading.Lock()

    def around(self, forwards: Sequence[Forward], size: int) -> Callable[[Batch], Any]:
        """As `Devices.compiled`."""

        def run(batch: Batch) -> Any:
            count, rest = len(batch["index"]), {k: v for k, v in batch.items() if k != "wanted"}
            wanted = padded(batch.get("wanted", np.full((count, len(forwards)), ALL_VIEWS)), size)
            tensors = tf.nest.map_structure(lambda array: tf.constant(padded(array, size)), rest)
            kind = size, batch["inputs"][0].dtype
            outputs = [
                [
                    self._outputs(forwards[model], model, np.asarray(pixels), wanted[:, model], at)
                    for pixels, at in zip(groups, self._leading[model], strict=True)
                ]
                for model, groups in enumerate(self._stage(0, kind, tensors))
            ]
            del tensors["inputs"]
            result = self._stage(1, kind, tensors, outputs)
            return tf.nest.map_structure(lambda part: OnDevice([part], count), result)

        return run

    def _stage(self, number: int, kind: Any, *arguments: Any) -> Any:
        """A concrete function is quicker to call."""
        if (number, kind) not in self._traced:
            with self._tracing:
                function = self._functions[number].get_concrete_function(*arguments)
                result = function(*arguments)  # XLA compiles now, and only once.
                self._traced[number, kind] = function
                return result
        return self._traced[number, kind](*arguments)

    def _outputs(
        self, forward: Forward, model: int, pixels: np.ndarray, wanted: np.ndarray, leading: int
    ) -> tf.Tensor:
        rows = np.tile(wanted == ALL_VIEWS, (len(pixels) // len(wanted), 1))
        rows[leading] = wanted != NO_VIEW
        if rows.all():
            return tf.constant(forward(pixels))
        shape = (0, *self._models[model].runtime.output_shape)
        found = forward(pixels[rows.ravel()]) if rows.any() else np.zeros(shape)
        outputs = np.zeros((len(pixels), *found.shape[1:]), np.float32)
        outputs[rows.ravel()] = found
        return tf.constant(outputs)


def on_arrays(runtime: Runtime, forward: Forward, rows: int) -> Forward:
    """`rows` is the size of a call."""
    if not runtime.joins_graph:
        return in_calls_of(rows, forward)
    compiled = traced_by_shape(forward)
    return in_calls_of(rows, lambda images: compiled(tf.constant(images)).numpy())
