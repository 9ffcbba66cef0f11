"""A hub model's own class names order the labels."""

import os
import sys

import numpy as np
import pytest
import timm
import transformers
from PIL import Image

import tfpipe
from tests.hub_samples import NAMES, change, save_transformers
from tfpipe.config.commands import PredictOptions
from tfpipe.config.tasks import TaskOptions
from tfpipe.data import imagenet
from tfpipe.data.source import Column
from tfpipe.engine.pipeline import make_pipeline, open_models
from tfpipe.errors import InputError
from tfpipe.models.hub import timm_models
from tfpipe.tasks.task import make_task, shared_task

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
SYNSETS = timm.data.ImageNetInfo().label_names()
WORDS = timm.data.ImageNetInfo().label_descriptions()


def test_a_models_names_set_the_class_order():
    model = save_transformers()
    processor = transformers.AutoImageProcessor.from_pretrained("model")
    colours = np.random.default_rng(0).integers(0, 256, (12, 3), np.uint8)
    for at, colour in enumerate(colours):
        image = Image.new("RGB", (40, 36), tuple(colour))
        name = NAMES[model(**processor(image, return_tensors="pt")).logits.argmax()]
        os.makedirs(f"data/{name}", exist_ok=True)
        image.save(f"data/{name}/{at}.png")
    results = tfpipe.evaluate("model", "data", views="identity", precision="float32")
    assert results.summary["class_names"] == NAMES
    assert results.metrics["top1"] == 1


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"label_names": {"1": "b", "0": "a"}}, ["a", "b"]),
        ({"label_names": ["LABEL_0", "LABEL_1"]}, None),
        ({"label_names": {"0": "a", "2": "c"}}, None),
        ({"label_names": [0, 1], "label_descriptions": {"0": "b", "1": "a"}}, ["b", "a"]),
    ],
)
def test_placeholders_are_no_names(settings, names):
    assert timm_models._names(settings) == names


class Labelled:
    def __init__(self, columns, are_folders):
        self.labels = {
            name: Column(list(values), np.arange(len(values)), are_folders)
            for name, values in columns.items()
        }

    def __len__(self):
        return len(next(iter(self.labels.values())).codes)

    def name_of(self, row):
        return f"Image {row}"


def task_for(names, **options):
    return make_task(TaskOptions.of(options), [len(names) if names else 1000], names)


def places(names, labels, are_folders=True, **options):
    source = Labelled({"label": labels}, are_folders)
    return task_for(names, **options).read_labels(source).tolist()


DESCRIBED = timm_models._names({"label_names": ["b", "a"], "label_descriptions": {"a": "ant"}})


@pytest.mark.parametrize(
    ("names", "labels", "expected"),
    [
        (NAMES, ["Bird", "dog"], [2, 0]),
        (DESCRIBED, ["ant", "b"], [1, 0]),
        (WORDS, ["goldfish", "tench"], [1, 0]),
        (NAMES, ["0", "2"], [0, 2]),
        (NAMES, ["1", "2", "3"], [0, 1, 2]),
        (["1", "10", "2"], ["2", "10"], [2, 1]),
        (WORDS, SYNSETS, list(range(1000))),
        ([f"word {n}" for n in range(1000)], SYNSETS, list(range(1000))),
        (WORDS, SYNSETS[5:7], [5, 6]),
        (None, SYNSETS[5:7], [5, 6]),
        (SYNSETS[::-1], SYNSETS[:2], [999, 998]),
    ],
)
def test_labels_find_their_outputs(names, labels, expected):
    assert places(names, labels) == expected


@pytest.mark.parametrize(
    ("names", "labels"),
    [(NAMES, ["birds", "cats", "dogs"]), (sorted(WORDS), SYNSETS), (["a", "a"], ["a"])],
)
def test_an_unknown_order_is_refused(names, labels):
    with pytest.raises(InputError, match=r"model's own class names.*--class_names"):
        places(names, labels)


def test_options_and_other_tasks_keep_their_order():
    assert places(NAMES, ["dog"], class_names=sorted(NAMES)) == [2]
    assert places(NAMES, ["1", "3"], label_offset=-1) == [0, 2]
    assert task_for(NAMES, task="regression").class_names is None
    assert places(NAMES, ["bird|dog"], False, task="multilabel") == [[1, 0, 1]]
    for columns, expected in [(sorted(NAMES), [0, 0, 1]), ("xyz", [1, 0, 0])]:
        source = Labelled(dict(zip(columns, "100", strict=True)), are_folders=False)
        assert task_for(NAMES, task="multilabel").read_labels(source).tolist() == [expected]


def test_timm_has_the_synsets_too(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    assert list(imagenet._words.__wrapped__()) == SYNSETS


def test_models_must_share_their_class_order():
    assert shared_task({"a": task_for(None), "b": task_for(WORDS)}).class_names == WORDS
    with pytest.raises(InputError, match="different orders"):
        shared_task({"a": task_for(NAMES), "b": task_for(sorted(NAMES))})
    with pytest.raises(InputError, match="b has no names"):
        shared_task({"a": task_for(NAMES), "b": make_task(TaskOptions.of({}), [3])})


def test_a_model_for_several_labels_gets_no_softmax_unasked():
    save_transformers()
    change("model/config.json", problem_type="multi_label_classification")
    given = {"model": "model", "runtime": "torch", "views": "identity"}
    loaded = open_models(PredictOptions.of(given))

    def task(**options):
        asked = PredictOptions.of(given | options)
        return make_pipeline(asked, loaded, None, labelled=False).task.options.name

    with pytest.raises(InputError, match="add --task=multilabel"):
        task()
    assert task(task="multilabel") == "multilabel"
    assert task(outputs="logits") == "classification"
