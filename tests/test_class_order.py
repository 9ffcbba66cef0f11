"""Another order of the classes is offered where it is right, and nowhere else."""

from pathlib import Path

import numpy as np
import pytest

import tfpipe
from tests.samples import noise, write_folders
from tfpipe.config.data import DataOptions
from tfpipe.config.tasks import ClassificationOptions
from tfpipe.data.opening import open_source
from tfpipe.report import verdict
from tfpipe.tasks.class_order import better_order, offset_of
from tfpipe.tasks.task import make_task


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


def advice_for(written, outputs, **options):
    """Of a model that is right on every image. Also the labels, as tfpipe reads them."""
    for number in range(len(outputs)):
        Path(f"{number}.png").touch()
    Path("t.csv").write_text(
        "path,label\n" + "".join(f"{n}.png,{written[at]}\n" for n, at in enumerate(outputs))
    )
    source = open_source(DataOptions(data="t.csv"), labelled=True)
    task = make_task(ClassificationOptions(**options), [len(written)])
    labels = task.read_labels(source)
    rows = {"index": np.arange(len(labels)), "label": labels, "prediction": outputs}
    return task.better_order(rows, source), labels


@pytest.mark.parametrize(
    ("written", "options"),
    [
        (["plane", "car", "bird"], {}),
        (["plane", "car", "bird"], {"class_names": ["car", "plane", "bird"]}),
        ([0, 2, 1, 3], {}),
        ([0, 2, 1, 3], {"class_names": ["a", "b", "c", "d"]}),
        ([1, 3, 2, 4], {"label_offset": -1}),
    ],
)
def test_the_advised_class_names_give_the_models_order(written, options):
    outputs = np.arange(120) % len(written)
    better, _ = advice_for(written, outputs, **options)
    assert (better["score"], better["class_names"]) == (1, list(map(str, written)))
    again, labels = advice_for(written, outputs, class_names=better["class_names"])
    assert again is None
    np.testing.assert_array_equal(labels, outputs)


def test_a_model_with_a_background_class_is_advised_an_offset():
    better, _ = advice_for(range(-1, 40), np.arange(1, 41))
    assert better["advice"] == "Add --label_offset=1."


def test_a_renamed_folder_does_not_pass_in_silence():
    colours = np.arange(60) % 3
    images = (
        noise(60, 4, 4, 3) // 4 + np.uint8(128) * np.eye(3, dtype=np.uint8)[colours, None, None]
    )
    write_folders(Path("test"), images, colours, ["red", "green", "blue"])
    options = {"image_size": 4, "normalize": "none", "views": "identity", "outputs": "logits"}
    results = tfpipe.evaluate(lambda pixels: pixels.mean((1, 2)), "test", **options)
    assert verdict.cautions(results.summary)[0].endswith("--class_names: red, green, blue.")


def test_a_score_below_chance_is_not_at_chance():
    summary = {"chance": 0.5, "interval": {"bounds": [0.3, 0.4]}, "unreadable": 0}
    assert verdict.cautions(summary)[0].startswith("This score is below chance")
