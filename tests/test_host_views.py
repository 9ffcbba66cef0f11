"""Plain functions and Albumentations pipelines, below the command."""

import functools
from concurrent.futures import ThreadPoolExecutor

import albumentations as A
import numpy as np
import pytest
from scipy import stats

from examples.sector_view import grey_sector
from tests.samples import noise
from tests.viewing import host_views, on_host, viewed
from tfpipe.views.custom import HostFunction
from tfpipe.views.steps import Custom

IMAGE = noise(14, 18, 3)


def test_the_draws_on_the_host_are_those_of_the_graph():
    policy = "repeat(3, maybe(0.6, brightness(factor=uniform(1, 2))))"
    flat = np.full((40, 1, 1, 1), 100, np.float32)
    # It has the built-in step's name, which is part of what is hashed.
    functions = {"brightness": lambda image, factor: image * factor}
    views = host_views(policy, flat.shape[1:], seed=3, functions=functions)
    expected = viewed(policy, flat, seed=3, jit=False)
    np.testing.assert_allclose(views(np.arange(40), [flat]), expected, rtol=1e-6)


def test_the_seeds_are_those_that_stored_results_were_made_with():
    drawn = []
    on_host(
        "repeat(2, f)", IMAGE, 7, f=lambda image, rng: drawn.append(rng.integers(10**6)) or image
    )
    assert drawn == [587884, 486178]


def test_repeats_share_a_trace_and_keep_their_draws():
    view = "brightness(uniform(0.5, 1)) * maybe(0.7, rolled)"
    functions = {"rolled": lambda image, rng: np.roll(image, rng.integers(50))}
    _, first, _, third = on_host(f"identity, repeat(3, {view})", IMAGE, 7, **functions)
    np.testing.assert_array_equal(third, on_host(f"{view} * key(2)", IMAGE, 7, **functions)[0])
    assert (first != third).any()


@pytest.mark.parametrize("side", [9, 65])
def test_the_examples_depend_on_the_seed_and_not_on_the_batch_or_the_thread(side):
    text = "examples.sector_view:grey_sector, repeat(2, examples.albumentations_view:pipeline)"
    images = noise(30, side, side, 3)

    def made(size, seed=0):
        pieces = np.split(np.arange(30), range(size, 30, size))
        batches = ({"index": index, "canvases": (images[index],)} for index in pieces)
        found = host_views(text, images.shape[1:], seed=seed).added_to(batches)
        return np.concatenate([batch["inputs"] for batch in found], 1)

    whole = host_views(text, images.shape[1:])(np.arange(30), [images])
    np.testing.assert_array_equal(made(7), whole)
    np.testing.assert_array_equal(made(1), whole)
    assert (made(30, seed=1) != whole).any((1, 2, 3, 4)).all()
    np.testing.assert_array_equal(images, noise(30, side, side, 3))


def test_an_error_on_a_thread_reaches_the_caller():
    views = host_views([lambda image: image[:0]], (65, 65, 1))
    with pytest.raises(ValueError, match="returned shape"):
        list(views.added_to([{"index": np.arange(2), "canvases": (noise(2, 65, 65, 1),)}]))


def test_a_result_is_rounded_clipped_and_given_its_channels():
    functions = {"scaled": lambda image: image * 1.4 - 20, "red": lambda image: image[..., 0]}
    scaled, red = on_host("scaled, red", IMAGE, **functions)
    np.testing.assert_array_equal(scaled, np.rint(IMAGE * 1.4 - 20).clip(0, 255))
    np.testing.assert_array_equal(red, IMAGE[..., [0, 0, 0]])


def test_a_canvas_of_transformers_is_not_shifted_a_second_time():
    """Its margin of three pixels is one where their rounding and torchvision's differ."""
    functions = [lambda image: image, lambda image: image.repeat(2, 0).repeat(2, 1)]
    canvas = {"resize": "crop", "crop_fraction": 12 / 15, "rounds_down": True}
    images = noise(1, 15, 15, 3)
    found = host_views(functions, (12, 12, 3), **canvas)(np.arange(1), [images])
    np.testing.assert_array_equal(found, [images] * 2)


@pytest.mark.parametrize("scaled", [lambda x: (x / 255 - 0.45) / 0.225, lambda x: x > 128])
def test_a_view_that_leaves_the_pixel_scale_is_refused(scaled):
    with pytest.raises(ValueError, match="leave scaling to --normalize"):
        on_host([scaled], IMAGE)


def test_any_callable_gets_its_rng_unless_it_has_one():
    def rolled(image, most=50, rng=None):
        return np.roll(image, rng.integers(most))

    class Rolled:
        def __call__(self, image, rng=None):
            return rolled(image, rng=rng)

    (expected,) = on_host("f", IMAGE, f=rolled)
    for function in (functools.partial(rolled, most=50), Rolled(), Rolled().__call__):
        np.testing.assert_array_equal(on_host("f", IMAGE, f=function)[0], expected)
    own = functools.partial(rolled, rng=np.random.default_rng(1))
    expected = rolled(IMAGE, rng=np.random.default_rng(1))
    np.testing.assert_array_equal(on_host("f", IMAGE, f=own)[0], expected)
    np.testing.assert_array_equal(on_host([np.ascontiguousarray], IMAGE)[0], IMAGE)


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
