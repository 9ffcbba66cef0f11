"""The step in three stages: compiled views, models that take arrays, and compiled scoring.

Between the stages the models get only the rows that matter, in calls that suit a CPU's cache.
"""

import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.data.feed import Batch
from tfpipe.engine.devices import OnDevice, padded
from tfpipe.engine.recall import StoredOutputs
from tfpipe.engine.step import Step, leading_place
from tfpipe.models.graph import traced_by_shape
from tfpipe.models.runtime import Forward, Runtime, in_calls_of
from tfpipe.views.steps import View

# A batch's `wanted`, [images, models], may spare a model some views. Their outputs are zeros.
NO_VIEW, LEADING_VIEW, ALL_VIEWS = range(3)
ON_THE_HOST = ("wanted", "digest")  # Columns of a batch that no compiled function gets.
Groups = Sequence[Sequence[tuple[View, ...]]]  # For each model and input size, its views.


class Stages:
    def __init__(
        self, views: Callable[[Batch], Any], finish: Callable[[Batch, Any], Any], step: Step
    ) -> None:
        self._functions = [tf.function(stage, autograph=False) for stage in (views, finish)]
        self._models, self._viewer = step.pipeline.models, step.viewer
        self._traced: dict[Any, Any] = {}
        self._tracing = threading.Lock()

    def run(
        self,
        batch: Batch,
        size: int,
        groups: Groups,
        forwards: Sequence[Forward],
        stored: Sequence[StoredOutputs | None],
    ) -> tuple[Any, np.ndarray]:
        """The result, as of `Devices.compiled`, and each image's views that were not stored.

        If the batch has no pixels, the outputs of those views are zeros.
        """
        count, rest = len(batch["index"]), {k: v for k, v in batch.items() if k not in ON_THE_HOST}
        wanted = batch.get("wanted", np.full((count, len(forwards)), ALL_VIEWS))
        passes, pixels = np.zeros(count, np.int32), rest.pop("inputs", None)
        # For all groups or none, as the first stage makes them all.
        in_pieces = any(
            self._viewer.needs_pieces(size, views, model.canvas)
            for model, own in zip(self._models, groups, strict=True)
            for views in own
        )

        def tensors(arrays: Any) -> Any:
            return tf.nest.map_structure(lambda array: tf.constant(padded(array, size)), arrays)

        @functools.cache
        def viewed() -> Any:
            return self._stage(0, (size, pixels[0].dtype), {**columns, "inputs": tensors(pixels)})

        def inputs_of(model: int, group: int, rows: np.ndarray) -> Iterable[np.ndarray]:
            views, one = groups[model][group], self._models[model]
            if in_pieces:
                own = {"index": columns["index"], "inputs": tensors(pixels)}
                return self._viewer.in_pieces(rows, own, views, one.canvas, one.normalization)
            images = np.asarray(viewed()[model][group])
            return [images if rows.all() else images[rows.ravel()]]

        def outputs_of(model: int, group: int, views: Sequence[View]) -> tf.Tensor:
            rows = np.zeros((len(views), size), bool)
            needed, cache = rows[:, :count], stored[model] if "digest" in batch else None
            needed[:] = wanted[:, model] == ALL_VIEWS
            needed[leading_place(views)] = wanted[:, model] != NO_VIEW
            shape = self._models[model].runtime.output_shape
            outputs = np.zeros((*rows.shape, *shape), np.float32)
            if cache:
                cache.fill(views, batch, needed, outputs)
            passes[:] += needed.sum(0)
            if pixels and needed.any():
                outputs = _computed(forwards[model], inputs_of(model, group, rows), rows, outputs)
                if cache:
                    cache.add(views, batch, needed, outputs[:, :count])
            return tf.constant(outputs.reshape(-1, *outputs.shape[2:]))

        columns = tensors(rest)
        outputs = [
            [outputs_of(model, *group) for group in enumerate(own)]
            for model, own in enumerate(groups)
        ]
        result = self._stage(1, size, columns, outputs)
        return tf.nest.map_structure(lambda part: OnDevice([part], count), result), passes

    def _stage(self, number: int, kind: Any, *arguments: Any) -> Any:
        """A concrete function is quicker to call."""
        if (number, kind) not in self._traced:
            with self._tracing:
                function = self._functions[number].get_concrete_function(*arguments)
                result = function(*arguments)  # XLA compiles now, and only once.
                self._traced[number, kind] = function
                return result
        return self._traced[number, kind](*arguments)


def _computed(
    forward: Forward, inputs: Iterable[np.ndarray], rows: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """The outputs, [views, images, ...]: the model's for `rows`, and else the `known`."""
    pieces = list(map(forward, inputs))
    found = np.asarray(pieces[0]) if len(pieces) == 1 else np.concatenate(pieces)
    if rows.all():
        return found.reshape(*rows.shape, *found.shape[1:])
    if found.shape[1:] != known.shape[2:]:  # A map, at another size than the first.
        known = np.zeros((*rows.shape, *found.shape[1:]), np.float32)
    known[rows] = found
    return known


def on_arrays(runtime: Runtime, forward: Forward, rows: int) -> Forward:
    """`rows` is the size of a call."""
    if not runtime.joins_graph:
        return in_calls_of(rows, forward)
    compiled = traced_by_shape(forward)
    return in_calls_of(rows, lambda images: compiled(tf.constant(images)).numpy())
