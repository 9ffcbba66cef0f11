"""Masks as people have them. Each must read as the classes that it was drawn from."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter

from tests.masks import (
    COLOURS,
    HEX,
    THREE,
    TWO,
    advised,
    opened,
    read,
    refusal,
    regions,
    save,
    table,
)
from tfpipe.config.tasks import SegmentationOptions
from tfpipe.data import masks
from tfpipe.engine.plan import data_digest
from tfpipe.errors import InputError


def indexed(mask, palette):
    image = Image.fromarray(mask)
    image.putpalette(np.asarray(palette, np.uint8).tobytes())
    return image


@pytest.mark.parametrize("count", [12, 300])
def test_a_written_mask_reads_back(count):
    classes = np.random.default_rng(0).integers(0, count, (10, 14))
    data = table(TWO[:1])
    Path("m0.png").write_bytes(masks.encode_mask(classes, count))
    assert (read(data, count, void_label=-5) == classes).all()


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P", "I;16"])
def test_greys_are_classes(mode):
    assert (read(table([Image.fromarray(m).convert(mode) for m in THREE]), 3) == THREE).all()


def test_masks_that_pillow_misreads():
    data, rgb = table(THREE[:1], "tif"), np.dstack([THREE[0]] * 3).astype(np.uint16)
    for values in (THREE[0].astype(np.int64), THREE[0].astype(np.float64), rgb, rgb * 257):
        tifffile.imwrite("m0.tif", values)
        assert (read(data, 3) == THREE[0]).all()
    tifffile.imwrite("m0.tif", signed := np.int8(THREE[0]) - 1)
    assert "--void_label=-1" in refusal(data, 2)
    assert (read(data, 2, void_label=-1) == signed).all()
    tifffile.imwrite("m0.tif", TWO[0] > 0)
    assert (read(data, 2) == TWO[0]).all()
    for axis in (0, -1):
        tifffile.imwrite("m0.tif", np.stack([1 - TWO[0], TWO[0]], axis))
        assert "several bands" in refusal(data, 2)
    Image.fromarray(TWO[0]).save("m0.tif", compression="jpeg")
    assert "is a JPEG" in refusal(data, 2)
    data = table(THREE[:1])
    cv2.imwrite("m0.png", rgb * 150)
    assert (read(data, 301) == THREE[0] * np.int32(150)).all()


def test_a_mask_in_alpha_is_not_taken_for_a_blank():
    assert "alpha" in refusal(table([TWO[0][..., None] * np.uint8([0, 0, 0, 255])]), 2)


def test_palettes_that_differ_need_the_colours():
    truth = [THREE[0], TWO[1], TWO[2] * 2]
    data = table([Image.fromarray(COLOURS[mask]).quantize() for mask in truth])
    assert re.search("palettes differ.*#000000, #14be1e, #c81e0a", refusal(data, 3))
    assert (read(data, 3, mask_values=HEX) == truth).all()


def test_a_palette_must_start_with_the_background():
    data = table([indexed(2 - mask, COLOURS[::-1]) for mask in THREE])
    assert "black, the usual background, at index 2" in refusal(data, 3)
    assert (read(data, 3, mask_values=COLOURS) == THREE).all()
    assert (read(data, 3, mask_values="0..2") == 2 - np.array(THREE)).all()
    assert (read(data, 2, void_label=2).max(), read(data, 2, void_label=2).min()) == (1, -1)


def test_a_palette_beyond_the_sample_is_checked_too():
    task, source, _ = opened(table([indexed(mask, COLOURS) for mask in THREE]), 3)
    save("m1.png", indexed(THREE[1], COLOURS[[0, 2, 1]]))
    with pytest.raises(InputError, match=r"m1\.png numbers its colours otherwise"):
        task.true_mask(source, 1, None)


def test_palettes_of_greys():
    truth = [THREE[0], TWO[1] * 2, TWO[2] * 0 + 1]
    optimised = [Image.fromarray(mask).convert("RGB").quantize() for mask in truth]
    assert (read(table(optimised), 3) == truth).all()
    white_first = [indexed(1 - mask, [[255] * 3, [0] * 3]) for mask in TWO]
    assert (read(table(white_first, "gif"), 2) == TWO).all()
    for greys in ([0, 128, 255], [0, 0, 0], [0, 1, 255]):
        shown = [indexed(mask, np.repeat(greys, 3)) for mask in THREE]
        assert (read(table(shown), 3) == THREE).all()


def test_values_from_one():
    data = table([mask + 1 for mask in THREE])
    assert "void_label" not in (message := refusal(data, 3))
    assert (read(data, 3, mask_values=advised(message)) == THREE).all()
    data = table(with_void := regions(4))
    assert "--void_label=3" in (message := refusal(data, 3))
    assert (read(data, 3, mask_values=advised(message)) == np.int8(with_void) - 1).all()


@pytest.mark.parametrize(
    ("stored", "values", "expected"),
    [
        ([0, 128, 255], "0, 128, 255", [0, 1, 2]),
        ([0, 128, 255], [255, 0, 128], [1, 2, 0]),
        ([1, 2, 3], "2,1+3,none", [1, 0, 1]),
        ([7, 26, 30], "7,8,20-27,void=other", [0, 2, -1]),
        ([5, 6, 255], "5..7", [0, 1, -1]),
        (COLOURS, HEX, [0, 1, 2]),
        (COLOURS, "void=0,none,14be1e,c81e0a", [-1, 2, 1]),
    ],
)
def test_listed_values(stored, values, expected):
    data = table([np.array(stored, np.uint8)[mask] for mask in THREE])
    message = refusal(data, 3)
    assert "--mask_values" in message
    assert "--void_label" not in message
    assert (read(data, 3, mask_values=values) == np.array(expected)[THREE]).all()


@pytest.mark.parametrize(
    "text",
    [
        "name,r,g,b\nRoad,200, 30, 10\nVoid,0,0,0\nSky 2b,20,190,30\n",
        "# label:color_rgb:parts:actions\nroad:200,30,10::\nsky 2b:20,190,30::\nvoid:0,0,0::\n",
        "0 0 0\tVoid\n200 30 10\tRoad\n20 190 30\tSky_2b\n",
    ],
)
def test_a_file_of_colours(text):
    data = table([COLOURS[mask] for mask in THREE])
    Path("colours.txt").write_text(text)
    assert (read(data, 2, mask_values="colours.txt") == np.int8(THREE) - 1).all()
    by_name = read(data, 2, mask_values="colours.txt", class_names=["sky 2b", "road"])
    assert (by_name == np.array([-1, 1, 0])[THREE]).all()
    task, source, _ = opened(data, 2, mask_values="colours.txt")
    before = data_digest(source, task)
    Path("colours.txt").write_text(text + "\n")
    assert data_digest(source, task) != before


def test_wrong_lists_are_refused():
    for values, cause in [("0,red", "'red'"), ("0,0-3", "0 twice"), ([(1, 2)], "three numbers")]:
        with pytest.raises(InputError, match=cause):
            SegmentationOptions(mask_values=values)
    data = table(THREE)
    assert "has 2 classes, but the model has 3" in refusal(data, 3, mask_values="0,1")
    assert "has 2, which --mask_values lacks" in refusal(data, 2, mask_values="0,1")


def test_nearly_black_and_white():
    blurred = [Image.fromarray(mask * 255).filter(ImageFilter.BoxBlur(1)) for mask in TWO]
    for stored, ending in [
        (blurred, "png"),
        ([mask * 249 for mask in TWO], "png"),
        ([mask * np.uint16(65535) for mask in TWO], "png"),
        ([mask > 0 for mask in TWO], "png"),
        ([np.roll(mask, 3, 1) * 255 for mask in TWO], "jpg"),
        ([Image.fromarray(mask * 255).convert("RGB") for mask in TWO], "jpg"),
    ]:
        found = read(table(stored, ending), 2)
        whites = [np.array(Image.open(f"m{n}.{ending}").convert("L")) > 127 for n in range(3)]
        assert (found == whites).all()
        assert 0.4 < found.mean() < 0.6


def test_a_third_grey_is_never_rounded_away():
    border = TWO[0] * 255
    border[5] = 128
    assert "0, 128, 255" in refusal(table([border]), 2)
    assert (
        read("t.csv", 2, void_label=128)[0] == np.where(border == 128, -1, np.int8(TWO[0]))
    ).all()
    assert "0, 1, 2, 3, 255" in refusal(table([np.uint8([0, 1, 2, 3, 255])[regions(5)[0]]]), 2)
    assert "JPEG" in refusal(table(TWO, "jpg"), 2)
    assert "JPEG" in refusal("t.csv", 2, mask_values="0,1")
    assert "JPEG" in refusal(table([np.uint8([0, 128, 255])[m] for m in THREE], "jpg"), 2)
    assert (read("t.csv", 3, mask_values="0,128,255") == THREE).all()


def test_masks_that_cannot_be_read_stop_the_run_at_its_start():
    assert "fractions" in refusal(table([TWO[0] / np.float32(3)], "tif"), 2)
    data = table(regions(2, 60))
    Path("m59.png").unlink()
    assert re.search(r"1 mask\(s\) are missing.*m59\.png", refusal(data, 2))
    Path("i59.png").unlink()
    assert len(opened(data, 2)[1]) == 60
    table(TWO)
    Path("m1.png").write_bytes(b"")
    assert "m1.png: empty file" in refusal(data, 2)


def test_arrays_of_colours():
    images = np.zeros((3, 8, 8, 3), np.uint8)
    assert "in colour" in refusal((images, COLOURS[THREE]), 3)
    assert (read((images, COLOURS[THREE]), 3, mask_values=HEX) == THREE).all()
    assert (read((images, np.eye(3, dtype=np.uint8)[THREE] * 255), 3) == THREE).all()
