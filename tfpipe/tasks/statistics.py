"""Intervals and tests, all two-sided at 95%, over images or `units` drawn independently.

They are written out, as importing `scipy.stats` or scikit-learn takes longer than all of `compare`.
"""

from typing import Any

import numpy as np
from scipy import special

from tfpipe.tasks.units import Units, Z, shared


def share_interval(count: float, total: float) -> list[float]:
    """Wilson's. Counts cannot show units: for those, give the hits to `interval`."""
    centre, width = count + Z**2 / 2, total + Z**2
    half = Z * (count * (total - count) / total + Z**2 / 4) ** 0.5
    low, high = float(centre - half) / width, float(centre + half) / width
    return [low if count else 0.0, high if count < total else 1.0]


def percentile_interval(
    resampled: np.ndarray, units: np.ndarray | None = None
) -> list[float] | None:
    """None if a value is too often not defined. Few units make the resamples vary too little."""
    defined, own = resampled[np.isfinite(resampled)], shared(units)
    if len(defined) < 0.95 * len(resampled) or (own and len(own) < 2):
        return None
    bounds = np.quantile(defined, [0.025, 0.975])
    if own:
        centre = np.median(defined)
        bounds = centre + (bounds - centre) * own.widening * (len(own) / (len(own) - 1)) ** 0.5
    return bounds.round(14).tolist()


def mean_interval(values: np.ndarray, units: np.ndarray | None = None) -> list[float] | None:
    """Student's."""
    return _t_test(values, shared(units))[0]


def interval(scores: np.ndarray, units: np.ndarray | None = None) -> list[float] | None:
    """Of the mean of hits, which are booleans, or of other scores."""
    if scores.dtype != bool:
        return mean_interval(scores, units)
    own = shared(units)
    effect = own.design_effect(1.0 * (scores != (scores.mean() > 0.5))) if own else 1
    return share_interval(int(scores.sum()) / effect, len(scores) / effect)


def compare(
    scores: np.ndarray, baseline: np.ndarray, units: np.ndarray | None = None
) -> dict[str, Any]:
    """Paired, for hits or for other scores. Higher is better."""
    return (compare_hits if scores.dtype == bool else compare_means)(scores, baseline, units)


def compare_hits(
    hits: np.ndarray, baseline: np.ndarray, units: np.ndarray | None = None
) -> dict[str, Any]:
    """Bonett and Price's interval for paired shares, and McNemar's exact test."""
    fixed, broken = int((hits & ~baseline).sum()), int((baseline & ~hits).sum())
    gains, own = hits.astype(np.float64) - baseline, shared(units)
    effect = own.design_effect(gains) if own else 1
    total = len(hits) / effect + 2
    centre = (fixed - broken) / effect / total
    half = Z * np.sqrt((((fixed + broken) / effect + 2) / total - centre**2) / total)
    return {
        "gain": (fixed - broken) / len(hits),
        "interval": [max(float(centre - half), -1.0), min(float(centre + half), 1.0)],
        "p_value": _sign_test(own.sums(gains) if own else gains),
        "fixed": fixed,
        "broken": broken,
    }


def compare_means(
    scores: np.ndarray, baseline: np.ndarray, units: np.ndarray | None = None
) -> dict[str, Any]:
    gains = scores.astype(np.float64) - baseline
    bounds, p_value = _t_test(gains, shared(units))
    return {"gain": float(gains.mean()), "interval": bounds, "p_value": p_value}


def _sign_test(gains: np.ndarray) -> float:
    """Exact for gains of one size. Others count as the equal steps that have their variance."""
    if not gains.any():
        return 1.0
    step = np.square(gains).sum() / np.abs(gains).sum()
    fewer, more = sorted([gains[gains > 0].sum() / step, -gains[gains < 0].sum() / step])
    return min(2 * float(special.betainc(more, fewer + 1, 0.5)), 1.0)


def _t_test(values: np.ndarray, units: Units | None) -> tuple[list[float] | None, float]:
    """The mean's interval, and the p-value of a mean of zero."""
    if len(units or values) < 2:
        return None, 1.0
    mean = float(values.mean())
    spread = np.ptp(units.sums(values) / units.sizes if units else values)
    if spread <= 1e-12 * max(1, abs(mean)):  # Or the rounding would be tested.
        return [mean, mean], float(abs(mean) <= 1e-12)
    if units:
        freedom, error = units.freedom, units.variance(values) ** 0.5
    else:
        freedom, error = len(values) - 1, float(values.std(ddof=1)) / len(values) ** 0.5
    half = float(special.stdtrit(freedom, 0.975)) * error
    return [mean - half, mean + half], 2 * float(special.stdtr(freedom, -abs(mean) / error))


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


def auc_terms(actual: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """As `ratio_shares`, for the area under the ROC curve: DeLong's terms. NaN for one class."""
    if actual.all() or not actual.any():
        return np.full(len(actual), np.nan)
    ranks, positives, everyone = _ranked(actual, scores)
    above, other_above = ((x.cumsum() - x / 2) / x.sum() for x in (positives, everyone - positives))
    outranked = np.where(actual, 1 - other_above[ranks], above[ranks])
    auc, share = outranked[actual].mean(), actual.mean()
    return np.asarray(auc + (outranked - auc) / np.where(actual, share, 1 - share))


def average_precision_terms(actual: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Likewise: each image's term follows the derivative by its weight. Needs a positive."""
    ranks, positives, everyone = _ranked(actual, scores)
    reached = everyone.cumsum()
    precision = positives.cumsum() / reached
    average = (positives * precision).sum() / positives.sum()
    # An image counts in the precision of every positive at its own rank or below.
    pull = positives / reached
    raised, lowered = (x[::-1].cumsum()[::-1] for x in (pull, pull * precision))
    change = actual * (precision - average + raised)[ranks] - lowered[ranks]
    return np.asarray(average + change / actual.mean())


def _ranked(actual: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each image's rank, from the highest score, and each rank's positives and images."""
    _, ranks, everyone = np.unique(-scores, return_inverse=True, return_counts=True)
    return ranks, np.bincount(ranks, actual), everyone
