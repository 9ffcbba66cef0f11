"""Any number of labels an image. Each is merged as its own choice between no and yes."""

import numpy as np
import tensorflow as tf

from tfpipe.data import multilabels
from tfpipe.data.source import TEXT, Source
from tfpipe.tasks.figures import Figure
from tfpipe.tasks.merge import TINY
from tfpipe.tasks.metrics.multilabel import label_lists, marks, wrong_labels
from tfpipe.tasks.presentation import Presentation, Rankings, by_confidence, by_error
from tfpipe.tasks.scoring import Scoring, Tensors, yes_or_no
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


class _Presentation(Presentation):
    def predictions(self, rows: Rows) -> Rows:
        names = self.task.names.astype(str)
        lists = {
            column: np.array(label_lists(names, is_set), TEXT)
            for column, is_set in marks(rows).items()
        }
        return lists | {f"p_{name}": rows["probability"][:, at] for at, name in enumerate(names)}

    def in_words(self, row: Rows) -> tuple[str | None, str]:
        words = self.task.pairing.in_words
        label = (words(row, "label")[0] or "none") if "label" in row else None
        return label, words(row, "prediction")[0] or "none"

    def caption(self, merged: np.ndarray) -> str:
        chosen = np.flatnonzero(merged[:, 1] > self.options.threshold)
        return ", ".join(map(str, self.task.named(chosen))) or "no label"

    def mistakes(self, rows: Rows, baseline: Rows | None) -> Rankings:
        return by_error("Most labels wrong", wrong_labels, rows, baseline)

    def answers(self, rows: Rows) -> list[Figure]:
        return [self._most_frequent(rows["prediction"].sum(0))]

    def extremes(self, rows: Rows) -> Rankings:
        return by_confidence(0.5 + np.abs(rows["probability"] - 0.5).min(1))


class Multilabel(Task):
    PARTS = _Scoring, _Presentation

    def read_labels(self, source: Source) -> np.ndarray:
        encoded, self.class_names = multilabels.label_sets(
            source, self.outputs, self.class_names, self.options
        )
        return encoded

    def encode(self, given: np.ndarray) -> np.ndarray:
        return multilabels.indicator_rows(given, self.outputs, self.options.uncertain_label)


TASK = Multilabel
