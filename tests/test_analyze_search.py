"""Affinity, the search and its fits, against SciPy."""

import dataclasses

import numpy as np
import pytest
from scipy import optimize, special

from tests.analyses import (
    calibrate,
    noisy_views,
)
from tfpipe.analysis import objectives, search
from tfpipe.tasks.affinity import affinity


def likelihood(logs, labels):
    values, labels = objectives.condense(logs, labels)
    sizes = objectives.class_sizes(logs.shape[-1]).astype(np.float32)
    return objectives.CalibratedLikelihood(np.moveaxis(values, 0, -1), labels, sizes)


def test_affinity_is_the_difference_and_the_ratio_with_a_bootstraps_intervals():
    random = np.random.default_rng(0)
    clean = random.random(2000) < 0.8
    view = np.where(random.random(2000) < 0.2, random.random(2000) < 0.5, clean)
    found = affinity(view, clean)
    assert (found["fixed"], found["broken"]) == ((view > clean).sum(), (view < clean).sum())
    for value, interval, how in (
        (found["difference"], found["interval"], np.subtract),
        (found["ratio"], found["ratio_interval"], np.divide),
    ):
        assert value == pytest.approx(how(view.mean(), clean.mean()))
        resampled = random.integers(0, 2000, (1000, 2000))
        values = how(view[resampled].mean(1), clean[resampled].mean(1))
        assert interval == pytest.approx(np.percentile(values, [2.5, 97.5]), abs=0.003)


def test_affinity_is_lower_for_larger_errors_and_has_no_ratio_to_nothing():
    found = affinity(-np.array([2.0, 4, 6]), -np.array([1.0, 2, 3]))
    assert (found["difference"], found["ratio"]) == pytest.approx((-2, 0.5))
    assert affinity(np.array([True, False]), np.zeros(2, bool))["ratio"] is None


@pytest.mark.parametrize("sharpness", [0.2, 1, 6])
def test_greedy_search_makes_the_picks_of_a_plain_one(sharpness):
    logs, labels = noisy_views([0.8, 0.5, 1, 3, 1.2], count=300, sharpness=sharpness)
    probabilities, picks, expected = np.maximum(np.exp(logs), 1e-30), [], {}
    while len(picks) < 12:
        fits = [calibrate(probabilities[:, [*picks, v]].mean(1), labels) for v in range(5)]
        picks.append(fits.index(min(fits)))
        expected[len(set(picks))] = np.bincount(picks, minlength=5) / len(picks), min(fits)[1]
    expected.pop(5, None)
    choices = search.greedy(likelihood(logs, labels), 4)
    assert any(choice.weights.max() > 1 for choice in choices)  # With replacement.
    for choice, (weights, temperature) in zip(choices, expected.values(), strict=True):
        np.testing.assert_allclose(choice.weights / choice.weights.sum(), weights)
        assert choice.temperature == pytest.approx(temperature, rel=2e-3)


@pytest.mark.parametrize("sharpness", [0.5, 3])
def test_many_classes_are_condensed_with_next_to_no_change_in_the_fit(sharpness):
    logs, labels = noisy_views([1, 1, 1], count=300, classes=1000, sharpness=sharpness)
    objective = likelihood(logs, labels)
    assert objective.values.shape == (3, 32, 300)
    loss, temperature = calibrate(np.exp(logs.astype(np.float64)).mean(1), labels)
    fitted = objective.temperature(np.ones(3))
    assert fitted == pytest.approx(temperature, rel=0.02)
    assert objective.slope(objective.mean(np.ones(3)), fitted)[0] == pytest.approx(loss, rel=0.01)


def test_learned_weights_are_those_of_a_general_optimiser():
    logs, labels = noisy_views([0.7, 1, 1.4, 2], count=1000, sharpness=1)
    logs[:, 3] = logs[::-1, 3]

    def loss(x):
        mean = np.einsum("v,ivc->ic", x[:4], np.exp(logs))
        return -special.log_softmax(np.log(mean) / x[4], -1)[np.arange(1000), labels].mean()

    best = optimize.minimize(loss, np.ones(5), bounds=[(1e-9, 9)] * 4 + [(0.1, 9)]).x[:4]
    weights = search.learn_weights(likelihood(logs, labels))
    np.testing.assert_allclose(weights, best / best.sum(), atol=0.02)
    assert weights[3] == 0


def test_folds_keep_units_whole_and_the_test_counts_them():
    folds = []

    @dataclasses.dataclass(frozen=True)
    class Watched(objectives.AbsoluteError):
        def of(self, images):
            folds.append(set(units[images]))
            return super().of(images)

    random = np.random.default_rng(0)
    units = random.permutation(np.repeat(np.arange(30), 20))
    values = random.normal(size=(3, 1, 30)).astype(np.float32)
    objective = Watched(values[..., units], np.zeros((1, 600)))
    _, by_units = search.cheapest_good_enough(objective, 0, 3, 0, units)
    assert [len(fold) for fold in folds] == [20, 10] * 3
    _, alone = search.cheapest_good_enough(
        objectives.AbsoluteError(values, np.zeros((1, 30))), 0, 3, 0, None
    )
    assert by_units["interval"] == pytest.approx(alone["interval"], abs=0.01)
