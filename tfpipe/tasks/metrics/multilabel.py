"""The metrics of any number of labels an image. A label below zero is uncertain, and in none."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpipe.data.spreadsheet import from_text
from tfpipe.tasks.metrics.auc import (
    MetricsWithAuc,
    Terms,
    are_sparse,
    mean_or_nan,
    mean_terms,
    of_known,
)
from tfpipe.tasks.pairing import Cells, Pairing
from tfpipe.tasks.samples import Samples
from tfpipe.tasks.statistics import average_precision_terms, ratio, ratio_shares
from tfpipe.tasks.task import Rows
from tfpipe.tasks.units import count_among


class _Metrics(MetricsWithAuc):
    headline = "mean_average_precision"
    compared = "micro_f1"

    def of_samples(self, rows: Rows, samples: Samples) -> Rows:
        right, actual, predicted = map(samples.sum, _outcomes(rows))
        known = np.count_nonzero((rows["label"] >= 0).any(0))
        found = {
            "mean_average_precision": mean_or_nan(mean_terms(self._precision_terms(rows)), samples),
            "micro_f1": ratio(2 * right.sum(1), (actual + predicted).sum(1)),
            "macro_f1": ratio(ratio(2 * right, actual + predicted).sum(1), known),
            "exact_match": ratio(*map(samples.sum, _matches(rows))),
            "auc": mean_or_nan(mean_terms(self.class_auc_terms(rows)), samples),
        }
        return found if known else {name: values * np.nan for name, values in found.items()}

    def details(self, rows: Rows) -> dict[str, Any]:
        counts = (one.sum(0) for one in (*_outcomes(rows), rows["label"] < 0))
        has_uncertain = (rows["label"] < 0).any()
        ranked = self._precision_terms(rows), self.class_auc_terms(rows)
        columns = zip(self.task.names.tolist(), *counts, *ranked, strict=True)
        return {
            "intervals": {"auc": self.auc_interval(rows)},
            "per_class": [
                {
                    "class": name,
                    "examples": int(actual),
                    "true_positives": int(right),
                    "false_positives": int(predicted - right),
                    "false_negatives": int(actual - right),
                    "f1": float(ratio(2 * right, actual + predicted)),
                    "average_precision": None if terms is None else float(terms.mean()),
                    "auc": None if auc is None else float(auc.mean()),
                }
                | ({"uncertain": int(uncertain)} if has_uncertain else {})
                for name, right, actual, predicted, uncertain, terms, auc in columns
            ],
        }

    def per_image_score(self, rows: Rows) -> np.ndarray:
        return _f1_terms(*(one.sum(1) for one in _outcomes(rows)))

    def rankings(self, rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return zip(rows["label"].T.copy(), rows["probability"].T, strict=True)

    def _precision_terms(self, rows: Rows) -> Iterator[Terms]:
        return (of_known(average_precision_terms, *ranking) for ranking in self.rankings(rows))


class _Pairing(Pairing):
    columns = ("label", "prediction", "probability")
    class_metric = "f1"

    def from_table(self, cells: Cells) -> tuple[Rows, int]:
        places = {name[2:]: at for at, name in enumerate(n for n in cells if n.startswith("p_"))}
        rows = {"probability": np.array([cells[f"p_{name}"] for name in places], np.float32).T}
        for column in cells.keys() & {"label", "uncertain", "prediction"}:
            rows[column] = np.zeros(rows["probability"].shape, bool)
            for row, cell in zip(rows[column], cells[column], strict=True):
                row[[places[name] for name in from_text(cell).split("|") if name]] = True
        if "uncertain" in rows:
            rows["label"] = rows["label"].astype(np.int8) - rows.pop("uncertain")
        return rows, len(places)

    def terms(self, rows: Rows) -> Rows:
        hits, counts = _matches(rows)
        shares = hits if counts.all() else ratio_shares(hits[:, None] * 1.0, counts[:, None])
        found = {"micro_f1": self.task.metrics.per_image_score(rows), "exact_match": shares}
        auc = self.task.metrics.testable_auc_terms(rows)
        return found if auc is None else found | {"auc": auc}

    def class_terms(self, rows: Rows) -> Iterator[tuple[int, np.ndarray]]:
        for right, actual, predicted in zip(*(x.T.copy() for x in _outcomes(rows)), strict=True):
            yield int(np.count_nonzero(actual)), _f1_terms(right, actual * 1.0, predicted)

    def too_sparse(self, rows: Rows) -> tuple[str, ...]:
        """`auc` is never resampled: it has `terms` where the images are enough."""
        counts = np.array([count_among(has, rows.get("unit")) for has in rows["label"].T > 0])
        return ("auc", "mean_average_precision") if are_sparse(counts) else ("auc",)

    def errors(self, rows: Rows) -> np.ndarray:
        return wrong_labels(rows)

    def in_words(self, rows: Rows, column: str) -> list[str]:
        sure, unsure = (
            label_lists(self.task.names, x) for x in (rows[column] > 0, rows[column] < 0)
        )
        pairs = zip(sure, unsure, strict=True)
        return [f"{own} (uncertain: {other})".lstrip() if other else own for own, other in pairs]


PARTS = _Metrics, _Pairing


def marks(rows: Rows) -> Rows:
    """The columns of `predictions.csv` that list labels, as whether each is listed."""
    found = {"label": rows["label"] > 0} if "label" in rows else {}
    if found and (is_uncertain := rows["label"] < 0).any():
        found["uncertain"] = is_uncertain
    return found | {"prediction": rows["prediction"] > 0}


def label_lists(names: np.ndarray, is_set: np.ndarray) -> list[str]:
    texts = names.astype(str).astype(object)
    return ["|".join(texts[row]) for row in is_set]


def wrong_labels(rows: Rows) -> np.ndarray:
    _, actual, predicted = _outcomes(rows)
    return np.asarray((actual != predicted).sum(1))


def _matches(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Whether each image has all its known labels right, and whether it has any."""
    counts = np.asarray((rows["label"] >= 0).any(1))
    return counts & (wrong_labels(rows) == 0), counts


def _outcomes(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whether each label is rightly set, is there, and is set."""
    actual, predicted = rows["label"] > 0, rows["prediction"] & (rows["label"] >= 0)
    return actual & predicted, actual, predicted


def _f1_terms(right: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return ratio_shares(2 * right[:, None], (actual + predicted)[:, None])
