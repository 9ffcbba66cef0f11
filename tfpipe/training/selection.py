"""Which of a model's answers become labels, and how many of those are right."""

import dataclasses
from typing import Any

import numpy as np

from tfpipe.store.scores import Scores
from tfpipe.tasks.statistics import interval
from tfpipe.tasks.task import Rows

DEFAULT_CUTOFF = 0.95
_CURVE_POINTS = 60


@dataclasses.dataclass(frozen=True)
class Rule:
    cutoff: float | None  # None keeps nothing: no cut-off reaches the wanted precision.
    max_disagreement: float | None = None
    max_per_class: int | None = None

    def kept(self, rows: Rows) -> np.ndarray:
        """Places in `rows`, the most confident first."""
        if self.cutoff is None:
            return np.zeros(0, int)
        passes = rows["confidence"] >= self.cutoff
        if self.max_disagreement is not None:
            passes &= rows["disagreement"] <= self.max_disagreement
        places = np.flatnonzero(passes)
        places = places[np.argsort(-rows["confidence"][places], kind="stable")]
        if self.max_per_class is None:
            return places
        classes = rows["prediction"][places]
        by_class = np.argsort(classes, kind="stable")
        rank = np.arange(len(places)) - np.searchsorted(classes[by_class], classes[by_class])
        return places[np.sort(by_class[rank < self.max_per_class])]

    def uncapped(self) -> "Rule":
        """A cap is a count, so it does not carry over to a set of another size."""
        return dataclasses.replace(self, max_per_class=None)


def curve(rows: Rows, max_disagreement: float | None) -> Rows:
    """Precision and coverage at each distinct cut-off, from the highest down."""
    places = Rule(0.0, max_disagreement).kept(rows)
    confidence = rows["confidence"][places]
    right = np.cumsum(rows["prediction"][places] == rows["label"][places])
    # A cut-off cannot part equal confidences.
    ends = np.flatnonzero(np.diff(confidence, append=-1) != 0)
    return {
        "cutoff": confidence[ends],
        "coverage": (ends + 1) / len(rows["confidence"]),
        "precision": right[ends] / (ends + 1),
    }


def cutoff_for(precision: float, rows: Rows, max_disagreement: float | None) -> float | None:
    """The lowest cut-off at which that share of the kept answers is right."""
    points = curve(rows, max_disagreement)
    enough = points["cutoff"][points["precision"] >= precision]
    return float(enough[-1]) if len(enough) else None


def curves(scores: Scores, max_disagreement: float | None) -> dict[str, Any]:
    """With all views and with the identity view alone, thinned for a plot."""
    found = {"tta": curve(scores.tta(0), max_disagreement)}
    if single := scores.baseline(0):
        found["single_view"] = curve(single, None)
    return {name: {key: _thinned(one[key]) for key in one} for name, one in found.items()}


def quality(scores: Scores, rule: Rule) -> dict[str, Any]:
    """The kept answers against the truth, and what the identity view alone would have kept."""
    rows = scores.tta(0)
    places = rule.kept(rows)
    found: dict[str, Any] = {**_counted(rows, places), "single_view": None}
    if single := scores.baseline(0):
        ranked = Rule(0.0, None, rule.max_per_class).kept(single)
        found["single_view"] = {
            "same_count": _counted(single, ranked[: len(places)]),
            "same_cutoff": _counted(
                single, Rule(rule.cutoff, None, rule.max_per_class).kept(single)
            ),
        }
    return found


def _counted(rows: Rows, places: np.ndarray) -> dict[str, Any]:
    kept, hits = len(places), (rows["prediction"] == rows["label"])[places]
    units = rows["unit"][places] if "unit" in rows else None
    return {
        "kept": kept,
        "coverage": kept / len(rows["label"]),
        "precision": int(hits.sum()) / kept if kept else None,
        "interval": interval(hits, units) if kept else None,
    }


def _thinned(values: np.ndarray) -> list[float]:
    count = min(len(values), _CURVE_POINTS)
    return list(values[np.linspace(0, len(values) - 1, count).round().astype(int)].tolist())
