import shutil
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest

import tfpipe
from tests.samples import CLASSES, Confidences, predictions, small_model
from tfpipe.models import loading


@pytest.fixture
def run(pets):
    shutil.copy(pets.model_path, "m.keras")

    def run(**changes):
        """The confidences, and whether the model's own file was loaded."""
        options = pets.options | {"model": "m.keras", "cache_dir": "cache", "overwrite": True}
        with mock.patch.object(loading, "_load", wraps=loading._load) as load:
            results = tfpipe.evaluate(**options | changes)
        run.results = results
        return Confidences(predictions(results)), load.called

    return run


def test_a_second_run_needs_no_loading_and_is_the_same_run(run, pets):
    first, fingerprint = run(), run.results.fingerprint
    assert run() == (first[0], False)
    assert run.results.fingerprint == fingerprint
    with pytest.raises(tfpipe.InputError, match="ends in a softmax"):
        run(outputs="logits")
    assert run(runtime="tensorflow")[1]
    tfpipe.export("m.keras", pets.folder, normalize="unit", cache_dir="cache")


def test_a_changed_model_or_a_damaged_entry_is_loaded_again(run, pets):
    run()
    other = small_model(seed=8)
    other.save("m.keras")
    expected = other(pets.images / 255).numpy().max(1)
    for _ in range(2):
        found, was_loaded = run(views="identity")
        assert was_loaded
        np.testing.assert_allclose(found, expected, atol=1e-5)
        for entry in Path("cache").glob("models-*/*.zip"):
            content = bytearray(entry.read_bytes())
            content[-5000] ^= 64
            entry.write_bytes(content)


def test_each_set_of_sizes_has_its_own_entry(run):
    layers = [
        keras.Input((None, None, 3)),
        keras.layers.GlobalMaxPooling2D(),
        keras.layers.Dense(7),
    ]
    keras.Sequential(layers).save("m.keras")
    for views in ("size(6)", "identity, size(6)"):
        assert run(views=views, image_size=8, resize="stretch")[1]


def test_a_hub_models_names_and_preprocessing_are_kept(run):
    import timm

    network = timm.create_model("test_convnext", num_classes=7)
    names = {"label_names": CLASSES[::-1]}
    timm.models.save_for_hf(network, "hub", model_config=names, safe_serialization=True)
    options = {"model": "hub", "normalize": None, "views": "identity", "limit": 7}
    first, summary = run(**options), run.results.summary
    assert run(**options) == (first[0], False)
    for key in ("class_names", "preprocessing", "fingerprint", "metrics"):
        assert run.results.summary[key] == (
            pytest.approx(summary[key], abs=1e-6) if key == "metrics" else summary[key]
        )
