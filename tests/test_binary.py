"""The metrics and curves of two classes, AUC, the commonest class, and likely wrong labels."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as reference

from tests.test_thresholds import scored, task_of
from tfpipe.analysis import differences
from tfpipe.report import tables, terminal, verdict
from tfpipe.report.page import Table
from tfpipe.tasks.curves import rank_curves
from tfpipe.tasks.ranking import Ranking


def guesses(shape, seed=0, share=0.2, skill=1.5):
    """Labels that depend only on the shape, and probabilities with some ties."""
    label = (np.random.default_rng(99).random(shape) < share).astype(np.int32)
    noise = np.random.default_rng(seed).normal(size=shape)
    yes = special.expit((noise + skill * label - 1).round(1)).astype(np.float32)
    return np.stack([1 - yes, yes], -1), label


def delong(label, *models):
    """The AUCs and their covariance, from every pair of a positive and a negative image."""
    wins = np.array([np.sign(one[label == 1, None] - one[label == 0]) / 2 + 0.5 for one in models])
    parts = (np.cov(wins.mean(axis)) / wins.shape[3 - axis] for axis in (1, 2))
    return wins.mean((1, 2)), sum(parts)


def summary_of(task, rows):
    metrics = task.metrics
    interval = {"metric": metrics.compared, "bounds": metrics.interval(rows)}
    own = {"metrics": metrics(rows), "interval": interval, "unreadable": 0, "views": ["identity"]}
    return own | metrics.details(rows)


def test_two_classes_match_scikit_learn_at_a_threshold():
    (merged, label), task = guesses(300), task_of(1, threshold=0.3, class_names=["well", "ill"])
    summary, answer = summary_of(task, scored(task, merged, label)), merged[:, 1] > 0.3
    expected = {
        "sensitivity": reference.recall_score(label, answer),
        "specificity": reference.recall_score(label, answer, pos_label=0),
        "precision": reference.precision_score(label, answer),
        "average_precision": reference.average_precision_score(label, merged[:, 1]),
        "auc": reference.roc_auc_score(label, merged[:, 1]),
        "ece": task.metrics(scored(task_of(1), merged, label))["ece"],
    }
    assert {name: summary["metrics"][name] for name in expected} == pytest.approx(expected, 1e-5)
    wilson = stats.binomtest(answer[label == 1].sum(), label.sum()).proportion_ci(method="wilson")
    assert summary["intervals"]["sensitivity"] == pytest.approx(list(wilson))
    assert verdict.findings(summary)[0].startswith("The positive class is ill")
    assert "top5" not in [row[0] for row in tables.metrics(summary).rows]


def test_labels_of_one_class_leave_the_others_metrics_undefined():
    task = task_of(1, threshold=1)
    summary = summary_of(task, scored(task, guesses(30)[0], np.zeros(30)))
    undefined = [name for name, value in summary["metrics"].items() if value is None]
    assert undefined == ["sensitivity", "precision", "average_precision", "auc"]
    assert verdict.cautions(summary) == []


def test_the_interval_and_the_paired_test_of_auc_are_delongs():
    task, (old, label), (new, _) = task_of(1), guesses(200), guesses(200, 1, skill=2)
    (before, after), covariance = delong(label, old[:, 1], new[:, 1])
    law, rows = stats.t(199), [scored(task, one, label) for one in (new, old)]
    reach = law.ppf([0.025, 0.975]) * covariance[1, 1] ** 0.5 / (after * (1 - after))
    freedom = label.sum() - 1
    widening = stats.t(freedom).ppf(0.975) / stats.norm.ppf(0.975)
    expected = special.expit(special.logit(after) + widening * reach)
    expected[0] = after - np.hypot(after - expected[0], 1 / freedom)
    assert task.metrics.auc_interval(rows[0]) == pytest.approx(expected)
    error = ([1, -1] @ covariance @ [1, -1]) ** 0.5
    for found in (task.metrics.compare(*rows)["auc"], Ranking(task.metrics, "auc").compare(*rows)):
        assert found["gain"] == pytest.approx(after - before)
        assert found["p_value"] == pytest.approx(2 * law.sf(abs(after - before) / error))


@pytest.mark.parametrize(
    ("positives", "auc", "spread"), [(10, 0.9, 1), (10, 0.9, 2), (20, 0.97, 2)]
)
def test_the_interval_of_auc_holds_with_few_positives(positives, auc, spread):
    metrics, label = task_of(1).metrics, (np.arange(200) < positives).astype(int)
    apart = np.hypot(1, spread) * stats.norm.ppf(auc)
    odds = np.random.default_rng(0).normal(apart * label, np.where(label, spread, 1), (300, 200))
    found = filter(None, (metrics.auc_interval({"label": label, "odds": own}) for own in odds))
    assert np.mean([low <= auc <= high for low, high in found]) >= 0.94


def test_copies_of_a_unit_do_not_narrow_the_intervals():
    task = task_of(1)
    rows = scored(task, *guesses(300))
    copies = {name: np.repeat(one, 4) for name, one in (rows | {"unit": np.arange(300)}).items()}
    for name, bounds in task.metrics.details(copies)["intervals"].items():
        assert bounds == pytest.approx(task.metrics.details(rows)["intervals"][name], abs=0.01)


@pytest.mark.parametrize(("classes", "options"), [(4, {}), (60, {"probabilities": True})])
def test_macro_auc_matches_scikit_learn(classes, options):
    task, label = task_of(classes, **options), np.arange(600) % classes
    logits = np.random.default_rng(0).normal(size=(600, classes)) + np.eye(classes)[label]
    merged = special.softmax(logits, 1).astype(np.float32)
    expected = reference.roc_auc_score(label, merged, multi_class="ovr")
    assert task.metrics(scored(task, merged, label))["auc"] == pytest.approx(expected)
    assert all(one.ndim == 1 for one in scored(task_of(60), np.eye(60), np.arange(60)).values())


def test_each_labels_auc_leaves_out_uncertain_images():
    task, (merged, label) = task_of(4, task="multilabel"), guesses((200, 4))
    label[:30, 1], label[:, 2], label[:, 3] = -1, 0, 1
    expected = [
        reference.roc_auc_score(label[n:, at], merged[n:, at, 1]) for at, n in ((0, 0), (1, 30))
    ]
    summary = summary_of(task, scored(task, merged, label))
    assert [one["auc"] for one in summary["per_class"]] == pytest.approx([*expected, None, None])
    assert summary["metrics"]["auc"] == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("count", [20, 50000])
def test_the_areas_under_the_curves_are_the_metrics(count):
    label = guesses(count)[1]
    scores = np.random.default_rng(0).normal(size=count) + label
    metrics = reference.roc_auc_score, reference.average_precision_score
    for figure, metric in zip(rank_curves({"": (label == 1, scores)}, ""), metrics, strict=True):
        line = figure.series[0]
        assert len(line.x) <= 300
        assert np.trapezoid(line.y, line.x) == pytest.approx(metric(label, scores), abs=1e-3)


@pytest.mark.parametrize(
    ("missed", "false_alarms", "words"),
    [(20, 19, "is not clearly better"), (20, 110, "does worse"), (20, 10, None)],
)
def test_the_commonest_class_is_a_rival_in_a_paired_test(missed, false_alarms, words):
    task, label = task_of(2, class_names=["well", "ill"]), (np.arange(500) < 50).astype(int)
    answer = np.zeros(500, int)
    answer[missed : 50 + false_alarms] = 1
    summary = summary_of(task, scored(task, np.eye(2)[answer], label))
    changed = 50 - missed + false_alarms
    assert summary["commonest"]["p_value"] == pytest.approx(
        stats.binomtest(false_alarms, changed).pvalue
    )
    start = (
        f"Always answering well, the commonest class, would score top1 0.9000. The model {words}"
    )
    assert [one.startswith(start) for one in verdict.cautions(summary)] == [True] * bool(words)


def test_suspects_are_the_disputed_labels_the_least_likely_first():
    task = task_of(3)
    merged = [[0.9, 0.09, 0.01], [0.6, 0.4, 1e-20], [0.4, 0.3, 0.3], [1, 1e-10, 0]]
    suspects = task.presentation.tables(scored(task, merged, np.array([1, 2, 0, 1])))[1]
    assert suspects["row"].tolist() == [1, 3, 0]
    assert suspects["label_probability"] == pytest.approx([1e-20, 1e-10, 0.09])


def test_a_threshold_changes_no_suspect():
    merged, label = guesses(100)
    tasks = task_of(1), task_of(1, threshold=0.9)
    plain, moved = (task.presentation.tables(scored(task, merged, label))[1] for task in tasks)
    for name, column in plain.items():
        assert moved[name] == pytest.approx(column)


def test_a_multi_label_suspect_names_the_label_in_doubt():
    task = task_of(2, task="multilabel", class_names=["a", "b"])
    yes = np.array([[0.7, 0.4], [0.9, 0.99], [0.1, 0.999]])
    rows = scored(task, np.stack([1 - yes, yes], -1), np.array([[1, 0], [0, 0], [1, -1]]))
    (suspects,) = task.presentation.tables(rows)
    found = zip(suspects["row"], suspects["class"], suspects["seems"], strict=True)
    assert list(found) == [(1, "b", "missing"), (2, "a", "extra")]


@pytest.mark.parametrize("most", [3, 7, None])
def test_a_list_cut_short_says_so(capsys, most):
    terminal.show_table(Table(["name"], [["row"]] * 7), most)
    assert ("the first 3 of 7" in capsys.readouterr().out) == (most == 3)


def test_many_images_of_two_positive_units_give_auc_no_interval():
    task, units = task_of(1), np.arange(1000) // 10
    rows = scored(task, guesses(1000)[0], units < 2)
    assert task.metrics.auc_interval(rows)
    rows["unit"] = units
    assert task.metrics.auc_interval(rows) is None
    assert "auc" not in task.metrics.compare(rows, rows)
    assert "average_precision" in task.pairing.too_sparse(rows)


def test_twelve_positives_cannot_prove_that_sensitivity_held():
    task, label = task_of(1), (np.arange(5000) < 12).astype(int)
    rows = scored(task, np.eye(2)[label], label)
    found = differences.of_rows(task, [rows, rows])
    reach = stats.norm.ppf(0.975) * 2**0.5  # Bonett and Price's, with no changed answer.
    assert found["sensitivity"]["interval"] == pytest.approx([-reach / 14, reach / 14])
    assert found["specificity"]["interval"] == pytest.approx([-reach / 4990, reach / 4990])


def test_calibration_ignores_the_threshold_in_rows_without_odds():
    task = task_of(1, threshold=0.2)
    rows = scored(task, *guesses(300))
    fewer = {name: rows[name] for name in ("label", "prediction", "confidence")}
    assert task.metrics(fewer)["ece"] == pytest.approx(task.metrics(rows)["ece"])


def test_a_perfect_ranking_under_a_poor_threshold_is_not_blamed_on_the_input():
    task, yes = task_of(1), np.linspace(0.01, 0.4, 100)
    summary = summary_of(task, scored(task, np.stack([1 - yes, yes], 1), yes > 0.3))
    assert [one[:16] for one in verdict.cautions(summary)] == ["Always answering"]


@pytest.mark.parametrize(("alarms", "cautions"), [(5, 0), (95, 1)])
def test_a_good_score_on_one_class_is_not_called_chance(alarms, cautions):
    task, answer = task_of(2), (np.arange(100) < alarms).astype(int)
    summary = summary_of(task, scored(task, np.eye(2)[answer], np.zeros(100)))
    assert len(verdict.cautions(summary)) == cautions
