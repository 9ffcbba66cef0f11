import io
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import tfpipe
from tests.samples import CLASSES, noise, predictions
from tfpipe.config.commands import EvaluateOptions, ExportOptions, PredictOptions
from tfpipe.config.training import PseudoLabelOptions
from tfpipe.data.exif import upright

VIEWS = "hflip * blur(1), rotate(uniform(-20, 20)) * noise(0.05)"


@pytest.fixture
def options(pets):
    return {**pets.options, "views": VIEWS, "resize": "crop", "crop_fraction": 0.8}


def test_the_export_and_the_predictor_give_evaluates_predictions(pets, options):
    rows = predictions(tfpipe.evaluate(**options))
    expected = [float(row["confidence"]) for row in rows]
    tfpipe.export(**options)
    paths = [pets.folder / id_ for id_ in pets.ids]
    assert b"PyFunc" not in Path("exported/saved_model.pb").read_bytes()  # So it needs no tfpipe.
    signatures = tf.saved_model.load("exported").signatures
    images = tf.constant([path.read_bytes() for path in paths])
    served = signatures["indexed"](images=images, index=tf.range(len(paths)))
    assert served["class_name"].numpy().astype(str).tolist() == [row["prediction"] for row in rows]
    np.testing.assert_allclose(served["confidence"], expected, atol=1e-4)
    first = signatures["serving_default"](images=images[:1])
    np.testing.assert_allclose(first["confidence"], expected[:1], atol=1e-4)
    with pytest.raises(tfpipe.InputError, match="not empty"):
        tfpipe.export(**options)

    predictor = tfpipe.Predictor(**{**options, "data": None, "class_names": CLASSES})
    forms = [paths[0], paths[1].read_bytes(), Image.open(paths[2]), pets.images[3]]
    forms += [bytearray(paths[4].read_bytes()), memoryview(paths[5].read_bytes())]
    for index, image in enumerate(forms):
        answer = predictor(image, index=index)
        assert answer["prediction"] == rows[index]["prediction"]
        assert answer["output"].max() == pytest.approx(expected[index], abs=1e-4)
    turned = Image.fromarray(np.rot90(pets.images[0]))
    turned.getexif()[0x0112] = 6
    assert predictor(turned)["confidence"] == pytest.approx(expected[0], abs=1e-4)
    encoded = np.fromfile(paths[0], np.uint8)
    for wrong in (b"not an image", encoded, noise(9, 13, 4), pets.images[0] / 255):
        with pytest.raises(tfpipe.InputError, match="Cannot read"):
            predictor(wrong)


def test_one_logit_that_lies_from_0_to_1_is_no_probability():
    def logit(images):
        return images.std((1, 2, 3)) * 20 + 0.25

    predictor = tfpipe.Predictor(logit, normalize="unit", image_size="9x13")
    answer = predictor(np.zeros((9, 13, 3), np.uint8))
    assert answer["confidence"] == pytest.approx(1 / (1 + np.exp(-0.25)))


def test_a_host_view_is_not_exported(options):
    with pytest.raises(tfpipe.InputError, match="cannot be exported"):
        tfpipe.export(**{**options, "views": np.flipud})


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_the_exported_decoder_turns_images_as_pillow_does(kind, endian):
    for code in range(9):
        exif, content = Image.Exif(), io.BytesIO()
        exif.endian = endian
        exif.update({0x010F: "maker", 0x0112: code} if code else {})
        Image.fromarray(noise(5, 8, 3)).save(content, kind, **({"exif": exif} if code else {}))
        stored = Image.open(content)
        found = upright(tf.constant(np.asarray(stored)), tf.constant(content.getvalue()))
        np.testing.assert_array_equal(found, ImageOps.exif_transpose(stored))


def test_the_preview_shows_the_models_exact_input(pets):
    options = {**pets.options, "data": pets.folder / pets.ids[0], "views": "hflip"}
    with_model = np.asarray(Image.open(tfpipe.preview(**options)))
    without = tfpipe.preview(**{**options, "model": None, "image_size": (9, 13)}, sheet="plain.png")
    expected = pets.images[0, :, ::-1].repeat(13, 0).repeat(13, 1)
    for sheet in (with_model, np.asarray(Image.open(without))):
        np.testing.assert_array_equal(sheet[30 : 30 + 9 * 13, 10 : 10 + 13 * 13], expected)
    assert len(with_model) > Image.open(without).height


def test_without_labels_the_default_is_the_identity_view(pets):
    assert tfpipe.predict(**pets.options, limit=2, runtime="tensorflow").views == ["identity"]
    for options in (PredictOptions, ExportOptions, PseudoLabelOptions):
        assert options.of({}).views.policy.names == ["identity"]
    assert EvaluateOptions.of({"views": "flip"}).recorded() == {"views": "flip"}
