"""Custom views take arguments, and the views that corrupt an image match their references."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.samples import noise
from tests.viewing import viewed
from tfpipe import InputError
from tfpipe.data.canvas import Canvas
from tfpipe.engine.prepared_model import input_for
from tfpipe.views.draws import Draws
from tfpipe.views.policy import parse_policy
from tfpipe.views.strengths import strengths

IMAGES = noise(2, 19, 26, 3)


def on_host(policy, image, index=0, **functions):
    canvas = Canvas(image.shape[:2], image.shape[2], None, 1.0, "bilinear", False, None)
    draws = Draws(0, tf.constant([index]))
    return [
        input_for(view, canvas).prepare(tf.constant(image), draws, pytest.fail).numpy()
        for view in parse_policy(policy, functions=functions).views
    ]


def pillow_jpeg(image, quality):
    content = io.BytesIO()
    Image.fromarray(image).save(content, "JPEG", quality=quality)
    return np.asarray(Image.open(content))


@tf.function
def dimmed(image, by, floor=0):
    return tf.maximum(image - by, floor)


def test_jpeg_is_pillows():
    image, qualities = IMAGES[0], [1, 10, 50, 100]
    for found, quality in zip(on_host(f"jpeg({qualities})", image), qualities, strict=True):
        np.testing.assert_array_equal(found, pillow_jpeg(image, quality))
    np.testing.assert_array_equal(
        on_host("hflip * jpeg(30)", image)[0], pillow_jpeg(image[:, ::-1], 30)
    )
    for bands in (noise(9, 9, 1), noise(9, 9, 4)):
        expected = np.dstack([pillow_jpeg(band, 30) for band in np.moveaxis(bands, -1, 0)])
        np.testing.assert_array_equal(on_host("jpeg(30)", bands)[0], expected)


def test_pixelate_is_pillows_reduce_and_salt_and_pepper_has_its_share():
    small = np.array([Image.fromarray(image).reduce(4) for image in IMAGES])
    expected = small.repeat(4, 1).repeat(4, 2)[:, :19, :26]
    np.testing.assert_allclose(viewed("pixelate(4)", IMAGES)[0], expected, atol=0.6)
    pixels = viewed("salt_and_pepper(0.2)", np.full((2, 99, 99, 3), 7, np.uint8), jit=False)
    values, counts = np.unique(pixels.reshape(-1, 3), axis=0, return_counts=True)
    assert values.tolist() == [[0] * 3, [7] * 3, [255] * 3]
    assert counts / counts.sum() == pytest.approx([0.1, 0.8, 0.1], abs=0.01)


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


def test_arguments_are_in_a_views_name_which_reads_back():
    policy = parse_policy("m:fog([1, 0.5], kind=Wet) * hflip, m:fog(), m:fog(uniform(0, 1e-9))")
    assert policy.names[0] == "m:fog(1, kind=Wet) * hflip * key(0)"
    assert parse_policy(", ".join(policy.names)) == policy
    assert len(policy.views) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m:fog(a=1, 2)", "needs its name too"),
        ("m:fog(a=1, a=2)", "twice"),
        ("m:fog(1e999)", "too large"),
        ("m:fog(1", "needs ','"),
        (f"m:fog({'[1, 2], ' * 11}1)", "at most 1024 views"),
        ("jpeg(0)", "from 1 to 100"),
    ],
)
def test_wrong_arguments_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_policy(text)


def test_views_that_differ_in_one_number_share_a_curve():
    views = parse_policy("blur([1, 2]) * jpeg([10, 20, 30]), m:fog([1, 2]), noise(0.1)").views
    assert [one and (one.curve, one.value) for one in strengths(views)] == [
        *((f"blur({s}) * jpeg(quality)", q) for s in (1, 2) for q in (10, 20, 30)),
        *(("m:fog(strength)", level) for level in (1, 2)),
        None,
    ]
