"""The step: views, model, merge and score, from a batch of canvases to each image's scores."""

import copy
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfpipe.data.feed import Batch
from tfpipe.engine.pipeline import Pipeline
from tfpipe.engine.prepared_model import PreparedModel, input_for
from tfpipe.engine.viewer import Viewer, by_size
from tfpipe.models.graph import traced_by_shape
from tfpipe.models.runtime import Forward, Runtime
from tfpipe.store.scores import ModelScores
from tfpipe.tasks import maps
from tfpipe.views import geometry, render
from tfpipe.views.draws import Draws
from tfpipe.views.geometry import Matrix, Size
from tfpipe.views.steps import IDENTITY, View

# Of one model, or the ensemble: the merged views, their scores, and the baseline or None.
_Answer = tuple[Any, ModelScores, Any]


class StepResult(NamedTuple):
    """Every tensor has one row an image. An ensemble comes after its models.

    Views that are not merged have no `leads`. Their `merged` and their scores, which are bulky,
    are [images, views, ...].
    """

    sound: Any  # Whether the image's outputs can be scored.
    merged: tuple[Any, ...]
    models: tuple[ModelScores, ...]
    # How far the merge's and the baseline's decisions are from changing: [images, models, 2].
    leads: Any
    # Each model's own outputs for each input size, [images, views, values], the leading view first.
    raw: tuple[Any, ...]


class Step:
    """With `jit`, XLA compiles what comes before and after the models, and fuses its many small
    operations. The models are left to the caller's choice: on a CPU, oneDNN is faster for them.
    """

    def __init__(self, pipeline: Pipeline, forwards: Sequence[Forward], *, jit: bool) -> None:
        self.pipeline = pipeline
        self.viewer = Viewer(pipeline.inputs, pipeline.seed, jit=jit)
        self.forwards = forwards
        self._policy = pipeline.policy
        self._scoring = pipeline.task.scoring
        self.scores_with_xla = jit
        self._score = tf.function(self._result, jit_compile=jit, autograph=False)
        self.groups = [by_size(self._policy.views, m.canvas.input_size) for m in pipeline.models]

    def score_without_xla(self) -> None:
        self.scores_with_xla = False
        self._score = tf.function(self._result, autograph=False)

    def with_models(self, forwards: Sequence[Forward]) -> "Step":
        """Shares what is compiled already."""
        twin = copy.copy(self)
        twin.forwards = forwards
        return twin

    def __call__(self, batch: Batch) -> StepResult:
        return self.score(batch, self.outputs(batch))

    def score(self, batch: Batch, outputs: list[list[tf.Tensor]]) -> StepResult:
        return self._score({name: batch[name] for name in batch if name != "inputs"}, outputs)

    def _result(self, batch: Batch, everyones_outputs: list[list[tf.Tensor]]) -> StepResult:
        label, scoring = batch.get("label"), self._scoring
        pairs = list(zip(self.pipeline.models, everyones_outputs, strict=True))
        sound = [self.is_sound(one, model, batch["index"]) for model, own in pairs for one in own]
        weighted = [self.values(batch, *pair) for pair in pairs]
        answers = self._merged if self._policy.is_merged else self._each_alone
        merged, models, baselines = zip(*answers(weighted, label), strict=True)
        leads = ()
        if self._policy.is_merged and scoring.has_decisions:
            leads = tf.stack(
                [self.leads(*two, label) for two in zip(merged, baselines, strict=True)], 1
            )
        raw = tuple(
            tuple(self.raw(*one, batch["index"]) for one in zip(*pair, strict=True))
            for pair in zip(everyones_outputs, self.groups, strict=True)
        )
        return StepResult(tf.reduce_all(sound, 0), merged, models, leads, raw)

    def _merged(self, weighted: list[tuple[Any, Any]], label: Any) -> Iterator[_Answer]:
        pipeline, scoring, count = self.pipeline, self._scoring, len(weighted)
        baselines = self.baselines([values[self._policy.identity or 0] for values, _ in weighted])
        if pipeline.has_ensemble:
            values, weights = (tf.concat(parts, 0) for parts in zip(*weighted, strict=True))
            weighted = [*weighted, (values, weights / count)]
        for number, (values, weights) in enumerate(weighted):
            merged = scoring.merge(values, weights)
            scores = self.scores(merged, baselines[number], label)
            if pipeline.measures_doubt or not pipeline.is_labelled:
                scores.tta["disagreement"] = scoring.disagreement(values, weights)
            if pipeline.measures_doubt:
                scores.tta["entropy"] = -tf.reduce_sum(tf.math.xlogy(merged, merged), -1)
            if number < count:
                self._add_each_view(scores, values, label)
            yield merged, scores, baselines[number]

    def _add_each_view(self, scores: ModelScores, values: tf.Tensor, label: Any) -> None:
        if label is not None and (each := self._scoring.score_each_view(values, label)) is not None:
            scores.tta["each_view"] = _by_image(each)
        if self.pipeline.keeps_outputs:
            scores.bulky["outputs"] = _by_image(values)

    def _each_alone(self, weighted: list[tuple[Any, Any]], label: Any) -> Iterator[_Answer]:
        """Each view of an image is scored as an image is."""
        scoring, count = self._scoring, len(self._policy.views)
        rows = [tf.reshape(one, [-1, *one.shape[2:]]) for one, _ in weighted]
        labels = tf.tile(label, [count] + [1] * (label.shape.rank - 1))

        def by_image(column: tf.Tensor) -> tf.Tensor:
            return _by_image(tf.reshape(column, [count, -1, *column.shape[1:]]))

        for answer in self._of_one_view(rows):
            scores = tf.nest.map_structure(by_image, scoring.score(answer, labels))
            yield by_image(answer), ModelScores({}, {}, scores), None

    def _of_one_view(self, everyones_values: list[tf.Tensor]) -> list[tf.Tensor]:
        """Each model's answer from one view, and then their ensemble's."""
        answers, count = list(map(self._scoring.baseline, everyones_values)), len(everyones_values)
        if self.pipeline.has_ensemble:
            weights = tf.fill([count] + [1] * everyones_values[0].shape.rank, 1 / count)
            answers.append(self._scoring.merge(tf.stack(everyones_values), weights))
        return answers

    def baselines(self, of_identity: list[tf.Tensor]) -> list[Any]:
        """For each model and their ensemble. They are None where the run has no baseline."""
        if self.pipeline.has_baseline:
            return self._of_one_view(of_identity)
        return [None] * len(self.pipeline.names)

    def scores(self, merged: tf.Tensor, baseline: Any, label: Any) -> ModelScores:
        alone = {} if baseline is None else self._scoring.score(baseline, label)
        return ModelScores(self._scoring.score(merged, label), alone, {})

    def leads(self, merged: tf.Tensor, baseline: Any, label: Any) -> tf.Tensor:
        """The baseline's is in the units of one view's values, whatever the temperature."""
        scoring = self._scoring
        lead = scoring.lead(merged, label)
        if baseline is None:
            return tf.stack([lead, tf.fill(tf.shape(lead), float("inf"))], -1)
        return tf.stack([lead, scoring.lead(baseline, label) * scoring.options.temperature], -1)

    def raw(self, outputs: tf.Tensor, views: Sequence[View], index: tf.Tensor) -> tf.Tensor:
        leading = leading_place(views)
        rows = tf.reshape(outputs, [-1, tf.size(index), math.prod(outputs.shape[1:])])
        if not self._scoring.has_decisions:  # A mask's are too many to keep.
            rows = maps.sampled(rows)
        return _by_image(tf.concat([rows[leading:], rows[:leading]], 0))

    def outputs(self, batch: Batch) -> list[list[tf.Tensor]]:
        """Each model's own outputs, [views * images, ...], for each input size."""
        return self.applied(self.views(batch))

    def views(self, batch: Batch) -> list[list[tf.Tensor]]:
        """Each model's inputs. Models that preprocess alike share them."""
        viewer = functools.cache(functools.partial(self.viewer, batch))
        return [
            [viewer(views, model.canvas, model.normalization) for views in groups]
            for model, groups in zip(self.pipeline.models, self.groups, strict=True)
        ]

    def applied(self, views: list[list[tf.Tensor]]) -> list[list[tf.Tensor]]:
        return [list(map(*pair)) for pair in zip(self.forwards, views, strict=True)]

    def values(
        self, batch: Batch, model: PreparedModel, outputs: list[tf.Tensor]
    ) -> tuple[Any, Any]:
        """The views' values and weights, each [views, images, ...], in the policy's order."""
        groups = by_size(self._policy.views, model.canvas.input_size)
        aligned = [self._aligned(batch, model, *pair) for pair in zip(groups, outputs, strict=True)]
        places = {view: at for at, view in enumerate(view for own in groups for view in own)}

        def in_order(parts: list[tf.Tensor]) -> tf.Tensor:
            order = [places[view] for view in self._policy.views]
            return parts[0] if len(parts) == 1 else tf.gather(tf.concat(parts, 0), order)

        values = in_order([values for values, _ in aligned])
        weights = tf.reshape(self._policy.weights, [-1] + [1] * (values.shape.rank - 1))
        if aligned[0][1] is not None:
            weights *= in_order([covered for _, covered in aligned])
            weights /= tf.reduce_sum(weights, 0)
        return values, weights

    def _aligned(
        self, batch: Batch, model: PreparedModel, views: tuple[View, ...], outputs: tf.Tensor
    ) -> tuple[Any, Any]:
        values = self._scoring.activate(outputs, model.outputs or "logits")
        values = tf.reshape(values, [len(views), -1, *values.shape[1:]])
        canvas = self.pipeline.models[0].canvas.frame.canvas
        return self._scoring.align(values, *self.placement(batch, model, views), canvas)

    def placement(
        self, batch: Batch, model: PreparedModel, views: Sequence[View]
    ) -> tuple[Iterator[Matrix], Size]:
        """From the pixels of views of one size to the first model's canvas, and that size."""
        draws = Draws(self.pipeline.seed, batch["index"])
        frame = input_for(views[0], model.canvas).canvas.frame
        rescaling = geometry.rescaling(self.pipeline.models[0].canvas.frame.canvas, frame.canvas)
        matrices = (
            geometry.product(rescaling, render.whole_matrix(view.placed(), frame, draws))
            for view in views
        )
        return matrices, frame.window

    def is_sound(self, outputs: tf.Tensor, model: PreparedModel, index: tf.Tensor) -> tf.Tensor:
        """Whether each image's outputs are finite, and in range if they are probabilities."""
        sound = tf.math.is_finite(outputs)
        if model.outputs == "probabilities":
            sound &= tf.abs(outputs - 0.5) <= 0.51
        each = tf.reduce_all(sound, list(range(1, outputs.shape.rank)))
        return tf.reduce_all(tf.reshape(each, [-1, tf.size(index)]), 0)


def _by_image(by_view: tf.Tensor) -> tf.Tensor:
    return tf.transpose(by_view, [1, 0, *range(2, by_view.shape.rank)])


def leading_place(views: Sequence[View]) -> int:
    return views.index(IDENTITY) if IDENTITY in views else 0


def plain_step(pipeline: Pipeline, precision: str | None = None) -> Step:
    """With no XLA and no choice of device. It can be traced if all its models join the graph."""
    return Step(pipeline, [on_tensors(m.runtime, precision) for m in pipeline.models], jit=False)


def on_tensors(runtime: Runtime, precision: str | None) -> Forward:
    # An export, which is rewritten, must hold its weights as constants.
    forward = runtime.forward(precision, None if precision else tf.constant)
    if runtime.joins_graph:
        return traced_by_shape(forward)
    return lambda images: tf.constant(forward(images.numpy()))
