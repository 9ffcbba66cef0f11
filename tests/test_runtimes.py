"""One list of cases, on every runtime, against that runtime called directly."""

from pathlib import Path

import keras
import numpy as np
import pytest
import torch
from sklearn.metrics import jaccard_score, log_loss

import tfpipe
from tests import deployed
from tests.loaded import run, runtime_of
from tests.samples import predictions
from tests.subjects import FLIPPED, IMAGES, LABELS, NAMES, UNIT, softmax, subject
from tfpipe.models.runtimes.openvino import OpenVino

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("is_map", [False, True], ids=["classes", "map"])
@pytest.mark.parametrize("name", NAMES)
def test_a_runtime_gives_the_models_own_outputs(name, is_map):
    one = subject(name, is_map)
    runtime = runtime_of(one.model)
    runtime = OpenVino.of(runtime) if one.runtime == "openvino" else runtime
    expected = one.direct(UNIT)
    assert (runtime.name, runtime.output_shape) == (one.runtime, list(expected.shape[1:]))
    np.testing.assert_allclose(run(runtime, UNIT), expected, atol=1e-4)


# The ensemble below has the runtimes that are chosen by default.
@pytest.mark.parametrize("name", ["tensorflow", "torch", "function", "openvino from onnx"])
def test_classification_with_views(name):
    one = subject(name)
    single, mirrored = (softmax(one.direct(images)) for images in (UNIT, FLIPPED))
    results = one.run(tfpipe.evaluate, (IMAGES, LABELS), batch_size=5)
    mean = (single + mirrored) / 2
    assert [int(row["prediction"]) for row in predictions(results)] == mean.argmax(1).tolist()
    assert results.metrics["nll"] == pytest.approx(log_loss(LABELS, mean), rel=2e-4)
    assert results.baseline["nll"] == pytest.approx(log_loss(LABELS, single), rel=2e-4)


def test_segmentation_on_a_runtime_outside_tensorflow():
    one, masks = subject("onnx", True), IMAGES.argmax(-1)
    mean = softmax(one.direct(UNIT)) + softmax(one.direct(FLIPPED))[:, :, ::-1]
    results = one.run(tfpipe.evaluate, (IMAGES, masks), task="segmentation")
    expected = jaccard_score(masks.ravel(), mean.argmax(-1).ravel(), average="macro")
    assert results.metrics["mean_iou"] == pytest.approx(expected, abs=2e-3)


def test_adaptive_views_a_predictor_and_a_preview():
    one = subject("torch")
    mean = (softmax(one.direct(UNIT)) + softmax(one.direct(FLIPPED))) / 2
    results = one.run(tfpipe.evaluate, (IMAGES, LABELS), adaptive=True, audit_share=0)
    assert [int(row["prediction"]) for row in predictions(results)] == mean.argmax(1).tolist()
    options = {"normalize": "unit", "image_size": "9x13", **one.options}
    predictor = tfpipe.Predictor(one.model, **options, views="flip")
    np.testing.assert_allclose(predictor(IMAGES[3])["output"], mean[3], atol=1e-4)
    assert predictor.runtime == one.runtime
    assert Path(tfpipe.preview(one.model, IMAGES, **options)).stat().st_size


def test_models_of_several_runtimes_make_an_ensemble():
    chosen = [subject(name) for name in ("tensorflow", "quantised tflite", "onnx", "torch")]
    models = [one.model for one in chosen]
    results = tfpipe.evaluate(
        models, (IMAGES, LABELS), normalize="unit", views="identity", ensemble=True
    )
    each = [softmax(one.direct(UNIT)) for one in chosen]
    expected = [log_loss(LABELS, one) for one in [*each, np.mean(each, 0)]]
    found = [entry["metrics"]["nll"] for entry in results.models]
    assert sorted(found) == pytest.approx(sorted(expected), rel=5e-3)
    assert results.runtime == "openvino, litert, onnxruntime"


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("tflite", {"runtime": "tensorflow"}, "tflite, which is for litert"),
        ("tflite", {"runtime": "openvino"}, "cannot run tflite"),
        ("onnx", {"weights": "w.h5"}, "--weights cannot be loaded into a .onnx file"),
        ("onnx", {"normalize": None}, "which pixel scale"),
        ("quantised tflite", {"normalize": "none"}, "is quantised for values from 0 to 1"),
        ("quantised tflite", {"normalize": "signed"}, "is quantised for values from 0 to 1"),
        ("torch", {"image_size": 5, "resize": "crop"}, "fails on images of 5x5"),
    ],
)
def test_what_cannot_work_is_refused(name, options, cause):
    with pytest.raises(tfpipe.InputError, match=cause):
        tfpipe.predict(subject(name).model, IMAGES, **{"normalize": "unit"} | options)


@pytest.mark.parametrize("name", ["torch", "onnx", "tflite"])
def test_the_last_operation_settles_what_values_could_not(name):
    """One logit may lie from 0 to 1, and sigmoids do not add up to 1."""
    for has_sigmoid, width in ((False, 1), (True, 3)):
        if name == "tflite":
            last = keras.layers.Dense(width, "sigmoid" if has_sigmoid else None)
            model = keras.Sequential(
                [keras.Input((9, 13, 3)), keras.layers.GlobalAvgPool2D(), last]
            )
            model = deployed.as_tflite(model, Path("m.tflite"))
        else:
            last = torch.nn.Linear(3, width)
            body = [torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), last]
            model = torch.nn.Sequential(*body, *[torch.nn.Sigmoid()] * has_sigmoid)
            model = deployed.as_onnx(model, "m.onnx", UNIT) if name == "onnx" else model
        assert runtime_of(model).evident_outputs() == ("probabilities" if has_sigmoid else "logits")
