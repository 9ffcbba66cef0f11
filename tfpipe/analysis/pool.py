"""A pool's saved outputs, read a block at a time, and scored by the evaluation's own code."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfpipe.analysis import objectives
from tfpipe.config.commands import SearchOptions
from tfpipe.config.tasks import ClassificationOptions, TaskOptions
from tfpipe.engine import pooling
from tfpipe.errors import InputError
from tfpipe.lazy import tf
from tfpipe.store.scores import Columns, ModelScores, Scores
from tfpipe.store.view_outputs import ViewOutputs
from tfpipe.tasks.arrays import library_of
from tfpipe.tasks.metrics.auc import MetricsWithAuc, mean_terms
from tfpipe.tasks.task import Rows, Task, make_task

_LEAST_IMAGES = 30
_BLOCK_VALUES = 2**22
# From here on XLA repays TensorFlow's import and its compile time, above all in the median.
_COMPILED_VALUES = 2**26


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A policy as `evaluate` would take it, with a weight for each view of the pool."""

    weights: tuple[float, ...]
    merge: str = "mean"
    temperature: float = 1.0
    threshold: float | tuple[float, ...] | None = None  # None leaves the run's own.
    set_threshold: float | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "weights" and v is not None}

    @property
    def used(self) -> list[int]:
        return [view for view, weight in enumerate(self.weights) if weight]


@dataclasses.dataclass(frozen=True)
class Pool:
    saved: ViewOutputs
    labels: np.ndarray
    options: TaskOptions  # The run's, with the plain mean, and less what the analysis fits.

    @property
    def views(self) -> list[str]:
        return list(self.saved.header["views"])

    @property
    def units(self) -> np.ndarray | None:
        return self.saved.units

    def units_of(self, images: np.ndarray) -> np.ndarray | None:
        return None if self.units is None else self.units[images]

    @property
    def pools_units(self) -> bool:
        return bool(self.saved.run["options"].get("pool_units"))

    @property
    def leaders(self) -> np.ndarray:
        """The image that stands for each scored row: itself, or a pooled unit's first."""
        if self.units is None or not self.pools_units:
            return np.arange(len(self.labels))
        return np.sort(np.unique(self.units, return_index=True)[1])

    @property
    def has_labels_apart(self) -> bool:
        """Whether each output is a choice of its own, between no and yes."""
        return self.saved.values.ndim == 4

    @property
    def threshold(self) -> Any:
        """The run's own."""
        return self.options.values().get("threshold")

    @functools.cached_property
    def task(self) -> Task:
        return self.task_with()

    def task_with(self, **options: Any) -> Task:
        changed = TaskOptions.of(self.options.values() | options)
        return make_task(changed, [self.saved.values.shape[2]])

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Read, not mapped: pages of a mapped file would stay in the process's memory."""
        values: Any = self.saved.values
        size = max(1, _BLOCK_VALUES // values[0].size)
        with open(values.filename, "rb") as file:
            file.seek(values.offset)
            for start in range(0, len(values), size):
                block = np.fromfile(file, values.dtype, size * values[0].size)
                yield slice(start, start + size), block.reshape(-1, *values.shape[1:])

    def objective(self, is_chosen: np.ndarray, *, by_auc: bool) -> objectives.Objective:
        """It holds the chosen images and no others, so nothing can be fitted to the rest.

        `by_auc` is for decisions whose threshold is still to be picked.
        """
        values, labels = [], []
        is_yes_or_no = by_auc or self.has_labels_apart or self.threshold is not None
        for rows, block in self.blocks():
            if not np.isfinite(block).all():
                raise InputError("Some of the saved outputs are not finite.")
            part, label = block[is_chosen[rows]], self.labels[rows][is_chosen[rows]]
            if len(part):
                if is_yes_or_no:
                    part, label = objectives.no_then_yes(part), label.reshape(len(label), -1)
                elif self.task.scoring.has_probabilities:
                    part, label = objectives.condense(part, label)
                values.append(np.ascontiguousarray(np.moveaxis(part, 0, -1)))
                labels.append(label.T)
        arrays = np.concatenate(values, -1), np.concatenate(labels, -1)
        if is_yes_or_no:
            return objectives.YesOrNoLikelihood(*arrays, functools.partial(self._judge, by_auc))
        if not self.task.scoring.has_probabilities:
            return objectives.AbsoluteError(*arrays)
        sizes = objectives.class_sizes(self.task.outputs).astype(np.float32)
        return objectives.CalibratedLikelihood(*arrays, sizes)

    def _judge(self, by_auc: bool, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if not self.has_labels_apart:
            probabilities, labels = probabilities[:, 0], labels[:, 0]
        scoring, metrics = self.task.scoring, self.task.metrics
        scores = scoring.score(scoring.baseline(np.log(probabilities)), labels)
        rows = {"label": labels, **{name: np.asarray(column) for name, column in scores.items()}}
        if not (by_auc and isinstance(metrics, MetricsWithAuc)):
            return metrics.per_image_score(rows)
        terms = mean_terms(metrics.class_auc_terms(rows))
        return np.full(len(labels), 0.5) if terms is None else terms

    def score(self, recipes: Iterable[Recipe]) -> tuple[dict[Recipe, Rows], np.ndarray]:
        """Each recipe's rows, as `leaders` lists them; and scores in each view, [views, images]."""
        tasks = {recipe: self.task_with(**recipe.options) for recipe in recipes}

        def step(block: Any, label: Any) -> tuple[list[Columns], Any]:
            xp, rank = library_of(block), len(block.shape)
            values = xp.transpose(block, [1, 0, *range(2, rank)])
            scores = []
            for recipe, task in tasks.items():
                weights = np.array(recipe.weights)[recipe.used] / sum(recipe.weights)
                weights = weights.reshape(-1, *[1] * (rank - 1)).astype(np.float32)
                used = values if all(recipe.weights) else xp.gather(values, recipe.used)
                scores.append(task.scoring.score(task.scoring.merge(used, weights), label))
            scoring = self.task.scoring
            if self.has_labels_apart:  # F1 needs all images, so these are the views' answers.
                return scores, scoring.score(scoring.baseline(values), None)["prediction"]
            return scores, scoring.score_each_view(values, label)

        is_large = self.saved.values.size > _COMPILED_VALUES
        run = tf.function(step, jit_compile=True, autograph=False) if is_large else step
        by_recipe: list[list[Rows]] = [[] for _ in tasks]
        by_view = []
        for rows, block in self.blocks():
            found, alone = run(block, self.labels[rows])
            # Copies, as a column may be a view of something far larger.
            for parts, own in zip(by_recipe, found, strict=True):
                parts.append({name: np.array(column) for name, column in own.items()})
            by_view.append(np.array(alone))
        scores = [
            {k: np.concatenate([p[k] for p in parts]) for k in parts[0]} for parts in by_recipe
        ]
        each_view = np.concatenate(by_view, 1)
        shared = {"index": self.saved.index, "label": self.labels}
        shared |= {} if self.units is None else {"unit": self.units}
        if self.has_labels_apart:
            terms = self.task.metrics.per_image_score
            each_view = np.stack([terms(shared | {"prediction": own}) for own in each_view])

        def rows_of(recipe: Recipe, own: Rows) -> Rows:
            images = Scores(shared, (ModelScores(own, {}, {}),))
            return (pooling.pooled(tasks[recipe], images) if self.pools_units else images).tta(0)

        return {r: rows_of(r, own) for r, own in zip(tasks, scores, strict=True)}, each_view


def open_pool(saved: ViewOutputs, search: SearchOptions) -> Pool:
    header, folder, run = saved.header, saved.folder, saved.run["options"]
    own = {"task": header["task"], "class_names": header["class_names"]}
    dropped = ["merge", "set_threshold", "probabilities"]
    # The user's threshold would mean something else at another temperature.
    if search.target or run.get("threshold") is None:
        dropped += ["threshold", "temperature"]
    options = TaskOptions.of(run | own | dict.fromkeys(dropped))
    search.check(options)
    if isinstance(options, ClassificationOptions) and (search.target or run.get("pool_units")):
        options = dataclasses.replace(options, probabilities=True)
    if search.target and (classes := saved.values.shape[-1]) != 2:
        raise InputError(
            f"--target_{search.target[0]} needs two classes or --task=multilabel, and {folder} "
            f"has {classes} classes. For a promise about many classes, use --coverage."
        )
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
