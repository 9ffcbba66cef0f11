"""One or more numbers an image. With several, each metric is the mean over them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfpipe.data import labels
from tfpipe.data.source import Source
from tfpipe.lazy import tf
from tfpipe.tasks.arrays import library_of
from tfpipe.tasks.figures import Curves, Figure, Histogram, Series
from tfpipe.tasks.merge import OF_VALUES, weighted_mean
from tfpipe.tasks.presentation import Presentation, Rankings, by_error
from tfpipe.tasks.scoring import Scoring, Tensors
from tfpipe.tasks.task import Rows, Task

_MOST_DOTS = 500
_MOST_OUTPUTS_SHOWN = 4


class _Scoring(Scoring):
    has_probabilities = has_decisions = False

    def activate(self, outputs: tf.Tensor, kind: str) -> tf.Tensor:
        return tf.reshape(outputs, [-1, self.task.outputs])

    def merge(self, values: tf.Tensor, weights: Any) -> tf.Tensor:
        return OF_VALUES[self.options.merge](values, weights)

    def alone(self, values: tf.Tensor) -> tf.Tensor:
        return values

    def disagreement(self, values: tf.Tensor, weights: Any) -> tf.Tensor:
        """The views' standard deviation."""
        variance = weighted_mean(tf.square(values - weighted_mean(values, weights)), weights)
        return tf.reduce_mean(tf.sqrt(variance), -1)

    def drift(self, merged: np.ndarray, reference: np.ndarray) -> float:
        """The mean difference, as a share of how much the outputs vary between images."""
        # One image, or a model that hardly varies, is judged by the outputs' size.
        scale = np.maximum(reference.std(0), np.abs(reference).mean(0) / 4) + 1e-12
        return float((np.abs(merged - reference).mean(0) / scale).max())

    def score(self, merged: tf.Tensor, label: tf.Tensor | None) -> Tensors:
        if label is None:
            return {"prediction": merged}
        return {"prediction": merged, "error": library_of(merged).abs(merged - label)}

    def score_each_view(self, values: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        xp = library_of(values)
        return -xp.reduce_mean(xp.abs(values - label), -1)


class _Presentation(Presentation):
    def predictions(self, rows: Rows) -> Rows:
        suffixes = [f"_{name}" for name in self.task.names]
        return {
            column + (suffix if self.task.outputs > 1 else ""): rows[column][:, at]
            for at, suffix in enumerate(suffixes)
            for column in ("label", "prediction")
            if column in rows
        }

    def caption(self, merged: np.ndarray) -> str:
        return ", ".join(f"{value:.4g}" for value in merged)

    def errors(self, rows: Rows, baseline: Rows | None) -> list[Figure]:
        count = len(rows["label"])
        some = np.random.default_rng(0).choice(count, min(count, _MOST_DOTS), replace=False)
        share = f", for {len(some)} of the images" if len(some) < count else ""
        figures: list[Figure] = []
        for which, label, prediction in zip(
            self._shown_outputs(), rows["label"].T, rows["prediction"].T, strict=False
        ):
            ends = [label.min(), label.max()]
            series = [
                Series("", label[some], prediction[some], style="dots"),
                Series("no error", ends, ends, style="guide"),
            ]
            figures += [
                Curves(f"Prediction against label{which}{share}", series, "label", "prediction"),
                Histogram(f"Images by prediction less label{which}", prediction - label),
            ]
        return figures

    def mistakes(self, rows: Rows, baseline: Rows | None) -> Rankings:
        return by_error("Largest errors", lambda own: own["error"].mean(1), rows, baseline)

    def answers(self, rows: Rows) -> list[Figure]:
        pairs = zip(self._shown_outputs(), rows["prediction"].T, strict=False)
        return [Histogram(f"Images by answer{which}", values) for which, values in pairs]

    def extremes(self, rows: Rows) -> Rankings:
        first = rows["prediction"][:, 0].astype(np.float64)
        return {"Highest": first - first.min() + 1, "Lowest": first.max() - first + 1}

    def _shown_outputs(self) -> list[str]:
        """What each one's titles end in."""
        names = self.task.names[:_MOST_OUTPUTS_SHOWN]
        return [f" ({name})" for name in names] if len(names) > 1 else [""]


class Regression(Task):
    PARTS = _Scoring, _Presentation

    def read_labels(self, source: Source) -> np.ndarray:
        targets = labels.targets(source, self.outputs, self.class_names)
        if isinstance(source.labels, dict) and len(source.labels) == self.outputs > 1:
            self.class_names = self.class_names or list(source.labels)
        return targets

    def encode(self, given: np.ndarray) -> np.ndarray:
        return labels.target_rows(given, self.outputs)


TASK = Regression
