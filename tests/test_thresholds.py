"""Thresholds, prediction sets and probability columns."""

import numpy as np
import pytest
import tensorflow as tf

from tfpipe.config.tasks import TaskOptions
from tfpipe.errors import InputError
from tfpipe.tasks.task import make_task


def task_of(outputs, **options):
    return make_task(TaskOptions.of(options), [outputs])


def scored(task, merged, label=None):
    given = {} if label is None else {"label": label.astype(np.int32)}
    scores = task.scoring.score(tf.constant(merged, tf.float32), given.get("label"))
    return given | {name: column.numpy() for name, column in scores.items()}


def test_a_threshold_decides_between_two_classes():
    task, yes = task_of(1, threshold="0.2"), np.array([0.1, 0.21, 0.5, 0.9], np.float32)
    merged = np.stack([1 - yes, yes], 1)
    columns = task.presentation.predictions(scored(task, merged))
    assert columns["prediction"].tolist() == [0, 1, 1, 1]
    assert columns["prediction_2"].tolist() == [1, 0, 0, 0]
    assert columns["confidence"] == pytest.approx([0.9, 0.21, 0.5, 0.9])
    assert columns["confidence_2"] == pytest.approx(1 - columns["confidence"], abs=1e-6)
    lead = task.scoring.lead(tf.constant(merged), None).numpy()
    assert lead == pytest.approx(np.abs(np.log(yes / (1 - yes) * 4)), abs=1e-5)


def test_each_view_meets_the_threshold_after_the_temperature():
    values = tf.math.log([[[0.9, 0.1], [0.99, 0.01]]])  # 0.25 and 0.09 at this temperature.
    scoring = task_of(2, threshold=0.2, temperature=2).scoring
    assert scoring.score_each_view(values, tf.constant([1, 1])).numpy().tolist() == [[True, False]]


def test_each_label_may_have_its_own_threshold():
    task, yes = task_of(3, task="multilabel", threshold="0.1,0.5,0.9"), np.full((1, 3), 0.4)
    merged = np.stack([1 - yes, yes], -1).astype(np.float32)
    assert scored(task, merged)["prediction"].tolist() == [[True, False, False]]
    assert task.scoring.lead(merged, None).numpy() == pytest.approx(np.log(1.5), abs=1e-5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"threshold": 0.5}, "two classes"),
        ({"threshold": [0.1, 0.2]}, "one number"),
        ({"threshold": [0.1, 0.2], "task": "multilabel"}, "one for each label"),
        ({"threshold": 0.3, "task": "regression"}, "does not apply"),
    ],
)
def test_a_threshold_that_cannot_apply_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        task_of(3, **options)


@pytest.mark.parametrize(
    ("classes", "threshold", "most_bytes"),
    [(2, 0.9, 1), (11, 0.1, 2), (11, 0, 2), (21000, 0.01, 400), (21000, 1e-4, 2625)],
)
def test_a_set_has_the_classes_at_the_threshold_and_the_top_one(classes, threshold, most_bytes):
    rng, task = np.random.default_rng(0), task_of(classes, set_threshold=threshold)
    merged = rng.dirichlet(np.full(classes, 3 / classes), 30).astype(np.float32)
    label = np.array([rng.choice(classes, p=row / row.sum()) for row in merged.astype(float)])
    expected = (merged >= threshold) | (merged == merged.max(1, keepdims=True))
    rows = scored(task, merged, label)
    assert rows["set"][0].nbytes <= most_bytes
    listed = ["|".join(map(str, np.flatnonzero(row))) for row in expected]
    assert task.presentation.predictions(rows)["set"].tolist() == listed
    served = task.presentation.served({"output": merged, "prediction": rows["prediction"]})
    assert (served["set"] == expected).all()
    metrics = task.metrics(rows)
    assert metrics["coverage"] == pytest.approx(expected[np.arange(30), label].mean())
    assert metrics["mean_size"] == pytest.approx(expected.sum(1).mean())


def test_a_class_at_the_edge_of_the_set_is_a_near_tie():
    merged = tf.constant([[0.85, 0.1001, 0.0499]])
    assert task_of(3, set_threshold=0.1).scoring.lead(merged, None).numpy() < 0.01


def test_probabilities_have_a_column_for_each_class():
    task, merged = task_of(2, probabilities=True, class_names=["a", "b"]), [[0.25, 0.75]]
    for label in (None, np.zeros(1)):
        columns = task.presentation.predictions(scored(task, merged, label))
        assert (columns["p_a"], columns["p_b"]) == (0.25, 0.75)


def test_classes_of_one_name_keep_a_column_each():
    task = task_of(3, probabilities=True, class_names=["crane", "jay", "crane"])
    columns = task.presentation.predictions(scored(task, [[0.25, 0.125, 0.625]]))
    assert (columns["p_crane"], columns["p_crane_2"]) == (0.25, 0.625)
