import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.samples import noise
from tfpipe.data.canvas import Canvas
from tfpipe.data.orientation import Turn

CANVAS = Canvas((24, 24), 3, "stretch", 1.0, "bicubic", True, None)
SHAPES = [
    (37, 53),
    (53, 37),
    (200, 31),
    (24, 90),
    (7, 9),
    (1, 1),
    (1, 300),
    (24, 24),
    (131, 130),
    (1300, 1201),
]


def painter(**changes):
    canvas = dataclasses.replace(CANVAS, **changes)
    paint = tf.function(canvas.paint, [tf.TensorSpec([None, None, 3], tf.uint8)], autograph=False)
    return lambda image: paint(image).numpy().astype(int)


def photo(shape):
    """Mid-tones, since Pillow also clips between its two passes."""
    return noise(*shape, 3) // 2 + 64


@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear", "lanczos"])
def test_antialiased_resizing_matches_pillow(interpolation):
    paint = painter(input_size=(24, 35), interpolation=interpolation)
    for image in map(photo, SHAPES):
        expected = Image.fromarray(image).resize((35, 24), Image.Resampling[interpolation.upper()])
        assert np.abs(paint(image) - expected).max() <= 1


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_plain_resizing_matches_keras(interpolation):
    paint = painter(input_size=(16, 32), interpolation=interpolation, antialias=False)
    for image in map(photo, SHAPES):
        expected = tf.image.resize(image, (16, 32), interpolation).numpy()
        assert np.abs(paint(image) - expected).max() <= 0.51


def test_the_window_is_timms_centre_crop():
    paint = painter(resize="crop", crop_fraction=0.875)
    for image in map(photo, SHAPES):
        height, width = (int(27 * side / min(image.shape[:2])) for side in image.shape[:2])
        resized = np.asarray(Image.fromarray(image).resize((width, height), Image.BICUBIC))
        top, left = round((height - 24) / 2), round((width - 24) / 2)
        assert (
            np.abs(paint(image)[2:26, 2:26] - resized[top : top + 24, left : left + 24]).max() <= 1
        )


@pytest.mark.parametrize(
    ("side", "fraction", "expected"),
    [(224, 0.875, 256), (224, 0.95, 235), (224, 0.9, 248), (120, 0.9375, 128), (32, 0.8889, 36)],
)
def test_canvas_sizes(side, fraction, expected):
    canvas = dataclasses.replace(CANVAS, input_size=(side, side), crop_fraction=fraction)
    assert canvas.frame.canvas == (expected, expected)


def test_pre_crop_and_grey():
    image = noise(40, 50, 3)
    expected = Image.fromarray(image[8:32, 13:37]).convert("L")
    assert np.abs(painter(pre_crop=(24, 24), channels=1)(image)[..., 0] - expected).max() <= 1


def test_float_images_are_neither_rounded_nor_clipped():
    image = np.full((30, 40, 3), -0.3, np.float32)
    np.testing.assert_allclose(CANVAS.paint(tf.constant(image)), -0.3, atol=1e-6)


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_resizing_a_stored_image_equals_resizing_the_upright_one(orientation):
    canvas, turn = dataclasses.replace(CANVAS, resize="crop"), Turn.of(orientation)
    for image in map(photo, [(37, 53), (24, 24), (1300, 1201)]):
        expected = canvas.paint(tf.constant(turn.apply(image)))
        np.testing.assert_array_equal(canvas.paint(tf.constant(image), turn), expected)
