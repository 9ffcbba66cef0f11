import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfpipe
from tests.samples import Confidences, predictions, small_model


def test_a_view_at_another_size_is_resized_from_the_source(pets):
    images = keras.Input((None, None, 3))
    features = keras.layers.Conv2D(7, 3, activation="tanh")(images)
    model = keras.Model(images, keras.layers.GlobalMaxPooling2D()(features) * 3)
    options = {**pets.options, "model": model, "resize": "stretch", "image_size": (9, 13)}
    views = "size(18), identity, size(18) * hflip, identity"
    results = tfpipe.evaluate(**options, views=views, interpolation="nearest")
    large = np.array([Image.fromarray(i).resize((26, 18), Image.NEAREST) for i in pets.images])
    mean = np.mean(
        [
            tf.nn.softmax(model(x / 255))
            for x in (pets.images, large, pets.images, large[:, :, ::-1])
        ],
        0,
    )
    np.testing.assert_allclose(Confidences(predictions(results)), mean.max(1), atol=1e-5)
    with pytest.raises(tfpipe.InputError, match="takes a fixed size"):
        tfpipe.evaluate(**{**options, "model": small_model()}, views="size(18)")
