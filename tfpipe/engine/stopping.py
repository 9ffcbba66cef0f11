"""When adaptive views stop, and how strict that rule must be for a model and its data.

After a share s of the weight of V views, an image is settled once log(p1 / p2) of its running mean
exceeds strictness * sqrt((1 - s) / (s (V - 1))), the shape of a finite sample's standard error.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfpipe.tasks import statistics
from tfpipe.tasks.merge import TINY
from tfpipe.tasks.task import Rows

NOT_AUDITED = -1
_RIVALS = 8  # Classes that are followed through the views.
_COPIES = 160  # Of each image of the sample.
# These two and the sample's size are set by benchmarks/stopping.py.
_SMOOTHING = 4.0  # How far copies differ, in units of how far views do.
_RISK_SPENT = 0.4  # The rest allows for the sample's luck.
_STEP = 1.1  # Strictness is a power of this, so that rounding errors seldom change it.
_MOST_VIEWS = 0.85  # With a larger share of them, the saving is not worth any changed answer.


@dataclasses.dataclass
class Rule:
    """`weights` are the views', in running order. Without a strictness, all views run."""

    weights: np.ndarray
    strictness: float | None = None

    @property
    def shape(self) -> np.ndarray:
        """For each view but the last."""
        seen = np.cumsum(self.weights, dtype=np.float64)[:-1]
        return np.sqrt(np.maximum(1 - seen, 1e-12) / seen / max(len(self.weights) - 1, 1))

    def bar(self, stage: int) -> float:
        """The lead that settles an image after this view."""
        if stage == len(self.weights) - 1:
            return -np.inf
        return np.inf if self.strictness is None else self.strictness * self.shape[stage]


def running_order(weights: Sequence[float], identity: int | None) -> list[int]:
    """Identity first, so that every image has its baseline; then the heaviest.

    Neighbours in a policy are alike, as a crop and its mirror are. Taking them apart needs 6 to 24%
    fewer views of ten.
    """
    count = len(weights)
    listed = sorted(range(count), key=lambda at: at != identity)
    stride = next(step for step in itertools.count(3, 2) if math.gcd(step, count) == 1)
    apart = [listed[at * stride % count] for at in range(count)]
    return sorted(apart, key=lambda at: (at != identity, -weights[at]))


def sample_size(agreement: float) -> int:
    return max(64, round(0.192 / (1 - agreement)))


def calibrated(
    logs: np.ndarray, weights: np.ndarray, agreement: float, *, has_ensemble: bool
) -> float | None:
    """From log-probabilities, [images, views, models, classes]. None if no saving is safe.

    Too few images change their answer for that to be counted. So each stands for many like it,
    whose classes are nearer or further apart in all views alike.
    """
    rule, rng = Rule(weights), np.random.default_rng(0)
    if len(weights) < 2:
        return None
    logs = _rivals(logs)
    spread = _SMOOTHING * _spread(logs)
    needed = []
    for _ in range(_COPIES):
        moved = logs + spread * rng.standard_normal((len(logs), 1, 1, logs.shape[-1]))
        lead, is_wrong = _course(moved, weights, has_ensemble)
        needed.append(((lead / rule.shape)[..., None] * is_wrong).max(1))
    least = np.quantile(np.concatenate(needed), 1 - _RISK_SPENT * (1 - agreement), 0).max()
    strictness = _STEP ** np.ceil(np.log(max(least, 0.1)) / np.log(_STEP))
    lead, _ = _course(logs, weights, has_ensemble)
    goes_on = np.logical_and.accumulate(lead <= strictness * rule.shape, 1)
    is_worth_it = 1 + goes_on.sum(1).mean() < _MOST_VIEWS * len(weights)
    return round(float(strictness), 3) if is_worth_it else None


def _rivals(logs: np.ndarray) -> np.ndarray:
    """Of each image's likeliest classes, the likeliest first."""
    order = np.argsort(-np.exp(logs).mean((1, 2), keepdims=True), -1)[..., :_RIVALS]
    return np.take_along_axis(logs, order, -1).astype(np.float64)


def _spread(logs: np.ndarray) -> float:
    """The typical deviation of one class's logit between an image's views."""
    return float(np.median((logs[..., 0] - logs[..., 1]).std(1)) / np.sqrt(2))


def _course(logs: np.ndarray, weights: np.ndarray, has_ensemble: bool) -> tuple[Any, Any]:
    """After each view but the last: the models' least lead, and whose class is not its last."""
    probabilities = np.exp(logs - logs.max(-1, keepdims=True))
    probabilities /= probabilities.sum(-1, keepdims=True)
    totals = np.cumsum(probabilities * weights[:, None, None], 1)
    if has_ensemble:
        totals = np.concatenate([totals, totals.mean(2, keepdims=True)], 2)
    ranked, answers = np.log(np.sort(totals[:, :-1], -1)[..., -2:] + TINY), totals.argmax(-1)
    return (ranked[..., 1] - ranked[..., 0]).min(2), answers[:, :-1] != answers[:, -1:]


def audit_sample(images: int, share: float, seed: int) -> np.ndarray:
    """Whether each index is audited. A stream has no count of images, so its draws repeat."""
    return np.random.default_rng(seed).random(max(images, 2**16)) < share


def audit(rows: Rows, views: int) -> dict[str, Any]:
    audited = rows["all_views_prediction"] != NOT_AUDITED
    count = int(audited.sum())
    differing = int((rows["all_views_prediction"] != rows["prediction"])[audited].sum())
    return {
        "mean_views_without_audit": float(rows["views"].mean()),
        "mean_views": float(np.where(audited, views, rows["views"]).mean()),
        "audited": count,
        "disagreed": differing,
        "disagreement": differing / count if count else None,
        "interval": statistics.share_interval(differing, count) if count else None,
    }
