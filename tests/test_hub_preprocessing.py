"""A hub model's images are prepared as timm and Transformers prepare them."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import timm
import transformers
from PIL import Image

from tfpipe.data.canvas import Canvas
from tfpipe.models.hub import image_processors, timm_models
from tfpipe.models.hub.repository import open_repository

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
NOISE = np.random.default_rng(0).integers(40, 216, (14, 14, 3), np.uint8)
PHOTOS = [
    Image.fromarray(NOISE).resize(size, Image.Resampling.BICUBIC)
    for size in [(91, 50), (47, 80), (75, 52), (43, 41), (53, 100)]
]


def assert_same_pixels(preset, transform, photos=PHOTOS):
    plain = {"resize": None, "crop_fraction": 1.0, "interpolation": "bilinear", "antialias": True}
    settings = plain | {"channels": 3, "pre_crop": None} | preset
    normalize = settings.pop("normalize")
    canvas = Canvas(settings.pop("image_size"), **settings)
    (top, left), (height, width) = canvas.frame.corner, canvas.input_size
    for photo in photos:
        window = canvas.paint(tf.constant(np.array(photo)))[top : top + height, left : left + width]
        expected = transform(photo.convert("L") if canvas.channels == 1 else photo)
        error = normalize(tf.cast(window, tf.float32)) - expected.permute(1, 2, 0).numpy()
        assert np.abs(error / normalize.scale).max() < 2.1  # Grey levels.


@pytest.mark.parametrize(
    "settings",
    [
        {"crop_pct": 0.9},
        {"crop_mode": "squash", "interpolation": "bilinear", "input_size": [3, 24, 32]},
        {"crop_mode": "border", "crop_pct": 1.0},
        {"crop_mode": "border", "crop_pct": 0.9},
        {"input_size": [1, 32, 32], "mean": [0.3], "std": [0.2]},
    ],
)
def test_images_are_prepared_as_timm_does(settings):
    settings = {"input_size": [3, 32, 32]} | settings
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=settings))
    assert_same_pixels(timm_models._preset({"pretrained_cfg": settings}, notes := []), transform)
    assert not notes


@pytest.mark.parametrize(
    ("settings", "note"),
    [
        ({"test_input_size": [3, 288, 288], "test_crop_pct": 1}, "size=288 --crop_fraction=1."),
        ({"crop_pct": 1.15}, "pads nothing"),
        ({"interpolation": "box"}, "box filter"),
        ({"input_size": [1, 32, 32]}, "not for 1 channel"),
    ],
)
def test_what_is_not_followed_is_said(settings, note):
    timm_models._preset({"pretrained_cfg": settings}, notes := [])
    assert [note in one for one in notes] == [True]


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("ViT", {"size": {"height": 24, "width": 32}, "do_rescale": False}),
        ("ViT", {"size": 32, "do_normalize": False, "rescale_factor": 0.01, "resample": 3}),
        ("ViT", {"size": {"shortest_edge": 36}, "do_center_crop": True, "crop_size": 32}),
        ("DeiT", {"size": 35, "crop_size": 32}),
        ("DeiT", {"do_resize": False, "crop_size": 32}),
        ("Beit", {"size": 32}),
        ("ConvNext", {"size": 32, "crop_pct": 0.9}),
        ("ConvNext", {"size": 384}),
        ("PoolFormer", {"size": 32, "crop_size": 32}),
        ("Levit", {"size": 32, "crop_size": 32}),
        ("MobileViT", {"size": 36, "crop_size": 32}),
        ("EfficientNet", {"size": 32, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
    ],
)
def test_images_are_prepared_as_transformers_does(family, settings):
    Path("config.json").write_text("{}")
    saved = {"image_processor_type": f"{family}ImageProcessor", **settings}
    Path("preprocessor_config.json").write_text(json.dumps(saved))
    processor, notes = transformers.AutoImageProcessor.from_pretrained("."), []
    with open_repository(".") as repository:
        presets = [image_processors.measured_preset(repository, 3, notes)]
        if family in ("ViT", "DeiT", "Beit"):
            presets.append(image_processors.plain_preset(repository, notes))
    for preset in presets:
        assert_same_pixels(
            preset, lambda photo: processor(photo, return_tensors="pt").pixel_values[0], PHOTOS[:3]
        )
    assert not notes
