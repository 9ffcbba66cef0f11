import io
import struct
from pathlib import Path

import cv2
import keras
import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image, ImageOps

import tfpipe
from tests import samples
from tests.test_images import encoded, exif, png_chunk
from tfpipe.config.commands import EvaluateOptions
from tfpipe.data.depth import AUTO, FULL
from tfpipe.data.pixels import picture, read_image
from tfpipe.engine.plan import make_plan
from tfpipe.errors import InputError
from tfpipe.report.progress import Reporter
from tfpipe.store.cache import open_cache
from tfpipe.training.splits import Split

RANDOM = np.random.default_rng(0)
RGB12 = RANDOM.integers(0, 4096, (6, 8, 3), np.uint16)
GREY12 = RGB12[..., :1]
RGB16 = RANDOM.integers(0, 65536, (6, 8, 3), np.uint16)
GREY16 = RGB16[..., :1]
BANDS = RANDOM.integers(0, 10000, (6, 8, 13), np.uint16)
RGBA = samples.noise(6, 8, 4)


def png(values, significant=None):
    content = cv2.imencode(".png", values[..., ::-1])[1].tobytes()
    chunk = png_chunk(b"sBIT", bytes([significant] * values.shape[-1])) if significant else b""
    return content[:33] + chunk + content[33:]


def tiff(values, photometric="minisblack", **options):
    if values.ndim == 3 and values.shape[-1] > 1:
        options = {"planarconfig": "contig", **options}
    tifffile.imwrite(content := io.BytesIO(), values.squeeze(), photometric=photometric, **options)
    return content.getvalue()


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
    written([tiff(np.moveaxis(BANDS[..., :4], -1, 0), planarconfig=None)])
    np.testing.assert_array_equal(fed(planned(means(4), normalize="none")[0])[0], BANDS[..., :4])


def means(channels, *first):
    """A regressor whose outputs are the means of the channels that it gets."""
    pool = keras.layers.GlobalAveragePooling2D()
    return keras.Sequential([keras.Input((6, 8, channels)), *first, pool])


def written(contents):
    Path("images").mkdir()
    for number, content in enumerate(contents):
        Path(f"images/{number:02}.img").write_bytes(content)
    return "images"


USUAL = {"task": "regression", "views": "identity", "runtime": "tensorflow", "quiet": True}


def planned(model, **options):
    options = EvaluateOptions.of({**USUAL, "model": model, "data": "images", **options})
    return make_plan(options, labelled=False), options


def fed(plan, cache=None, indices=None):
    batches = plan.batches(plan.feed(cache), plan.indices if indices is None else indices, 3)
    found = {i: one for b in batches for i, one in zip(b["index"], b["inputs"][0], strict=True)}
    return np.stack([found[index] for index in sorted(found)])


def test_a_mixed_data_set_is_the_same_in_a_share_the_cache_and_a_training():
    written([png(RGB16), png(RGB12), png(RGB16), png(RGBA[..., :3])])
    plan, options = planned(means(3), normalize="none", cache_dir="cache")
    expected = np.stack([RGB16 / 257, RGB12 / 257, RGB16 / 257, RGBA[..., :3]])
    np.testing.assert_allclose(fed(plan, indices=np.array([1])), expected[1:2], atol=1e-4)
    for _ in range(2):
        np.testing.assert_allclose(fed(plan, open_cache(options.run, print)), expected, atol=1e-4)
    (split := Split("data", plan)).hold(None, Reporter(quiet=True))
    np.testing.assert_allclose(split.canvases(plan.indices), expected, atol=1e-4)
    other, _ = planned(means(3), normalize="none", bit_depth="raw")
    np.testing.assert_array_equal(fed(other, open_cache(options.run, print))[1], RGB12)


def test_rare_deep_and_turned_images_join_the_8_bit_ones():
    turned = encoded(Image.fromarray(samples.noise(40, 30, 3)), "JPEG", exif=exif(6))
    plain = png(RGBA[..., :3])
    written([turned, png(RGB12 << 4, 12), *[plain] * 18])
    images = fed(planned(means(3), normalize="unit", resize="stretch", antialias=True)[0])
    assert images.dtype == np.uint8
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(turned)))
    np.testing.assert_allclose(images[0], upright.resize((8, 6), Image.BILINEAR), atol=1)
    np.testing.assert_allclose(images[1], RGB12 * (255 / 4095), atol=0.501)


def test_a_host_view_gets_deep_pixels():
    written([png(RGB16)])
    plan, _ = planned(means(3), normalize="unit", views=np.flipud)
    np.testing.assert_allclose(fed(plan)[0], RGB16[::-1] / 257, atol=1e-4)


def test_no_normalisation_leaves_values_as_stored_unless_the_model_takes_8_bits():
    written([png(GREY12)])
    np.testing.assert_array_equal(fed(planned(means(1), normalize="none")[0])[0], GREY12)
    with pytest.raises(InputError, match="as stored"):
        planned(means(1), normalize="none", views="gamma(2)")
    with pytest.raises(InputError, match="--bit_depth"):
        fed(planned(means(1), normalize="unit")[0])
    with pytest.raises(InputError, match="--bit_depth"):
        fed(
            planned(
                means(1, keras.layers.Rescaling(1 / 255), keras.layers.Dense(1)), normalize="none"
            )[0]
        )


def test_many_bands_reach_the_model_the_report_and_the_preview():
    options = {**USUAL, "normalize": "none"}
    results = tfpipe.predict(means(13), data := written([tiff(BANDS)]), **options)
    (row,) = samples.predictions(results)
    outputs = [float(value) for name, value in row.items() if name.startswith("prediction")]
    assert outputs == pytest.approx(BANDS.mean((0, 1)), rel=1e-4)
    assert "as the model gets it" in Path(results.output_dir, "report.html").read_text()
    assert Image.open(tfpipe.preview(means(13), data, task="regression", normalize="none")).width
    with pytest.raises(InputError, match="Predictor"):
        tfpipe.export(means(13), export_dir="export", task="regression", normalize="none")


def test_a_predictor_takes_deep_and_8_bit_images_in_opencvs_order():
    predictor = tfpipe.Predictor(means(3), **USUAL, normalize="unit", channel_order="bgr")
    for values, white in ((RGBA[..., :3], 255), (RGB16, 65535)):
        opened = cv2.imdecode(np.frombuffer(png(values), np.uint8), cv2.IMREAD_UNCHANGED)
        assert predictor(png(values))["output"] == pytest.approx(opened.mean((0, 1)) / white, 1e-5)
    declared = predictor(Image.open(io.BytesIO(png(RGB12, 12))))["output"]
    assert declared == pytest.approx(RGB12.mean((0, 1))[::-1] / 4095, 1e-5)
    with pytest.raises(InputError, match="--bit_depth"):
        predictor(png(RGB12))


def test_an_export_names_the_images_that_it_cannot_read():
    options = {"task": "regression", "views": "identity", "normalize": "none"}
    served = tf.saved_model.load(tfpipe.export(means(3), export_dir="export", **options))
    drawing = encoded(Image.fromarray(RGBA * np.uint8([0, 0, 0, 1])), "PNG")
    for content, cause in ((png(RGB16), "16-bit"), (drawing, "only in alpha")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            served.serve([content])
    flat = encoded(Image.new("RGBA", (8, 6), (1, 2, 3, 255)), "PNG")
    np.testing.assert_allclose(served.serve([flat])["output"], [[1, 2, 3]])


@pytest.mark.parametrize(("axes", "bands"), [("CYX", slice(3)), ("ZYX", slice(1))])
def test_three_pages_are_colours_only_if_they_are_channels(axes, bands):
    pages = np.random.default_rng(0).integers(0, 4096, (3, 8, 9), np.uint16)
    tifffile.imwrite("a.tif", pages, imagej=True, metadata={"axes": axes})
    found = read_image(Path("a.tif").read_bytes(), ignore_exif=False).values
    assert (found == np.moveaxis(pages[bands], 0, -1)).all()


def test_deep_arrays_are_not_taken_for_8_bits():
    data = np.full((4, 4, 4, 3), 3000), np.zeros(4, int)
    with pytest.raises(InputError, match="--bit_depth"):
        tfpipe.evaluate(samples.tiny_model(), data, normalize="unit")
