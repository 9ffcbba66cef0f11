"""Custom views take arguments, and so does jpeg, which runs on the host as they do."""

import io

import numpy as np
import tensorflow as tf
from PIL import Image

from tests.samples import noise
from tests.viewing import on_host, viewed

IMAGES = noise(2, 19, 26, 3)


def pillow_jpeg(image, quality):
    content = io.BytesIO()
    Image.fromarray(image).save(content, "JPEG", quality=quality)
    return np.asarray(Image.open(content))


@tf.function
def dimmed(image, by, floor=0):
    return tf.maximum(image - by, floor)


def test_jpeg_is_pillows():
    image, qualities = IMAGES[0], [1, 50, 100]
    for found, quality in zip(on_host(f"jpeg({qualities})", image), qualities, strict=True):
        np.testing.assert_array_equal(found, pillow_jpeg(image, quality))
    np.testing.assert_array_equal(
        on_host("hflip * jpeg(30)", image)[0], pillow_jpeg(image[:, ::-1], 30)
    )
    for bands in (noise(9, 9, 1), noise(9, 9, 4)):
        expected = np.dstack([pillow_jpeg(band, 30) for band in np.moveaxis(bands, -1, 0)])
        np.testing.assert_array_equal(on_host("jpeg(30)", bands)[0], expected)


def test_a_host_function_gets_its_arguments():
    calls = []

    def fog(image, *values, rng, **named):
        calls.append((values, named))
        return image

    on_host("fog([1, 2.5], Thick, wet=true, mask=None)", IMAGES[0], fog=fog)
    assert calls == [((level, "Thick"), {"wet": True, "mask": None}) for level in (1, 2.5)]
    assert type(calls[0][0][0]) is int
    for index in (0, 1, 0):
        on_host("fog(level=uniform(2, 3))", IMAGES[0], index, fog=fog)
    first, second, again = (named["level"] for _, named in calls[2:])
    assert first == again != second
    assert 2 < first < 3


def test_so_does_a_tf_function():
    name = f"{__name__}:dimmed"
    *fixed, drawn = viewed(
        f"{name}([3, 40], floor=9), {name}(uniform(1, 2), -9)", IMAGES, jit=False
    )
    np.testing.assert_array_equal(fixed, [np.maximum(IMAGES - by, 9) for by in (3.0, 40.0)])
    first, second = (IMAGES - drawn).mean((1, 2, 3))
    assert 1 < min(first, second) < max(first, second) < 2
