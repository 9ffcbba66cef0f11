"""ROC and precision-recall curves."""

from collections.abc import Mapping

import numpy as np

from tfpipe.tasks.figures import Curves, Series

_MOST_POINTS = 150


def rank_curves(
    rankings: Mapping[str, tuple[np.ndarray, np.ndarray]],
    subject: str,
    answers: np.ndarray | None = None,
) -> list[Curves]:
    """A ranking is whether each image is positive, and its score. `answers` are of the first."""
    roc, precision = [], []
    for name, (actual, scores) in rankings.items():
        if actual.any() and not actual.all():
            hits, alarms = _counts(actual, scores)
            x, y = _thinned(np.r_[0, alarms / alarms[-1]], np.r_[0, hits / hits[-1]])
            roc.append(Series(name, x, y, style="curve"))
            # As steps, whose area is the average precision.
            recall = np.repeat(np.r_[0, hits / hits[-1]], 2)[1:-1]
            x, y = _thinned(recall, np.repeat(hits / (hits + alarms), 2))
            precision.append(Series(name, x, y, style="curve"))
    if not roc:
        return []
    if answers is not None:
        actual = next(iter(rankings.values()))[0]
        recall, name = answers[actual].mean(keepdims=True), "at the threshold"
        roc.append(Series(name, [answers[~actual].mean()], recall, style="dots"))
        if answers.any():
            precision.append(Series(name, recall, [actual[answers].mean()], style="dots"))
        precision.append(Series("chance", [0, 1], [actual.mean()] * 2, style="guide"))
    roc.append(Series("chance", [0, 1], [0, 1], style="guide"))
    return [
        Curves(f"ROC curve of {subject}", roc, "1 - specificity", "sensitivity"),
        Curves(f"Precision and recall of {subject}", precision, "recall", "precision"),
    ]


def _counts(actual: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positive and the negative images at or above each score, from the highest."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    return np.bincount(ranks, actual).cumsum(), np.bincount(ranks, ~actual).cumsum()


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points at even distances along the line, with both ends of any longer stroke."""
    along = np.r_[0, np.hypot(np.diff(x), np.diff(y)).cumsum()]
    after = np.searchsorted(along, np.linspace(0, along[-1], _MOST_POINTS))
    kept = np.unique(np.r_[after, np.maximum(after - 1, 0), len(x) - 1])
    return x[kept], y[kept]
