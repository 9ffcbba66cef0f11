"""Adaptive views: one view at a time, until more would not change an image's class.

After k of V views, an image is settled once log(p1 / p2) of its running mean exceeds
3.5 sqrt((V - k) / (k (V - 1))), the shape of a finite sample's standard error. Unsettled images
wait on the host until they fill a batch for their next view, so every step has the same shapes.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpipe.data.feed import Batch
from tfpipe.data.source import Source
from tfpipe.engine.devices import Devices, fetched
from tfpipe.engine.scorer import Probed, Scorer, check_sound
from tfpipe.engine.step import Step
from tfpipe.errors import InputError
from tfpipe.store.scores import ModelScores, Scores, concatenate, take
from tfpipe.tasks import statistics
from tfpipe.tasks.merge import TINY
from tfpipe.tasks.task import Rows
from tfpipe.views.steps import IDENTITY

_STRICTNESS = 3.5
_NOT_AUDITED = -1
_ON_THE_HOST = ("answered", "scores", "leads")


class _Stage(NamedTuple):
    """What one more view gives."""

    sound: Any
    total: Any  # The weighted sum of the views' probabilities so far.
    settled: Any
    tta: dict[str, Any]
    baseline: dict[str, Any]
    leads: Any  # Of the answer so far, of the baseline, and of the choice to go on.
    raw: Any


class AdaptiveScorer(Scorer):
    scores_one_view = False

    def __init__(self, step: Step, devices: Devices, size: int, audited: np.ndarray) -> None:
        """`audited` is from `audit_sample`."""
        policy = step.pipeline.policy
        self._model = step.pipeline.models[0]
        if len({view.input_size(self._model.canvas.input_size) for view in policy.views}) > 1:
            raise InputError("--adaptive needs views of one input size.")
        # Identity goes first, so that every image has its baseline; then the heaviest.
        order = sorted(
            zip(policy.views, policy.weights, strict=True), key=lambda p: (p[0] != IDENTITY, -p[1])
        )
        self._order = [view for view, _ in order]
        self._weights = np.array([weight for _, weight in order], np.float32)
        self._audited = audited
        self._update = tf.function(self._updated, jit_compile=True, autograph=False)
        super().__init__(step, devices, size)

    def _views(self, batch: Batch) -> list[list[tf.Tensor]]:
        model = self._model
        branches = [
            lambda view=view: self.step.viewer(batch, (view,), model.canvas, model.normalization)
            for view in self._order
        ]
        return [[tf.switch_case(batch["stage"][0], branches)]]

    def _finish(self, batch: Batch, outputs: list[list[tf.Tensor]]) -> _Stage:
        return self._update(
            outputs[0][0], {name: batch[name] for name in batch if name != "inputs"}
        )

    def _leading(self) -> list[list[int]]:
        return [[0]]

    def _updated(self, outputs: tf.Tensor, batch: Batch) -> _Stage:
        pipeline, stage, label = self.step.pipeline, batch["stage"][0], batch.get("label")
        scoring = pipeline.task.scoring
        values = scoring.activate(outputs, self._model.outputs or "logits")
        total = batch["total"] + tf.gather(self._weights, stage) * scoring.alone(values)
        mean = total / tf.gather(np.cumsum(self._weights), stage)
        first, second = tf.unstack(tf.math.top_k(mean, 2).values, axis=1)
        bar = tf.gather(self._bars(), stage)
        leads = [
            scoring.lead(mean, label),
            self.step.baseline_lead(values, label, pipeline.has_baseline),
            # A wrong stop seldom changes the answer, so half the margin is enough.
            2 * tf.abs(tf.math.log(first) - tf.math.log(second * bar)),
        ]
        return _Stage(
            self.step.is_sound(outputs, self._model, batch["index"]),
            total,
            first > second * bar,
            scoring.score(scoring.merge(tf.math.log(mean + TINY)[None], 1.0), label),
            scoring.score(scoring.baseline(values), label) if pipeline.has_baseline else {},
            tf.stack(leads, -1),
            self.step.raw(outputs, 0, batch["index"]),
        )

    def _bars(self) -> list[float]:
        """The ratio p1 / p2 that settles an image after each view; k / V is the weight so far."""
        count = len(self._order)
        seen = np.cumsum(self._weights, dtype=np.float64)[:-1]
        return [
            *(math.exp(_STRICTNESS * math.sqrt(max(1 - s, 0) / s / (count - 1))) for s in seen),
            0.0,
        ]

    def _score(self, source: Source, batches: Iterator[Batch]) -> Iterator[Scores]:
        waiting: list[list[Batch]] = [[] for _ in self._order]
        for batch in batches:
            waiting[0].append(self._begun(batch))
            yield from self._drain(source, waiting, self.batch_size)
        yield from self._drain(source, waiting, 1)

    def _begun(self, batch: Batch) -> Batch:
        """An image's state: what goes to the device, and what waits on the host."""
        count = len(batch["index"])
        total = np.zeros((count, self.step.pipeline.task.outputs), np.float32)
        waiting = {"answered": np.zeros(count, bool), "scores": {}, "leads": np.zeros((count, 2))}
        return (
            {name: batch[name] for name in batch if name != "wanted"} | {"total": total} | waiting
        )

    def _drain(self, source: Source, waiting: list[list[Batch]], least: int) -> Iterator[Scores]:
        for stage, queue in enumerate(waiting):
            while sum(len(batch["index"]) for batch in queue) >= least:
                everything = queue[0] if len(queue) == 1 else concatenate(queue)
                queue.clear()
                if len(everything["index"]) > self.batch_size:
                    queue.append(take(everything, slice(self.batch_size, None)))
                    everything = take(everything, slice(self.batch_size))
                state, finished = self._advance(source, everything, stage)
                if not finished.all():
                    waiting[stage + 1].append(take(state, ~finished))
                if finished.any():
                    shared: Batch = {
                        name: state[name] for name in ("index", "label") if name in state
                    }
                    shared |= {"leads": state["leads"][:, None]} if self.is_tentative else {}
                    yield take(
                        Scores(shared, (ModelScores(**state["scores"], bulky={}),)), finished
                    )

    def _pass(self, state: Batch, stage: int) -> Any:
        batch = {key: value for key, value in state.items() if key not in _ON_THE_HOST}
        batch["stage"] = np.full(self.batch_size, stage, np.int32)
        return self._run(batch)

    def _advance(self, source: Source, state: Batch, stage: int) -> tuple[Batch, np.ndarray]:
        """An audited image keeps its early answer, and goes on through all views."""
        found = self._pass(state, stage)._replace(raw=())
        found = fetched(found._replace(baseline={}) if stage else found)
        if not self.is_tentative:
            check_sound(source, state, found.sound)
        is_last = stage == len(self._order) - 1
        audited = self._audited[state["index"] % len(self._audited)]
        tta = {**found.tta, "views": np.full(len(audited), stage + 1, np.int16)}
        for name, column in tta.items() if stage else ():
            answered = state["answered"].reshape(-1, *[1] * (column.ndim - 1))
            tta[name] = np.where(answered, state["scores"]["tta"][name], column)
        tta["all_views_prediction"] = np.where(audited, found.tta["prediction"], _NOT_AUDITED)
        scores = {"baseline": found.baseline, **state["scores"], "tta": tta}
        answered = state["answered"] | found.settled | is_last
        finished = answered & (is_last | ~audited)
        leads = (
            state["leads"].copy() if stage else np.maximum(found.leads[:, :2], [np.inf, -np.inf])
        )
        answer, _, stop = found.leads.T
        now = np.minimum(stop, np.where(answered, answer, np.inf))
        leads[:, 0] = np.minimum(leads[:, 0], np.where(state["answered"], np.inf, now))
        leads[~found.sound] = -1
        changed = {"total": found.total, "answered": answered, "scores": scores, "leads": leads}
        return state | changed, finished

    def _probe(self, batch: Batch) -> Probed:
        """Of the first view."""
        found = fetched(self._pass(self._begun(batch), 0))
        return Probed(found.sound, (found.total / self._weights[0],), ((found.raw,),))


def audit_sample(images: int, share: float, seed: int) -> np.ndarray:
    """Whether each index is audited. A stream has no count of images, so its draws repeat."""
    return np.random.default_rng(seed).random(max(images, 2**16)) < share


def audit(rows: Rows, views: int) -> dict[str, Any]:
    audited = rows["all_views_prediction"] != _NOT_AUDITED
    count = int(audited.sum())
    differing = int((rows["all_views_prediction"] != rows["prediction"])[audited].sum())
    return {
        "mean_views_without_audit": float(rows["views"].mean()),
        "mean_views": float(np.where(audited, views, rows["views"]).mean()),
        "audited": count,
        "disagreed": differing,
        "disagreement": differing / count if count else None,
        "interval": statistics.share_interval(differing, count) if count else None,
    }
