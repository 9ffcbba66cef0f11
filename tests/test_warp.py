import numpy as np
import pytest
from scipy import ndimage

from tests.samples import noise
from tests.viewing import viewed

IMAGES = noise(2, 11, 17, 3)
CENTRE = np.array([5, 8])
SCIPY_MODES = {
    "edge": "nearest",
    "reflect": "reflect",
    "mirror": "mirror",
    "wrap": "grid-wrap",
    "37": "grid-constant",
}


def about_centre(image, matrix, **options):
    """`matrix` takes an output (row, column) to its source."""
    offset = CENTRE - np.array(matrix) @ CENTRE
    planes = [
        ndimage.affine_transform(p, matrix, offset, **options) for p in image.transpose(2, 0, 1)
    ]
    return np.stack(planes, -1)


CASES = {
    "rotate(33, fill={})": lambda x, **k: ndimage.rotate(x, 33, (1, 0), reshape=False, **k),
    "rotate(-100, fill={})": lambda x, **k: ndimage.rotate(x, -100, (1, 0), reshape=False, **k),
    "shift(0.25, -0.3, fill={})": lambda x, **k: ndimage.shift(x, (-3.3, 4.25, 0), **k),
    "shift_pixels(-40, 3, fill={})": lambda x, **k: ndimage.shift(x, (3, -40, 0), **k),
    "zoom(1.25, fill={})": lambda x, **k: about_centre(x, np.eye(2) * 0.8, **k),
    "zoom(0.25, fill={})": lambda x, **k: about_centre(x, np.eye(2) * 4, **k),
    "shear(45, fill={})": lambda x, **k: about_centre(x, [[1, 0], [1, 1]], **k),
    "shear(y=-45, fill={})": lambda x, **k: about_centre(x, [[1, -1], [0, 1]], **k),
}


@pytest.mark.parametrize(
    ("fill", "jit"),
    [("edge", True), ("reflect", True), ("mirror", False), ("wrap", False), ("37", True)],
)
def test_warp_matches_scipy(fill, jit):
    found = viewed([case.format(fill) for case in CASES], IMAGES, jit=jit)
    for views, (case, reference) in zip(found, CASES.items(), strict=True):
        options = {"order": 1, "mode": SCIPY_MODES[fill], "cval": 37}
        expected = [reference(image.astype(float), **options) for image in IMAGES]
        np.testing.assert_allclose(views, expected, atol=5e-3, err_msg=case)


def test_a_projective_transform_follows_its_eight_numbers():
    a0, a1, a2, b0, b1, b2, c0, c1 = numbers = (0.9, 0.2, -1, -0.1, 1.1, 0.5, 0.01, -0.02)
    y, x = np.mgrid[:11, :17]
    depth = c0 * x + c1 * y + 1
    places = [(b0 * x + b1 * y + b2) / depth, (a0 * x + a1 * y + a2) / depth]
    expected = ndimage.map_coordinates(IMAGES[0, ..., 0] * 1.0, places, order=1, mode="nearest")
    found = viewed(f"transform{numbers}", IMAGES)[0, 0, ..., 0]
    np.testing.assert_allclose(found, expected, atol=5e-3)


def test_d4_is_exact():
    square = noise(2, 8, 8, 1)
    turned = [np.rot90(square, turns, (1, 2)) for turns in range(4)]
    expected = [view for image in turned for view in (image, image[:, :, ::-1])]
    np.testing.assert_array_equal(viewed("d4", square), expected)
    others = [square[:, ::-1], square.transpose(0, 2, 1, 3)]
    np.testing.assert_array_equal(viewed("vflip, transpose", square, jit=False), others)


def test_ten_crops_are_exact_in_an_odd_margin():
    corners = [(2, 2), (0, 0), (3, 0), (0, 5), (3, 5)]
    crops = [IMAGES[:, top : top + 8, left : left + 12] for top, left in corners]
    expected = [view for crop in crops for view in (crop, crop[:, :, ::-1])]
    np.testing.assert_array_equal(viewed("ten_crop", IMAGES, window=(8, 12)), expected)


def test_a_crop_after_a_flip_is_of_the_flipped_canvas():
    found = viewed("hflip * crop(0, 0)", IMAGES, window=(8, 12), jit=False)[0]
    np.testing.assert_array_equal(found, IMAGES[:, :, ::-1][:, :8, :12])


def test_neighbouring_steps_are_resampled_once():
    np.testing.assert_array_equal(viewed("rotate(20) * rotate(-20)", IMAGES, jit=False)[0], IMAGES)


def test_steps_apply_from_left_to_right():
    shifted = ndimage.shift(IMAGES, (0, 0, 2, 0), order=0, mode="nearest")
    found = viewed("shift_pixels(2) * (hflip, brightness(1) * hflip)", IMAGES, jit=False)
    np.testing.assert_array_equal(found, [shifted[:, :, ::-1]] * 2)


def test_a_view_that_moves_nothing_is_the_window():
    found = viewed("identity", IMAGES, window=(8, 12), jit=False)
    np.testing.assert_array_equal(found[0], IMAGES[:, 2:10, 2:14])
