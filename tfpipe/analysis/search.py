"""Chooses views and fits their weights. A policy here is a weight for each view of the pool."""

import dataclasses
from typing import Any

import numpy as np
from scipy import optimize, special

from tfpipe.analysis.objectives import Objective
from tfpipe.report.verdict import SIGNIFICANT
from tfpipe.tasks import statistics

FOLDS = 3
_PICKS_A_VIEW = 3
_LEAST_SHARE = 0.2  # Of an equal weight. A view that learns less is dropped.


@dataclasses.dataclass(frozen=True)
class Choice:
    weights: np.ndarray
    temperature: float = 1.0

    @property
    def cost(self) -> int:
        return int(np.count_nonzero(self.weights))


def greedy(objective: Objective, most_views: int) -> list[Choice]:
    """Greedy policy search (Lyzhov et al. 2020): the policy of one view, of two, and so on.

    Each pick adds the view that most improves the loss of the mean. A view that is picked again
    weighs more and costs nothing, so a policy is the last one before a new view comes in.
    """
    counts = np.zeros(len(objective.values))
    total = np.zeros_like(objective.values[0])
    temperature = 1.0
    by_cost = {}
    for picks in range(1, _PICKS_A_VIEW * min(most_views, len(counts)) + 1):
        means = objective.values + total
        means /= picks
        view, temperature = objective.best(means, temperature)
        counts[view] += 1
        total += objective.values[view]
        choice = Choice(counts / np.gcd.reduce(counts.astype(int)), temperature)
        if choice.cost > most_views:
            break
        by_cost[choice.cost] = choice
    return list(by_cost.values())


def cheapest_good_enough(
    objective: Objective, identity: int, most_views: int, seed: int, units: np.ndarray | None
) -> tuple[int, dict[str, Any]]:
    """The fewest views that are not clearly worse than the best number; 0 for no TTA.

    With it comes the evidence: that best number, as `views`, and its paired test against no TTA.

    The search is cross-validated for this: on the images that chose them, more views always win.
    The best number is that of the least loss, since the highest of many noisy accuracies is mostly
    luck. Clearly worse is by the paired test of the objective's per-image scores.
    """
    views, _, images = objective.values.shape
    members = np.arange(images) if units is None else np.unique(units, return_inverse=True)[1]
    fold_of = np.random.default_rng(seed).permutation(members.max() + 1)[members] % FOLDS
    # Units of unequal size make folds of unequal size.
    shares = np.ones(FOLDS) if units is None else np.bincount(fold_of) / images
    losses = np.zeros(most_views + 1)
    by_size: list[list[np.ndarray]] = [[] for _ in losses]
    for fold in range(FOLDS):
        seen, unseen = (objective.of(np.flatnonzero((fold_of == fold) == s)) for s in (False, True))
        single = alone(views, identity)
        choices = [Choice(single, seen.temperature(single)), *greedy(seen, most_views)]
        for size, scores in enumerate(by_size):
            choice = choices[min(size, len(choices) - 1)]
            mean = unseen.mean(choice.weights)
            losses[size] += shares[fold] * unseen.slope(mean, choice.temperature)[0]
            scores.append(unseen.per_image_score(mean))
    whole = [np.concatenate(parts) for parts in by_size]
    best = int(losses.argmin())
    units = None if units is None else units[np.argsort(fold_of, kind="stable")]
    comparisons = (statistics.compare(scores, whole[best], units) for scores in whole)
    cheapest = next(
        size
        for size, found in enumerate(comparisons)
        if found["gain"] >= 0 or found["p_value"] >= SIGNIFICANT
    )
    return cheapest, {"views": best, **statistics.compare(whole[best], whole[0], units)}


def learn_weights(objective: Objective) -> np.ndarray:
    """Non-negative weights (after Shanmugam et al. 2021), fitted together with a temperature."""
    views = len(objective.values)

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights = special.softmax(parameters[:-1])
        value, by_mean, by_temperature = objective.slope(
            objective.mean(weights), np.exp(parameters[-1])
        )
        by_weights = np.einsum("voi,oi->v", objective.values, by_mean.astype(np.float32))
        return value, np.append(weights * (by_weights - weights @ by_weights), by_temperature)

    fitted = optimize.minimize(
        loss,
        np.zeros(views + 1),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-10, 10)] * views + [(-2.3, 3)],
        options={"maxiter": 60, "ftol": 1e-6, "gtol": 1e-6},
    )
    weights = special.softmax(fitted.x[:-1])
    weights[weights < _LEAST_SHARE / views] = 0
    return np.asarray(weights / weights.sum()).round(4)


def alone(views: int, view: int) -> np.ndarray:
    return (np.arange(views) == view).astype(np.float64)
