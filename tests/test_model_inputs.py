"""A model's input: its layout, its type and its pixel scale."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests.loaded import IMAGES, SHAPE, assert_close, functional, head, load, outputs, runtime_of
from tfpipe.errors import InputError
from tfpipe.models.preprocessing import normalization

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


PIXELS = IMAGES * 255
INPUTS = {
    "grey": (lambda: functional(shape=(9, 13, 1)), IMAGES[..., :1], IMAGES[..., :1]),
    "no channel axis": (lambda: functional(shape=(9, 13)), IMAGES[..., :1], IMAGES[..., 0]),
    "fixed batch": (lambda: functional(batch_size=2), IMAGES, IMAGES),
    "uint8": (
        lambda: functional(layers.Rescaling(1 / 255), dtype="uint8"),
        PIXELS - 0.3,
        PIXELS.round().astype(np.uint8),
    ),
    "channels first": (
        lambda: functional(layers.Permute((2, 3, 1)), shape=(3, 9, 13)),
        IMAGES,
        IMAGES.transpose(0, 3, 1, 2),
    ),
    "augmentation inside": (lambda: functional(layers.RandomFlip()), IMAGES, IMAGES),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_inputs(kind):
    make, given, own = INPUTS[kind]
    model = make()
    pairs = (own[[i, -1]] for i in range(len(own)))  # For the fixed batch.
    expected = np.concatenate([model(pair, training=False)[:1] for pair in pairs])
    assert load(model).image_shape == given.shape[1:]
    assert_close(outputs(model, given), expected)


def test_one_named_input_but_not_two():
    images, age = keras.Input(SHAPE), keras.Input([1])
    model = keras.Model({"pixels": images}, head(images))
    assert_close(outputs(model), model({"pixels": IMAGES}))
    with pytest.raises(InputError, match="must take one batch of images"):
        load(keras.Model([images, age], head(images) * age))


def rescaling():
    return keras.Sequential([keras.Input(SHAPE), layers.RandomFlip(), layers.Rescaling(1 / 255)])


@pytest.mark.parametrize(
    ("start", "found"),
    [
        (lambda x: rescaling()(x), "divides"),
        (keras.applications.mobilenet_v2.preprocess_input, "divides"),
        (keras.applications.densenet.preprocess_input, "divides"),
        (keras.applications.vgg16.preprocess_input, "centres"),
        (lambda x: rescaling()(x * 255), None),
        (lambda x: rescaling()(layers.Conv2D(3, 1)(x)), None),
        (lambda x: layers.Normalization(mean=[0.5] * 3, variance=[0.06] * 3)(x), None),
        (keras.ops.tanh, None),
    ],
)
def test_scaling_inside_is_seen_however_it_is_written(start, found):
    assert runtime_of(functional(start)).own_scaling() == found


@pytest.mark.parametrize(
    ("given", "mode"),
    [
        ("imagenet", "torch"),
        ("(0.485, 0.456, 0.406)/(0.229, 0.224, 0.225)", "torch"),
        ("Signed", "tf"),
        ((0.5, 0.5), "tf"),
        ("caffe", "caffe"),
    ],
)
def test_normalizations_equal_those_of_keras(given, mode):
    expected = keras.applications.imagenet_utils.preprocess_input(PIXELS.copy(), mode=mode)
    assert_close(normalization(given)(tf.constant(PIXELS)), expected)


@pytest.mark.parametrize("given", ["1/255", "127.5/127.5", "0.5/0", "torch", "0.5", "0,0/1,1,1"])
def test_a_wrong_normalization_is_refused(given):
    with pytest.raises(InputError, match="--normalize"):
        normalization(given)


def test_a_size_that_a_layer_cannot_take_is_said_plainly():
    model = keras.Sequential([keras.Input((None, None, 3)), layers.Conv2D(2, 11)])
    with pytest.raises(InputError, match=r"9x13: Negative dimension [\w ]+: [\[\]\d?, ]+\.$"):
        runtime_of(model)
