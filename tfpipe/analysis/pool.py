"""A pool's saved outputs, read a block at a time, and scored by the evaluation's own code."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.analysis import objectives
from tfpipe.config.commands import check_can_be_analysed
from tfpipe.config.tasks import TaskOptions
from tfpipe.errors import InputError
from tfpipe.store.view_outputs import ViewOutputs
from tfpipe.tasks.scoring import Tensors
from tfpipe.tasks.task import Rows, Task, make_task

_LEAST_IMAGES = 30
_BLOCK_VALUES = 2**22
# From here on XLA repays its compile time: it fuses the median's comparisons.
_COMPILED_VALUES = 2**26


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A policy as `evaluate` would take it, with a weight for each view of the pool."""

    weights: tuple[float, ...]
    merge: str = "mean"
    temperature: float = 1.0

    @property
    def used(self) -> list[int]:
        return [view for view, weight in enumerate(self.weights) if weight]


@dataclasses.dataclass(frozen=True)
class Pool:
    saved: ViewOutputs
    labels: np.ndarray
    options: TaskOptions  # The run's, with the plain mean.

    @property
    def views(self) -> list[str]:
        return list(self.saved.header["views"])

    @functools.cached_property
    def task(self) -> Task:
        return self._task()

    def _task(self, **options: Any) -> Task:
        changed = TaskOptions.of(self.options.values() | options)
        return make_task(changed, [self.saved.values.shape[-1]])

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Read, not mapped: pages of a mapped file would stay in the process's memory."""
        values: Any = self.saved.values
        size = max(1, _BLOCK_VALUES // values[0].size)
        with open(values.filename, "rb") as file:
            file.seek(values.offset)
            for start in range(0, len(values), size):
                block = np.fromfile(file, values.dtype, size * values[0].size)
                yield slice(start, start + size), block.reshape(-1, *values.shape[1:])

    def objective(self, is_chosen: np.ndarray) -> objectives.Objective:
        """It holds the chosen images and no others, so nothing can be fitted to the rest."""
        values, labels = [], []
        for rows, block in self.blocks():
            if not np.isfinite(block).all():
                raise InputError("Some of the saved outputs are not finite.")
            part, label = block[is_chosen[rows]], self.labels[rows][is_chosen[rows]]
            if len(part):
                if self.task.scoring.has_probabilities:
                    part, label = objectives.condense(part, label)
                values.append(np.ascontiguousarray(np.moveaxis(part, 0, -1)))
                labels.append(label.T)
        arrays = np.concatenate(values, -1), np.concatenate(labels, -1)
        if not self.task.scoring.has_probabilities:
            return objectives.AbsoluteError(*arrays)
        sizes = objectives.class_sizes(self.task.outputs).astype(np.float32)
        return objectives.CalibratedLikelihood(*arrays, sizes)

    def score(self, recipes: Sequence[Recipe]) -> tuple[dict[Recipe, Rows], np.ndarray]:
        """Every image's scores by each recipe, and its score in each view, [views, images]."""
        scorings = {
            r: self._task(merge=r.merge, temperature=r.temperature).scoring for r in recipes
        }

        def step(block: tf.Tensor, label: tf.Tensor) -> tuple[list[Tensors], Any]:
            values = tf.transpose(block, [1, 0, 2])
            scores = []
            for recipe, scoring in scorings.items():
                weights = np.array(recipe.weights)[recipe.used, None, None] / sum(recipe.weights)
                used = values if all(recipe.weights) else tf.gather(values, recipe.used)
                scores.append(
                    scoring.score(scoring.merge(used, tf.constant(weights, tf.float32)), label)
                )
            return scores, tf.transpose(self.task.scoring.score_each_view(values, label))

        is_large = self.saved.values.size > _COMPILED_VALUES
        run = tf.function(step, jit_compile=True, autograph=False) if is_large else step
        parts = [
            tf.nest.map_structure(np.array, run(tf.constant(block), tf.constant(self.labels[rows])))
            for rows, block in self.blocks()
        ]
        scores, each_view = tf.nest.map_structure(lambda *columns: np.concatenate(columns), *parts)
        shared = {"index": self.saved.index, "label": self.labels}
        return {r: shared | own for r, own in zip(scorings, scores, strict=True)}, each_view.T


def open_pool(saved: ViewOutputs) -> Pool:
    header, folder = saved.header, saved.folder
    own = {"task": header["task"], "class_names": header["class_names"]}
    options = TaskOptions.of(saved.run["options"] | own | {"merge": None, "temperature": None})
    check_can_be_analysed(options)
    if saved.labels is None:
        raise InputError(f"{folder} has no labels. Save the outputs with evaluate, not predict.")
    if "identity" not in header["views"]:
        raise InputError(f"Each view is compared with identity, which {folder} does not have.")
    if saved.values.shape[:2] != (len(saved.labels), len(header["views"])):
        raise InputError(f"The saved outputs in {folder} do not match their labels and views.")
    if len(saved.labels) < _LEAST_IMAGES:
        raise InputError(
            f"Choosing views and scoring them apart needs at least {_LEAST_IMAGES} images, "
            f"and {folder} has {len(saved.labels)}."
        )
    return Pool(saved, saved.labels, options)
