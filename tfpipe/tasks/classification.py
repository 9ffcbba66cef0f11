"""One class an image. A model with one output is a sigmoid over two classes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tfpipe.data import labels
from tfpipe.data.source import Source
from tfpipe.errors import InputError
from tfpipe.lazy import tf
from tfpipe.tasks.arrays import library_of
from tfpipe.tasks.curves import rank_curves
from tfpipe.tasks.figures import Confusions, Curves, Figure, Series
from tfpipe.tasks.label_order import order_advice
from tfpipe.tasks.metrics.classification import (
    MOST_AUC_CLASSES,
    calibration,
    confusion_cells,
    without_threshold,
)
from tfpipe.tasks.prediction_sets import PredictionSets
from tfpipe.tasks.presentation import SUSPECTS, Presentation, Rankings, doubt, ranked
from tfpipe.tasks.samples import Samples
from tfpipe.tasks.scoring import Scoring, Tensors, lead_over
from tfpipe.tasks.task import Rows, Task
from tfpipe.views.policy import Policy

if TYPE_CHECKING:
    from tfpipe.data.canvas import Canvas

_MASKED = -1e4  # A log-probability whose exponential is zero, but whose mean is still finite.
_LEAST_PROBABILITY = float(np.finfo(np.float32).eps)  # Where scikit-learn's log loss clips.


class _Scoring(Scoring):
    def activate(self, outputs: tf.Tensor, kind: str) -> tf.Tensor:
        logs = super().activate(tf.reshape(outputs, [-1, max(outputs.shape[1:])]), kind)
        if self.task.present is None:
            return logs
        return tf.nn.log_softmax(tf.where(self.task.present, logs, _MASKED))

    def score(self, merged: tf.Tensor, label: tf.Tensor | None) -> Tensors:
        xp = library_of(merged)
        confidence, answer = self._best(merged, 1)
        scores = {"prediction": answer[:, 0], "confidence": confidence[:, 0]}
        if self.options.probabilities:
            scores["probability"] = merged
        if self.task.sets:
            scores |= self.task.sets.score(merged, answer[:, 0], label)
        if label is None:
            shares, best = self._best(merged, min(self.options.top_k, self.task.outputs))
            return {**scores, "top_classes": best, "top_probabilities": shares}
        classes = np.arange(self.task.outputs, dtype=np.int32)
        is_label = xp.cast(xp.equal(label[:, None], classes), xp.float32)
        own = xp.reduce_sum(merged * is_label, -1, keepdims=True)
        # Ties go to the lower class, as in argmax. `in_top_k` would count them all as hits.
        ahead = (merged > own) | (xp.equal(merged, own) & (label[:, None] > classes))
        scores["top5"] = xp.reduce_sum(xp.cast(ahead, xp.float32), -1) < 5
        scores["label_probability"] = own[:, 0]
        scores["nll"] = -xp.math.log(xp.maximum(own[:, 0], _LEAST_PROBABILITY))
        scores["brier"] = xp.reduce_sum(xp.square(merged - is_label), -1)
        if self.task.outputs == 2:
            scores["brier"] /= 2
            # Log-odds keep the order of scores that are all but 0 or 1.
            logs = xp.math.log(xp.maximum(merged, 1e-37))
            scores["odds"] = logs[:, 1] - logs[:, 0]
        elif self.task.outputs <= MOST_AUC_CLASSES:
            scores["probability"] = merged
        return scores

    def score_each_view(self, values: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        alone = values if self.options.threshold is None else self.baseline(values)
        return library_of(values).equal(self._best(alone, 1)[1][..., 0], label)

    def lead(self, merged: tf.Tensor, label: tf.Tensor | None) -> tf.Tensor:
        lead, sets = super().lead(merged, label), self.task.sets
        if self.options.threshold is not None:
            at_threshold = lead_over(merged[:, 1], merged[:, 0], self.options.threshold)
            lead = tf.minimum(lead, at_threshold) if sets else at_threshold
        if sets and 0 < sets.threshold < 1:
            lead = tf.minimum(
                lead, tf.reduce_min(lead_over(merged, 1 - merged, sets.threshold), -1)
            )
        return lead

    def _best(self, merged: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
        """The probabilities of that many classes, and the classes: the answer, then its rivals."""
        xp = library_of(merged)
        if self.options.threshold is not None:
            is_second = merged[..., 1:] > self.options.threshold
            shares = xp.where(is_second, merged[..., ::-1], merged)
            return shares[..., :count], xp.where(is_second, [1, 0], [0, 1])[..., :count]
        if count == 1:
            return xp.reduce_max(merged, -1)[..., None], xp.argmax(merged, -1, xp.int32)[..., None]
        return tuple(xp.math.top_k(merged, count))


class _Presentation(Presentation):
    errors_title = "Confusion and calibration"
    table_names = ("confusion", "suspects")

    def predictions(self, rows: Rows) -> Rows:
        columns = {
            "prediction": self.task.named(rows["prediction"]),
            "confidence": rows["confidence"],
        }
        if "label" in rows:
            columns = {"label": self.task.named(rows["label"]), **columns}
        for rank in range(1, rows["top_classes"].shape[1] if "top_classes" in rows else 0):
            columns[f"prediction_{rank + 1}"] = self.task.named(rows["top_classes"][:, rank])
            columns[f"confidence_{rank + 1}"] = rows["top_probabilities"][:, rank]
        if sets := self.task.sets:
            columns["set"] = sets.in_words(rows["set"], rows["set_size"], self.task.names)
            columns["set_size"] = rows["set_size"]
        return columns | (self.probabilities(rows) if self.options.probabilities else {})

    def tables(self, rows: Rows) -> list[Rows]:
        pairs, counts = np.unique(confusion_cells(rows, self.task.outputs), return_counts=True)
        label, prediction = map(self.task.named, np.divmod(pairs, self.task.outputs))
        order, rows = ranked(self._doubt(rows)), without_threshold(rows)
        suspects = {name: self.task.named(rows[name][order]) for name in ("label", "prediction")}
        suspects |= {name: rows[name][order] for name in ("confidence", "label_probability")}
        return [
            {"label": label, "prediction": prediction, "count": counts},
            {"row": order, **suspects},
        ]

    def _doubt(self, rows: Rows) -> np.ndarray:
        return doubt(
            rows["label_probability"], without_threshold(rows)["prediction"] != rows["label"]
        )

    def served(self, scores: Tensors) -> Tensors:
        sets = self.task.sets
        more = {"set": sets.members(scores["output"], scores["prediction"])} if sets else {}
        if self.task.class_names:
            more["class_name"] = tf.gather(self.task.names.tolist(), scores["prediction"])
        return more

    def caption(self, merged: np.ndarray) -> str:
        if self.options.threshold is None:
            return super().caption(merged)
        answer = int(merged[1] > self.options.threshold)
        return f"{self.task.names[answer]} {merged[answer]:.2f}"

    def in_words(self, row: Rows) -> tuple[str | None, str]:
        label = str(self.task.names[row["label"][0]]) if "label" in row else None
        return label, f"{self.task.names[row['prediction'][0]]} ({row['confidence'][0]:.2f})"

    def errors(self, rows: Rows, baseline: Rows | None) -> list[Figure]:
        lines, curves = [], []
        both = {"TTA": rows, "single view": baseline} if baseline else {"": rows}
        if self.task.outputs == 2:
            rankings = {name: (own["label"] == 1, own["odds"]) for name, own in both.items()}
            curves = rank_curves(rankings, f"class {self.task.names[1]}", rows["prediction"] == 1)
        for name, own in both.items():
            (counts,), (hits,), (confidence,) = calibration(own, Samples(len(own["label"])))
            # The accuracy of a handful of images is mostly noise.
            kept = counts >= min(5, counts.max())
            lines.append(Series(name, confidence[kept] / counts[kept], hits[kept] / counts[kept]))
        ideal = Series("calibrated", [0, 1], [0, 1], style="guide")
        return [
            Confusions(rows["label"], rows["prediction"], self.task.names),
            Curves("Reliability", [*lines, ideal], "confidence", "accuracy"),
            *curves,
        ]

    def mistakes(self, rows: Rows, baseline: Rows | None) -> Rankings:
        hits, rankings = self.task.metrics.per_image_score(rows), {}
        if baseline:
            before = self.task.metrics.per_image_score(baseline)
            for title, changed in (("Fixed", hits & ~before), ("Broken", before & ~hits)):
                rankings[f"{title} by TTA: {changed.sum():,}"] = changed * rows["confidence"]
        return {SUSPECTS: self._doubt(rows)} | rankings

    def answers(self, rows: Rows) -> list[Figure]:
        return [self._most_frequent(np.bincount(rows["prediction"])), *super().answers(rows)]


class Classification(Task):
    PARTS = _Scoring, _Presentation
    present: np.ndarray | None = None  # The classes that --restrict_classes leaves.

    def _count_outputs(self, shape: list[int]) -> int:
        classes = max(super()._count_outputs(shape), 2)
        if classes > 2 and self.options.threshold is not None:
            raise InputError(
                f"--threshold chooses between two classes, and the model has {classes}. "
                "If each output is a label of its own, give --task=multilabel."
            )
        return classes

    @property
    def sets(self) -> PredictionSets | None:
        threshold = self.options.set_threshold
        return None if threshold is None else PredictionSets(threshold, self.outputs)

    def check(self, policy: Policy, canvas: Canvas, *, has_manifest_labels: bool) -> None:
        if self.options.restrict_classes and not has_manifest_labels:
            raise InputError(
                "--restrict_classes needs --data with labels that are known at the start."
            )

    def read_labels(self, source: Source) -> np.ndarray:
        encoded, self.class_names = labels.classes(
            source, self.outputs, self.class_names, self.options.label_offset
        )
        if self.options.restrict_classes:
            self.present = np.bincount(encoded, minlength=self.outputs) > 0
        return encoded

    def encode(self, given: np.ndarray) -> np.ndarray:
        return labels.class_numbers(given, self.outputs, self.options.label_offset)

    def better_order(self, rows: Rows, source: Source) -> dict[str, Any] | None:
        # A threshold for high sensitivity may well get most answers wrong.
        return order_advice(self, without_threshold(rows), source)

    def strata(self, encoded: np.ndarray) -> np.ndarray:
        return encoded


TASK = Classification
