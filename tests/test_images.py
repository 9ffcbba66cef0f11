import io
import os
import struct
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import tfpipe
from tests import samples
from tests.image_files import encoded, exif, png_chunk
from tfpipe.data.decode import decode_in_graph
from tfpipe.data.pixels import read_image

PIXELS = samples.noise(10, 14, 3)
PICTURE = Image.fromarray(PIXELS)
GREY = PIXELS[..., 0]
# How a viewer turns the stored pixels, from the EXIF standard.
TURNED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.transpose(1, 0, 2),
    6: lambda a: np.rot90(a, -1),
    7: lambda a: a[::-1, ::-1].transpose(1, 0, 2),
    8: lambda a: np.rot90(a),
}


def in_graph(content, ignore_exif=False):
    """None if the graph leaves the file to Pillow."""
    try:
        return decode_in_graph(tf.constant(content), ignore_exif=ignore_exif).numpy()
    except tf.errors.OpError:
        return None


def decoded(content, ignore_exif=False):
    """Also checks that the graph agrees, if it takes the file."""
    image = read_image(content, ignore_exif=ignore_exif)
    pixels = image.turn.apply(image.values)
    if (fast := in_graph(content, ignore_exif)) is not None:
        np.testing.assert_array_equal(fast, pixels)
    return pixels


def thrice(grey):
    return np.stack([grey] * 3, -1)


def raw_png(width, height, depth, colour_type, rows):
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = [(b"IHDR", header), (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", TURNED)
def test_exif_orientation_is_applied_unless_ignored(kind, orientation):
    stored = np.asarray(Image.open(io.BytesIO(encoded(PICTURE, kind))))
    for order, entry_kind in [("<", 3), (">", 3), ("<", 4), (">", 4)]:
        content = encoded(PICTURE, kind, exif=exif(orientation, order, entry_kind))
        np.testing.assert_array_equal(decoded(content), TURNED[orientation](stored))
        np.testing.assert_array_equal(decoded(content, ignore_exif=True), stored)


@pytest.mark.parametrize("orientation", TURNED)
def test_a_tiff_is_turned_once(orientation):
    content = encoded(PICTURE, "TIFF", tiffinfo={0x112: orientation})
    np.testing.assert_array_equal(decoded(content), TURNED[orientation](PIXELS))


def test_an_orientation_in_xmp_counts():
    content = encoded(PICTURE, "JPEG", xmp=b'<x:xmpmeta tiff:Orientation="6"/>')
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert expected.size == (10, 14)
    np.testing.assert_array_equal(decoded(content), expected)


@pytest.mark.parametrize("block", [b"Exif\0\0junk", exif(6)[:17], exif(0), exif(9)])
@pytest.mark.parametrize("kind", ["JPEG", "WEBP"])
def test_damaged_exif_leaves_the_pixels_readable(kind, block):
    content = encoded(PICTURE, kind, exif=block)
    np.testing.assert_array_equal(decoded(content), decoded(encoded(PICTURE, kind)))


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        *[("RGB", "JPEG", {"subsampling": subsampling}) for subsampling in (0, 1, 2)],
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "JPEG", {"keep_rgb": True}),
        ("RGB", "JPEG", {"exif": exif(1)}),
        ("RGB", "MPO", {"save_all": True, "append_images": [PICTURE.rotate(90)]}),
        ("L", "JPEG", {}),
        *[(mode, "PNG", {}) for mode in ("RGB", "RGBA", "L", "LA", "P")],
        ("P", "PNG", {"transparency": 0}),
        ("RGB", "PNG", {"transparency": tuple(PIXELS[0, 0].tolist())}),
    ],
)
def test_ordinary_files_take_the_graph_and_equal_pillow(mode, kind, options):
    image = PICTURE.convert(mode)
    if mode.endswith("A"):
        image.putalpha(Image.fromarray(GREY))
    content = encoded(image, kind, **options)
    expected = np.asarray(Image.open(io.BytesIO(content)).convert("RGBA"))[..., :3]
    np.testing.assert_array_equal(in_graph(content), expected)
    np.testing.assert_array_equal(decoded(content), expected)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("BMP", {}),
        ("TIFF", {}),
        ("TIFF", {"compression": "tiff_lzw"}),
        ("PPM", {}),
        ("WEBP", {"lossless": True}),
        ("GIF", {}),
        ("GIF", {"save_all": True, "append_images": [PICTURE.rotate(90)]}),
    ],
)
def test_lossless_kinds_give_their_first_frame_exactly(kind, options):
    np.testing.assert_array_equal(decoded(encoded(PICTURE, kind, **options)), PIXELS)


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "JPEG"), ("RGB", "WEBP"), ("RGB", "AVIF")])
def test_lossy_kinds_keep_their_colours(mode, kind):
    image = Image.new("RGB", (14, 10), (200, 40, 90)).convert(mode)
    np.testing.assert_allclose(
        decoded(encoded(image, kind)), np.full((10, 14, 3), (200, 40, 90)), atol=4
    )


def test_palettes_and_single_bits():
    palette = PICTURE.quantize(4)
    colours = np.reshape(palette.getpalette(), (-1, 3))[np.asarray(palette)]
    np.testing.assert_array_equal(decoded(encoded(palette, "BMP")), colours)
    np.testing.assert_array_equal(decoded(encoded(palette, "PNG", bits=2)), colours)
    bits = Image.fromarray(GREY > 127)
    np.testing.assert_array_equal(decoded(encoded(bits, "PNG")), thrice((GREY > 127) * 255))


JPEG, PNG = encoded(PICTURE, "JPEG"), encoded(PICTURE, "PNG")
HUGE_JPEG = JPEG.replace(struct.pack(">BHH", 8, 10, 14), struct.pack(">BHH", 8, 14000, 14000))
UNREADABLE = {
    "empty": (b"", "empty file"),
    "text": (b"<html>404</html>", "not an image"),
    "cut-jpeg": (JPEG[:-40], "damaged"),
    "cut-png": (PNG[:200], "damaged"),
    "half-downloaded": (PNG[:200].ljust(len(PNG), b"\0"), "damaged"),
    "heic": (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64), "HEIC"),
    "eps": (encoded(PICTURE, "EPS"), "not an image"),
    "nan": (encoded(Image.new("F", (4, 4), np.nan), "TIFF"), "NaN"),
    "long": (encoded(Image.new("L", (10**6, 1)), "PNG"), "65,535 pixels"),
    "high": (encoded(Image.new("L", (1, 65536)), "PNG"), "65,535 pixels"),
    "huge-png": (raw_png(13100, 13100, 8, 0, b""), "170,000,000 pixels"),
    "huger-png": (raw_png(10**6, 10**6, 8, 2, b""), "170,000,000 pixels"),
    "huge-jpeg": (HUGE_JPEG, "170,000,000 pixels"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_both_decoders_refuse(name):
    content, reason = UNREADABLE[name]
    assert in_graph(content) is None
    with pytest.raises(ValueError, match=reason):
        read_image(content, ignore_exif=False)


def test_threads_leave_the_warning_filters_alone():
    before = list(warnings.filters)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: read_image(PNG, ignore_exif=False), range(400)))
    assert warnings.filters == before


def test_a_run_scores_or_lists_every_file(pets, tmp_path):
    colour = (200, 40, 90)
    readable = {
        "png.jpg": ((13, 9), "PNG"),
        "UPPER.PNG": ((13, 9), "PNG"),
        "webp.png": ((13, 9), "WEBP"),
        "no-extension": ((13, 9), "BMP"),
        "dot.png": ((1, 1), "PNG"),
        "tall.png": ((1, 5000), "PNG"),
        "wide.tif": ((5000, 1), "TIFF"),
        "large.jpg": ((1500, 1000), "JPEG"),
    }
    (folder := tmp_path / "images").mkdir()
    for name, (size, kind) in readable.items():
        Image.new("RGB", size, colour).save(folder / name, kind, lossless=True, quality=95)
    for name, (content, _) in UNREADABLE.items():
        (folder / f"{name}.jpg").write_bytes(content)
    os.mkfifo(folder / "0-pipe.jpg")
    drawing = Image.new("RGBA", (13, 9))
    drawing.putpixel((4, 4), (0, 0, 0, 255))
    drawing.save(folder / "drawing.jpg", "PNG")
    Image.new("RGBA", (13, 9), (*colour, 255)).save(folder / "flat.png")
    reasons = {name: reason for name, (_, reason) in UNREADABLE.items()}
    reasons |= {"0-pipe": "a pipe", "drawing": "only in the alpha"}
    options = {"data": folder, "resize": "crop", "views": "identity", "runtime": "tensorflow"}
    results = tfpipe.predict(**pets.options | options)

    expected = pets.probabilities(np.full((1, 9, 13, 3), colour)).max()
    confidences = {row["id"]: float(row["confidence"]) for row in samples.predictions(results)}
    assert confidences == pytest.approx(dict.fromkeys([*readable, "flat.png"], expected), abs=0.01)
    listed = samples.read_csv(f"{results.output_dir}/unreadable.csv")
    assert len(listed) == len(reasons)
    for row in listed:
        assert reasons[row["id"].removesuffix(".jpg")] in row["reason"]
