"""Users' views in a whole run."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests.samples import Confidences, predictions


def confidences(results):
    return Confidences(predictions(results))


def test_custom_views_combine_with_builtin_ones_on_either_side(pets):
    functions = {
        "on_host": lambda image: np.roll(image, 1, axis=1),
        "in_graph": tf.function(lambda image: tf.roll(image, 1, axis=0)),
        "layer": keras.layers.Rescaling(-1.0, 255.0),
        "doubled": lambda image: image.repeat(2, 0).repeat(2, 1),
    }
    views = "hflip * on_host * vflip, vflip * in_graph * hflip, layer, doubled"
    images = pets.images
    expected = [
        np.roll(images[:, :, ::-1], 1, 2)[:, ::-1],
        np.roll(images[:, ::-1], 1, 1)[:, :, ::-1],
        255 - images,
        images,
    ]
    results = tfpipe.evaluate(**pets.options, views=views, functions=functions)
    mean = np.mean([pets.probabilities(view) for view in expected], 0)
    np.testing.assert_allclose(confidences(results), mean.max(1), atol=1e-5)


def test_an_error_names_the_function_and_the_image(pets):
    def picky(image):
        if np.array_equal(image, pets.images[41]):
            raise RuntimeError("not this one")
        return image

    with pytest.raises(tfpipe.InputError, match=f"picky.* failed on {pets.ids[41]}: not this one"):
        tfpipe.evaluate(**pets.options, views=["identity", picky])


def test_a_finished_run_is_not_reused_when_a_function_may_have_changed(pets):
    Path("gain.txt").write_text("1")
    Path("gained.py").write_text("def view(x):\n    return x * float(open('gain.txt').read())\n")
    first = tfpipe.evaluate(**pets.options, views="gained:view", runtime="tensorflow")
    Path("gain.txt").write_text("0.5")
    second = tfpipe.evaluate(**pets.options, views="gained:view", runtime="tensorflow")
    assert second.metrics != first.metrics


def test_a_layer_that_xla_cannot_compile_runs_without_it(pets):
    results = tfpipe.evaluate(**pets.options, views=[keras.layers.RandomRotation((0.5, 0.5))])
    assert "run without it" in results.notes[0]
    expected = pets.probabilities(pets.images[:, ::-1, ::-1]).max(1)
    np.testing.assert_allclose(confidences(results), expected, atol=1e-3)
