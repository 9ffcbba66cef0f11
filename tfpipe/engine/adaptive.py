"""Adaptive views: one view at a time, until the rule of `stopping` says that no class would change.

Unsettled images wait on the host until they fill a batch for their next view, so every step has
the same shapes. Several models, and their ensemble, stop together.
"""

import functools
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpipe.data.feed import Batch
from tfpipe.data.source import Source
from tfpipe.engine.devices import Devices, fetched
from tfpipe.engine.recall import Recall
from tfpipe.engine.scorer import Probed, Scorer, check_sound
from tfpipe.engine.stages import ALL_VIEWS, Groups
from tfpipe.engine.step import Step
from tfpipe.engine.stopping import NOT_AUDITED, Rule, calibrated, running_order, sample_size
from tfpipe.errors import InputError
from tfpipe.store.run_folder import Note
from tfpipe.store.scores import ModelScores, Scores, concatenate, take
from tfpipe.tasks.merge import TINY

# An image's state that no step needs.
_WAITING = ("needs_one_view", "answered", "scores", "leads", "passes")


class _Stage(NamedTuple):
    """What one more view gives. An ensemble comes after its models."""

    sound: Any
    logs: Any  # Its log-probabilities: [images, models, classes].
    total: Any  # The weighted sum of the views' probabilities so far, likewise.
    lead: Any  # The least log(p1 / p2) of any model or the ensemble.
    models: tuple[ModelScores, ...]
    leads: Any  # As in `StepResult`.
    raw: Any


class AdaptiveScorer(Scorer):
    has_models_apart = False

    def __init__(self, step: Step, devices: Devices, size: int, audited: np.ndarray) -> None:
        """`audited` is from `audit_sample`."""
        if any(len(groups) > 1 for groups in step.groups):
            raise InputError("--adaptive needs views of one input size.")
        for name in ("threshold", "set_threshold"):
            if getattr(step.pipeline.task.options, name) is not None:
                raise InputError(
                    f"--adaptive keeps only the top class, so it cannot take --{name}."
                )
        policy = step.pipeline.policy
        order = running_order(policy.weights, policy.identity)
        self._order = [policy.views[at] for at in order]
        self.rule = Rule(np.array(policy.weights, np.float32)[order])  # Twins share it.
        self._audited = audited
        self._update = tf.function(self._updated, jit_compile=step.scores_with_xla, autograph=False)
        super().__init__(step, devices, size)

    def _views(self, batch: Batch) -> list[list[tf.Tensor]]:
        viewer = functools.cache(
            functools.partial(self.step.viewer.at, batch["stage"][:1], batch, tuple(self._order))
        )
        return [[viewer(one.canvas, one.normalization)] for one in self.step.pipeline.models]

    def _finish(self, batch: Batch, outputs: list[list[tf.Tensor]]) -> _Stage:
        rest = {name: batch[name] for name in batch if name != "inputs"}
        return self._update([one for (one,) in outputs], rest)

    def _groups(self, batch: Batch) -> Groups:
        view = self._order[batch["stage"][0] if "stage" in batch else 0]
        return [[(view,)]] * len(self.step.pipeline.models)

    def _updated(self, outputs: list[tf.Tensor], batch: Batch) -> _Stage:
        step, stage, label = self.step, batch["stage"][0], batch.get("label")
        pipeline, scoring, weights = step.pipeline, step.pipeline.task.scoring, self.rule.weights
        pairs = list(zip(outputs, pipeline.models, strict=True))
        values = [scoring.activate(one, model.outputs or "logits") for one, model in pairs]
        total = batch["total"] + tf.gather(weights, stage) * scoring.alone(tf.stack(values, 1))
        means = self._with_ensemble(total / tf.gather(np.cumsum(weights), stage))
        first, second = tf.unstack(tf.math.log(tf.math.top_k(means, 2).values + TINY), axis=-1)
        models, leads = [], []
        for mean, baseline in zip(tf.unstack(means, axis=1), step.baselines(values), strict=True):
            tempered = scoring.merge(tf.math.log(mean + TINY)[None], 1.0)
            models.append(step.scores(tempered, baseline, label))
            leads.append(step.leads(mean, baseline, label))
        return _Stage(
            tf.reduce_all([step.is_sound(*pair, batch["index"]) for pair in pairs], 0),
            tf.stack(values, 1),
            total,
            tf.reduce_min(first - second, 1),
            tuple(models),
            tf.stack(leads, 1),
            tuple((step.raw(one, (), batch["index"]),) for one in outputs),
        )

    def _with_ensemble(self, means: Any) -> tf.Tensor:
        has_one = self.step.pipeline.has_ensemble
        return tf.concat([means, *[tf.reduce_mean(means, 1, keepdims=True)] * has_one], 1)

    def _score(self, source: Source, batches: Iterator[Batch]) -> Iterator[Scores]:
        waiting: list[list[Batch]] = [[] for _ in self._order]
        for batch in batches:
            waiting[0].append(self._begun(batch))
            yield from self._drain(source, waiting, self.batch_size)
        yield from self._drain(source, waiting, 1)

    def _begun(self, batch: Batch) -> Batch:
        """An image's state: what goes to the device, and what waits on the host."""
        count, pipeline = len(batch["index"]), self.step.pipeline
        wanted = batch.get("wanted", np.full((count, 1), ALL_VIEWS))
        return {name: batch[name] for name in batch if name != "wanted"} | {
            "needs_one_view": (wanted != ALL_VIEWS).all(1),  # For its baseline's recheck.
            "total": np.zeros((count, len(pipeline.models), pipeline.task.outputs), np.float32),
            "answered": np.zeros(count, bool),
            "scores": (),
            "leads": np.full((count, len(pipeline.names), 2), np.inf),
            "passes": np.zeros(count, np.int32),
        }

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
                    names = ("index", "label", "passes", *["leads"] * self.is_tentative)
                    shared = {name: state[name] for name in names if name in state}
                    yield take(Scores(shared, state["scores"]), finished)

    def _pass(self, state: Batch, stage: int) -> tuple[_Stage, np.ndarray]:
        batch = {key: value for key, value in state.items() if key not in _WAITING}
        return self._run(batch | {"stage": np.full(self.batch_size, stage, np.int32)})

    def _advance(self, source: Source, state: Batch, stage: int) -> tuple[Batch, np.ndarray]:
        """An audited image keeps its early answer, and goes on through all views."""
        found, passes = self._pass(state, stage)
        models = tuple(one._replace(baseline={}) if stage else one for one in found.models)
        found = fetched(found._replace(raw=(), logs=(), models=models))
        if not self.is_tentative:
            check_sound(source, state, found.sound)
        audited, bar = self._audited[state["index"] % len(self._audited)], self.rule.bar(stage)
        scores = []
        for number, now in enumerate(found.models):
            before = state["scores"][number] if stage else now
            tta = {**now.tta, "views": np.full(len(audited), stage + 1, np.int16)}
            for name, column in tta.items() if stage else ():
                was_answered = state["answered"].reshape(-1, *[1] * (column.ndim - 1))
                tta[name] = np.where(was_answered, before.tta[name], column)
            tta["all_views_prediction"] = np.where(audited, now.tta["prediction"], NOT_AUDITED)
            scores.append(before._replace(tta=tta))
        answered = state["answered"] | ~(found.lead <= bar)
        changed = {
            "total": found.total,
            "answered": answered,
            "scores": tuple(scores),
            "leads": _leads(state, found, answered, stage),
            "passes": state["passes"] + passes,
        }
        is_finished = answered & (~audited | (stage == len(self._order) - 1))
        return state | changed, is_finished | state["needs_one_view"]

    def _probe(self, batch: Batch) -> Probed:
        """Of the first view."""
        found = fetched(self._pass(self._begun(batch), 0)[0])
        merged = np.asarray(self._with_ensemble(found.total / self.rule.weights[0]))
        return Probed(found.sound, tuple(merged.swapaxes(0, 1)), found.raw)

    def all_views(self, batches: Iterator[Batch]) -> np.ndarray:
        """The finite log-probabilities, [images, views, models, classes], in source order."""

        def of(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
            state, stages = self._begun(batch), range(len(self._order))
            logs = [self._pass(state, stage)[0].logs.numpy() for stage in stages]
            return batch["index"], np.stack(logs, 1)

        with ThreadPoolExecutor(self.devices.streams) as pool:
            index, logs = concatenate(list(pool.map(of, batches)))
        logs = logs[np.argsort(index)]
        return np.asarray(logs[np.isfinite(logs).all((1, 2, 3))])


def calibrate(scorer: Any, recall: Recall, agreement: float, note: Note) -> float | None:
    """The rule's strictness, from all views of a sample. None to run them all."""
    plan, count, size = recall.plan, sample_size(agreement), scorer.batch_size
    if len(plan.indices) <= 2 * count and not plan.source.is_stream:
        note(f"All views run, as calibrating --adaptive would take {count} of the images.")
        return None
    batches = recall.batches(plan.sample(count, plan.pipeline.seed), size)
    if plan.source.is_stream:
        batches = itertools.islice(batches, -(-count // size))
    logs, strictness = scorer.all_views(batches)[:count], None
    if len(logs) >= count / 2:
        weights, has_ensemble = scorer.rule.weights, plan.pipeline.has_ensemble
        strictness = calibrated(logs, weights, agreement, has_ensemble=has_ensemble)
    if strictness is None:
        note(f"All views run, as a rule that keeps {agreement:.1%} of the answers saves little.")
    return strictness


def _leads(state: Batch, found: _Stage, answered: np.ndarray, stage: int) -> np.ndarray:
    """Of each answer and the baseline. A close choice to stop is as good either way."""
    leads, is_new = state["leads"].copy(), answered & ~state["answered"]
    if not stage:
        leads[..., 1] = found.leads[..., 1]
    leads[is_new, :, 0] = np.minimum(leads, found.leads)[is_new, :, 0]
    leads[~found.sound] = -1
    return np.asarray(leads)
