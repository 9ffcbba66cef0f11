import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats
from sklearn import metrics as reference

from tfpipe.config.tasks import TASKS
from tfpipe.tasks import statistics
from tfpipe.tasks.merge import merge_probabilities
from tfpipe.tasks.task import make_task


def scored(task_name, merged, label, outputs, **options):
    task = make_task(TASKS[task_name](**options), [outputs])
    scores = task.scoring.score(tf.constant(merged, tf.float32), tf.constant(label))
    rows = {"label": label, **{name: column.numpy() for name, column in scores.items()}}
    return task, rows


def guesses(count, classes, seed):
    generator = np.random.default_rng(seed)
    label = generator.integers(0, max(classes - 1, 2), count).astype(np.int32)
    logits = generator.normal(size=(count, classes)) + 1.5 * np.eye(classes)[label]
    return special.softmax(logits, 1), label


@pytest.mark.filterwarnings("ignore:y_pred contains")
@pytest.mark.parametrize("seed", range(3))
def test_classification_matches_scikit_learn(seed):
    probabilities, label = guesses(300, 9, seed)
    task, rows = scored("classification", probabilities, label, 9, ordered_classes=True)
    answer, confidence, every = probabilities.argmax(1), probabilities.max(1), np.arange(9)
    bins = np.digitize(confidence, np.linspace(0, 1, 16), right=True)
    gaps = [abs(((answer == label) - confidence)[bins == b].sum()) for b in set(bins)]
    assert task.metrics(rows) == pytest.approx(
        {
            "top1": reference.accuracy_score(label, answer),
            "top5": reference.top_k_accuracy_score(label, probabilities, k=5, labels=every),
            "balanced_accuracy": reference.balanced_accuracy_score(label, answer),
            "macro_f1": reference.f1_score(label, answer, average="macro"),
            "kappa": reference.cohen_kappa_score(label, answer),
            "quadratic_kappa": reference.cohen_kappa_score(label, answer, weights="quadratic"),
            "mcc": reference.matthews_corrcoef(label, answer),
            "nll": reference.log_loss(label, probabilities, labels=every),
            "brier": reference.brier_score_loss(label, probabilities, labels=every),
            "ece": sum(gaps) / 300,
            "auc": reference.roc_auc_score(np.eye(8)[label], probabilities[:, :8]),
        },
        abs=1e-6,
    )
    details = task.metrics.details(rows)
    assert details["confusion_matrix"] == reference.confusion_matrix(label, answer).tolist()
    f1 = reference.f1_score(label, answer, average=None)
    assert [entry["f1"] for entry in details["per_class"]] == pytest.approx(f1)


def test_binary_metrics_match_scikit_learn():
    probabilities, label = guesses(200, 2, 0)
    task, rows = scored("classification", probabilities, label, 1)
    found = task.metrics(rows)
    assert found["auc"] == pytest.approx(reference.roc_auc_score(label, probabilities[:, 1]))
    assert found["brier"] == pytest.approx(reference.brier_score_loss(label, probabilities[:, 1]))


def test_a_constant_model_gains_nothing_from_ties():
    label = np.arange(100, dtype=np.int32) % 10
    task, rows = scored("classification", np.full((100, 10), 0.1), label, 10)
    found = task.metrics(rows)
    assert (found["top1"], found["top5"], found["kappa"], found["mcc"]) == (0.1, 0.5, 0, 0)


def test_multilabel_matches_scikit_learn():
    generator = np.random.default_rng(0)
    label = (generator.random((200, 4)) < 0.3).astype(np.int8)
    yes = special.expit(generator.normal(size=(200, 4)) + 2 * label - 1)
    task, rows = scored("multilabel", np.stack([1 - yes, yes], -1), label, 4)
    expected = {
        "mean_average_precision": reference.average_precision_score(label, yes),
        "micro_f1": reference.f1_score(label, yes > 0.5, average="micro"),
        "macro_f1": reference.f1_score(label, yes > 0.5, average="macro"),
        "exact_match": reference.accuracy_score(label, yes > 0.5),
        "auc": reference.roc_auc_score(label, yes),
    }
    assert task.metrics(rows) == pytest.approx(expected)
    assert task.metrics.per_image_score(rows).mean() == pytest.approx(expected["micro_f1"])


def test_regression_matches_scikit_learn():
    generator = np.random.default_rng(0)
    label = generator.uniform(0, 80, (200, 2)).astype(np.float32)
    answer = label + generator.normal(0, 6, label.shape)
    task, rows = scored("regression", answer, label, 2)
    assert task.metrics(rows) == pytest.approx(
        {
            "mae": reference.mean_absolute_error(label, answer),
            "rmse": reference.root_mean_squared_error(label, answer),
            "r2": reference.r2_score(label, answer),
            "within_tolerance": np.mean(np.abs(answer - label) <= 5),
        }
    )


def normalised(values):
    return values / values.sum(-1, keepdims=True)


MERGES = {
    "mean": lambda p: p.mean(0),
    "gmean": lambda p: normalised(stats.gmean(p, 0)),
    "logits": lambda p: special.softmax(np.log(p).mean(0), -1),
    "max": lambda p: normalised(p.max(0)),
    "median": lambda p: normalised(np.median(p, 0)),
    "vote": lambda p: np.eye(4)[p.argmax(-1)].mean(0),
    "sharpen": lambda p: normalised(np.sqrt(p).mean(0)),
}


@pytest.mark.parametrize("repeats", [[1, 1, 1], [1, 1, 1, 1], [3, 1, 2]])
@pytest.mark.parametrize("how", MERGES)
def test_a_weight_merges_as_a_repeated_view(how, repeats):
    views = np.random.default_rng(0).dirichlet(np.ones(4), (len(repeats), 20))
    weights = tf.constant(normalised(np.array(repeats))[:, None, None], tf.float32)
    found = merge_probabilities(tf.constant(np.log(views), tf.float32), weights, how)
    expected = MERGES[how](views.repeat(repeats, 0))
    np.testing.assert_allclose(found, expected, atol=2e-4 if how == "vote" else 1e-6)


def test_a_geometric_mean_of_many_sure_views_does_not_underflow():
    logs = tf.constant([[[-60.0, 0.0]], [[0.0, -61.0]]] * 50)
    np.testing.assert_allclose(
        merge_probabilities(logs, 0.01, "gmean")[0, 0], special.expit(0.5), 1e-4
    )


def test_temperature_acts_on_the_merged_probabilities():
    views = np.array([[[0.9, 0.1]], [[0.7, 0.3]]], np.float32)
    np.testing.assert_allclose(
        merge_probabilities(np.log(views), 0.5, "mean", 2), [[2 / 3, 1 / 3]], 1e-6
    )


def test_mcnemar_is_exact():
    hits, baseline = np.repeat([[True, False, True], [False, True, True]], [9, 2, 30], 1)
    found = statistics.compare_hits(hits, baseline)
    assert (found["fixed"], found["broken"]) == (9, 2)
    assert found["p_value"] == pytest.approx(2 * (1 + 11 + 55) / 2**11)


def test_the_paired_interval_covers_the_true_gain():
    generator = np.random.default_rng(0)
    outcomes = generator.choice(4, (400, 300), p=[0.05, 0.02, 0.8, 0.13])
    intervals = np.array(
        [statistics.compare_hits(o % 2 == 0, np.isin(o, (1, 2)))["interval"] for o in outcomes]
    )
    assert 0.93 <= np.mean((intervals[:, 0] < 0.03) & (intervals[:, 1] > 0.03)) <= 0.985


def test_means_are_compared_by_a_paired_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, 40))
    expected, found = stats.ttest_rel(first, second), statistics.compare_means(first, second)
    assert found["p_value"] == pytest.approx(expected.pvalue)
    assert found["interval"] == pytest.approx(list(expected.confidence_interval()))


@pytest.mark.parametrize(("count", "total"), [(0, 1), (1, 1), (3, 10), (8719, 10000)])
def test_a_share_has_wilsons_interval(count, total):
    expected = stats.binomtest(count, total).proportion_ci(method="wilson")
    assert statistics.share_interval(count, total) == pytest.approx(list(expected))


@pytest.mark.parametrize(
    ("terms_of", "metric"),
    [
        (statistics.auc_terms, reference.roc_auc_score),
        (statistics.average_precision_terms, reference.average_precision_score),
    ],
)
def test_a_rank_metrics_terms_follow_its_derivative_with_ties(terms_of, metric):
    generator = np.random.default_rng(0)
    actual = generator.random(30) < 0.4
    scores = (generator.normal(size=30) + actual).round()
    value, terms = metric(actual, scores), terms_of(actual, scores)
    nudged = np.array([metric(actual, scores, sample_weight=1 + 1e-6 * one) for one in np.eye(30)])
    assert terms.mean() == pytest.approx(value)
    np.testing.assert_allclose(terms, value + 30 * (nudged - value) / 1e-6, atol=1e-5)
