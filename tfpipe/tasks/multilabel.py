"""Any number of labels an image. Each is merged as its own choice between no and yes."""

from __future__ import annotations

import numpy as np

from tfpipe.data import multilabels
from tfpipe.data.source import TEXT, Source
from tfpipe.errors import InputError
from tfpipe.lazy import tf
from tfpipe.tasks.curves import rank_curves
from tfpipe.tasks.figures import Figure
from tfpipe.tasks.metrics.multilabel import label_lists, marks, wrong_labels
from tfpipe.tasks.presentation import (
    SUSPECTS,
    Presentation,
    Rankings,
    by_confidence,
    by_error,
    doubt,
    ranked,
)
from tfpipe.tasks.scoring import Scoring, Tensors, lead_over, yes_or_no
from tfpipe.tasks.task import Rows, Task

_MOST_CURVES = 6  # A chart has that many colours.


class _Scoring(Scoring):
    def refuse_percentages(self, outputs: np.ndarray) -> None:
        super().refuse_percentages(outputs[..., None])

    def activate(self, outputs: tf.Tensor, kind: str) -> tf.Tensor:
        return yes_or_no(tf.reshape(outputs, [-1, self.task.outputs]), kind)

    def lead(self, merged: tf.Tensor, label: tf.Tensor | None) -> tf.Tensor:
        return tf.reduce_min(lead_over(merged[..., 1], merged[..., 0], self.task.thresholds), -1)

    def score(self, merged: tf.Tensor, label: tf.Tensor | None) -> Tensors:
        return {
            "probability": merged[..., 1],
            "prediction": merged[..., 1] > self.task.thresholds,
        }


class _Presentation(Presentation):
    errors_title = "Curves"
    table_names = ("suspects",)

    def predictions(self, rows: Rows) -> Rows:
        lists = {
            column: np.array(label_lists(self.task.names, is_set), TEXT)
            for column, is_set in marks(rows).items()
        }
        return lists | self.probabilities(rows)

    def tables(self, rows: Rows) -> list[Rows]:
        rank, doubted = _most_doubted(rows)
        order = ranked(rank)
        cells = order, doubted[order]
        return [
            {
                "row": order,
                "label": np.array(label_lists(self.task.names, rows["label"][order] > 0), TEXT),
                "class": self.task.named(doubted[order]),
                "seems": np.where(rows["label"][cells], "extra", "missing"),
                "probability": rows["probability"][cells],
            }
        ]

    def errors(self, rows: Rows, baseline: Rows | None) -> list[Figure]:
        label, rankings = rows["label"], {}
        for at in ranked(np.count_nonzero(label > 0, 0))[:_MOST_CURVES]:
            known = label[:, at] >= 0
            rankings[str(self.task.names[at])] = (
                label[known, at] > 0,
                rows["probability"][known, at],
            )
        is_all = self.task.outputs <= _MOST_CURVES
        return [*rank_curves(rankings, "each label" if is_all else "the commonest labels")]

    def in_words(self, row: Rows) -> tuple[str | None, str]:
        words = self.task.pairing.in_words
        label = (words(row, "label")[0] or "none") if "label" in row else None
        return label, words(row, "prediction")[0] or "none"

    def caption(self, merged: np.ndarray) -> str:
        chosen = np.flatnonzero(merged[:, 1] > self.task.thresholds)
        return ", ".join(map(str, self.task.named(chosen))) or "no label"

    def mistakes(self, rows: Rows, baseline: Rows | None) -> Rankings:
        rankings = by_error("Most labels wrong", wrong_labels, rows, baseline)
        return rankings | {SUSPECTS: _most_doubted(rows)[0]}

    def answers(self, rows: Rows) -> list[Figure]:
        return [self._most_frequent(rows["prediction"].sum(0))]

    def extremes(self, rows: Rows) -> Rankings:
        return by_confidence(0.5 + np.abs(rows["probability"] - self.task.thresholds).min(1))


def _most_doubted(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the doubt in its least likely yes or no, and which that is."""
    label, yes = rows["label"], rows["probability"]
    own = np.select([label > 0, label == 0], [yes, 1 - yes], 1)
    least = own.min(1)
    return doubt(least, least < 0.5), own.argmin(1)


class Multilabel(Task):
    PARTS = _Scoring, _Presentation

    def _count_outputs(self, shape: list[int]) -> int:
        outputs, given = super()._count_outputs(shape), self.options.threshold
        if isinstance(given, tuple) and len(given) != outputs:
            raise InputError(
                f"--threshold has {len(given)} numbers, and the model {outputs} label(s). "
                "Give one number, or one for each label."
            )
        return outputs

    @property
    def thresholds(self) -> np.ndarray:
        """One for all labels, or one for each."""
        given = self.options.threshold
        return np.asarray(0.5 if given is None else given, np.float32)

    def read_labels(self, source: Source) -> np.ndarray:
        encoded, self.class_names = multilabels.label_sets(
            source, self.outputs, self.class_names, self.options
        )
        return encoded

    def encode(self, given: np.ndarray) -> np.ndarray:
        return multilabels.indicator_rows(given, self.outputs, self.options.uncertain_label)


TASK = Multilabel
