import json
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image
from sklearn import metrics as reference

import tfpipe
from tests import samples
from tfpipe.config.tasks import TaskOptions
from tfpipe.data.class_names import read_class_names
from tfpipe.data.label_columns import Candidates, only_column
from tfpipe.data.source import Column, Source
from tfpipe.errors import InputError
from tfpipe.tasks.task import make_task

NAMES = ["cat", "dog", "great owl"]
SETS = [[1, 1, 0], [0, 0, 0], [0, 0, 1]]


def column(cells, names=None):
    values, codes = np.unique(list(map(str, cells)), return_inverse=True)
    return Column(values.tolist(), codes, names=names)


def columns(**cells):
    return {name: column(own) for name, own in cells.items()}


def candidates(**cells):
    return Candidates(columns(**cells), "Which column?")


def source_of(labels):
    if isinstance(labels, list | Column):
        labels = {"label": column(labels) if isinstance(labels, list) else labels}
    count = len(next(iter(labels.values())).codes if isinstance(labels, dict) else labels)
    ids = np.array([f"{n}.png" for n in range(count)])
    return Source(root="", ids=ids, stamps=np.zeros(count), labels=labels)


def task_of(outputs=3, own=None, **options):
    return make_task(TaskOptions.of(options), [outputs], own)


def read(labels, outputs=3, **options):
    return task_of(outputs, **options).read_labels(source_of(labels)).tolist()


def sets(labels, outputs=3, **options):
    return read(labels, outputs, task="multilabel", **options)


SPELLINGS = [
    lambda row: json.dumps(row.tolist()),
    str,
    repr,
    lambda row: str(row * 1.0),
    lambda row: str(list(row)),
    lambda row: str(tuple(row.tolist())),
    lambda row: str([row.tolist()]),
    lambda row: f"tensor({row.tolist()})",
    *(lambda row, mark=mark: mark.join(map(str, row)) for mark in " ,|;"),
]


@pytest.mark.parametrize("outputs", [2, 3, 50])
def test_a_vector_in_any_spelling(outputs):
    generator = np.random.default_rng(0)
    hot, classes = generator.integers(0, 2, (9, outputs)), generator.integers(0, outputs, 9)
    numbers = generator.integers(-99, 99, (9, outputs))
    for spelt in SPELLINGS:
        assert sets(list(map(spelt, hot)), outputs) == hot.tolist()
        one_hot = np.eye(outputs, dtype=int)[classes]
        assert read(list(map(spelt, one_hot)), outputs) == classes.tolist()
        assert read(list(map(spelt, numbers)), outputs, task="regression") == numbers.tolist()
    assert sets([str(row > 0) for row in hot], outputs) == hot.tolist()
    assert sets(list(map(str, 2 * hot - 1)), outputs) == hot.tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ["cat|dog", "", "great owl"],
        ["Dog, cat", "", "great owl"],
        ["cat dog", "", "great owl"],
        ["['cat', 'dog']", "[]", "['great owl']"],
        ['["cat", "d\\u006fg"]', "[]", '["great owl"]'],
        ["['cat' 'dog']", "[]", "['great owl']"],
        ["('cat', 'dog')", "()", "('great owl',)"],
        ["cat 1 2 3 4 dog 5 6 7 8 cat 1 1 2 2", "", "great_owl 1 2 3 4"],
        ["cat|dog", "No Finding", "great owl"],
        ["cat dog", "No Finding", "great owl"],
        ["0 1", "", "2"],
        ["0 1", "none", "2"],
        ["[0, 1]", "[]", "[2]"],
        ["[0, 1, 1]", "[]", "2"],
    ],
)
def test_lists_of_classes(cells):
    assert sets(cells, class_names=NAMES) == SETS


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["[0, 1]", "[1, 0]"], {}, [[0, 1], [1, 0]]),
        (["[0, 1]", "[1, 1]"], {}, [[0, 1], [1, 1]]),
        (["[0, 1]", "[0]"], {}, [[1, 1], [1, 0]]),
        (["[0, 1]", "[]"], {}, [[1, 1], [0, 0]]),
        (["[0. 1.]"], {}, [[0, 1]]),
        (["[0, 1]"], {"label_format": "vector"}, [[0, 1]]),
        (["[0, 1]"], {"label_format": "list"}, [[1, 1]]),
        (["0", "1"], {}, [[1, 0], [0, 1]]),
        (["0", "0"], {}, [[0], [0]]),
        (["0", "1.0", ""], {}, [[0], [1], [0]]),
        (["[0]", "[1]"], {}, [[0], [1]]),
        (["[0]", "[]"], {}, [[1], [0]]),
        (["a|b", "No Finding"], {}, [[1, 1], [0, 0]]),
        (["a", "healthy"], {}, [[1, 0], [0, 1]]),
        (["a|b", "clear"], {"no_label": "Clear"}, [[1, 1], [0, 0]]),
        (["0 1", "-1"], {"no_label": "-1"}, [[1, 1], [0, 0]]),
        (np.array(["a|b", "b"]), {}, [[1, 1], [0, 1]]),
        (columns(a=[1, -1], b=[-1, -1]), {}, [[1, 0], [0, 0]]),
        (columns(a=[1, -1], b=["", -1.0]), {}, [[1, 0], [-1, -1]]),
        (np.array([[1, 0], [-1, 1]]), {}, [[1, 0], [-1, 1]]),
        (columns(a=[1, -1], b=[0, -1]), {"uncertain_label": 0}, [[1, -1], [0, 0]]),
        (columns(a=[1, 255], b=[0, 1]), {"uncertain_label": 255}, [[1, 0], [-1, 1]]),
        (columns(b=["TRUE", "no"], a=["", 1]), {"class_names": ["a", "b"]}, [[0, 1], [1, 0]]),
    ],
)
def test_the_whole_column_decides(cells, options, expected):
    assert sets(cells, len(expected[0]), **options) == expected


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        (["[0, 1]", "[0, 1]"], {"outputs": 2}, "--label_format=vector"),
        (["[0, 1, 1, 0]"], {}, "needs 3 number"),
        (["[0, 1, 1]", "[]"], {}, r"1\.png .* needs 3 number"),
        (["[0.1, 0.9]", "[0.9, 0.1]"], {"outputs": 2}, "zeros and ones"),
        (["[0, 1, null]"], {}, "neither 0 nor 1"),
        (['{"a": 1, "b": 0, "c": 0}'], {}, "is a mapping"),
        (columns(Edema=[0, 1]), {}, "'Edema' has only 0 and 1"),
        (["cat|dog", "clear"], {"class_names": NAMES}, "If 'clear' .* --no_label"),
        (["cat|normal", "normal"], {"class_names": NAMES}, "'normal', which is not in"),
        (["a", "normal"], {"class_names": ["a", "b", "Normal lung"]}, "'normal', which is not in"),
        (["a", "none"], {"class_names": ["a", "b", "normal"]}, "'none', which is not in"),
        (columns(a=[1, -1, -1], b=[-1, -1, -1], c=[0, -1, 1]), {}, "--uncertain_label=0"),
        (columns(a=[-1], b=[-1], c=[-1]), {}, "Every label is -1"),
        (columns(a=[1], A=[0], b=[0]), {"class_names": list("abc")}, "the same class"),
    ],
)
def test_unclear_label_sets_are_refused(cells, options, cause):
    with pytest.raises(InputError, match=cause):
        sets(cells, **options)


def test_a_stream_is_told_what_minus_one_means():
    batch = np.array([[1, -1, 1]])
    with pytest.raises(InputError, match="--uncertain_label"):
        task_of(task="multilabel").encode(batch)
    assert task_of(task="multilabel", uncertain_label=0).encode(batch).tolist() == [[1, 0, 1]]


def test_one_class_in_other_forms():
    hot = columns(dog=[1.0, 0], cat=[0, ""], great_owl=[0, 1])
    assert (read(hot), read(hot, class_names=NAMES)) == ([0, 2], [1, 2])
    assert read(["dog 1 2 30 40 dog 5 6 7 8", "cat 0 0 9 9"], class_names=NAMES) == [1, 0]
    assert read(['["dog"]', '["cat"]'], class_names=NAMES) == read(["[1]", "[0]"]) == [1, 0]
    assert read([1, -1], 1) == read(np.array([1, -1]), 2) == [1, 0]
    assert read(["(4, 6)", "(0, 2)"], 2) == [1, 0]
    for cells in (["cat 1 2 3 4 dog 1 2 3 4"], ["[0, 2]"], ["[1, 1, 0]"]):
        with pytest.raises(InputError, match="--task=multilabel"):
            read(cells, class_names=NAMES)


def test_columns_that_nobody_named():
    table = candidates(sex="FF", age=[30, 1], b=[1, 0], a=[0, 1])
    source, task = source_of(table), task_of(2)
    assert task.read_labels(source).tolist() == [0, 1]
    assert task.class_names == ["b", "a"]
    assert "columns b, a," in source.notes[0]
    table = candidates(valid=[1, 1], b=[1, 0], a=[0, 1])
    assert sets(table, 2, class_names=["a", "b"]) == [[0, 1], [1, 0]]
    assert read(table, 2, task="regression", class_names=["a", "b"]) == [[0, 1], [1, 0]]
    assert read(candidates(x=[1.5], y=[2]), 2, task="regression") == [[1.5, 2]]
    for attempt in (
        lambda: sets(table, 2),
        lambda: sets(table, 3, class_names=NAMES),
        lambda: read(table),
        lambda: sets(candidates(kind=["x"], valid=[1]), 1),
        lambda: read(candidates(kind=["x"], x=[1.5], y=[2]), 2, task="regression"),
        lambda: only_column(source_of(table)),
    ):
        with pytest.raises(InputError, match="Which column"):
            attempt()


def test_a_data_sets_own_names():
    labels, task = column([0, 2], NAMES), task_of()
    assert task.read_labels(source_of(labels)).tolist() == [0, 2]
    assert task.class_names == NAMES
    assert read(labels, class_names=NAMES[::-1]) == read(labels, own=NAMES[::-1]) == [2, 0]
    assert read(labels, 4, class_names=["ant", *NAMES]) == [1, 3]
    assert read(labels, own=["cats", "dogs", "hibou"]) == [0, 2]
    lists = column(["[0, 1]", "[]", "[2]"], NAMES)
    assert sets(lists, class_names=NAMES[::-1]) == [row[::-1] for row in SETS]
    for given, options, cause in [
        (labels, {"class_names": ["dog", "kitten", "owl"]}, "'cat', which is not in"),
        (labels, {"own": ["dogs", "cats", "owls"]}, "model's own class names"),
        (labels, {"outputs": 4}, "names 3 classes, but the model has 4"),
        (column([0, -1], NAMES), {}, r"1\.png has the label '-1'"),
        (column([-1, -1], NAMES), {}, "Every label is -1"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(given, **options)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(NAMES),
        json.dumps({name: NAMES.index(name) for name in NAMES[::-1]}, indent=1),
        json.dumps({at: [f"n0000000{at}", name] for at, name in enumerate(NAMES)}),
        json.dumps({"id2label": dict(enumerate(NAMES)), "layers": 2}),
        json.dumps(dict(enumerate(NAMES, 1))),
        "{2: 'great owl',\n 0: 'cat',\n 1: 'dog'}",
        "1 cat\n2 dog\n3 great owl\n",
    ],
)
def test_class_lists(text):
    Path("names").write_text(text)
    assert read(["dog", "great owl", "cat"], class_names="names") == [1, 2, 0]


@pytest.mark.parametrize("text", ['{"0": "a", "2": "b"}', '{"a": 0, "b": 0}', '["a", ', "[{}, {}]"])
def test_a_wrong_json_class_list(text):
    Path("names.json").write_text(text)
    with pytest.raises(InputError, match="must be a list of names"):
        read_class_names("names.json", 2)


def test_numbers_beside_a_list_from_one():
    names = ["1 cat", "2 dog", "3 owl"]
    assert read([3, 1], class_names=names) == read([2, 0], class_names=names) == [2, 0]
    assert read([2, 1], class_names=names, label_offset=-1) == [1, 0]
    with pytest.raises(InputError, match="numbered from 1"):
        read([2, 1], class_names=names)


def known_metrics(label, yes):
    known, answer = label >= 0, yes > 0.5
    own = [(label[k, at], yes[k, at]) for at, k in enumerate(known.T) if k.any()]
    return {
        "mean_average_precision": np.mean([reference.average_precision_score(*x) for x in own]),
        "micro_f1": reference.f1_score(label[known], answer[known]),
        "macro_f1": np.mean([reference.f1_score(truth, p > 0.5) for truth, p in own]),
        "exact_match": ((label == answer) | ~known).all(1)[known.any(1)].mean(),
        "auc": np.mean([reference.roc_auc_score(*x) for x in own]),
    }


def test_uncertain_labels_are_in_no_metric():
    generator = np.random.default_rng(0)
    pixels = generator.permuted(np.tile(np.arange(8, 248, 4, dtype=np.uint8), (3, 1)), axis=1).T
    label = generator.integers(-1, 2, (60, 3))
    label[0], label[1::2, 2] = -1, -1
    lines = ["path,site,a,b,c"]
    for at, (colour, own) in enumerate(zip(pixels, label, strict=True)):
        Image.new("RGB", (4, 4), tuple(colour)).save(f"{at}.png")
        lines.append(",".join(map(str, [f"{at}.png", at % 2, *own])))
    Path("t.csv").write_text("\n".join(lines))
    model = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.GlobalAveragePooling2D()])
    options = {"task": "multilabel", "label_column": "a,b,c", "group_by": "site"}
    options |= {"normalize": "unit", "views": "identity", "precision": "float32"}
    results = tfpipe.evaluate(model, "t.csv", output_dir="out", runtime="tensorflow", **options)
    expected = known_metrics(label, pixels / 255)
    assert results.metrics == pytest.approx(expected)
    for group in results.groups["site"]:
        own = slice(int(group["value"]), None, 2)
        assert group["metrics"] == pytest.approx(known_metrics(label[own], pixels[own] / 255))
    assert [one["uncertain"] for one in results.per_class] == (label < 0).sum(0).tolist()
    first = samples.read_csv("out/predictions.csv")[0]
    assert (first["label"], first["uncertain"]) == ("", "a|b|c")
    assert "(uncertain: " in Path("out/report.html").read_text()
    for _ in ("scores.npz", "predictions.csv"):
        compared = tfpipe.compare("out", "out").metrics
        assert {name: compared[name]["baseline"] for name in expected} == pytest.approx(expected)
        Path("out/scores.npz").unlink(missing_ok=True)


def test_vectors_may_have_the_uncertain_number():
    assert sets(["0 2 1", "1 0 2"], uncertain_label=2) == [[0, -1, 1], [1, 0, -1]]


def test_numpys_names_may_have_brackets():
    assert sets([str(list(np.array(["a (x)"])))], 2, class_names=["b", "a (x)"]) == [[0, 1]]


def test_a_data_sets_names_that_are_numbers_are_the_targets():
    assert read(column([1, 0], ["20", "35"]), 1, task="regression") == [[35], [20]]
    assert read(column([1, 0], ["mild", "severe"]), 1, task="regression") == [[1], [0]]
    with pytest.raises(InputError, match="'-1', which hides it"):
        read(column([1, -1], ["20", "35"]), 1, task="regression")
