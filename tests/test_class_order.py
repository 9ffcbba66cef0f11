"""Another order of the classes is offered where it is right, and nowhere else."""

import numpy as np
import pytest

from tfpipe.tasks.class_order import better_order, offset_of


def confusion(random, order, each, accuracy):
    """Of a model whose output for label `i` is `order[i]`, with a favourite mistake for each."""
    count = len(order)
    labels = np.repeat(np.arange(count), each)
    favourite = random.permutation(count)[labels]
    wrong = np.where(random.random(len(labels)) < 0.3, favourite, random.choice(count, len(labels)))
    answers = np.where(random.random(len(labels)) < accuracy, order[labels], wrong)
    return np.bincount(labels * count + answers, minlength=count**2).reshape(count, count)


@pytest.mark.parametrize(("count", "each"), [(2, 5), (3, 3), (10, 2), (10, 200), (200, 1), (50, 9)])
@pytest.mark.parametrize("accuracy", [0, 0.3, 0.8])
def test_the_right_order_gets_no_advice(count, each, accuracy):
    random = np.random.default_rng(0)
    for _ in range(20):
        counts = confusion(random, np.arange(count), each, accuracy)
        if not accuracy:
            counts = random.multinomial(each, random.dirichlet(np.ones(count)), count)
        assert better_order(counts) is None


@pytest.mark.parametrize(
    ("order", "each"),
    [
        ([1, 0], 40),
        ([0, 2, 1, *range(3, 100)], 50),
        (np.random.default_rng(1).permutation(30), 20),
        (np.roll(np.arange(200), 1), 1),
    ],
)
def test_the_models_order_is_found(order, each):
    counts = confusion(np.random.default_rng(0), np.array(order), each, 0.8)
    assert better_order(counts).tolist() == list(order)


def test_an_offset_is_named():
    assert [offset_of(np.array(one)) for one in ([1, 2, 0], [2, 0, 1], [0, 2, 1])] == [1, -1, 0]


@pytest.mark.parametrize("counts", [[[0, 900], [0, 100]], [[0, 500], [0, 0]]])
def test_a_model_with_one_answer_gets_no_advice(counts):
    assert better_order(np.array(counts)) is None
