import numpy as np
from scipy import ndimage, stats

from tests.samples import noise
from tests.viewing import viewed

RANDOM = "rotate(uniform(-30, 30)) * maybe(0.5, hflip * noise(0.1)) * cutout(0.3)"


def test_a_view_depends_on_the_index_and_not_on_the_batch_the_policy_or_xla():
    images = noise(6, 9, 13, 3)
    whole = viewed(f"identity, repeat(3, {RANDOM})", images)
    alone = viewed(f"{RANDOM} * key(2)", images[[4, 1]], index=[4, 1], jit=False)
    np.testing.assert_allclose(alone[0], whole[3, [4, 1]], atol=0.02)
    assert np.abs(whole[2] - whole[3]).mean() > 10
    assert np.abs(viewed(RANDOM, images, seed=1, jit=False)[0] - whole[1]).mean() > 10


def test_uniform_and_maybe_follow_their_distributions():
    flat = np.full((4000, 1, 1, 1), 100, np.uint8)
    drawn, gated = viewed(
        "brightness(uniform(0.5, 1.5)), maybe(0.3, brightness(2))", flat, jit=False
    )
    assert stats.kstest(drawn.ravel(), "uniform", (50, 100)).pvalue > 0.01
    assert stats.binomtest(int((gated == 200).sum()), 4000, 0.3).pvalue > 0.01
    assert set(gated.ravel()) == {100, 200}


def test_a_random_warp_equals_the_fixed_one():
    images = noise(2, 9, 13, 1)
    expected = ndimage.rotate(images * 1.0, 20, (2, 1), reshape=False, order=1, mode="nearest")
    found = viewed(
        "rotate(uniform(20, 20)), maybe(1, rotate(20)), maybe(0, rotate(20))", images, jit=False
    )
    np.testing.assert_allclose(found, [expected, expected, images], atol=5e-3)


def test_xla_does_not_swap_pixels_where_a_position_is_whole():
    """The centre of an odd image stays on its pixel, to within a rounding error."""
    images = noise(60, 9, 13, 3)
    found = viewed("repeat(2, rotate(uniform(-20, 20)))", images)
    np.testing.assert_allclose(found[:, :, 4, 6], [images[:, 4, 6]] * 2, atol=0.01)


def test_random_crops_fall_on_whole_pixels_everywhere_in_the_margin():
    ramp = np.tile(np.arange(16, dtype=np.uint8).reshape(1, 4, 4, 1), (2000, 1, 1, 1))
    corners, counts = np.unique(
        viewed("random_crop", ramp, window=(2, 1), jit=False)[0, :, 0], return_counts=True
    )
    assert corners.tolist() == list(range(12))
    assert stats.chisquare(counts).pvalue > 0.01
