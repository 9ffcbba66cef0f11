"""The one merge. Values are [views, images, ...]; weights broadcast to them and add up to 1."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

# Probabilities are kept above this, so that every logarithm and score is finite.
TINY = 1e-30


def merge_probabilities(
    log_probabilities: tf.Tensor, weights: Any, how: str, temperature: float = 1.0
) -> tf.Tensor:
    """Classes are the last axis. Returns probabilities, [images, ..., classes]."""
    merged = _OF_LOG_PROBABILITIES[how](log_probabilities, weights)
    if temperature != 1:
        return tf.nn.softmax(tf.math.log(merged) / temperature)
    return merged if how == "mean" else merged / tf.reduce_sum(merged, -1, keepdims=True)


def weighted_mean(values: tf.Tensor, weights: Any) -> tf.Tensor:
    return tf.reduce_sum(values * weights, 0)


def weighted_median(values: tf.Tensor, weights: Any) -> tf.Tensor:
    """With equal weights, the usual median. Ranks come from comparisons, which XLA fuses."""
    below = tf.zeros_like(values)
    for view in range(values.shape[0]):
        below += tf.where(values[view] <= values, weights[view], 0.0)
    lower, upper = (
        tf.reduce_min(tf.where(below >= 0.5 + slack, values, float("inf")), 0)
        for slack in (-1e-5, 1e-5)
    )
    return (lower + upper) / 2


def weighted_max(values: tf.Tensor, weights: Any) -> tf.Tensor:
    """A view with next to no weight, as on a pixel that it does not cover, has no say."""
    has_say = weights > 1e-4 * tf.reduce_max(weights, 0)
    return tf.reduce_max(tf.where(has_say, values, float("-inf")), 0)


def _geometric_mean(logs: tf.Tensor, weights: Any) -> tf.Tensor:
    return tf.nn.softmax(weighted_mean(logs, weights))


def _vote(logs: tf.Tensor, weights: Any) -> tf.Tensor:
    votes = weighted_mean(tf.one_hot(tf.argmax(logs, -1, tf.int32), logs.shape[-1]), weights)
    # The mean probability breaks ties, which the first class would otherwise always win.
    return votes + 1e-4 * weighted_mean(tf.exp(logs), weights)


_OF_LOG_PROBABILITIES: dict[str, Callable[[tf.Tensor, Any], tf.Tensor]] = {
    "mean": lambda logs, weights: weighted_mean(tf.exp(logs), weights),
    # A normalised geometric mean is the softmax of the mean logits.
    "gmean": _geometric_mean,
    "logits": _geometric_mean,
    "max": lambda logs, weights: tf.exp(weighted_max(logs, weights)),
    "median": lambda logs, weights: weighted_median(tf.exp(logs), weights) + TINY,
    "vote": _vote,
    "sharpen": lambda logs, weights: weighted_mean(tf.exp(logs / 2), weights),  # As in ttach.
}

OF_VALUES = {"mean": weighted_mean, "median": weighted_median, "max": weighted_max}
