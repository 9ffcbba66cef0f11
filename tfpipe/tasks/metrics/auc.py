"""Metrics of how well scores rank the images that have a class above those that lack it."""

import abc
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from scipy import special

from tfpipe.tasks import statistics
from tfpipe.tasks.metrics import Metrics
from tfpipe.tasks.pairing import LEAST_POSITIVES
from tfpipe.tasks.task import Rows
from tfpipe.tasks.units import count_among

Terms = np.ndarray | None  # One an image, whose mean is a metric. None if that is not defined.


class MetricsWithAuc(Metrics):
    """`auc` is the mean over the classes that some images have and some lack."""

    @abc.abstractmethod
    def rankings(self, rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each class, whether each image has it (below zero if uncertain), and its score."""

    def class_auc_terms(self, rows: Rows) -> Iterator[Terms]:
        return (of_known(_delong_terms, *ranking) for ranking in self.rankings(rows))

    def testable_auc_terms(self, rows: Rows) -> Terms:
        """None also if the images, or units, are too few for an interval that keeps its word."""
        return None if are_sparse(self._rarer(rows)) else mean_terms(self.class_auc_terms(rows))

    def auc_interval(self, rows: Rows) -> list[float] | None:
        """DeLong's, on the scale of log-odds, and widened where a side has few images.

        Those hardly show their own spread, and may lack the rare hard case altogether.
        """
        terms = self.testable_auc_terms(rows)
        bounds = None if terms is None else statistics.mean_interval(terms, rows.get("unit"))
        if bounds is None or bounds[0] == bounds[1]:
            return None
        auc, counts = np.mean(bounds), self._rarer(rows)
        freedom = np.count_nonzero(counts) ** 2 / np.sum(1 / counts[counts > 0]) - 1
        reach = (np.array(bounds) - auc) * special.stdtrit(freedom, 0.975) / statistics.Z
        apart = special.expit(special.logit(auc) + reach / (auc * (1 - auc))) - auc
        hard_case = np.array([auc >= 0.5, auc < 0.5]) / freedom
        return list((auc + np.sign(apart) * np.hypot(apart, hard_case)).clip(0, 1).tolist())

    def _rarer(self, rows: Rows) -> np.ndarray:
        """For each class, the images or units that have it, or that lack it if those are fewer."""
        sides = ((label > 0, label == 0) for label, _ in self.rankings(rows))
        return np.array([min(count_among(one, rows.get("unit")) for one in own) for own in sides])

    def compare(self, rows: Rows, baseline: Rows) -> dict[str, Any]:
        found = super().compare(rows, baseline)
        ours, theirs = map(self.testable_auc_terms, (rows, baseline))
        if ours is not None and theirs is not None:
            found["auc"] = statistics.compare_means(ours, theirs, rows.get("unit"))
        return found


def of_known(
    terms_of: Callable[[np.ndarray, np.ndarray], Terms], label: np.ndarray, scores: np.ndarray
) -> Terms:
    """An uncertain image has no pull on the mean, and the others have more."""
    actual, is_known = label > 0, label >= 0
    if not actual.any():
        return None
    if is_known.all():
        return terms_of(actual, scores)
    if (own := terms_of(actual[is_known], scores[is_known])) is None:
        return None
    terms = np.full(len(label), own.mean())
    terms[is_known] += (own - own.mean()) / is_known.mean()
    return terms


def mean_terms(classes: Iterable[Terms]) -> Terms:
    """Over the classes that have any."""
    total, count = np.zeros(1), 0
    for terms in classes:
        if terms is not None:
            total, count = total + terms, count + 1
    return total / count if count else None


def mean_or_nan(terms: Terms, samples: Any) -> np.ndarray:
    return np.asarray(samples.sizes * np.nan if terms is None else samples.mean(terms))


def are_sparse(counts: np.ndarray) -> bool:
    """By the harmonic mean, as the rarest classes make most of the spread."""
    return bool(np.sum(LEAST_POSITIVES / counts[counts > 0]) > np.count_nonzero(counts))


def _delong_terms(actual: np.ndarray, scores: np.ndarray) -> Terms:
    if actual.all():
        return None
    terms, count = statistics.auc_terms(actual, scores), len(actual)
    # DeLong's variance has Bessel's correction within each class, and not over all the images.
    sizes = np.bincount(actual)
    scale = np.sqrt(sizes / np.maximum(sizes - 1, 1) * (count - 1) / count)
    return np.asarray(terms.mean() + (terms - terms.mean()) * np.where(actual, scale[1], scale[0]))
