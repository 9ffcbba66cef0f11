"""Intervals and tests, all two-sided at 95%, over images drawn independently."""

from typing import Any

import numpy as np
from scipy import stats

Z = 1.959963984540054


def share_interval(count: int, total: int) -> list[float]:
    """Wilson's."""
    interval = stats.binomtest(count, total).proportion_ci(method="wilson")
    return [float(interval.low), float(interval.high)]


def mean_interval(values: np.ndarray) -> list[float] | None:
    """Student's."""
    return _t_test(values)[0]


def interval(scores: np.ndarray) -> list[float] | None:
    """Of the mean of hits, which are booleans, or of other scores."""
    is_share = scores.dtype == bool
    return share_interval(int(scores.sum()), len(scores)) if is_share else mean_interval(scores)


def compare(scores: np.ndarray, baseline: np.ndarray) -> dict[str, Any]:
    """Paired, for hits or for other scores. Higher is better."""
    return (compare_hits if scores.dtype == bool else compare_means)(scores, baseline)


def compare_hits(hits: np.ndarray, baseline: np.ndarray) -> dict[str, Any]:
    """Bonett and Price's interval for paired shares, and McNemar's exact test."""
    fixed, broken = int((hits & ~baseline).sum()), int((baseline & ~hits).sum())
    total = len(hits) + 2
    centre = (fixed - broken) / total
    half = Z * np.sqrt(((fixed + broken + 2) / total - centre**2) / total)
    return {
        "gain": (fixed - broken) / len(hits),
        "interval": [max(float(centre - half), -1.0), min(float(centre + half), 1.0)],
        "p_value": float(stats.binomtest(fixed, fixed + broken).pvalue) if fixed + broken else 1.0,
        "fixed": fixed,
        "broken": broken,
    }


def compare_means(scores: np.ndarray, baseline: np.ndarray) -> dict[str, Any]:
    gains = scores.astype(np.float64) - baseline
    bounds, p_value = _t_test(gains)
    return {"gain": float(gains.mean()), "interval": bounds, "p_value": p_value}


def _t_test(values: np.ndarray) -> tuple[list[float] | None, float]:
    """The mean's interval, and the p-value of a mean of zero."""
    if len(values) < 2:
        return None, 1.0
    mean = float(values.mean())
    if np.ptp(values) <= 1e-12 * max(1, abs(mean)):  # SciPy gives NaN, or tests the rounding.
        return [mean, mean], float(abs(mean) <= 1e-12)
    test = stats.ttest_1samp(values, 0)
    return list(map(float, test.confidence_interval())), float(test.pvalue)


def ratio(numerator: Any, denominator: Any) -> np.ndarray:
    """Zero where the denominator is, as scikit-learn's scores are."""
    zeros = np.zeros(np.broadcast(numerator, denominator).shape)
    return np.divide(numerator, denominator, out=zeros, where=np.asarray(denominator) != 0)


def ratio_shares(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Each image's term in the linearised mean of ratios of sums; inputs are [images, ratios].

    The terms' mean is that mean of ratios exactly, and their spread gives its standard error.
    """
    present = denominators.any(0)
    top, bottom = numerators[:, present], denominators[:, present]
    if not present.any():
        return np.zeros(len(numerators))
    ratios = top.sum(0) / bottom.sum(0)
    return np.asarray((ratios + (top - ratios * bottom) / bottom.mean(0)).mean(1))
