from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import albumentations as A
import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import ndimage, stats

import tfpipe
from examples.sector_view import grey_sector
from tests.samples import Confidences, noise, predictions, small_model
from tests.viewing import viewed
from tfpipe.views.custom import HostFunction
from tfpipe.views.steps import Custom

RANDOM = "rotate(uniform(-30, 30)) * maybe(0.5, hflip * noise(0.1)) * cutout(0.3)"


def test_a_view_depends_on_the_index_and_not_on_the_batch_the_policy_or_xla():
    images = noise(6, 9, 13, 3)
    whole = viewed(f"identity, repeat(3, {RANDOM})", images)
    alone = viewed(f"{RANDOM} * key(2)", images[[4, 1]], index=[4, 1], jit=False)
    np.testing.assert_allclose(alone[0], whole[3, [4, 1]], atol=0.02)
    assert np.abs(whole[2] - whole[3]).mean() > 10
    assert np.abs(viewed(RANDOM, images, seed=1)[0] - whole[1]).mean() > 10


def test_uniform_and_maybe_follow_their_distributions():
    flat = np.full((4000, 1, 1, 1), 100, np.uint8)
    drawn, gated = viewed("brightness(uniform(0.5, 1.5)), maybe(0.3, brightness(2))", flat)
    assert stats.kstest(drawn.ravel(), "uniform", (50, 100)).pvalue > 0.01
    assert stats.binomtest(int((gated == 200).sum()), 4000, 0.3).pvalue > 0.01
    assert set(gated.ravel()) == {100, 200}


def test_a_random_warp_equals_the_fixed_one():
    images = noise(2, 9, 13, 1)
    expected = ndimage.rotate(images * 1.0, 20, (2, 1), reshape=False, order=1, mode="nearest")
    found = viewed("rotate(uniform(20, 20)), maybe(1, rotate(20)), maybe(0, rotate(20))", images)
    np.testing.assert_allclose(found, [expected, expected, images], atol=5e-3)


def test_xla_does_not_swap_pixels_where_a_position_is_whole():
    """The centre of an odd image stays on its pixel, to within a rounding error."""
    images = noise(60, 9, 13, 3)
    found = viewed("repeat(2, rotate(uniform(-20, 20)))", images)
    np.testing.assert_allclose(found[:, :, 4, 6], [images[:, 4, 6]] * 2, atol=0.01)


def test_random_crops_fall_on_whole_pixels_everywhere_in_the_margin():
    ramp = np.tile(np.arange(16, dtype=np.uint8).reshape(1, 4, 4, 1), (2000, 1, 1, 1))
    corners, counts = np.unique(
        viewed("random_crop", ramp, window=(2, 1))[0, :, 0], return_counts=True
    )
    assert corners.tolist() == list(range(12))
    assert stats.chisquare(counts).pvalue > 0.01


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


def test_the_example_host_views_repeat_at_any_batch_size(pets):
    views = "examples.sector_view:grey_sector, repeat(2, examples.albumentations_view:pipeline)"
    first, second, reseeded = (
        confidences(tfpipe.evaluate(**pets.options, views=views, overwrite=True, **options))
        for options in ({"batch_size": 7}, {"batch_size": 32}, {"seed": 1})
    )
    np.testing.assert_allclose(first, second, atol=1e-5)
    assert np.abs(np.subtract(first, reseeded)).max() > 0.01


@pytest.mark.parametrize(
    "nested", [lambda one: one, lambda one: A.Compose([one]), lambda one: A.OneOf([one], p=0.5)]
)
def test_the_transforms_of_albumentations_draw_independently_on_any_thread(nested):
    pipeline = A.Compose([nested(A.HorizontalFlip(p=0.5)), nested(A.VerticalFlip(p=0.5))])
    function = HostFunction(Custom("flips", pipeline))
    image = np.arange(4, dtype=np.uint8).reshape(2, 2, 1)

    def corner(seed):
        return int(function(image, seed)[0, 0, 0])

    corners = list(map(corner, range(400)))
    assert stats.chisquare(np.bincount(corners, minlength=4)).pvalue > 0.01
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(corner, range(400))) == corners


def test_the_sector_covers_up_to_a_twelfth():
    painted = [
        grey_sector(np.zeros((99, 99, 1), np.uint8), np.random.default_rng(seed))
        for seed in range(50)
    ]
    # A sector towards a corner holds more of a square than its share of the angles.
    assert 0.06 < max(np.mean(image == 128) for image in painted) < 0.11


def test_an_error_names_the_function_and_the_image(pets):
    def picky(image):
        if np.array_equal(image, pets.images[41]):
            raise RuntimeError("not this one")
        return image

    with pytest.raises(tfpipe.InputError, match=f"picky.* failed on {pets.ids[41]}: not this one"):
        tfpipe.evaluate(**pets.options, views=["identity", picky])


def test_a_view_that_standardises_is_refused(pets):
    with pytest.raises(tfpipe.InputError, match="leave scaling to --normalize"):
        tfpipe.evaluate(**pets.options, views=[lambda image: (image / 255 - 0.45) / 0.225])


def test_a_finished_run_is_not_reused_when_a_function_may_have_changed(pets):
    Path("gain.txt").write_text("1")
    Path("gained.py").write_text("def view(x):\n    return x * float(open('gain.txt').read())\n")
    first = tfpipe.evaluate(**pets.options, views="gained:view")
    Path("gain.txt").write_text("0.5")
    assert tfpipe.evaluate(**pets.options, views="gained:view").metrics != first.metrics


def test_a_layer_that_xla_cannot_compile_runs_without_it(pets):
    results = tfpipe.evaluate(**pets.options, views=[keras.layers.RandomRotation((0.5, 0.5))])
    assert "run without it" in results.notes[0]
    expected = pets.probabilities(pets.images[:, ::-1, ::-1]).max(1)
    np.testing.assert_allclose(confidences(results), expected, atol=1e-3)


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
    np.testing.assert_allclose(confidences(results), mean.max(1), atol=1e-5)
    with pytest.raises(tfpipe.InputError, match="takes a fixed size"):
        tfpipe.evaluate(**{**options, "model": small_model()}, views="size(18)")
