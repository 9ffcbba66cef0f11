"""OpenVINO is used where it gives the model's own answers, and only there."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import log_loss

import tfpipe
from tests.loaded import run, runtime_of
from tests.samples import predictions, small_model
from tests.subjects import IMAGES, LABELS, UNIT
from tfpipe.models.runtimes.openvino import OpenVino

pytestmark = pytest.mark.filterwarnings("ignore")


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


def test_pooling_and_padding_convert_exactly():
    layers = keras.layers
    body = [layers.Conv2D(4, 3), layers.ZeroPadding2D(1), layers.MaxPooling2D(3, 2)]
    body += [layers.ReLU(), layers.ZeroPadding2D(((1, 0), (2, 1))), layers.MaxPooling2D(3, 2)]
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((9, 13, 3)), *body, layers.Flatten(), layers.Dense(7)])
    found = run(OpenVino.of(runtime_of(model)), UNIT - 3)
    np.testing.assert_allclose(found, model(UNIT - 3), atol=1e-4)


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
    assert (
        tfpipe.evaluate(**pets.options | {"model": model, "views": "identity"}).runtime
        == "openvino"
    )
