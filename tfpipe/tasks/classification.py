"""One class an image. A model with one output is a sigmoid over two classes."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.data import labels
from tfpipe.data.canvas import Canvas
from tfpipe.data.source import Source
from tfpipe.errors import InputError
from tfpipe.tasks.figures import Confusions, Curves, Figure, Series
from tfpipe.tasks.label_order import order_advice
from tfpipe.tasks.metrics.classification import calibration, confusion_cells
from tfpipe.tasks.presentation import Presentation, Rankings
from tfpipe.tasks.samples import Samples
from tfpipe.tasks.scoring import Scoring, Tensors
from tfpipe.tasks.task import Rows, Task
from tfpipe.views.policy import Policy

_MASKED = -1e4  # A log-probability whose exponential is zero, but whose mean is still finite.
_LEAST_PROBABILITY = float(np.finfo(np.float32).eps)  # Where scikit-learn's log loss clips.


class _Scoring(Scoring):
    def activate(self, outputs: tf.Tensor, kind: str) -> tf.Tensor:
        logs = super().activate(tf.reshape(outputs, [-1, max(outputs.shape[1:])]), kind)
        if self.task.present is None:
            return logs
        return tf.nn.log_softmax(tf.where(self.task.present, logs, _MASKED))

    def score(self, merged: tf.Tensor, label: tf.Tensor | None) -> Tensors:
        scores = {
            "prediction": tf.argmax(merged, -1, tf.int32),
            "confidence": tf.reduce_max(merged, -1),
        }
        if label is None:
            top = tf.math.top_k(merged, min(self.options.top_k, self.task.outputs))
            return {**scores, "top_classes": top.indices, "top_probabilities": top.values}
        classes = np.arange(self.task.outputs, dtype=np.int32)
        is_label = tf.cast(tf.equal(label[:, None], classes), tf.float32)
        own = tf.reduce_sum(merged * is_label, -1, keepdims=True)
        # Ties go to the lower class, as in argmax. `in_top_k` would count them all as hits.
        ahead = (merged > own) | (tf.equal(merged, own) & (label[:, None] > classes))
        scores["top5"] = tf.reduce_sum(tf.cast(ahead, tf.float32), -1) < 5
        scores["nll"] = -tf.math.log(tf.maximum(own[:, 0], _LEAST_PROBABILITY))
        scores["brier"] = tf.reduce_sum(tf.square(merged - is_label), -1)
        if self.task.outputs == 2:
            scores["brier"] /= 2
            # Log-odds keep the order of scores that are all but 0 or 1.
            logs = tf.math.log(tf.maximum(merged, 1e-37))
            scores["odds"] = logs[:, 1] - logs[:, 0]
        return scores

    def score_each_view(self, values: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        return tf.equal(tf.argmax(values, -1, tf.int32), label)


class _Presentation(Presentation):
    errors_title = "Confusion and calibration"
    table_names = ("confusion",)

    def predictions(self, rows: Rows) -> Rows:
        columns = {
            "prediction": self.task.named(rows["prediction"]),
            "confidence": rows["confidence"],
        }
        if "label" in rows:
            return {"label": self.task.named(rows["label"]), **columns}
        for rank in range(1, rows["top_classes"].shape[1]):
            columns[f"prediction_{rank + 1}"] = self.task.named(rows["top_classes"][:, rank])
            columns[f"confidence_{rank + 1}"] = rows["top_probabilities"][:, rank]
        return columns

    def tables(self, rows: Rows) -> list[Rows]:
        pairs, counts = np.unique(confusion_cells(rows, self.task.outputs), return_counts=True)
        label, prediction = map(self.task.named, np.divmod(pairs, self.task.outputs))
        return [{"label": label, "prediction": prediction, "count": counts}]

    def served(self, scores: Tensors) -> Tensors:
        if not self.task.class_names:
            return {}
        return {"class_name": tf.gather(self.task.names.tolist(), scores["prediction"])}

    def in_words(self, row: Rows) -> tuple[str | None, str]:
        label = str(self.task.names[row["label"][0]]) if "label" in row else None
        return label, f"{self.task.names[row['prediction'][0]]} ({row['confidence'][0]:.2f})"

    def errors(self, rows: Rows, baseline: Rows | None) -> list[Figure]:
        lines = []
        for name, own in (
            {"TTA": rows, "single view": baseline} if baseline else {"": rows}
        ).items():
            (counts,), (hits,), (confidence,) = calibration(own, Samples(len(own["label"])))
            # The accuracy of a handful of images is mostly noise.
            kept = counts >= min(5, counts.max())
            lines.append(Series(name, confidence[kept] / counts[kept], hits[kept] / counts[kept]))
        ideal = Series("calibrated", [0, 1], [0, 1], style="guide")
        return [
            Confusions(rows["label"], rows["prediction"], self.task.names),
            Curves("Reliability", [*lines, ideal], "confidence", "accuracy"),
        ]

    def mistakes(self, rows: Rows, baseline: Rows | None) -> Rankings:
        hits, rankings = self.task.metrics.per_image_score(rows), {}
        if baseline:
            before = self.task.metrics.per_image_score(baseline)
            for title, changed in (("Fixed", hits & ~before), ("Broken", before & ~hits)):
                rankings[f"{title} by TTA: {changed.sum():,}"] = changed * rows["confidence"]
        return rankings | {"Confidently wrong": ~hits * rows["confidence"]}

    def answers(self, rows: Rows) -> list[Figure]:
        return [self._most_frequent(np.bincount(rows["prediction"])), *super().answers(rows)]


class Classification(Task):
    PARTS = _Scoring, _Presentation
    present: np.ndarray | None = None  # The classes that --restrict_classes leaves.

    def _count_outputs(self, shape: list[int]) -> int:
        return max(super()._count_outputs(shape), 2)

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
        return order_advice(self, rows, source)

    def strata(self, encoded: np.ndarray) -> np.ndarray:
        return encoded


TASK = Classification
