import dataclasses
import json
import math
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import optimize, special, stats
from sklearn.metrics import f1_score, roc_auc_score

import tfpipe
from tests import pages, samples
from tests.test_analyze import held_out, keywords, noisy_views, save
from tfpipe import InputError
from tfpipe.analysis import abstention, objectives, search
from tfpipe.analysis.cuts import cut
from tfpipe.config.commands import AnalyzeOptions, ExportOptions
from tfpipe.report import analysis
from tfpipe.tasks import statistics


def parts(results):
    return np.array(
        [row["part"] for row in samples.read_csv(Path(results.output_dir, "split.csv"))]
    )


def merged(results, policy, logs):
    names = [entry["view"] for entry in results.per_view]
    used = np.exp(logs[:, [names.index(view) for view in policy["views"]]].astype(np.float64))
    mean = np.average(used, 1, policy["view_weights"])
    return special.softmax(np.log(mean) / policy["temperature"], -1)


def noisy_labels(count=900, rates=(0, -1.5, -6.5)):
    """Three views of labels from common to rare. Some labels are uncertain."""
    random = np.random.default_rng(0)
    evidence = random.normal(rates, 2, (count, len(rates)))
    labels = (evidence + random.logistic(size=evidence.shape) > 0).astype(np.int8)
    labels[random.random(labels.shape) < 0.1] = -1
    logits = 2 * (evidence[:, None] + random.normal(0, 2, (count, 3, len(rates))))
    return special.log_expit(np.stack([-logits, logits], -1)).astype(np.float32), labels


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


def test_the_flagfile_gives_the_analysed_decisions_and_sets_everywhere(tmp_path):
    """The images come in pairs, so that some tie at each threshold."""
    images = np.repeat(samples.noise(60, 8, 8, 3), 2, 0).astype(np.uint8)
    keras.utils.set_random_seed(0)
    layers = [keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(1, "sigmoid")]
    (model := keras.Sequential(layers)).save("m.keras")
    yes = model(images / 255 + images[:, :, ::-1] / 255).numpy()[:, 0]
    labels = stats.rankdata(yes) + np.random.default_rng(0).normal(0, 20, 120) > 60
    samples.write_folders(tmp_path / "data", images, labels.astype(int), ["no", "yes"])
    options = {"normalize": "unit", "views": "flip", "output_dir": "a"}
    results = tfpipe.analyze("m.keras", "data", **options, target_sensitivity=0.9, coverage=0.9)
    assert results.pool_precision == "float32"
    flags, policy = keywords(results), results.recommended
    assert flags["temperature"] != 1
    assert tfpipe.evaluate(**flags).metrics == pytest.approx(policy["all_images"], abs=1e-5)

    p = merged(results, policy, np.load("a/pool/outputs/values.npy"))
    answers = p[:, 1] > policy["threshold"]
    sets = (p >= policy["set_threshold"]) | (p == p.max(1, keepdims=True))
    paths = [f"data/{row['id']}" for row in samples.read_csv(Path("a/split.csv"))]
    folder = tfpipe.export(**keywords(results, options=ExportOptions))
    served = tf.saved_model.load(folder).serve([tf.io.read_file(path) for path in paths])
    np.testing.assert_array_equal(served["prediction"], answers)
    np.testing.assert_array_equal(served["set"], sets)
    predictor = tfpipe.Predictor(**flags | {"class_names": ["no", "yes"]})
    found = [(one["prediction"] == "yes", one["set_size"]) for one in map(predictor, paths)]
    assert found == list(zip(answers, sets.sum(1), strict=True))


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


@pytest.fixture(scope="module")
def of_patients(pets, tmp_path_factory):
    """The classes are a Python list, and not in text order."""
    folder, names = tmp_path_factory.mktemp("patients"), list("gfedcba")
    rows = [
        f"{pets.folder / i},{names[n]},{at},a"
        for at, (i, n) in enumerate(zip(pets.ids, pets.labels, strict=True))
    ]
    (folder / "t.csv").write_text("\n".join(["path,label,patient,site", *rows]))
    options = pets.options | {"data": folder / "t.csv", "class_names": names, "views": "flip"}
    options |= {"unit_column": "patient", "pool_units": True, "group_by": "site"}
    return tfpipe.analyze(**options, coverage=0.8, output_dir=folder / "out")


def test_the_report_has_the_groups(of_patients):
    assert "By site" in pages.report(of_patients).text


def test_the_flagfile_keeps_the_classes_and_their_order(of_patients, pets):
    flags, expected = keywords(of_patients), of_patients.recommended["all_images"]
    assert tfpipe.evaluate(**flags).metrics == pytest.approx(expected, abs=1e-5)
    other = {"data": pets.folder / pets.ids[0], "unit_column": None, "pool_units": False}
    assert tfpipe.predict(**flags | other).class_names == list("gfedcba")


def test_a_pooled_answers_thresholds_do_not_serve_one_image(of_patients):
    with pytest.raises(InputError, match="one image at a time"):
        tfpipe.Predictor(**keywords(of_patients))
