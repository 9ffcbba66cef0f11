"""Scores maps that are too large to hold for all views: the model gets one view at a time."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpipe.data.feed import Batch
from tfpipe.data.source import Source
from tfpipe.engine.devices import Devices
from tfpipe.engine.pipeline import Pipeline
from tfpipe.engine.scorer import Probed, Scorer, check_sound
from tfpipe.engine.stages import ALL_VIEWS
from tfpipe.engine.step import Step, StepResult, leading_place
from tfpipe.host import cores
from tfpipe.store.scores import ModelScores, Scores
from tfpipe.tasks import maps
from tfpipe.tasks.large_maps import MapMerger, MedianMerger
from tfpipe.views.steps import IDENTITY

MOST_MAP_VALUES = 2**24  # Of all the views of a step on the host.

# From a finished map, and whether it is the baseline, to what is kept of it.
Keep = Callable[[np.ndarray, bool], Any]


def goes_by_view(pipeline: Pipeline) -> bool:
    values = pipeline.map_values * len(pipeline.policy.views) * len(pipeline.models)
    return pipeline.has_maps and values > MOST_MAP_VALUES


class _Merged(NamedTuple):
    """One model's views of one image."""

    total: Any  # As the merger holds it.
    baseline: Any
    grids: list[Any]
    sound: bool


class MapScorer(Scorer):
    """Its batches have one image."""

    def __init__(self, step: Step, devices: Devices) -> None:
        super().__init__(step, devices, 1)
        self._pipeline, self._scoring = step.pipeline, step.pipeline.task.scoring
        self._canvas = step.pipeline.models[0].canvas.frame.canvas
        kind = MedianMerger if self._scoring.options.merge == "median" else MapMerger
        self._merger = kind(self._scoring, self._canvas, max(1, cores() // devices.streams))
        self._prepared = tf.function(self._prepare, autograph=False)

    def _score(self, source: Source, batches: Iterator[Batch]) -> Iterator[Scores]:
        pipeline = self._pipeline

        def on_host(shared: Batch, merged: np.ndarray, is_baseline: bool) -> Batch:
            with_file = pipeline.has_image_files and not is_baseline
            return self._scoring.on_host(self._columns(merged), shared, source, with_file=with_file)

        for batch in batches:
            shared: Batch = {name: batch[name] for name in ("index", "label") if name in batch}
            result = self._by_view(batch, functools.partial(on_host, shared))
            check_sound(source, batch, result.sound)
            for tta, scores in zip(result.merged, result.models, strict=True):
                scores.bulky.update({"file": tta.pop("file")} if pipeline.has_image_files else {})
                scores.tta.update(tta)
            passes = np.array([len(pipeline.policy.views) * len(pipeline.models)], np.int32)
            yield Scores({"index": batch["index"], "passes": passes}, result.models)

    def whole_result(self, source: Source, batch: Batch) -> StepResult:
        result = self._by_view(batch, lambda merged, _: merged)
        check_sound(source, batch, result.sound)
        result.models[-1].tta.update(self._columns(result.merged[-1]))
        return result

    def _probe(self, batch: Batch) -> Probed:
        """Of maps, `raw` is asked for with the leading view, and `merged` with all views."""
        if np.all(batch["wanted"] == ALL_VIEWS):
            result = self._by_view(batch, lambda merged, _: maps.thinned(merged).copy())
            return Probed(result.sound, result.merged, ())
        sound, raws = True, []
        for number, (images, _, _) in enumerate(self._prepared(_pixels(batch))):
            raws.append(list[np.ndarray]())
            for views, stacked in zip(self.step.groups[number], images, strict=True):
                outputs = self.step.forwards[number](np.asarray(stacked)[[leading_place(views)]])
                sound &= self._is_sound(outputs, number)
                raws[-1].append(maps.sampled(outputs.reshape(1, 1, -1)).copy())
        return Probed(np.array([sound]), (), raws)

    def _prepare(self, batch: Batch) -> list[Any]:
        """For each model: its inputs, and its views' positions and weights."""
        found, policy = [], self._pipeline.policy
        for model, images in zip(self._pipeline.models, self.step.views(batch), strict=True):
            places = (self.step.placement(batch, model, [view]) for view in policy.views)
            sources = (maps.sources(next(one), window, self._canvas) for one, window in places)
            positions, covered = map(tf.stack, zip(*sources, strict=True))
            weights = tf.reshape(covered, [len(policy.views), -1, 1])
            weights *= tf.reshape(policy.weights, [-1, 1, 1])
            found.append((images, positions, weights / tf.reduce_sum(weights, 0)))
        return found

    def _by_view(self, batch: Batch, keep: Keep) -> StepResult:
        """`merged` and each `baseline` are as `keep` gives them."""
        merger, prepared = self._merger, self._prepared(_pixels(batch))
        everyone = merger.blank() if self._pipeline.has_ensemble else None
        alone = merger.blank() if everyone is not None and self._pipeline.has_baseline else None
        sound, merged, models, grids = True, [], [], list[Any]()
        for number, own in enumerate(prepared):
            one = self._of_model(number, own, keep, alone)
            if everyone is not None:
                merger.add_model(everyone, one.total, len(prepared))
            merged.append(keep(merger.finish(one.total), False))
            models.append(ModelScores(self._doubt(one.grids), one.baseline, {}))
            sound, grids = sound and one.sound, grids + one.grids
            del one
        if everyone is not None:
            merged.append(keep(merger.finish(everyone), False))
            baseline = {} if alone is None else keep(merger.finish(alone), True)
            models.append(ModelScores(self._doubt(grids), baseline, {}))
        return StepResult(np.array([sound]), tuple(merged), tuple(models), (), ())

    def _of_model(self, number: int, prepared: Any, keep: Keep, alone: Any) -> _Merged:
        """Its identity view also goes into `alone`, the total of an ensemble's baseline."""
        pipeline, merger = self._pipeline, self._merger
        images, positions, weights = tf.nest.map_structure(np.asarray, prepared)
        kind = pipeline.models[number].outputs or "logits"
        inputs = {
            view: image
            for views, stacked in zip(self.step.groups[number], images, strict=True)
            for view, image in zip(views, stacked, strict=True)
        }
        total: Any = None
        sound, baseline, grids = True, {}, []
        # The baseline comes first, so that it is gone before there is a total.
        for at, view in sorted(enumerate(pipeline.policy.views), key=lambda v: v[1] != IDENTITY):
            outputs = self.step.forwards[number](inputs[view][None])[0]
            sound &= self._is_sound(outputs, number)
            seen = merger.view(outputs, kind, inputs[view].shape[:2], positions[at])
            if view == IDENTITY and pipeline.has_baseline and total is None:
                baseline = keep(merger.baseline(seen), True)
                if alone is not None:
                    merger.add(alone, seen, np.full_like(weights[:1], 1 / len(pipeline.models)), 0)
            total = merger.blank() if total is None else total
            merger.add(total, seen, weights, at)
            grids += [] if pipeline.is_labelled else [merger.on_a_grid(seen, weights[at])]
            del outputs, seen
        return _Merged(total, baseline, grids, sound)

    def _is_sound(self, outputs: np.ndarray, number: int) -> bool:
        extremes = tf.constant([[outputs.min(), outputs.max()]])
        return bool(self.step.is_sound(extremes, self._pipeline.models[number], tf.zeros(1))[0])

    def _columns(self, merged: np.ndarray) -> Batch:
        """A map's scores need only each pixel's highest probability, and the map is not copied."""
        scores = self._scoring.score(merged.max(-1, keepdims=True), None)
        columns = {name: np.asarray(one) for name, one in scores.items()}
        return columns | dict.fromkeys(self._scoring.stays_on_device, merged)

    def _doubt(self, grids: list[Any]) -> Batch:
        """It needs all views at once, so it is measured on a grid of pixels."""
        if not grids:
            return {}
        values, weights = map(tf.stack, zip(*grids, strict=True))
        found = self._scoring.disagreement(values, weights / tf.reduce_sum(weights, 0))
        return {"disagreement": found.numpy()}


def _pixels(batch: Batch) -> Batch:
    return {name: batch[name] for name in ("index", "inputs")}
