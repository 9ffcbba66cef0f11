"""The metrics of one class an image."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpipe.data.spreadsheet import from_text
from tfpipe.tasks.metrics import Metrics
from tfpipe.tasks.pairing import LEAST_POSITIVES, Cells, Pairing
from tfpipe.tasks.samples import Samples
from tfpipe.tasks.statistics import auc_terms, ratio
from tfpipe.tasks.task import Rows

CALIBRATION_BINS = 15
_DENSE_CONFUSION_CLASSES = 100
_OF_SETS = (("coverage", "covered"), ("mean_size", "set_size"))  # Metrics, and their columns.


class _Metrics(Metrics):
    headline = compared = "top1"

    def lacks(self, name: str) -> str | None:
        if name == "auc" and self.task.outputs != 2:
            return "two classes"
        if name in ("coverage", "mean_size") and self.options.set_threshold is None:
            return "--set_threshold"
        is_unordered = name == "quadratic_kappa" and not self.options.ordered_classes
        return "--ordered_classes" if is_unordered else None

    def of_samples(self, rows: Rows, samples: Samples) -> Rows:
        total, label = samples.sizes, rows["label"]
        right, actual, predicted = self._counts(rows, samples)
        top1 = right.sum(1) / total
        by_chance = np.vecdot(actual, predicted) / total**2
        spreads = np.prod([1 - np.vecdot(one, one) / total**2 for one in (actual, predicted)], 0)
        _, hits, confidence = calibration(rows, samples)

        def means(*names: str) -> Rows:
            return {name: samples.mean(rows[name]) for name in names if name in rows}

        def over_classes(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
            return ratio(top, bottom).sum(1) / np.count_nonzero(bottom, 1)

        metrics = {
            "top1": top1,
            **means("top5"),
            "balanced_accuracy": over_classes(right, actual),
            "macro_f1": 2 * over_classes(right, actual + predicted),
            "kappa": ratio(top1 - by_chance, 1 - by_chance),
            "mcc": ratio(top1 - by_chance, np.sqrt(spreads)),
            **means("nll", "brier"),
            "ece": np.abs(hits - confidence).sum(1) / total,
        }
        if self.task.outputs == 2 and "odds" in rows:
            metrics["auc"] = samples.mean(auc_terms(label == 1, rows["odds"]))
        if self.options.ordered_classes:
            metrics["quadratic_kappa"] = _quadratic_kappa(label, rows["prediction"], samples)
        return metrics | {name: samples.mean(rows[own]) for name, own in _OF_SETS if own in rows}

    def details(self, rows: Rows) -> dict[str, Any]:
        total, outputs = len(rows["label"]), self.task.outputs
        (right,), (actual,), (predicted,) = self._counts(rows, Samples(total))
        seen = np.flatnonzero(actual + predicted)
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
        if outputs <= _DENSE_CONFUSION_CLASSES:
            cells = np.bincount(confusion_cells(rows, outputs), minlength=outputs**2)
            details["confusion_matrix"] = cells.reshape(outputs, -1).tolist()
        return details

    def per_image_score(self, rows: Rows) -> np.ndarray:
        return np.asarray(rows["prediction"] == rows["label"])

    def _counts(self, rows: Rows, samples: Samples) -> list[np.ndarray]:
        """For each class: its images answered rightly, its images, and its answers."""
        hits = self.per_image_score(rows)
        return [
            samples.count(rows[column], self.task.outputs, weights)
            for column, weights in (("label", hits), ("label", None), ("prediction", None))
        ]


class _Pairing(Pairing):
    columns = (
        "label",
        "prediction",
        "confidence",
        "top5",
        "nll",
        "brier",
        "odds",
        "covered",
        "set_size",
    )
    class_metric = "recall"
    needs_shared_classes = False

    def from_table(self, cells: Cells) -> tuple[Rows, int]:
        places = {name: at for at, name in enumerate(self.task.names.tolist())}
        number: Any = places.__getitem__ if places else int
        rows = {
            name: np.array([number(from_text(cell)) for cell in cells[name]], np.uint32).astype(int)
            for name in ("label", "prediction")
            if name in cells
        }
        outputs = max(len(places), 2, *(int(column.max()) + 1 for column in rows.values()))
        return rows | {"confidence": np.array(cells["confidence"], np.float32)}, outputs

    def terms(self, rows: Rows) -> Rows:
        stored: Rows = {name: rows[name] for name in ("top5", "nll", "brier") if name in rows}
        stored |= {name: rows[own] for name, own in _OF_SETS if own in rows}
        return {"top1": self.task.metrics.per_image_score(rows), **stored}

    def class_terms(self, rows: Rows) -> Iterator[tuple[int, np.ndarray]]:
        hits = self.task.metrics.per_image_score(rows)[np.argsort(rows["label"], kind="stable")]
        ends = np.bincount(rows["label"], minlength=self.task.outputs).cumsum()
        return ((len(own), own) for own in np.split(hits, ends[:-1]))

    def errors(self, rows: Rows) -> np.ndarray:
        return 1.0 - self.task.metrics.per_image_score(rows)

    def in_words(self, rows: Rows, column: str) -> list[str]:
        return list(map(str, self.task.named(rows[column]).tolist()))

    def undefined(self, rows: Rows) -> tuple[str, ...]:
        return () if np.ptp(rows["label"]) else ("kappa", "mcc", "quadratic_kappa")

    def too_sparse(self, rows: Rows) -> tuple[str, ...]:
        return ("auc",) if np.bincount(rows["label"], minlength=2).min() < LEAST_POSITIVES else ()

    def same_classes(self, rows: Rows, others: Rows) -> list[tuple[int, int]]:
        if "label" not in rows.keys() & others.keys():
            return []
        both = np.stack([rows["label"], others["label"]], 1)
        pairs, counts = np.unique(both, axis=0, return_counts=True)
        return list(map(tuple, pairs[np.argsort(-counts, kind="stable")].tolist()))

    def renumbered(self, rows: Rows, order: np.ndarray) -> Rows:
        new = np.argsort(order)[np.count_nonzero(order < 0) :]
        changed = {name: new[rows[name]] for name in ("label", "prediction") if name in rows}
        return rows | changed | ({"odds": -rows["odds"]} if "odds" in rows and new[0] else {})


PARTS = _Metrics, _Pairing


def confusion_cells(rows: Rows, classes: int) -> np.ndarray:
    return np.asarray(rows["label"].astype(np.int64) * classes + rows["prediction"])


def calibration(rows: Rows, samples: Samples) -> list[np.ndarray]:
    """For equal bins of confidence: the images, the right answers, and the summed confidence."""
    bins = np.ceil(rows["confidence"] * CALIBRATION_BINS).clip(1, CALIBRATION_BINS).astype(int) - 1
    return [
        samples.count(bins, CALIBRATION_BINS, weights)
        for weights in (None, rows["prediction"] == rows["label"], rows["confidence"])
    ]


def _quadratic_kappa(label: np.ndarray, prediction: np.ndarray, samples: Samples) -> np.ndarray:
    x, y, mean = label.astype(np.float64), prediction.astype(np.float64), samples.mean
    by_chance = mean(x**2 + y**2) - 2 * mean(x) * mean(y)
    return ratio(by_chance - mean((x - y) ** 2), by_chance)
