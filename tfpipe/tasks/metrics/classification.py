"""The metrics of one class an image."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpipe.data.spreadsheet import from_text
from tfpipe.tasks import statistics
from tfpipe.tasks.metrics.auc import MetricsWithAuc, mean_or_nan, mean_terms, of_known
from tfpipe.tasks.pairing import LEAST_POSITIVES, Cells, Pairing
from tfpipe.tasks.samples import Samples
from tfpipe.tasks.statistics import average_precision_terms, ratio
from tfpipe.tasks.task import Rows
from tfpipe.tasks.units import count_among

CALIBRATION_BINS = 15
# `auc` needs every probability of every image. Beyond this, only --probabilities keeps them.
MOST_AUC_CLASSES = 50
_OF_TWO_CLASSES = ("sensitivity", "specificity", "precision", "average_precision")
_DENSE_CONFUSION_CLASSES = 100
_OF_SETS = (("coverage", "covered"), ("mean_size", "set_size"))  # Metrics, and their columns.


class _Metrics(MetricsWithAuc):
    headline = compared = "top1"

    def lacks(self, name: str) -> str | None:
        classes = self.task.outputs
        if name in _OF_TWO_CLASSES and classes != 2:
            return "two classes"
        if name == "top5" and classes <= 5:
            return "more than five classes"
        if name == "auc" and classes > MOST_AUC_CLASSES and not self.options.probabilities:
            return f"--probabilities, for more than {MOST_AUC_CLASSES} classes"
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
        _, hits, confidence = calibration(self._with_sign(rows), samples)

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
        if self.task.outputs == 2:
            for name, among in _among(rows).items():
                with np.errstate(invalid="ignore"):
                    metrics[name] = samples.sum(
                        among & (label == rows["prediction"])
                    ) / samples.sum(among)
        if self.task.outputs == 2 and "odds" in rows:
            terms = of_known(average_precision_terms, label, rows["odds"])
            metrics["average_precision"] = mean_or_nan(terms, samples)
        if "probability" in rows or (self.task.outputs == 2 and "odds" in rows):
            metrics["auc"] = mean_or_nan(mean_terms(self.class_auc_terms(rows)), samples)
        if self.options.ordered_classes:
            metrics["quadratic_kappa"] = _quadratic_kappa(label, rows["prediction"], samples)
        return metrics | {name: samples.mean(rows[own]) for name, own in _OF_SETS if own in rows}

    def details(self, rows: Rows) -> dict[str, Any]:
        total, outputs = len(rows["label"]), self.task.outputs
        (right,), (actual,), (predicted,) = self._counts(rows, Samples(total))
        seen = np.flatnonzero(actual + predicted)
        details: dict[str, Any] = {
            "chance": float(actual @ predicted / total**2),
            "commonest": self._against_commonest(rows, int(actual.argmax())),
            "intervals": self._intervals(rows),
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
        if outputs == 2:
            threshold = 0.5 if self.options.threshold is None else self.options.threshold
            details |= {"positive_class": self.task.names.tolist()[1], "threshold": threshold}
        if outputs <= _DENSE_CONFUSION_CLASSES:
            cells = np.bincount(confusion_cells(rows, outputs), minlength=outputs**2)
            details["confusion_matrix"] = cells.reshape(outputs, -1).tolist()
        return details

    def per_image_score(self, rows: Rows) -> np.ndarray:
        return np.asarray(rows["prediction"] == rows["label"])

    def rankings(self, rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if self.task.outputs == 2 and "odds" in rows:
            yield rows["label"], rows["odds"]
        elif "probability" in rows:
            for at in np.unique(rows["label"]):
                yield rows["label"] == at, rows["probability"][:, at]

    def _with_sign(self, rows: Rows) -> Rows:
        """`compare` drops `odds` beside a run of release 0.1.0. Calibration needs their sign."""
        if self.task.outputs != 2 or "odds" in rows:
            return rows
        lead = rows["confidence"] - 0.5
        return rows | {"odds": np.where(rows["prediction"] == 1, lead, -lead)}

    def _against_commonest(self, rows: Rows, commonest: int) -> dict[str, Any]:
        always = rows["label"] == commonest
        return {
            "class": self.task.names.tolist()[commonest],
            "top1": float(always.mean()),
            **statistics.compare_hits(self.per_image_score(rows), always, rows.get("unit")),
        }

    def _intervals(self, rows: Rows) -> dict[str, list[float] | None]:
        """Of metrics other than the compared one."""
        found, hits, units = {}, self.per_image_score(rows), rows.get("unit")
        for name, among in _among(rows).items() if self.task.outputs == 2 else ():
            own = None if units is None else units[among]
            found[name] = statistics.interval(hits[among], own) if among.any() else None
        if not self.lacks("auc"):
            found["auc"] = self.auc_interval(rows)
        return found | {n: statistics.interval(rows[c], units) for n, c in _OF_SETS if c in rows}

    def _counts(self, rows: Rows, samples: Samples) -> list[np.ndarray]:
        """For each class: its images answered rightly, its images, and its answers."""
        hits = self.per_image_score(rows)
        return [
            samples.count(rows[column], self.task.outputs, weights)
            for column, weights in (("label", hits), ("label", None), ("prediction", None))
        ]


class _Pairing(Pairing):
    columns = (
        *("label", "prediction", "confidence", "top5", "nll", "brier"),
        *("odds", "probability", "covered", "set_size"),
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
        if (auc := self.task.metrics.testable_auc_terms(rows)) is not None:
            stored["auc"] = auc
        return {"top1": self.task.metrics.per_image_score(rows), **stored}

    def subsets(self, rows: Rows) -> Rows:
        shares = _among(rows) if self.task.outputs == 2 else {}
        return {name: own for name, own in shares.items() if name != "precision" and own.any()}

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
        """`auc` is never resampled: it has `terms` where the images are enough."""
        rarer = min(count_among(rows["label"] == at, rows.get("unit")) for at in (0, 1))
        return ("auc", *_OF_TWO_CLASSES) if rarer < LEAST_POSITIVES else ("auc",)

    def same_classes(self, rows: Rows, others: Rows) -> list[tuple[int, int]]:
        if "label" not in rows.keys() & others.keys():
            return []
        both = np.stack([rows["label"], others["label"]], 1)
        pairs, counts = np.unique(both, axis=0, return_counts=True)
        return list(map(tuple, pairs[np.argsort(-counts, kind="stable")].tolist()))

    def renumbered(self, rows: Rows, order: np.ndarray) -> Rows:
        new = np.argsort(order)[np.count_nonzero(order < 0) :]
        changed: Rows = {name: new[rows[name]] for name in ("label", "prediction") if name in rows}
        if "probability" in rows:
            changed["probability"] = rows["probability"][:, order] * (order >= 0)
        return rows | changed | ({"odds": -rows["odds"]} if "odds" in rows and new[0] else {})


PARTS = _Metrics, _Pairing


def confusion_cells(rows: Rows, classes: int) -> np.ndarray:
    return np.asarray(rows["label"].astype(np.int64) * classes + rows["prediction"])


def without_threshold(rows: Rows) -> Rows:
    """With the likelier of two classes as each answer."""
    if "odds" not in rows:
        return rows
    top, own = (rows["odds"] > 0).astype(np.int32), rows["confidence"]
    return rows | {
        "prediction": top,
        "confidence": np.where(top == rows["prediction"], own, 1 - own),
    }


def calibration(rows: Rows, samples: Samples) -> list[np.ndarray]:
    """For equal bins of confidence: the images, the right answers, and the summed confidence."""
    rows = without_threshold(rows)
    hits, confidence = rows["prediction"] == rows["label"], rows["confidence"]
    bins = np.ceil(confidence * CALIBRATION_BINS).clip(1, CALIBRATION_BINS).astype(int) - 1
    return [samples.count(bins, CALIBRATION_BINS, weights) for weights in (None, hits, confidence)]


def _among(rows: Rows) -> Rows:
    """For metrics of two classes, the images of which each is the share answered rightly."""
    return {
        "sensitivity": rows["label"] == 1,
        "specificity": rows["label"] == 0,
        "precision": rows["prediction"] == 1,
    }


def _quadratic_kappa(label: np.ndarray, prediction: np.ndarray, samples: Samples) -> np.ndarray:
    x, y, mean = label.astype(np.float64), prediction.astype(np.float64), samples.mean
    by_chance = mean(x**2 + y**2) - 2 * mean(x) * mean(y)
    return ratio(by_chance - mean((x - y) ** 2), by_chance)
