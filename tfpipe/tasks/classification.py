"""One class an image. A model with one output is a sigmoid over two classes."""

from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.metrics import roc_auc_score

from tfpipe.data import labels
from tfpipe.data.canvas import Canvas
from tfpipe.data.source import Source
from tfpipe.errors import InputError
from tfpipe.tasks.figures import Confusions, Curves, Figure, Series
from tfpipe.tasks.metrics import Metrics, Values
from tfpipe.tasks.presentation import Presentation, Rankings
from tfpipe.tasks.scoring import Scoring, Tensors
from tfpipe.tasks.statistics import ratio
from tfpipe.tasks.task import Rows, Task
from tfpipe.views.policy import Policy

CALIBRATION_BINS = 15
_DENSE_CONFUSION_CLASSES = 100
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


class _Metrics(Metrics):
    headline = compared = "top1"

    def __call__(self, rows: Rows) -> Values:
        total = len(rows["label"])
        right, actual, predicted = self._counts(rows)
        top1 = right.sum() / total
        by_chance = actual @ predicted / total**2
        spreads = (1 - actual @ actual / total**2) * (1 - predicted @ predicted / total**2)
        _, hits, confidence = _calibration(rows)
        metrics = {
            "top1": top1,
            "top5": rows["top5"].mean(),
            "balanced_accuracy": ratio(right, actual)[actual > 0].mean(),
            "macro_f1": ratio(2 * right, actual + predicted)[actual + predicted > 0].mean(),
            "kappa": ratio(top1 - by_chance, 1 - by_chance),
            "mcc": ratio(top1 - by_chance, np.sqrt(spreads)),
            "nll": rows["nll"].mean(dtype=np.float64),
            "brier": rows["brier"].mean(dtype=np.float64),
            "ece": np.abs(hits - confidence).sum() / total,
        }
        if self.task.outputs == 2:
            metrics["auc"] = roc_auc_score(rows["label"], rows["odds"]) if actual.all() else None
        if self.options.ordered_classes:
            metrics["quadratic_kappa"] = _quadratic_kappa(rows["label"], rows["prediction"])
        return {name: None if value is None else float(value) for name, value in metrics.items()}

    def details(self, rows: Rows) -> dict[str, Any]:
        right, actual, predicted = self._counts(rows)
        seen = np.flatnonzero(actual + predicted)
        total = len(rows["label"])
        details: dict[str, Any] = {
            "chance": float(actual @ predicted / total**2),
            "per_class": [
                {
                    "class": name,
                    "examples": int(actual[at]),
                    "recall": right[at] / actual[at] if actual[at] else None,
                    "precision": right[at] / predicted[at] if predicted[at] else None,
                    "f1": 2 * right[at] / (actual[at] + predicted[at]),
                }
                for at, name in zip(seen, self.task.named(seen).tolist(), strict=True)
            ],
        }
        if self.task.outputs <= _DENSE_CONFUSION_CLASSES:
            cells = np.bincount(_pairs(rows, self.task.outputs), minlength=self.task.outputs**2)
            details["confusion_matrix"] = cells.reshape(self.task.outputs, -1).tolist()
        return details

    def per_image_score(self, rows: Rows) -> np.ndarray:
        return np.asarray(rows["prediction"] == rows["label"])

    def _counts(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: its images answered rightly, its images, and its answers."""
        right, actual, predicted = (
            np.bincount(classes, minlength=self.task.outputs).astype(np.float64)
            for classes in (
                rows["label"][self.per_image_score(rows)],
                rows["label"],
                rows["prediction"],
            )
        )
        return right, actual, predicted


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
        pairs, counts = np.unique(_pairs(rows, self.task.outputs), return_counts=True)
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
            counts, hits, confidence = _calibration(own)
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
    PARTS = _Scoring, _Metrics, _Presentation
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

    def strata(self, encoded: np.ndarray) -> np.ndarray:
        return encoded


TASK = Classification


def _pairs(rows: Rows, classes: int) -> np.ndarray:
    return np.asarray(rows["label"].astype(np.int64) * classes + rows["prediction"])


def _calibration(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For equal bins of confidence: the images, the right answers, and the summed confidence."""
    bins = np.ceil(rows["confidence"] * CALIBRATION_BINS).clip(1, CALIBRATION_BINS).astype(int) - 1
    counts, hits, confidence = (
        np.bincount(bins, weights, CALIBRATION_BINS)
        for weights in (None, rows["prediction"] == rows["label"], rows["confidence"])
    )
    return counts, hits, confidence


def _quadratic_kappa(label: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    observed = np.square(label.astype(np.float64) - prediction).mean()
    by_chance = label.var() + prediction.var() + (label.mean() - prediction.mean()) ** 2
    return ratio(by_chance - observed, by_chance)
