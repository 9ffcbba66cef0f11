"""OpenVINO's conversions in `--cache_dir`."""

import shutil
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest

import tfpipe
from tests.loaded import IMAGES, assert_close, run
from tests.samples import CLASSES, Confidences, predictions, small_model
from tfpipe.commands.serving import serving_pipeline
from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine.pipeline import open_models
from tfpipe.models import loading
from tfpipe.models.runtimes import RUNTIMES
from tfpipe.models.runtimes.openvino import OpenVino


def opened(model="m.keras", size=(9, 13), **options):
    """Its runtime, which is OpenVINO if it came from the cache. If not, it is now put there."""
    given = EvaluateOptions.of({"model": model, "cache_dir": "cache", **options})
    (loaded,) = open_models(given, from_cache=True)
    runtime = RUNTIMES[loaded.runtime](loaded, [size], None)
    if loaded.keep:
        loaded.keep(runtime, OpenVino.of(runtime))
    return runtime


def test_a_second_run_needs_no_loading_and_is_the_same_run(pets):
    shutil.copy(pets.model_path, "m.keras")
    options = pets.options | {"model": "m.keras", "cache_dir": "cache", "views": "identity"}
    first = tfpipe.evaluate(**options, output_dir="first")
    with mock.patch.object(loading, "_load", side_effect=AssertionError):
        second = tfpipe.evaluate(**options)
        with pytest.raises(tfpipe.InputError, match="ends in a softmax"):
            tfpipe.evaluate(**options, outputs="logits")
    assert Confidences(predictions(second)) == Confidences(predictions(first))
    assert second.fingerprint == first.fingerprint
    assert opened(runtime="tensorflow").name == "tensorflow"
    (exported,) = serving_pipeline(EvaluateOptions.of(options), print).models
    assert exported.runtime.name == "tensorflow"


def test_a_changed_model_or_a_damaged_entry_is_loaded_again():
    for seed in (0, 8):
        (model := small_model(seed=seed)).save("m.keras")
        own, stored = opened(), opened()
        assert (own.name, stored.name) == ("tensorflow", "openvino")
        assert_close(run(stored, IMAGES), model(IMAGES))
    for entry in Path("cache").glob("models-*/*.zip"):
        content = bytearray(entry.read_bytes())
        content[-5000] ^= 64
        entry.write_bytes(content)
    assert opened().name == "tensorflow"


def test_each_set_of_sizes_has_its_own_entry():
    keras.Sequential([keras.Input((None, None, 3)), keras.layers.GlobalMaxPool2D()]).save("m.keras")
    policies = ("size(6)", "size(6)", "identity, size(6)")
    found = [opened(size=(6, 6), views=views, image_size=8).name for views in policies]
    assert found == ["tensorflow", "openvino", "tensorflow"]


def test_a_hub_models_names_and_preprocessing_are_kept():
    import timm

    network = timm.create_model("test_convnext", num_classes=7)
    names = {"label_names": CLASSES[::-1]}
    timm.models.save_for_hf(network, "hub", model_config=names, safe_serialization=True)
    own, stored = (opened("hub", (32, 32)) for _ in range(2))
    assert (own.name, stored.name) == ("torch", "openvino")
    assert stored.model.class_names == CLASSES[::-1]
    assert (stored.model.preset, stored.model.notes) == (own.model.preset, own.model.notes)
    assert (stored.digest(), stored.evident_outputs()) == (own.digest(), "logits")
    images = np.resize(IMAGES, (2, 32, 32, 3))
    assert_close(run(stored, images), run(own, images))
