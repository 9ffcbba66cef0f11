"""A hub's models give the logits of timm and Transformers themselves, or are refused."""

import os
import sys

import keras
import numpy as np
import pytest
import torch
import transformers

from tests.hub_samples import (
    BATCH,
    NAMES,
    RESNET,
    VIT,
    assert_same_logits,
    change,
    opened,
    save_timm,
    save_transformers,
)
from tfpipe.errors import InputError
from tfpipe.models.hub import timm_models

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
SWIN = {"embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4, "image_size": 32}


@pytest.mark.parametrize(
    ("architecture", "arguments", "is_keras"),
    [
        ("resnet18", {}, True),
        ("mobilenetv3_small_050", {}, True),
        ("mobilenetv3_small_050", {"global_pool": "max"}, False),
        ("test_resnet", {}, False),
    ],
)
def test_a_timm_model_gives_timms_logits(architecture, arguments, is_keras, capfd):
    model = save_timm(architecture, **arguments)
    assert_same_logits(opened(), model(BATCH), is_keras)
    assert not capfd.readouterr().out


def test_a_densenet_is_padded_as_in_timm():
    import keras_hub

    wrong = keras_hub.models.DenseNetBackbone([1])
    stem = torch.nn.functional.conv2d(
        BATCH,
        torch.tensor(wrong.get_layer("conv1_conv").kernel.numpy()).permute(3, 2, 0, 1),
        None,
        2,
        3,
    )
    expected = torch.nn.functional.max_pool2d(stem.relu(), 3, 2, 1).permute(0, 2, 3, 1)
    mended = timm_models._with_even_padding(wrong)
    pooled = keras.Model(
        mended.input, mended.get_layer("pool1")._inbound_nodes[-1].output_tensors[0]
    )
    np.testing.assert_allclose(pooled(BATCH.permute(0, 2, 3, 1).numpy()), expected, atol=1e-4)


def test_a_pool_that_only_the_config_names_is_followed():
    model = save_timm(global_pool="max")
    change("model/config.json", model_args={}, global_pool="max")
    assert_same_logits(found := opened(), model(BATCH), is_keras=False)
    assert "where timm would use avg" in found.notes[0]


@pytest.mark.parametrize(
    ("kind", "settings", "is_keras"),
    [
        ("ViTForImageClassification", VIT | {"layer_norm_eps": 0.5}, True),
        ("ViTForImageClassification", VIT | {"hidden_act": "relu"}, False),
        ("SwinForImageClassification", SWIN, True),
        ("SwinForImageClassification", SWIN | {"window_size": 3}, False),
        ("DeiTForImageClassification", VIT, False),
        ("DeiTForImageClassificationWithTeacher", VIT, False),
        ("ResNetForImageClassification", RESNET, False),
    ],
)
def test_a_transformers_model_gives_its_logits(kind, settings, is_keras, capfd):
    model = save_transformers(kind, settings)
    capfd.readouterr()
    found = opened()
    assert capfd.readouterr() == ("", "")
    assert_same_logits(found, model(BATCH).logits, is_keras)
    assert found.class_names == NAMES


def test_a_timm_model_that_transformers_saved_loads():
    model = save_timm(config={"label_names": NAMES})
    change("model/config.json", model_args={})  # Transformers passes `num_classes` itself.
    transformers.AutoModelForImageClassification.from_pretrained("model").save_pretrained("again")
    assert_same_logits(found := opened("again"), model(BATCH), is_keras=False)
    assert found.class_names == NAMES


def test_a_keras_hub_preset_loads_unless_its_head_is_missing():
    import keras_hub

    models = keras_hub.models
    converter = keras_hub.layers.DenseNetImageConverter(image_size=(32, 32), scale=0.5)
    preprocessor = models.DenseNetImageClassifierPreprocessor(converter)
    model = models.DenseNetImageClassifier(models.DenseNetBackbone([1]), 3, preprocessor)
    model.save_to_preset("model")
    found = opened()
    assert_same_logits(found, torch.tensor(model(BATCH.permute(0, 2, 3, 1).numpy()).numpy()), True)
    assert (found.preset["image_size"], found.preset["normalize"].scale) == ((32, 32), (0.5,) * 3)
    os.remove("model/task.weights.h5")
    with pytest.raises(InputError, match="no trained head"):
        opened()


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"architectures": ["ViTModel"]}, "is a ViTModel: it has no trained head"),
        ({}, "no fitting weights for classifier.bias, classifier.weight"),
        (
            {"model_type": "mine", "auto_map": {"AutoConfig": "a.B"}, "architectures": []},
            "own code",
        ),
        ({"model_type": "bert", "architectures": []}, "no image classifier"),
        ({"num_channels": 4}, "takes 4 channels"),
    ],
)
def test_what_is_no_trained_classifier_is_refused(settings, fault):
    save_transformers("ViTModel")
    change("model/config.json", **{"architectures": ["ViTForImageClassification"]} | settings)
    with pytest.raises(InputError, match=fault):
        opened(prefers_torch=True)


def test_a_timm_backbone_is_refused():
    save_timm(num_classes=0)
    with pytest.raises(InputError, match="no classifier head"):
        opened()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("save", [save_timm, save_transformers])
def test_a_bin_file_may_hold_only_tensors(save):
    model = save()
    os.remove("model/model.safetensors")
    torch.save(model.state_dict(), "model/pytorch_model.bin")
    expected = model(BATCH)
    assert_same_logits(opened(), getattr(expected, "logits", expected), is_keras=False)
    torch.save({"weight": Trap()}, "model/pytorch_model.bin")
    with pytest.raises(InputError, match="Cannot load model"):
        opened()
    assert not os.path.exists("unpickled")


def test_a_missing_extra_is_named_only_if_the_other_will_not_do(monkeypatch):
    save_transformers()
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    assert isinstance(opened().network, torch.nn.Module)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pip install '.\[hub\]'"):
        opened()
    change("model/config.json", hidden_act="relu")
    with pytest.raises(InputError, match=r"pip install '.\[torch\]'"):
        opened()


def test_a_converted_model_needs_no_pytorch(monkeypatch):
    save_transformers()
    for name in ("torch", "timm", "transformers"):
        monkeypatch.setitem(sys.modules, name, None)
    assert isinstance(opened().network, keras.Model)
