"""Which output counts, and whether it holds logits or probabilities."""

import keras
import numpy as np
import pytest
from keras import layers

from tests.loaded import IMAGES, SHAPE, assert_close, head, outputs, runtime_of
from tfpipe.commands.serving import noise_for, serving_pipeline
from tfpipe.config.commands import PredictOptions
from tfpipe.engine.warmup import settle_outputs
from tfpipe.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_several_outputs_are_picked_by_name():
    images = keras.Input(SHAPE)
    kind, age = head(images), layers.Dense(1, name="age")(head(images))
    expected = keras.Model(images, age)(IMAGES)
    for name, structure in {
        "age": [kind, age],
        "years": {"kind": kind, "years": age},
        "more/0": {"kind": kind, "more": [age]},
    }.items():
        model = keras.Model(images, structure)
        assert_close(outputs(model, output_name=name), expected)
        with pytest.raises(InputError, match=f"{name}.*Pick one with --output_name"):
            outputs(model)
    with pytest.raises(InputError, match=r"no output 'knd'. Did you mean 'kind'"):
        outputs(model, output_name="knd")


def test_class_numbers_are_no_output():
    images = keras.Input(SHAPE)
    with pytest.raises(InputError, match="returns int32 values"):
        outputs(keras.Model(images, keras.ops.argmax(head(images), -1)))


@pytest.mark.parametrize(
    ("activation", "evident"),
    [
        ("softmax", "probabilities"),
        ("sigmoid", "probabilities"),
        ("log_softmax", "logits"),
        (None, "logits"),
        ("relu", None),
    ],
)
def test_the_last_operation_shows_logits_or_probabilities(activation, evident):
    model = keras.Sequential([keras.Input(SHAPE), layers.Flatten(), layers.Dense(4, activation)])
    assert runtime_of(model).evident_outputs() == evident


def settled(model, **options):
    given = PredictOptions.of({"model": model, "normalize": "unit", **options})
    pipeline = serving_pipeline(given, print)
    settle_outputs(pipeline, noise_for(pipeline))
    return pipeline.models[0].outputs


@pytest.mark.parametrize(("heads", "last"), [(1, [0, 1]), (2, [0, 0])])
def test_a_matrix_that_groups_classes_gets_no_second_softmax(heads, last):
    images, grouping = keras.Input(SHAPE), layers.Dense(2)
    each = [layers.Softmax()(head(images)) for _ in range(heads)]
    model = keras.Model(images, grouping(each[0] if heads == 1 else layers.Average()(each)))
    grouping.kernel.assign([[1, 0], [1, 0], [0, 1], last])
    assert settled(model) == "probabilities"


def test_probabilities_behind_other_products_get_no_second_activation():
    def model(activation, *matrices):
        made = keras.Sequential([keras.Input(SHAPE), layers.Flatten(), layers.Dense(4, activation)])
        for matrix in matrices:
            made.add(layers.Dense(len(matrix[0]), use_bias=False))
            made.layers[-1].kernel.assign(matrix)
        return made

    halves = [[0.5, 0], [0.5, 0], [0, 0.5], [0, 0.5]]
    for made, task in (
        (model("sigmoid", halves), "multilabel"),
        (model("softmax", np.eye(4)[::-1], np.multiply(halves, 2)), "classification"),
    ):
        assert settled(made, task=task) == "probabilities"


def test_percentages_are_refused():
    def percentages(images):
        return np.tile([70.0, 30.0], (len(images), 1))

    with pytest.raises(InputError, match="percentages"):
        settled(percentages, image_size=8)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("ending", "kind"),
    [(np.positive, "logits"), (np.abs, "probabilities"), (np.sqrt, "probabilities")],
)
def test_one_image_in_range_does_not_make_logits_probabilities(ending, kind):
    def model(images):
        return ending(0.5 - images[:, 0, :3, 0])

    options = {"model": model, "normalize": "unit", "image_size": 8, "views": "identity"}
    pipeline = serving_pipeline(PredictOptions.of(options), print)
    image = np.zeros((1, 8, 8, 3), np.uint8)
    image[:, 1] = 255
    settle_outputs(pipeline, {"index": np.zeros(1, np.int32), "inputs": (image,)})
    assert pipeline.models[0].outputs == kind
