import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy import ndimage, stats

from tests.samples import noise
from tests.viewing import viewed

IMAGES = noise(2, 11, 17, 3)


def enhanced(kind, factor):
    return lambda image: np.asarray(kind(Image.fromarray(image)).enhance(factor))


# Pillow works in whole numbers, hence its tolerance.
CASES = {
    "brightness(1.3)": (enhanced(ImageEnhance.Brightness, 1.3), 1.01),
    "contrast(0.6)": (enhanced(ImageEnhance.Contrast, 0.6), 1.3),
    "saturation(1.5)": (enhanced(ImageEnhance.Color, 1.5), 1.3),
    "grey": (lambda x: np.asarray(Image.fromarray(x).convert("L").convert("RGB")), 0.51),
    "gamma(2.2)": (lambda x: 255 * (x / 255) ** 2.2, 1e-3),
    "log_contrast(1.2)": (lambda x: np.minimum(255 * 1.2 * np.log2(1 + x / 255), 255), 1e-3),
    "blur(1.5)": (lambda x: ndimage.gaussian_filter(x * 1.0, (1.5, 1.5, 0)), 1e-3),
    "blur(0)": (lambda x: x, 0),
}


def test_colour_views_match_their_references():
    found = viewed(list(CASES), IMAGES)
    for views, (case, (reference, tolerance)) in zip(found, CASES.items(), strict=True):
        expected = [reference(image) for image in IMAGES]
        np.testing.assert_allclose(views, expected, atol=tolerance, err_msg=case)


def test_cutout_paints_a_square():
    images = noise(1, 10, 20, 1)
    expected = images.copy()
    expected[:, 3:7, 3:7] = 9
    np.testing.assert_array_equal(
        viewed("cutout(0.4, x=0.25, y=0.5, value=9)", images, jit=False)[0], expected
    )


def test_noise_is_gaussian_and_independent():
    added = (
        viewed("repeat(2, noise(0.05))", np.full((2, 64, 64, 3), 128, np.uint8), jit=False) - 128
    )
    samples = added.reshape(4, -1) / (0.05 * 255)
    assert stats.kstest(samples.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(samples) - np.eye(4)).max() < 0.04


def test_pixelate_is_pillows_reduce_and_salt_and_pepper_has_its_share():
    images = noise(2, 19, 26, 3)
    small = np.array([Image.fromarray(image).reduce(4) for image in images])
    expected = small.repeat(4, 1).repeat(4, 2)[:, :19, :26]
    np.testing.assert_allclose(viewed("pixelate(4)", images, jit=False)[0], expected, atol=0.6)
    pixels = viewed("salt_and_pepper(0.2)", np.full((2, 99, 99, 3), 7, np.uint8), jit=False)
    values, counts = np.unique(pixels.reshape(-1, 3), axis=0, return_counts=True)
    assert values.tolist() == [[0] * 3, [7] * 3, [255] * 3]
    assert counts / counts.sum() == pytest.approx([0.1, 0.8, 0.1], abs=0.01)
