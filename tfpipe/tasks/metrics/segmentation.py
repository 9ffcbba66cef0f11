"""The metrics of one class a pixel, from each image's counts of pixels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpipe.tasks.metrics import Metrics
from tfpipe.tasks.pairing import Cells, Pairing
from tfpipe.tasks.samples import Samples
from tfpipe.tasks.statistics import ratio, ratio_shares
from tfpipe.tasks.task import Rows

_COUNTS = ("right", "actual", "predicted")


class _Metrics(Metrics):
    headline = compared = "mean_iou"

    def of_samples(self, rows: Rows, samples: Samples) -> Rows:
        if "right" not in rows:
            return {}
        right, actual, predicted = (samples.sum(rows[name]) for name in _COUNTS)
        seen = np.count_nonzero(actual + predicted, 1)
        with np.errstate(invalid="ignore"):  # Every pixel may be void.
            return {
                "mean_iou": ratio(right, actual + predicted - right).sum(1) / seen,
                "mean_dice": ratio(2 * right, actual + predicted).sum(1) / seen,
                "pixel_accuracy": right.sum(1) / actual.sum(1),
            }

    def details(self, rows: Rows) -> dict[str, Any]:
        totals = (rows[name].sum(0, dtype=np.int64) for name in _COUNTS)
        columns = zip(self.task.names.tolist(), *totals, strict=True)
        return {
            "per_class": [
                {
                    "class": name,
                    "pixels": int(actual),
                    "iou": float(right / (actual + predicted - right)),
                    "dice": float(2 * right / (actual + predicted)),
                }
                for name, right, actual, predicted in columns
                if actual + predicted
            ]
        }

    def per_image_score(self, rows: Rows) -> np.ndarray:
        return ratio_shares(rows["right"], _union(rows))


class _Pairing(Pairing):
    columns = (*_COUNTS, "confidence")
    label, answer = "actual", "iou"
    class_metric = "iou"

    def kept(self, rows: Rows) -> Rows:
        return super().kept(rows) | ({"iou": image_iou(rows)} if "right" in rows else {})

    def from_table(self, cells: Cells) -> tuple[Rows, int]:
        names = {"confidence": "confidence", "mean_iou": "iou"}
        rows = {names[name]: np.array(cells[name], float) for name in names.keys() & cells.keys()}
        return rows, self.task.outputs

    def terms(self, rows: Rows) -> Rows:
        if "right" not in rows:
            return {"mean_image_iou": rows["iou"]}
        return {"mean_iou": self.task.metrics.per_image_score(rows)}

    def class_terms(self, rows: Rows) -> Iterator[tuple[int, np.ndarray]]:
        if "right" in rows:
            columns = zip(rows["right"].T, _union(rows).T, rows["actual"].T, strict=True)
            for right, union, actual in columns:
                yield int(np.count_nonzero(actual)), ratio_shares(right[:, None], union[:, None])

    def errors(self, rows: Rows) -> np.ndarray:
        return 1 - rows["iou"]

    def is_right(self, rows: Rows) -> None:
        return None

    def in_words(self, rows: Rows, column: str) -> list[str]:
        return [f"IoU {iou:.4g}" if column == self.answer else "" for iou in rows["iou"].tolist()]


PARTS = _Metrics, _Pairing


def count_pixels(mask: np.ndarray, answers: np.ndarray, classes: int) -> Rows:
    """One image's row. Void pixels are negative in `mask`.

    Of its confusion matrix, a row keeps the diagonal and each class's most frequent mistake.
    """
    mask, answers = mask.ravel(), answers.ravel()
    # Runs of equal pixels are counted, as they are far fewer.
    ends = np.flatnonzero(np.append((mask[1:] != mask[:-1]) | (answers[1:] != answers[:-1]), True))
    lengths, shifted = np.diff(ends, prepend=-1), mask[ends] + 1
    sizes = np.bincount(shifted, lengths, classes + 1)
    # Only the classes that it has get a row, so that thousands of them cost nothing.
    present = np.flatnonzero(sizes[1:])
    places = np.zeros(classes + 1, np.intp)
    places[present + 1] = (own := np.arange(len(present))) + 1
    cells = (places * classes)[shifted] + answers[ends]
    confusion = np.bincount(cells, lengths, (len(present) + 1) * classes).reshape(-1, classes)[1:]
    row = {name: np.zeros(classes, np.int32) for name in (*_COUNTS, "mistaken_for", "mistaken")}
    row["actual"][:], row["predicted"][:] = sizes[1:], confusion.sum(0)
    row["right"][present] = confusion[own, present]
    confusion[own, present] = 0
    row["mistaken_for"][present], row["mistaken"][present] = confusion.argmax(1), confusion.max(1)
    return row


def image_iou(rows: Rows) -> np.ndarray:
    """Each image's own mean over the classes that it has, or is said to have."""
    union = _union(rows)
    return ratio(ratio(rows["right"], union).sum(1), (union > 0).sum(1))


def _union(rows: Rows) -> np.ndarray:
    return rows["actual"] + rows["predicted"] - rows["right"]
