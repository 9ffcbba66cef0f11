"""`.onnx` and `.tflite` files."""

import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

import tfpipe
from tests import deployed
from tests.loaded import outputs, run, runtime_of
from tests.samples import predictions, small_model
from tests.subjects import IMAGES, LABELS, UNIT, softmax, subject
from tfpipe.models.runtimes.openvino import OpenVino

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_deployed_copy_scores_as_its_original_does():
    models = [subject(name).model for name in ("tensorflow", "tflite")]
    results = tfpipe.evaluate(models, (IMAGES, LABELS), normalize="unit", views="identity")
    gap = results.models[1]["against_best"]
    assert (gap["fixed"], gap["broken"]) == (0, 0)


def test_quantised_probabilities_get_no_second_softmax():
    path = deployed.as_tflite(small_model(300), Path("m.tflite"), UNIT)
    direct = deployed.in_litert(path)(UNIT)
    assert np.abs(direct.sum(1) - 1).max() > 0.02
    results = tfpipe.predict(path, IMAGES, normalize="unit", views="identity")
    found = [float(row["confidence"]) for row in predictions(results)]
    np.testing.assert_allclose(found, direct.max(1) / direct.sum(1), rtol=1e-3)


def test_shards_of_a_deployed_file(pets):
    one = subject("onnx")
    options = pets.options | {"model": one.model, "output_dir": "out", "views": "identity"}
    assert tfpipe.evaluate(**options, shard="0/2") is None
    expected = log_loss(pets.labels, softmax(one.direct(pets.images / np.float32(255))))
    assert tfpipe.evaluate(**options, shard="1/2").metrics["nll"] == pytest.approx(expected, 1e-4)


def test_weights_beside_an_onnx_file_count():
    import onnx

    one = subject("onnx")
    external = {"save_as_external_data": True, "location": "w.data", "size_threshold": 200}
    onnx.save(onnx.load(one.model), "m.onnx", **external)
    first = runtime_of("m.onnx")
    for runtime in (first, OpenVino.of(first)):
        np.testing.assert_allclose(run(runtime, UNIT), one.direct(UNIT), atol=1e-4)
    (np.fromfile("w.data", np.float32) * 2).tofile("w.data")
    assert runtime_of("m.onnx").digest() != first.digest()


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_one_of_several_outputs_is_picked_by_name(suffix):
    class Two(torch.nn.Module):
        def forward(self, images):
            return images.mean((2, 3)), images.amax((2, 3))

    path = Path(f"m.{suffix}")
    if suffix == "onnx":
        example, names = torch.zeros(1, 3, 9, 13), ["Identity", "Identity_1"]
        torch.onnx.export(Two(), example, path, dynamo=False, output_names=names)
    else:
        images = keras.Input((9, 13, 3))
        both = [keras.ops.mean(images, (1, 2)), keras.ops.max(images, (1, 2))]
        deployed.as_tflite(keras.Model(images, both), path)
    np.testing.assert_array_equal(outputs(path, UNIT, output_name="Identity_1"), UNIT.max((1, 2)))
    with pytest.raises(tfpipe.InputError, match=r"Identity, Identity_1\. Pick one"):
        outputs(path)


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_a_damaged_file_and_an_export_are_refused(suffix):
    Path(f"cut.{suffix}").write_bytes(subject(suffix).model.read_bytes()[:300])
    with pytest.raises(tfpipe.InputError, match=f"Cannot load cut.{suffix}"):
        tfpipe.predict(f"cut.{suffix}", IMAGES, normalize="unit")
    with pytest.raises(tfpipe.InputError, match="a SavedModel cannot hold"):
        tfpipe.export(subject(suffix).model, normalize="unit")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("onnx", "onnxruntime", "onnx"), ("tflite", "ai_edge_litert.interpreter", "litert")],
)
def test_a_missing_extra_is_one_line(monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(tfpipe.InputError, match=rf"^[^\n]*pip install '\.\[{extra}\]'[^\n]*$"):
        tfpipe.predict(subject(name).model, IMAGES, normalize="unit")
