"""What a model gets of images with more than 8 bits, or many bands."""

import io
from pathlib import Path

import cv2
import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import tfpipe
from tests import samples
from tests.data_files import opened, write_zip
from tests.image_files import BANDS, GREY12, RGB12, RGB16, RGBA, encoded, exif, png, tiff
from tfpipe.config.commands import EvaluateOptions
from tfpipe.data.survey import survey
from tfpipe.engine.plan import make_plan
from tfpipe.errors import InputError
from tfpipe.report.progress import Reporter
from tfpipe.store.cache import open_cache
from tfpipe.training.splits import Split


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
        in_opencv = cv2.imdecode(np.frombuffer(png(values), np.uint8), cv2.IMREAD_UNCHANGED)
        assert predictor(png(values))["output"] == pytest.approx(
            in_opencv.mean((0, 1)) / white, 1e-5
        )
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


def test_arrays_are_checked_against_white():
    def scaled(values, bit_depth):
        return fed(planned(means(3), data=values[None], normalize="unit", bit_depth=bit_depth)[0])

    reflectances = RGB12 / 3000  # They overshoot 1.
    np.testing.assert_allclose(scaled(reflectances, 1)[0], reflectances * 255, atol=1e-3)
    with pytest.raises(InputError, match=r"image 0 has values up to .* white is 2047"):
        scaled(RGB12 // 4 + 1500, 11)


def test_deep_images_late_in_an_archive_keep_their_precision():
    images = [png(RGBA[..., :3])] * 9 + [png(RGB16)]
    write_zip("a.zip", {f"{number}.png": content for number, content in enumerate(images)})
    assert survey(opened("a.zip", labelled=False)).has_deep


def test_deep_arrays_are_not_taken_for_8_bits():
    data = np.full((4, 4, 4, 3), 3000), np.zeros(4, int)
    with pytest.raises(InputError, match="--bit_depth"):
        tfpipe.evaluate(samples.tiny_model(), data, normalize="unit")


def test_a_stack_of_pages_reaches_the_model_as_bands():
    written([tiff(np.moveaxis(BANDS[..., :4], -1, 0), planarconfig=None)])
    np.testing.assert_array_equal(fed(planned(means(4), normalize="none")[0])[0], BANDS[..., :4])
