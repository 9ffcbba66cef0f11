"""Thresholds, prediction sets and units in `analyze`."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.metrics import f1_score, roc_auc_score

import tfpipe
from tests import pages
from tests.analyses import (
    held_out,
    keywords,
    merged,
    noisy_labels,
    noisy_views,
    parts,
    save,
)
from tfpipe import InputError
from tfpipe.analysis import abstention
from tfpipe.analysis.cuts import cut
from tfpipe.config.commands import AnalyzeOptions
from tfpipe.report import analysis
from tfpipe.tasks import statistics


@pytest.mark.parametrize("above", [True, False])
def test_a_cut_keeps_its_share_on_average_and_seldom_less_than_its_worst(above):
    cuts = [cut(p, 0.9, None, above=above) for p in np.random.default_rng(0).random((2000, 29))]
    kept = np.array([1 - one.threshold if above else one.threshold for one in cuts])
    assert kept.mean() == pytest.approx(0.9, abs=0.004)
    assert np.mean(kept < cuts[0].at_worst) == pytest.approx(0.05, abs=0.015)
    assert [cut(np.ones(n), 0.9, None, above=above).is_enough for n in (8, 9)] == [False, True]


def test_a_cut_counts_units_and_holds_whichever_size_is_the_harder():
    random, copies, kept = np.random.default_rng(0), np.repeat(np.arange(12), 8), []
    for p in random.random((1000, 12)):
        kept.append([1 - cut(p[copies], 0.8, u, above=True).threshold for u in (copies, None)])
    by_units, by_images = np.mean(kept, 0)
    assert by_images < 0.79 < 0.8 < by_units
    units = np.repeat(np.arange(400), [1, 9] * 200)
    for hard in (0, 1):
        p = (random.random(400) / np.where(np.arange(400) % 2 == hard, 4, 1))[units]
        is_kept = p >= cut(p, 0.9, units, above=True).threshold
        shares = is_kept.mean(), np.mean(np.bincount(units, is_kept) / np.bincount(units))
        assert 0.9 <= min(shares) < 0.91


@pytest.mark.parametrize("tied", [1e-12, 0.25, 0.5, 1 - 2**-24])
def test_images_that_tie_at_a_cut_stay_on_its_side_whatever_their_last_bit(tied):
    p = np.full(30, tied, np.float32)
    assert np.nextafter(p[0], -1) > np.float32(cut(p, 0.9, None, above=True).threshold)
    assert np.nextafter(p[0], 2) <= np.float32(cut(p, 0.9, None, above=False).threshold)


def test_sets_are_split_conformal_on_images_that_chose_nothing_else():
    logs, labels = noisy_views([1.5] * 3, count=1200)
    results = tfpipe.analyze(run=save(logs, labels), coverage=0.9, max_views=2)
    unseen, calibrating = (parts(results) == part for part in ("held_out", "calibration"))
    assert (unseen.sum(), calibrating.sum()) == (600, 300)
    for found, name in (
        (results.sets, "recommended"),
        (results.sets["without_tta"], "calibrated_single_view"),
    ):
        p = merged(results, results[name], logs)
        least = 1 - np.sort(1 - p[calibrating, labels[calibrating]])[math.ceil(301 * 0.9) - 1]
        sets = ((p >= least) | (p == p.max(1, keepdims=True)))[unseen]
        assert found["set_threshold"] == pytest.approx(least, rel=1e-4)
        assert found["coverage"] == pytest.approx(sets[np.arange(600), labels[unseen]].mean())
        assert found["mean_size"] == pytest.approx(sets.sum(1).mean())
    assert keywords(results)["set_threshold"] == results.sets["set_threshold"]
    p = merged(results, results.recommended, logs)[unseen]
    hits = (p.argmax(1) == labels[unseen])[np.argsort(-p.max(1))]
    expected = [hits[: round(share * 600)].mean() for share in results.answered["shares"]]
    assert results.answered["top1"] == pytest.approx(expected)

    logs[calibrating] = logs[calibrating][::-1, ::-1]
    other = tfpipe.analyze(run=save(logs, labels, folder="b"), coverage=0.999, max_views=2)
    for key in ("views", "view_weights", "temperature"):
        assert other.recommended[key] == results.recommended[key]
    assert (other.sets["coverage"], other.sets["mean_size"]) == (1, 5)
    assert "too few for a coverage of 0.999" in pages.report(other).text


def test_the_doubtful_images_lie_at_the_threshold_and_ties_count_alike():
    rows = {
        "label": np.array([0, 1, 1, 1]),
        "prediction": np.array([0, 0, 1, 1]),
        "confidence": np.ones(4),
        "odds": special.logit([0.001, 0.09, 0.5, 0.6]),
    }
    assert abstention.accuracy_by_share(rows, None) == pytest.approx([0.75] * 19)
    assert abstention.accuracy_by_share(rows, 0.1)[:14] == pytest.approx([1] * 14)


def test_multilabel_gets_views_a_temperature_and_a_threshold_for_each_label(capsys):
    logs, labels = noisy_labels()
    run = save(logs, labels, "multilabel")
    results = tfpipe.analyze(run=run, target_sensitivity=0.9)
    policy, unseen, known = results.recommended, held_out(results), labels >= 0
    assert len(policy["views"]) > 1
    p, fitted = merged(results, policy, logs)[..., 1], known & ~unseen[:, None]
    odds = (special.logit(p) * (2 * labels - 1))[fitted]
    best = optimize.minimize_scalar(lambda t: -special.log_expit(odds / t).mean(), bounds=(0.1, 9))
    assert best.x == pytest.approx(1, rel=2e-3)
    entries = results.operating_point["per_class"]
    assert list(keywords(results)["threshold"]) == [entry["threshold"] for entry in entries]
    for entry, label, yes in zip(entries, labels.T, p.T, strict=True):
        ranked = np.sort(yes[~unseen & (label == 1)])[::-1]
        least = ranked[min(math.ceil((len(ranked) + 1) * 0.9), len(ranked)) - 1]
        assert entry["threshold"] == pytest.approx(least, rel=1e-4)
        for name, side in (("sensitivity", 1), ("specificity", 0)):
            hits = (yes >= least)[unseen & (label == side)] == side
            expected = stats.binomtest(hits.sum(), len(hits)).proportion_ci(method="wilson")
            assert entry[name] == pytest.approx(hits.mean())
            assert entry[f"{name}_interval"] == pytest.approx(expected)
    scored = (known & unseen[:, None]).T
    before, after = (
        np.mean(
            [
                roc_auc_score(*x)
                for x in ((a[k], b[k]) for a, b, k in zip(labels.T, q.T, scored, strict=True))
            ]
        )
        for q in (logs[:, 0, :, 1], p)
    )
    f1 = [f1_score(labels[known], (logs[:, v, :, 1] > np.log(0.5))[known]) for v in range(3)]
    assert [entry["score"] for entry in results.per_view] == pytest.approx(f1)
    assert results.per_view[1]["affinity"]["ratio"] == pytest.approx(f1[1] / f1[0])
    assert policy["metrics"]["auc"] - results.single_view["metrics"]["auc"] == pytest.approx(
        after - before, abs=1e-4
    )
    analysis.show(results)
    for text in (capsys.readouterr().out, pages.report(results).text):
        assert "too few positive images to keep a sensitivity of 0.9" in text
        assert "class 2 may fall" in text
        assert "class 0 may fall" not in text


def test_each_part_gets_half_of_a_rare_labels_positives():
    logs, labels = noisy_labels(200)
    labels[:, 2] = np.arange(200) < 4
    run = save(logs, labels, "multilabel")
    for seed in range(5):
        assert held_out(tfpipe.analyze(run=run, seed=seed, max_views=1))[:4].sum() == 2


def test_a_label_without_positives_is_named():
    logs, labels = noisy_labels(60, rates=(-99, -99))
    results = tfpipe.analyze(run=save(logs, labels, "multilabel"), target_sensitivity=0.9)
    assert results.recommended["threshold"] == [0.5, 0.5]
    assert "no positive images for class 0; class 1" in pages.report(results).text


def test_units_stay_whole_in_every_part_and_widen_every_interval():
    logs, labels = noisy_views([1.5] * 2, count=400, classes=2)
    units = np.random.default_rng(0).permutation(np.repeat(np.arange(400), 4))
    run = save(logs[units], labels[units])
    np.save("run/outputs/units.npy", units)
    results = tfpipe.analyze(run=run, target_specificity=0.8, coverage=0.9)
    part = parts(results)
    assert len(set(zip(units, part, strict=True))) == results.units == 400
    assert results.sets["chosen_by"] == 100
    (point,) = results.operating_point["per_class"]
    assert point["chosen_by"] == np.sum((part == "search") & (labels[units] == 0)) / 4
    for entry, name, count in (
        (results.sets, "coverage", 200),
        (point, "sensitivity", point["positives"] / 4),
    ):
        expected = statistics.share_interval(entry[name] * count, count)
        assert entry[f"{name}_interval"] == pytest.approx(expected, abs=0.01)
    hits = logs.argmax(-1) == labels[:, None]
    expected = statistics.compare(hits[:, 1], hits[:, 0])["interval"]
    assert results.per_view[1]["affinity"]["interval"] == pytest.approx(expected, abs=0.005)
    assert results.whole_pool["comparison"]["metric"] == results.headline == "auc"
    assert "top5" not in results._repr_html_()

    np.save("run/outputs/units.npy", units % 5)
    with pytest.raises(InputError, match=r"part would have \d unit"):
        tfpipe.analyze(run=run)


def test_pooled_units_get_thresholds_for_their_mean():
    logs, labels = noisy_views([1, 1], count=600, classes=2)
    members = np.argsort(labels, kind="stable")[np.r_[:150, 450:600]].reshape(100, 3)
    logs, labels = logs[members.T.ravel()], labels[members[:, 0]]
    run = save(logs, np.tile(labels, 3))
    np.save("run/outputs/units.npy", np.tile(np.arange(100)[::-1], 3))
    header = Path("run/outputs/outputs.json")
    about = {"model": "m", "preprocessing": None, "unreadable": 0, "seconds": 1}
    about["options"] = {"unit_column": "patient", "pool_units": True}
    header.write_text(json.dumps(json.loads(header.read_text()) | {"run": about}))
    results = tfpipe.analyze(run=run, target_sensitivity=0.8)
    yes = merged(results, results.recommended, logs)[:, 1].reshape(3, 100).mean(0)
    unseen, (point,) = held_out(results)[:100], results.operating_point["per_class"]
    least = np.sort(yes[~unseen & (labels == 1)])[-math.ceil(26 * 0.8)]
    assert point["threshold"] == pytest.approx(least, rel=1e-4)
    assert point["sensitivity"] == np.mean(yes[unseen & (labels == 1)] >= least)


def test_no_tta_beside_a_held_out_gain_is_explained(capsys):
    logs, labels = noisy_views([0, 0.3], count=400)
    unseen = held_out(tfpipe.analyze(run=save(logs, labels, folder="first")))
    logs[unseen, 1] = np.where(np.arange(5) == labels[unseen, None], 0, -20)
    results = tfpipe.analyze(run=save(logs, labels))
    assert results.recommended["views"] == ["identity"]
    analysis.show(results)
    for text in (capsys.readouterr().out, pages.report(results).text):
        assert "cross-validated on the 200 search images" in text
        assert "unlikely to be luck" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_sensitivity": 0.9, "target_specificity": 0.9}, "One threshold meets one"),
        ({"coverage": 95}, "at most 0.9999"),
        ({"coverage": 0.9, "task": "multilabel"}, "--coverage does not apply"),
        ({"target_specificity": 0.9, "task": "regression"}, "specificity does not apply"),
    ],
)
def test_wrong_targets_are_refused_before_any_work(options, message):
    with pytest.raises(InputError, match=message):
        AnalyzeOptions.of(options)


def test_a_target_needs_two_classes():
    with pytest.raises(InputError, match="needs two classes"):
        tfpipe.analyze(run=save(*noisy_views([1, 1], count=40)), target_sensitivity=0.9)
