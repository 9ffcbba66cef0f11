"""Tiny random models, saved as timm and Transformers save them."""

import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import timm
import torch
import transformers
from timm.models._hub import save_for_hf

from tfpipe.models import hub

NAMES = ["dog", "cat", "bird"]
BATCH = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
VIT |= {"intermediate_size": 16, "image_size": 32, "initializer_range": 0.3}
RESNET = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]}


def change(path, **settings):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | settings))


def save_timm(architecture="test_resnet", config=None, **arguments):
    torch.manual_seed(0)
    model = timm.create_model(architecture, **{"num_classes": 3} | arguments)
    # Untrained statistics would let the image fade out before the head.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1)
    with torch.no_grad():
        model(torch.randn(8, arguments.get("in_chans", 3), 64, 64))
    save_for_hf(model.eval(), "model", config, arguments, safe_serialization=True)
    return model


def save_transformers(kind="ViTForImageClassification", settings=VIT, folder="model"):
    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**{"id2label": dict(enumerate(NAMES))} | settings)).eval()
    model.save_pretrained(folder)
    processor = {"image_processor_type": "ViTImageProcessor", "size": 32}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(processor))
    return model


def opened(text="model", prefers_torch=False):
    return hub.open_hub_model(str(text), prefers_torch=prefers_torch)


def assert_same_logits(found, expected, is_keras, batch=BATCH):
    assert isinstance(found.network, keras.Model) == is_keras
    with torch.no_grad():
        if is_keras:
            logits = tf.function(found.network)(batch.permute(0, 2, 3, 1).numpy())
        else:
            logits = found.network(batch)
    np.testing.assert_allclose(logits, expected.detach(), atol=1e-3 * expected.std().item())
