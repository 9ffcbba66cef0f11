"""Any number of labels an image. Each is merged as its own choice between no and yes."""

from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.metrics import average_precision_score

from tfpipe.data import labels
from tfpipe.data.source import TEXT, Source
from tfpipe.tasks.figures import Figure
from tfpipe.tasks.merge import TINY
from tfpipe.tasks.metrics import Metrics, Values
from tfpipe.tasks.presentation import Presentation, Rankings, by_confidence, by_error
from tfpipe.tasks.scoring import Scoring, Tensors, yes_or_no
from tfpipe.tasks.statistics import ratio, ratio_shares
from tfpipe.tasks.task import Rows, Task


class _Scoring(Scoring):
    def look_like_probabilities(self, outputs: np.ndarray) -> bool:
        return super().look_like_probabilities(outputs[..., None])

    def activate(self, outputs: tf.Tensor, kind: str) -> tf.Tensor:
        return yes_or_no(tf.reshape(outputs, [-1, self.task.outputs]), kind)

    def lead(self, merged: tf.Tensor, label: tf.Tensor | None) -> tf.Tensor:
        no, yes = tf.unstack(tf.math.log(merged + TINY), axis=-1)
        threshold = np.clip(self.options.threshold, 1e-7, 1 - 1e-7)
        return tf.reduce_min(tf.abs(yes - no - np.log(threshold / (1 - threshold))), -1)

    def score(self, merged: tf.Tensor, label: tf.Tensor | None) -> Tensors:
        return {
            "probability": merged[..., 1],
            "prediction": merged[..., 1] > self.options.threshold,
        }


class _Metrics(Metrics):
    headline = "mean_average_precision"
    compared = "micro_f1"

    def __call__(self, rows: Rows) -> Values:
        right, actual, predicted = self._counts(rows)
        precisions = [value for value in self._average_precisions(rows) if value is not None]
        return {
            "mean_average_precision": float(np.mean(precisions)) if precisions else None,
            "micro_f1": float(ratio(2 * right.sum(), actual.sum() + predicted.sum())),
            "macro_f1": float(ratio(2 * right, actual + predicted).mean()),
            "exact_match": float((rows["prediction"] == rows["label"]).all(1).mean()),
        }

    def details(self, rows: Rows) -> dict[str, Any]:
        names = self.task.names.tolist()
        columns = zip(names, *self._counts(rows), self._average_precisions(rows), strict=True)
        return {
            "per_class": [
                {
                    "class": name,
                    "examples": int(actual),
                    "true_positives": int(right),
                    "false_positives": int(predicted - right),
                    "false_negatives": int(actual - right),
                    "f1": float(ratio(2 * right, actual + predicted)),
                    "average_precision": precision,
                }
                for name, right, actual, predicted, precision in columns
            ]
        }

    def per_image_score(self, rows: Rows) -> np.ndarray:
        right, actual, predicted = self._counts(rows, axis=1)
        return ratio_shares(2 * right[:, None], (actual + predicted)[:, None])

    def _counts(self, rows: Rows, axis: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        actual, predicted = rows["label"] > 0, rows["prediction"]
        return (actual & predicted).sum(axis), actual.sum(axis), predicted.sum(axis)

    def _average_precisions(self, rows: Rows) -> list[float | None]:
        """None for a label that no image has."""
        return [
            float(average_precision_score(actual, scores)) if actual.any() else None
            for actual, scores in zip(rows["label"].T, rows["probability"].T, strict=True)
        ]


class _Presentation(Presentation):
    def predictions(self, rows: Rows) -> Rows:
        names = self.task.names.astype(str)
        lists = {
            column: np.array(["|".join(names[row > 0]) for row in rows[column]], TEXT)
            for column in ("label", "prediction")
            if column in rows
        }
        return lists | {f"p_{name}": rows["probability"][:, at] for at, name in enumerate(names)}

    def caption(self, merged: np.ndarray) -> str:
        chosen = np.flatnonzero(merged[:, 1] > self.options.threshold)
        return ", ".join(map(str, self.task.named(chosen))) or "no label"

    def mistakes(self, rows: Rows, baseline: Rows | None) -> Rankings:
        def wrong(own: Rows) -> np.ndarray:
            return np.asarray((own["prediction"] != (own["label"] > 0)).sum(1))

        return by_error("Most labels wrong", wrong, rows, baseline)

    def answers(self, rows: Rows) -> list[Figure]:
        return [self._most_frequent(rows["prediction"].sum(0))]

    def extremes(self, rows: Rows) -> Rankings:
        return by_confidence(0.5 + np.abs(rows["probability"] - 0.5).min(1))


class Multilabel(Task):
    PARTS = _Scoring, _Metrics, _Presentation

    def read_labels(self, source: Source) -> np.ndarray:
        encoded, self.class_names = labels.label_sets(
            source, self.outputs, self.class_names, self.options.label_offset
        )
        return encoded

    def encode(self, given: np.ndarray) -> np.ndarray:
        return labels.indicator_rows(given, self.outputs)


TASK = Multilabel
