"""Reading files with more than 8 bits, or many bands."""

import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.image_files import BANDS, GREY12, GREY16, RGB12, RGB16, RGBA, encoded, png, tiff
from tfpipe.data.depth import AUTO, FULL
from tfpipe.data.pixels import picture, read_image
from tfpipe.errors import InputError


def netpbm(values, white):
    header = f"P{5 if values.shape[-1] == 1 else 6}\n# a comment\n8 6\n{white}\n"
    return header.encode() + values.astype(">u2").tobytes()


def packed_tiff(values):
    """Twelve bits a sample."""
    first, second = values.astype(int).reshape(-1, 2).T
    body = np.stack([first >> 4, first << 4 | second >> 8, second], 1).astype(np.uint8).tobytes()
    tags = {256: 8, 257: 6, 258: 12, 262: 1, 273: 8, 279: len(body)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + b"\6\0" + entries + bytes(4)


def largest(value):
    return [(281, "H", 1, value)]


SHARES = {
    "grey png": (png(GREY16), AUTO, GREY16 / 65535),
    "rgb png": (png(RGB16), AUTO, RGB16 / 65535),
    "flag": (png(RGB12), "12", RGB12 / 4095),
    "dark among bright": (png(GREY12), FULL, GREY12 / 65535),
    "sBIT, shifted": (png(RGB12 << 4, 12), "10", RGB12 / 4095),
    "sBIT, stretched": (
        png(GREY12 << 4 | GREY12 >> 8, 12),
        AUTO,
        (GREY12 << 4 | GREY12 >> 8) / 65535,
    ),
    "sBIT, unscaled": (png(GREY12, 12), AUTO, GREY12 / 4095),
    "pgm": (netpbm(GREY12, 4095), AUTO, GREY12 / 4095),
    "ppm": (netpbm(RGB12, 5000), AUTO, RGB12 / 5000),
    "big-endian lzw": (tiff(GREY16, byteorder=">", compression="lzw"), AUTO, GREY16 / 65535),
    "rgb tiff": (tiff(RGB16, "rgb", compression="zlib"), AUTO, RGB16 / 65535),
    "packed": (packed_tiff(GREY12), AUTO, GREY12 / 4095),
    "sensor's range": (tiff(GREY12, extratags=largest(4095)), AUTO, GREY12 / 4095),
    "white is zero": (tiff(GREY12, "miniswhite"), "12", 1 - GREY12 / 4095),
    "float": (tiff(RGB12 / 4095, "rgb"), "1", RGB12 / 4095),
    "signed": (tiff(GREY12.astype(np.int16) - 9), "12", (GREY12 - 9.0) / 4095),
    "turned": (tiff(RGB16, "rgb", extratags=[(274, "H", 1, 8)]), AUTO, np.rot90(RGB16) / 65535),
}


@pytest.mark.parametrize("name", SHARES)
def test_deep_values_keep_their_precision(name):
    content, depth, share = SHARES[name]
    image = read_image(content, ignore_exif=False)
    np.testing.assert_allclose(image.turn.apply(image.scaled(depth, "")), 255 * share, atol=1e-4)
    assert picture(content, ignore_exif=False, side=64).max() > 200


HOT = np.where(GREY12.max() == GREY12, 65535, GREY12).astype(np.uint16)
UNTOLD = {
    "12 bits": (png(GREY12), AUTO),
    "a hot pixel": (png(HOT), AUTO),
    "a statistic": (tiff(GREY12, extratags=largest(4090)), AUTO),
    "any pgm of OpenCV's": (netpbm(GREY12, 65535), AUTO),
    "float": (tiff(GREY12 / 4095), FULL),
    "too few bits": (png(GREY12), "10"),
}


@pytest.mark.parametrize("name", UNTOLD)
def test_an_unknown_depth_is_asked_for(name):
    content, depth = UNTOLD[name]
    with pytest.raises(InputError, match=r"x\.png has .*--bit_depth"):
        read_image(content, ignore_exif=False).scaled(depth, "x.png")


def test_bands_are_read_in_any_layout():
    planes = np.moveaxis(BANDS, -1, 0)
    stacks = [tiff(one, planarconfig=None) for one in (planes, BANDS)]
    for content in (tiff(BANDS), tiff(planes, planarconfig="separate"), *stacks):
        np.testing.assert_array_equal(read_image(content, 13, ignore_exif=False).values, BANDS)
    for kind in ("PNG", "TIFF"):
        content = encoded(Image.fromarray(RGBA), kind)
        np.testing.assert_array_equal(read_image(content, 4, ignore_exif=False).values, RGBA)
    with pytest.raises(ValueError, match=r"13 band.*grey or RGB"):
        read_image(tiff(BANDS), ignore_exif=False)
    with pytest.raises(ValueError, match=r"3 band.*takes 4"):
        read_image(tiff(RGB12, "rgb"), 4, ignore_exif=False)


def test_a_stack_of_pages_is_known_as_bands():
    rows = tiff(np.tile(BANDS[..., :5], (2, 1, 1)), planarconfig=None)
    with pytest.raises(ValueError, match=r"5 band.*grey or RGB"):
        read_image(rows, ignore_exif=False)
    assert picture(rows, ignore_exif=False, side=None).shape == (12, 8, 3)


@pytest.mark.parametrize(("axes", "bands"), [("CYX", slice(3)), ("ZYX", slice(1))])
def test_three_pages_are_colours_only_if_they_are_channels(axes, bands):
    pages = np.random.default_rng(0).integers(0, 4096, (3, 8, 9), np.uint16)
    tifffile.imwrite("a.tif", pages, imagej=True, metadata={"axes": axes})
    found = read_image(Path("a.tif").read_bytes(), ignore_exif=False).values
    assert (found == np.moveaxis(pages[bands], 0, -1)).all()
