"""The one merge. Values are [views, images, ...]; weights broadcast to them and add up to 1."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfpipe.lazy import tf
from tfpipe.tasks.arrays import library_of

# Probabilities are kept above this, so that every logarithm and score is finite.
TINY = 1e-30


def merge_probabilities(
    log_probabilities: tf.Tensor, weights: Any, how: str, temperature: float = 1.0
) -> tf.Tensor:
    """Classes are the last axis. Returns probabilities, [images, ..., classes]."""
    if how == "median":
        total = weighted_median(_exp(log_probabilities), weights) + TINY
    elif how == "max":
        total = weighted_max(log_probabilities, weights)
    else:
        total = weighted_mean(_TERMS[how](log_probabilities), weights)
    return as_probabilities(total, how, temperature)


def share(logs: tf.Tensor, weights: Any, view: Any, how: str) -> tf.Tensor:
    """One view's part in a merge that goes view by view, as any but the median can."""
    if how == "max":
        return tf.where(_has_say(weights, tf)[view], logs, float("-inf"))
    return _TERMS[how](logs) * weights[view]


def as_probabilities(total: tf.Tensor, how: str, temperature: float) -> tf.Tensor:
    """From the sum of the views' shares; for `max`, from their largest."""
    xp = library_of(total)
    if how in ("gmean", "logits", "max"):  # These are logarithms.
        return xp.nn.softmax(total / temperature)
    if temperature != 1:
        return xp.nn.softmax(xp.math.log(total) / temperature)
    return total if how == "mean" else total / xp.reduce_sum(total, -1, keepdims=True)


def weighted_mean(values: tf.Tensor, weights: Any) -> tf.Tensor:
    terms = values * weights
    return library_of(terms).reduce_sum(terms, 0)


def weighted_median(values: tf.Tensor, weights: Any) -> tf.Tensor:
    """With equal weights, the usual median. Ranks come from comparisons, which XLA fuses."""
    xp = library_of(values)
    below = xp.zeros_like(values)
    for view in range(values.shape[0]):
        below += xp.where(values[view] <= values, weights[view], 0.0)
    lower, upper = (
        xp.reduce_min(xp.where(below >= 0.5 + slack, values, float("inf")), 0)
        for slack in (-1e-5, 1e-5)
    )
    return (lower + upper) / 2


def weighted_max(values: tf.Tensor, weights: Any) -> tf.Tensor:
    xp = library_of(values)
    return xp.reduce_max(xp.where(_has_say(weights, xp), values, float("-inf")), 0)


def _has_say(weights: Any, xp: Any) -> tf.Tensor:
    """A view with next to no weight, as on a pixel that it does not cover, has none."""
    return weights > 1e-4 * xp.reduce_max(weights, 0)


def _exp(logs: tf.Tensor) -> tf.Tensor:
    return library_of(logs).exp(logs)


def _vote(logs: tf.Tensor) -> tf.Tensor:
    xp = library_of(logs)
    # The mean probability breaks ties, which the first class would otherwise always win.
    return xp.one_hot(xp.argmax(logs, -1, xp.int32), logs.shape[-1]) + 1e-4 * xp.exp(logs)


# What is averaged, from one view's log-probabilities.
_TERMS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "mean": _exp,
    # A normalised geometric mean is the softmax of the mean logits.
    "gmean": lambda logs: logs,
    "logits": lambda logs: logs,
    "vote": _vote,
    "sharpen": lambda logs: _exp(logs / 2),  # As in ttach.
}

OF_VALUES = {"mean": weighted_mean, "median": weighted_median, "max": weighted_max}
