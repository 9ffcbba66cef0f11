"""Accuracy when only the surest images are answered, and the rest are left to a person."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from tfpipe.analysis.pool import Recipe
from tfpipe.tasks.task import Rows

SHARES = np.arange(2, 21) / 20


def curves(
    named: Mapping[str, Recipe], unseen: Mapping[Recipe, Rows], own_threshold: float | None
) -> dict[str, list[float]]:
    def of(name: str) -> list[float]:
        recipe = named[name]
        return accuracy_by_share(unseen[recipe], recipe.options.get("threshold", own_threshold))

    return {
        "shares": SHARES.tolist(),
        "top1": of("recommended"),
        "without_tta": of("calibrated_single_view"),
        "whole_pool": of("whole_pool"),
    }


def accuracy_by_share(rows: Rows, threshold: float | None) -> list[float]:
    """At each of `SHARES`. Images that are equally sure count alike, whatever their order."""
    sureness = rows["confidence"]
    if threshold is not None:  # The doubtful images lie at the threshold, and not at a half.
        sureness = np.abs(rows["odds"] - special.logit(np.clip(threshold, 1e-30, 1 - 1e-7)))
    _, ranks, counts = np.unique(-sureness, return_inverse=True, return_counts=True)
    hits = np.bincount(ranks, rows["prediction"] == rows["label"])
    answered = SHARES * len(ranks)
    right = np.interp(answered, np.r_[0, counts.cumsum()], np.r_[0, hits.cumsum()])
    return list(map(float, right / answered))
