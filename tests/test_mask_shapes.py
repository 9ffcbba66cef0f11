"""Masks that lie sideways to their images, and masks that only have another size."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.masks import opened, refusal

WIDE, TALL = (32, 24), (24, 32)
TURNED = (*WIDE, 6)


def table(images, masks):
    """Each is a width, a height and any EXIF orientation."""
    for name, sizes in (("i{}.jpg", images), ("m{}.png", masks)):
        for n, size in enumerate(sizes):
            exif = Image.Exif()
            exif[0x0112] = size[2] if size[2:] else 1
            Image.new("L", size[:2]).save(name.format(n), exif=exif)
    rows = "".join(f"i{n}.jpg,m{n}.png\n" for n in range(len(images)))
    Path("t.csv").write_text(f"image,mask\n{rows}")
    return "t.csv"


@pytest.mark.parametrize(
    ("images", "masks", "ignore_exif", "advice"),
    [
        ([TURNED, TURNED], [WIDE, WIDE], False, "Add"),
        ([TURNED, WIDE], [(16, 12), (16, 12)], False, "Add"),
        ([TURNED, WIDE], [TALL, WIDE], True, "Drop"),
    ],
)
def test_the_flag_is_advised_where_it_mends(images, masks, ignore_exif, advice):
    data = table(images, masks)
    assert f"{advice} --ignore_exif" in refusal(data, 2, ignore_exif=ignore_exif)
    assert len(opened(data, 2, ignore_exif=not ignore_exif)[1]) == 2


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ([WIDE, WIDE], [TALL, TALL]),
        ([WIDE, WIDE], [TALL, WIDE]),
        ([(*TALL, 6)], [TURNED]),  # The flag would turn both.
    ],
)
def test_a_sideways_mask_is_refused(images, masks):
    text = refusal(table(images, masks), 2)
    assert "i0.jpg lies sideways: it is 24 wide and 32 high, and the image is 32 wide" in text
    assert "--ignore_exif" not in text


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ([TURNED, WIDE], [TALL, (11, 8)]),
        ([TURNED], [TURNED]),
        ([WIDE, TALL], [(16, 12)] * 2),
        ([TURNED, (40, 20)], [WIDE] * 2),
        ([WIDE, WIDE], [(10, 30)] * 2),
        ([TURNED, WIDE], [(16, 16)] * 2),
    ],
)
def test_masks_of_another_size_pass(images, masks):
    assert len(opened(table(images, masks), 2)[1]) == len(images)


def test_sideways_arrays_are_refused():
    data = np.zeros((2, *TALL, 3), np.uint8), np.zeros((2, *WIDE), np.uint8)
    assert "image 0 lies sideways" in refusal(data, 2)
