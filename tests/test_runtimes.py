"""One list of cases, on every runtime, against that runtime called directly."""

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from sklearn.metrics import jaccard_score, log_loss

import tfpipe
from tests import deployed
from tests.samples import noise, predictions, small_model

pytestmark = pytest.mark.filterwarnings("ignore")

IMAGES = noise(23, 9, 13, 3)
UNIT = IMAGES / np.float32(255)
FLIPPED = np.ascontiguousarray(UNIT[:, :, ::-1])
LABELS = np.arange(23) % 7


@dataclasses.dataclass
class Subject:
    runtime: str
    model: Any
    direct: Callable[[np.ndarray], np.ndarray]  # From unit images, channels last, to logits.
    options: dict = dataclasses.field(default_factory=dict)

    def run(self, command, data, **options):
        given = {"normalize": "unit", "precision": "float32", "quiet": True}
        results = command(self.model, data, **given | self.options | options)
        assert results.runtime == self.runtime
        return results


def subjects(folder, is_map):
    """Each gives seven outputs, or a map of three classes."""
    keras_model = deployed.keras_map() if is_map else small_model(activation=None)
    module = deployed.torch_net(is_map)
    onnx = deployed.as_onnx(module, folder / "m.onnx", UNIT)
    small_onnx = deployed.quantised_onnx(onnx, folder / "q.onnx")
    lite = deployed.as_tflite(keras_model, folder / "m.tflite")
    small_lite = deployed.as_tflite(keras_model, folder / "q.tflite", UNIT)
    in_keras, in_torch = (lambda x: keras_model(x).numpy()), deployed.in_torch(module)
    return {
        "tensorflow": Subject("tensorflow", keras_model, in_keras, {"runtime": "tensorflow"}),
        "openvino from tensorflow": Subject("openvino", keras_model, in_keras),
        "torch": Subject("torch", module, in_torch, {"runtime": "torch"}),
        "openvino from torch": Subject("openvino", module, in_torch),
        "onnx": Subject("onnxruntime", onnx, deployed.in_onnx(onnx)),
        "quantised onnx": Subject("onnxruntime", small_onnx, deployed.in_onnx(small_onnx)),
        "openvino from onnx": Subject(
            "openvino", onnx, deployed.in_onnx(onnx), {"runtime": "openvino"}
        ),
        "tflite": Subject("litert", lite, deployed.in_litert(lite)),
        "quantised tflite": Subject("litert", small_lite, deployed.in_litert(small_lite)),
        "function": Subject("python", lambda images: in_keras(images), in_keras),
    }


NAMES = [
    *("tensorflow", "torch", "onnx", "tflite", "function", "quantised onnx", "quantised tflite"),
    *("openvino from tensorflow", "openvino from torch", "openvino from onnx"),
]


@pytest.fixture(scope="module")
def classifiers(tmp_path_factory):
    return subjects(tmp_path_factory.mktemp("classifiers"), is_map=False)


@pytest.fixture(scope="module")
def segmenters(tmp_path_factory):
    return subjects(tmp_path_factory.mktemp("segmenters"), is_map=True)


def softmax(logits):
    return tf.nn.softmax(logits).numpy()


@pytest.mark.parametrize("name", NAMES)
def test_classification_with_views(classifiers, name):
    subject = classifiers[name]
    single, mirrored = (softmax(subject.direct(images)) for images in (UNIT, FLIPPED))
    results = subject.run(tfpipe.evaluate, (IMAGES, LABELS), batch_size=5)
    mean = (single + mirrored) / 2
    assert [int(row["prediction"]) for row in predictions(results)] == mean.argmax(1).tolist()
    assert results.metrics["nll"] == pytest.approx(log_loss(LABELS, mean), rel=2e-4)
    assert results.baseline["nll"] == pytest.approx(log_loss(LABELS, single), rel=2e-4)


@pytest.mark.parametrize("name", NAMES)
def test_segmentation(segmenters, name):
    subject, masks = segmenters[name], IMAGES.argmax(-1)
    mean = softmax(subject.direct(UNIT)) + softmax(subject.direct(FLIPPED))[:, :, ::-1]
    results = subject.run(tfpipe.evaluate, (IMAGES, masks), task="segmentation")
    expected = jaccard_score(masks.ravel(), mean.argmax(-1).ravel(), average="macro")
    assert results.metrics["mean_iou"] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("name", ["torch", "quantised tflite", "openvino from torch"])
def test_adaptive_views_a_predictor_and_a_preview(classifiers, name):
    subject = classifiers[name]
    mean = (softmax(subject.direct(UNIT)) + softmax(subject.direct(FLIPPED))) / 2
    results = subject.run(tfpipe.evaluate, (IMAGES, LABELS), adaptive=True, audit_share=0)
    assert [int(row["prediction"]) for row in predictions(results)] == mean.argmax(1).tolist()
    options = {"normalize": "unit", "image_size": "9x13", **subject.options}
    predictor = tfpipe.Predictor(subject.model, **options, views="flip")
    np.testing.assert_allclose(predictor(IMAGES[3])["output"], mean[3], atol=1e-4)
    assert predictor.runtime == subject.runtime
    assert Path(tfpipe.preview(subject.model, IMAGES, **options)).stat().st_size


def test_models_of_several_runtimes_make_an_ensemble(classifiers):
    chosen = [classifiers[name] for name in ("tensorflow", "quantised tflite", "onnx", "torch")]
    models = [one.model for one in chosen]
    results = tfpipe.evaluate(
        models, (IMAGES, LABELS), normalize="unit", views="identity", ensemble=True
    )
    each = [softmax(one.direct(UNIT)) for one in chosen]
    expected = [log_loss(LABELS, one) for one in [*each, np.mean(each, 0)]]
    found = [entry["metrics"]["nll"] for entry in results.models]
    assert sorted(found) == pytest.approx(sorted(expected), rel=5e-3)
    assert results.runtime == "openvino, litert, onnxruntime"


def test_a_deployed_copy_scores_as_its_original_does(pets):
    copy = deployed.as_tflite(pets.model, Path("copy.tflite"))
    options = pets.options | {"model": f"{pets.model_path},{copy}", "precision": "auto"}
    gap = tfpipe.evaluate(**options).models[1]["against_best"]
    assert (gap["fixed"], gap["broken"]) == (0, 0)


def test_quantised_probabilities_get_no_second_softmax():
    path = deployed.as_tflite(small_model(300), Path("m.tflite"), UNIT)
    direct = deployed.in_litert(path)(UNIT)
    assert np.abs(direct.sum(1) - 1).max() > 0.02
    results = tfpipe.predict(path, IMAGES, normalize="unit", views="identity")
    found = [float(row["confidence"]) for row in predictions(results)]
    np.testing.assert_allclose(found, direct.max(1) / direct.sum(1), rtol=1e-3)


def test_shards_of_a_deployed_file(classifiers, pets):
    subject = classifiers["onnx"]
    options = pets.options | {"model": subject.model, "output_dir": "out", "views": "identity"}
    assert tfpipe.evaluate(**options, shard="0/2") is None
    expected = log_loss(pets.labels, softmax(subject.direct(pets.images / np.float32(255))))
    assert tfpipe.evaluate(**options, shard="1/2").metrics["nll"] == pytest.approx(expected, 1e-4)


def test_weights_beside_an_onnx_file_count(classifiers, pets):
    import onnx

    model = onnx.load(classifiers["onnx"].model)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.data", size_threshold=200)
    options = pets.options | {"model": "m.onnx", "views": "identity"}
    first = tfpipe.evaluate(**options)
    assert tfpipe.evaluate(**options, runtime="openvino").metrics == pytest.approx(
        first.metrics, 1e-3
    )
    (np.fromfile("w.data", np.float32) * 2).tofile("w.data")
    assert tfpipe.evaluate(**options).metrics["nll"] != first.metrics["nll"]


def test_a_callers_module_is_scored_in_eval_mode_and_left_as_it_was():
    module = deployed.torch_net(is_map=False)
    expected = log_loss(LABELS, softmax(deployed.in_torch(module)(UNIT)))
    before = {name: value.clone() for name, value in module.train().state_dict().items()}
    results = tfpipe.evaluate(module, (UNIT, LABELS), views="identity", precision="float32")
    assert results.metrics["nll"] == pytest.approx(expected, rel=1e-4)
    assert module.training
    assert all(torch.equal(before[name], value) for name, value in module.state_dict().items())


def test_a_module_that_branches_on_its_input_is_not_traced():
    class Branching(torch.nn.Module):
        def forward(self, images):
            return images.mean((2, 3)) * (5 if images.max() > 2 else 1)

    images = np.concatenate([np.tile(UNIT, (4, 1, 1, 1)), UNIT[:1] * 3])
    results = tfpipe.predict(Branching(), images, views="identity", batch_size=1, outputs="logits")
    assert results.runtime == "torch"
    last = float(predictions(results)[-1]["confidence"])
    assert last == pytest.approx(softmax(images[-1].mean((0, 1)) * 5).max(), abs=1e-2)


class RunsCode:
    def __reduce__(self):
        return open, ("ran", "w")


def test_a_state_dict_is_loaded_but_no_pickle_runs():
    trained = deployed.torch_net(is_map=False, seed=4)
    torch.save({"model": {f"module.{k}": v for k, v in trained.state_dict().items()}}, "w.pt")
    torch.save({"model": RunsCode()}, "bad.pt")
    options = {"views": "identity", "precision": "float32", "normalize": "none"}

    def score(weights):
        return tfpipe.evaluate(
            lambda: deployed.torch_net(is_map=False), (UNIT, LABELS), weights=weights, **options
        )

    expected = log_loss(LABELS, softmax(deployed.in_torch(trained)(UNIT)))
    assert score("w.pt").metrics["nll"] == pytest.approx(expected, rel=1e-4)
    with pytest.raises(tfpipe.InputError, match="more than tensors"):
        score("bad.pt")
    assert not Path("ran").exists()


def test_what_openvino_cannot_convert_runs_on_tensorflow():
    doubled = keras.layers.Lambda(
        lambda x: tf.ensure_shape(tf.numpy_function(lambda v: 2 * v, [x], tf.float32), x.shape),
        output_shape=lambda shape: shape,
    )
    model = keras.Sequential([keras.Input((9, 13, 3)), doubled, small_model()])
    results = tfpipe.evaluate(model, (UNIT, LABELS), views="identity", precision="float32")
    assert (results.runtime, "OpenVINO cannot convert" in results.notes[0]) == ("tensorflow", True)
    assert results.metrics["nll"] == pytest.approx(log_loss(LABELS, model(UNIT)), rel=1e-4)
    with pytest.raises(tfpipe.InputError, match="--runtime=openvino cannot run"):
        tfpipe.evaluate(model, (UNIT, LABELS), runtime="openvino")


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("tflite", {"runtime": "tensorflow"}, "cannot run m.tflite, which is for litert"),
        ("tflite", {"runtime": "openvino"}, "cannot run m.tflite"),
        ("onnx", {"weights": "w.h5"}, "--weights cannot be loaded into a .onnx file"),
        ("onnx", {"normalize": None}, "which pixel scale"),
        ("quantised tflite", {"normalize": "none"}, "is quantised for values from 0 to 1"),
        ("quantised tflite", {"normalize": "signed"}, "is quantised for values from 0 to 1"),
        ("torch", {"image_size": 5, "resize": "crop"}, "fails on images of 5x5"),
    ],
)
def test_what_cannot_work_is_refused(classifiers, name, options, cause):
    with pytest.raises(tfpipe.InputError, match=cause):
        tfpipe.predict(classifiers[name].model, IMAGES, **{"normalize": "unit"} | options)


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_a_damaged_file_and_an_export_are_refused(classifiers, suffix):
    Path(f"cut.{suffix}").write_bytes(classifiers[suffix].model.read_bytes()[:300])
    with pytest.raises(tfpipe.InputError, match=f"Cannot load cut.{suffix}"):
        tfpipe.predict(f"cut.{suffix}", IMAGES, normalize="unit")
    with pytest.raises(tfpipe.InputError, match="a SavedModel cannot hold"):
        tfpipe.export(classifiers[suffix].model, normalize="unit")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("onnx", "onnxruntime", "onnx"), ("tflite", "ai_edge_litert.interpreter", "litert")],
)
def test_a_missing_extra_is_one_line(classifiers, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(tfpipe.InputError, match=rf"^[^\n]*pip install '\.\[{extra}\]'[^\n]*$"):
        tfpipe.predict(classifiers[name].model, IMAGES, normalize="unit")


def test_pooling_and_padding_convert_exactly():
    layers = keras.layers
    body = [layers.Conv2D(4, 3), layers.ZeroPadding2D(1), layers.MaxPooling2D(3, 2)]
    body += [layers.ReLU(), layers.ZeroPadding2D(((1, 0), (2, 1))), layers.MaxPooling2D(3, 2)]
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((9, 13, 3)), *body, layers.Flatten(), layers.Dense(7)])
    results = tfpipe.evaluate(model, (UNIT - 3, LABELS), views="identity", precision="float32")
    expected = log_loss(LABELS, softmax(model(UNIT - 3)))
    assert (results.runtime, results.metrics["nll"]) == ("openvino", pytest.approx(expected, 1e-4))


@pytest.mark.parametrize("name", ["torch", "onnx", "tflite"])
def test_the_last_operation_settles_what_values_could_not(name):
    """Logits that lie from 0 to 1, and sigmoids that do not add up to 1."""
    means = UNIT.mean((1, 2))
    for has_sigmoid, outputs in ((False, 1), (True, 3)):
        if name == "tflite":
            last = keras.layers.Dense(outputs, "sigmoid" if has_sigmoid else None)
            model = keras.Sequential(
                [keras.Input((9, 13, 3)), keras.layers.GlobalAvgPool2D(), last]
            )
            last.kernel.assign(np.eye(3, outputs) * 0.9)
            model = deployed.as_tflite(model, Path("m.tflite"))
        else:
            last = torch.nn.Linear(3, outputs)
            last.weight.data, last.bias.data = torch.eye(outputs, 3) * 0.9, torch.zeros(outputs)
            body = [torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), last]
            model = torch.nn.Sequential(*body, *[torch.nn.Sigmoid()] * has_sigmoid)
            model = deployed.as_onnx(model, "m.onnx", UNIT) if name == "onnx" else model
        predictor = tfpipe.Predictor(model, normalize="unit", views="identity", image_size="9x13")
        sigmoids = 1 / (1 + np.exp(-0.9 * means[0, :outputs]))
        expected = sigmoids / sigmoids.sum() if has_sigmoid else [1 - sigmoids[0], sigmoids[0]]
        np.testing.assert_allclose(predictor(IMAGES[0])["output"], expected, atol=1e-5)


@pytest.mark.parametrize("channels", [1, 4])
def test_a_module_takes_the_channels_that_it_can(pets, channels):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(channels * 9 * 13, 7))
    images = noise(23, 9, 13, channels) / np.float32(255)
    labels = deployed.in_torch(module)(images).argmax(1)
    assert tfpipe.evaluate(module, (images, labels), views="identity").metrics["top1"] == 1
    if channels == 1:
        assert (
            tfpipe.predict(module, pets.folder, normalize="unit", image_size="9x13").examples == 60
        )


def test_a_module_that_disagrees_with_itself_is_refused():
    class Careless(torch.nn.Module):
        def forward(self, images):
            return torch.nn.functional.dropout(images.flatten(1)[:, :7] * 5)

    with pytest.raises(tfpipe.InputError, match="other outputs each time"):
        tfpipe.predict(Careless(), UNIT)


def test_a_flat_image_gets_the_answer_of_the_model_as_written():
    model = keras.Sequential(
        [keras.Input((9, 13, 3)), keras.layers.AutoContrast((0, 1)), small_model()]
    )
    images = np.tile(IMAGES, (3, 1, 1, 1))
    images[-1] = 255
    results = tfpipe.predict(model, images, normalize="unit", views="identity", precision="float32")
    found = float(predictions(results)[-1]["confidence"])
    assert found == pytest.approx(np.max(model(images[-1:] / 255, training=False)), abs=1e-4)


def test_a_normalisation_of_flat_images_does_not_cost_openvino(pets):
    layers = keras.layers
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((9, 13, 3)),
            layers.Conv2D(8, 3),
            layers.GroupNormalization(-1, epsilon=1e-5),
            layers.Conv2D(8, 3, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(7),
        ]
    )
    assert tfpipe.evaluate(**pets.options | {"model": model}).runtime == "openvino"


def test_a_grey_module_that_reshapes_its_input_gets_one_channel(pets):
    import torch

    class Grey(torch.nn.Linear):
        def forward(self, images):
            return super().forward(images.reshape(-1, 9 * 13))

    options = pets.options | {"model": Grey(9 * 13, 7), "image_size": (9, 13)}
    assert tfpipe.evaluate(**options).preprocessing["channels"] == 1
