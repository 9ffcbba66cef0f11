"""Intervals, tests and samples when images come in units."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage import coverage
from tfpipe.data.opening import sample
from tfpipe.tasks import statistics
from tfpipe.tasks.affinity import affinity
from tfpipe.tasks.samples import Resamples
from tfpipe.tasks.units import Units

SIZES = np.array([1, 2, 2, 3, 5, 8, 13, 30])
UNEQUAL = np.random.default_rng(0).permutation(np.repeat(np.arange(8) * 7, SIZES))


@pytest.mark.parametrize("right", [0, 1, 175, 200])
def test_copies_say_no_more_than_one_of_each(right):
    hits, copies = np.arange(200) < right, np.repeat(np.arange(200), 4)
    before = hits ^ (np.arange(200) % 23 == 0)
    wilson = stats.binomtest(right, 200).proportion_ci(method="wilson")
    assert statistics.interval(hits[copies], copies) == pytest.approx(wilson)
    found, once = affinity(hits[copies], before[copies], copies), affinity(hits, before)
    for key in ("difference", "interval", "ratio_interval"):
        assert found[key] == pytest.approx(once[key])
    assert found["p_value"] == pytest.approx(stats.binomtest(once["fixed"], 9).pvalue)


def test_equal_units_give_the_t_test_of_their_means():
    new, old = np.random.default_rng(0).normal(size=(2, 12, 5))
    expected = stats.ttest_rel(new.mean(1), old.mean(1))
    found = statistics.compare(new.ravel(), old.ravel(), np.repeat(np.arange(12), 5))
    assert found["interval"] == pytest.approx(expected.confidence_interval())
    assert found["p_value"] == pytest.approx(expected.pvalue)


def test_unequal_units_give_the_jackknife_and_its_degrees_of_freedom():
    values, units = np.random.default_rng(0).normal(size=SIZES.sum()), Units(UNEQUAL)
    moves = [values[unit != UNEQUAL].mean() - values.mean() for unit in set(UNEQUAL)]
    assert units.variance(values) == pytest.approx(np.square(moves).sum() * 7 / 8)
    without = (1 - np.eye(8)) * SIZES
    operator = without / without.sum(1, keepdims=True) - SIZES / SIZES.sum()
    roots = np.linalg.eigvalsh(operator @ operator.T)
    assert units.freedom == pytest.approx(roots.sum() ** 2 / np.square(roots).sum())


def test_units_of_one_image_change_nothing_and_one_unit_shows_nothing():
    values = np.random.default_rng(0).random(50)
    for scores in (values, values < 0.8):
        assert statistics.interval(scores, np.arange(50)) == statistics.interval(scores)
        assert statistics.compare(scores, scores * False, np.zeros(50))["p_value"] == 1
    assert statistics.interval(values, np.zeros(50)) is None
    assert np.ptp(statistics.interval(values < 0.8, np.zeros(50))) > 0.75


def test_independent_images_in_large_units_lose_little():
    hits, units = np.random.default_rng(0).random(5000) < 0.9, np.arange(5000) // 100
    assert np.ptp(statistics.interval(hits, units)) < 1.25 * np.ptp(statistics.interval(hits))


def test_the_bootstrap_draws_whole_units():
    values, copies = np.random.default_rng(0).random(600), np.repeat(np.arange(600), 3)
    assert Resamples(1800, copies).mean(values[copies]) == pytest.approx(
        Resamples(600).mean(values)
    )


@pytest.mark.parametrize(
    "case", [(6, "unequal", 0.5, 0.9), (30, "unequal", 0.9, 0.5), (100, "equal", 0.99, 0.9)]
)
def test_intervals_keep_their_coverage(case):
    found = coverage(*case, runs=250)
    assert found.pop("p < 0.05") <= 0.06
    assert np.nanmin(list(found.values())) >= 0.92
    assert coverage(*case, runs=40, with_units=False)["mean"] < 0.85


@pytest.mark.parametrize("size", [1, 30, 63])
def test_a_sample_keeps_units_whole_and_leaves_some(size):
    chosen = sample(64, size, UNEQUAL % 2, 0, UNEQUAL)
    assert chosen.tolist() == np.flatnonzero(np.isin(UNEQUAL, UNEQUAL[chosen])).tolist()
    assert 0 < len(chosen) < 64


def test_a_sample_of_units_keeps_a_rare_class_in_proportion():
    units, classes = np.arange(400) // 4, (np.arange(400) % 40 == 3).astype(int)
    for seed in range(5):
        assert classes[sample(400, 200, classes, seed, units)].sum() == 5
