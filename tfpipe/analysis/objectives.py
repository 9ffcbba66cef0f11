"""What a search minimises: the loss of a weighted mean of views, for many weightings at once.

Values are [views, outputs, images]. With images last, a sum over a few classes is vectorised.
Nothing here is reported: a policy's figures come from the evaluation's own merge and metrics.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Self

import numpy as np

from tfpipe.tasks.merge import TINY

_LEAST_TEMPERATURE, _MOST_TEMPERATURE = 0.1, 20.0
_NEWTON_STEPS = 30
_SETTLED = 1e-6  # In nats an image.
_EXACT_CLASSES = 24
_TAIL_GROUPS = 8


@dataclasses.dataclass(frozen=True)
class Objective(abc.ABC):
    values: np.ndarray
    labels: np.ndarray  # Images are the last axis.

    def of(self, images: np.ndarray) -> Self:
        values, labels = (array.take(images, -1) for array in (self.values, self.labels))
        return dataclasses.replace(self, values=values, labels=labels)

    def mean(self, weights: np.ndarray) -> np.ndarray:
        return _weighted_sum((weights / weights.sum()).astype(np.float32), self.values)

    @abc.abstractmethod
    def best(self, means: np.ndarray, temperature: float) -> tuple[int, float]:
        """Which of the means has the least loss, and at what temperature, given a first guess."""

    @abc.abstractmethod
    def slope(self, mean: np.ndarray, temperature: float) -> tuple[float, np.ndarray, float]:
        """The loss, and its derivatives by the mean and by the logarithm of the temperature."""

    @abc.abstractmethod
    def per_image_score(self, mean: np.ndarray) -> np.ndarray:
        """Each image's hit, its negative error, or its term in a metric."""

    def temperature(self, weights: np.ndarray) -> float:
        return self.best(self.mean(weights)[None], 1.0)[1]


@dataclasses.dataclass(frozen=True)
class AbsoluteError(Objective):
    """`labels` are [outputs, images]."""

    def best(self, means: np.ndarray, temperature: float) -> tuple[int, float]:
        return int(np.abs(means - self.labels).mean((1, 2)).argmin()), 1.0

    def slope(self, mean: np.ndarray, temperature: float) -> tuple[float, np.ndarray, float]:
        # Rounded at zero, and on a scale of its own, so that the labels' unit does not matter.
        scale = np.abs(self.values[0] - self.labels).mean(dtype=np.float64) or 1.0
        error = (mean - self.labels) / scale
        size = np.sqrt(error**2 + 1e-4)
        return float(size.mean()), error / size / (scale * error.size), 0.0

    def per_image_score(self, mean: np.ndarray) -> np.ndarray:
        return np.asarray(-np.abs(mean - self.labels).mean(0, dtype=np.float64))


@dataclasses.dataclass(frozen=True)
class CalibratedLikelihood(Objective):
    """Values are probabilities, and each of their columns stands for `sizes` classes."""

    sizes: np.ndarray

    def best(self, means: np.ndarray, temperature: float) -> tuple[int, float]:
        """Newton's method on the inverse temperature, in which the loss is convex."""
        logs = _relative_logs(means)
        own = logs[:, self.labels, np.arange(len(self.labels))].mean(1, dtype=np.float64)
        running = np.arange(len(means))
        inverse = np.full(len(means), 1 / temperature)
        low, high = np.zeros(len(means)), np.full(len(means), np.inf)
        for _ in range(_NEWTON_STEPS):
            log_total, mean, variance = self._moments(logs, inverse)
            loss, slope = log_total - inverse * own, mean - own
            low, high = np.where(slope < 0, inverse, low), np.where(slope > 0, inverse, high)
            wanted = inverse - slope / np.maximum(variance, 1e-12)
            # Far from the minimum a step overshoots, so it stays inside what is known.
            wanted = wanted.clip(inverse / 3, inverse * 3)
            is_outside = ((wanted <= low) | (wanted >= high)) & (low > 0) & np.isfinite(high)
            wanted = np.where(is_outside, (low + high) / 2, wanted)
            wanted = wanted.clip(1 / _MOST_TEMPERATURE, 1 / _LEAST_TEMPERATURE)
            # By convexity, a fall is at most the slope times the distance still to go.
            fall = np.abs(slope * (wanted - inverse))
            is_near = np.abs(wanted - inverse) < 0.2 * inverse
            kept = ~is_near | (loss - 2 * fall <= loss.min())
            if fall[kept].max() < _SETTLED:
                break
            running, logs, own, inverse, low, high, loss, wanted = (
                array[kept] for array in (running, logs, own, wanted, low, high, loss, wanted)
            )
        winner = loss.argmin()
        return int(running[winner]), float(1 / wanted[winner])

    def _moments(self, logs: np.ndarray, inverse: np.ndarray) -> np.ndarray:
        """Means over images of the log normaliser, and of its two derivatives by `inverse`."""
        moments = np.empty((3, len(logs)))
        for at, one in enumerate(logs):  # One at a time stays in the processor's cache.
            terms = _exp(one * np.float32(inverse[at]))
            total = _weighted_sum(self.sizes, terms)
            terms *= one
            mean = _weighted_sum(self.sizes, terms) / total
            terms *= one
            variance = _weighted_sum(self.sizes, terms) / total - mean**2
            moments[:, at] = np.mean([np.log(total), mean, variance], 1, np.float64)
        return moments

    def slope(self, mean: np.ndarray, temperature: float) -> tuple[float, np.ndarray, float]:
        mean = mean.astype(np.float64)
        logs = _relative_logs(mean) / temperature
        terms = self.sizes[:, None] * np.exp(logs)
        total = terms.sum(0)
        at_label = self.labels, np.arange(len(self.labels))
        by_logs = terms / total
        by_logs[at_label] -= 1
        by_logs /= len(self.labels)
        loss = (np.log(total) - logs[at_label]).mean()
        return float(loss), by_logs / (temperature * (mean + TINY)), float(-(by_logs * logs).sum())

    def per_image_score(self, mean: np.ndarray) -> np.ndarray:
        return np.asarray(mean.argmax(0) == self.labels)


@dataclasses.dataclass(frozen=True)
class YesOrNoLikelihood(Objective):
    """Each known label of each image is a choice of two, and all share one temperature.

    Values are every label's probability of no, and then of yes. `labels` are [labels, images].
    `judge` gives the per-image scores from probabilities [images, labels, 2] and labels.
    """

    judge: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def _choices(self, means: np.ndarray) -> tuple[CalibratedLikelihood, np.ndarray]:
        is_known, pairs = self.labels.ravel() >= 0, means.reshape(len(means), 2, -1)
        pairs = pairs if is_known.all() else pairs.compress(is_known, -1)
        labels = self.labels.ravel()[is_known].astype(np.int32)
        return CalibratedLikelihood(pairs, labels, np.ones(2, np.float32)), pairs

    def best(self, means: np.ndarray, temperature: float) -> tuple[int, float]:
        choices, pairs = self._choices(means)
        return choices.best(pairs, temperature) if pairs.size else (0, temperature)

    def slope(self, mean: np.ndarray, temperature: float) -> tuple[float, np.ndarray, float]:
        choices, (pairs,) = self._choices(mean[None])
        by_mean = np.zeros((2, self.labels.size))
        if not pairs.size:
            return 0.0, by_mean.reshape(mean.shape), 0.0
        loss, by_pairs, by_temperature = choices.slope(pairs, temperature)
        by_mean[:, self.labels.ravel() >= 0] = by_pairs
        return loss, by_mean.reshape(mean.shape), by_temperature

    def per_image_score(self, mean: np.ndarray) -> np.ndarray:
        return self.judge(mean.reshape(2, *self.labels.shape).T, self.labels.T)


def no_then_yes(logs: np.ndarray) -> np.ndarray:
    """From log-probabilities [images, views, ..., 2] to that objective's columns."""
    return np.asarray(_probabilities(np.moveaxis(logs, -1, 2)).reshape(*logs.shape[:2], -1))


def _probabilities(logs: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(np.maximum(logs, np.float32(np.log(TINY)))))


def _weighted_sum(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Not by BLAS, whose threads take longer to wake than such a sum takes."""
    return np.asarray(np.einsum("i,i...->...", weights, values))


def _relative_logs(means: np.ndarray) -> np.ndarray:
    logs = np.log(means + np.float32(TINY))
    logs -= logs.max(-2, keepdims=True)
    return np.asarray(logs)


def _exp(logs: np.ndarray) -> np.ndarray:
    """In place. Subnormal floats would slow all that follows a hundredfold."""
    return np.asarray(np.exp(np.maximum(logs, -60, out=logs), out=logs))


def class_sizes(classes: int) -> np.ndarray:
    """How many classes each column of `condense` stands for."""
    if classes <= _EXACT_CLASSES + _TAIL_GROUPS:
        return np.ones(classes, np.int64)
    ends = np.geomspace(_EXACT_CLASSES, classes, _TAIL_GROUPS + 1).round().astype(np.int64)
    return np.diff(np.union1d(np.arange(_EXACT_CLASSES), ends))


def condense(logs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From log-probabilities [images, views, classes] to probabilities, and each label's column.

    Of many classes, an image keeps its label and its likeliest others. The rest are averaged in
    groups of like rank, which keeps the tail's weight at any temperature in a few columns.
    """
    probabilities = _probabilities(logs)
    sizes = class_sizes(logs.shape[-1])
    if len(sizes) == logs.shape[-1]:
        return probabilities, labels
    rank = probabilities.mean(1)
    rank[np.arange(len(labels)), labels] = np.inf
    order = np.argsort(-rank, -1)
    ordered = np.stack([one.take(at, -1) for one, at in zip(probabilities, order, strict=True)])
    sums = np.add.reduceat(ordered, np.cumsum(sizes) - sizes, -1)
    return sums / sizes.astype(np.float32), np.zeros_like(labels)
