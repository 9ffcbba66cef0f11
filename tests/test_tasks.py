from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn import metrics as reference

import tfpipe
from tests.samples import ROOT, noise, predictions, small_model
from tfpipe.config import flags
from tfpipe.config.commands import EvaluateOptions
from tfpipe.tasks.maps import classes_at


def write_table(header, rows):
    Path("table.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return "table.csv"


def test_regression_by_group(pets):
    model, ages = small_model(1, activation=None), np.linspace(-1, 2, 60)
    sites = np.array(["north", "south", "south"] * 20)
    table = write_table("path,label,site", zip(pets.ids, ages, sites, strict=True))
    options = {**pets.options, "model": model, "data": table, "image_dir": pets.folder}
    results = tfpipe.evaluate(**options, task="regression", group_by="site")
    mean = (model(pets.images / 255) + model(pets.images[:, :, ::-1] / 255)).numpy()[:, 0] / 2
    errors = np.abs(mean - ages)
    assert results.metrics["mae"] == pytest.approx(errors.mean(), abs=1e-5)
    assert results.comparison["gain"] == pytest.approx(
        results.baseline["mae"] - errors.mean(), abs=1e-5
    )
    expected = sorted(((errors[sites == s].mean(), s) for s in ("north", "south")), reverse=True)
    assert [(g["metrics"]["mae"], g["value"], g["examples"]) for g in results.groups["site"]] == [
        (pytest.approx(mae, abs=1e-5), site, (sites == site).sum()) for mae, site in expected
    ]


@pytest.mark.parametrize("name", ["contrast_noise", "shift_scale", "centre_crops"])
def test_the_age_flagfiles_run(name):
    options = flags.parse([f"--flagfile={ROOT}/examples/age_{name}.flags"], EvaluateOptions)
    side = options.get("image_size", [32])[0]
    mean_pixel = keras.Sequential(
        [keras.Input((side, side, 3)), keras.layers.GlobalAveragePooling2D()]
    )
    faces = np.full((4, 150, 150, 1), 100, np.uint8) + np.arange(4, dtype=np.uint8).reshape(
        4, 1, 1, 1
    )
    results = tfpipe.evaluate(mean_pixel, (faces, faces[:, 0, :3, 0]), **options)
    assert results.baseline["mae"] == pytest.approx(0, abs=0.05)


def test_multilabel_from_a_column_of_lists(pets):
    model, names = small_model(3, activation="sigmoid"), np.array(["sea", "sky", "sun"])
    truth = noise(60, 3) > 128
    table = write_table(
        "path,label", zip(pets.ids, ("|".join(names[t]) for t in truth), strict=True)
    )
    options = {**pets.options, "model": model, "data": table, "image_dir": pets.folder}
    results = tfpipe.evaluate(**options, task="multilabel")
    mean = (model(pets.images / 255) + model(pets.images[:, :, ::-1] / 255)).numpy() / 2
    expected = reference.average_precision_score(truth, mean)
    assert results.metrics["mean_average_precision"] == pytest.approx(expected)
    assert [row["prediction"] for row in predictions(results)] == [
        "|".join(names[m > 0.5]) for m in mean
    ]


def segmenter(kernel, size=(12, 12)):
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [keras.Input((*size, 3)), keras.layers.Conv2D(4, kernel, padding="same")]
    )


def test_d4_segmentation_is_turned_back_and_scored_at_the_masks_size():
    model, images = segmenter(3), noise(5, 12, 12, 3) // np.uint8(8)
    masks = [noise(12 + 5 * n, 20, seed=n) % 5 for n in range(5)]
    for n, (image, mask) in enumerate(zip(images, masks, strict=True)):
        Image.fromarray(image).save(f"{n}.png")
        indexed = Image.fromarray(mask)
        indexed.putpalette(noise(768).tobytes())
        indexed.save(f"mask{n}.png")
    table = write_table("path,label", ((f"{n}.png", f"mask{n}.png") for n in range(5)))
    options = {"task": "segmentation", "views": "d4", "normalize": "none", "precision": "float32"}
    results = tfpipe.evaluate(model, table, **options, void_label=4, save_masks=True)

    mean = 0
    for turns in range(4):
        for flip in (1, -1):
            view = np.rot90(images, turns, (1, 2))[:, :, ::flip]
            mean += np.rot90(tf.nn.softmax(model(view * 1.0))[:, :, ::flip], -turns, (1, 2)) / 8
    answers = [np.argmax(tf.image.resize(m, k.shape), -1) for m, k in zip(mean, masks, strict=True)]
    truth, answer = (np.concatenate([m.ravel() for m in group]) for group in (masks, answers))
    truth, answer = truth[truth != 4], answer[truth != 4]
    assert results.metrics == pytest.approx(
        {
            "mean_iou": reference.jaccard_score(truth, answer, average="macro"),
            "mean_dice": reference.f1_score(truth, answer, average="macro"),
            "pixel_accuracy": reference.accuracy_score(truth, answer),
        }
    )
    np.testing.assert_array_equal(Image.open(f"{results.output_dir}/masks/3.png.png"), answers[3])

    Image.fromarray(masks[0] * 0).save("mask0.png")
    again = tfpipe.evaluate(model, table, **options, void_label=4, save_masks=True)
    assert again.metrics != results.metrics
    with pytest.raises(tfpipe.InputError, match="--void_label=4"):
        tfpipe.evaluate(model, table, **options)


@pytest.mark.parametrize(
    ("views", "options"),
    [
        ("crop([0, 1], [0, 1])", {"crop_fraction": 0.75}),
        ("identity, shift_pixels([-5, 5], 3, fill=0), rot90(fill=0) * hflip", {}),
        ("identity, repeat(2, maybe(0.5, hflip) * shift_pixels(4, fill=0))", {}),
    ],
)
def test_a_view_counts_only_where_it_covers(views, options):
    """A model of single pixels must give the same mask through any exact view."""
    model = segmenter(1, (12, 18))
    images = noise(3, *((16, 24) if options else (12, 18)), 3) / np.float32(64)
    masks = (images @ model.weights[0].numpy()[0, 0]).argmax(-1)
    results = tfpipe.evaluate(model, (images, masks), task="segmentation", views=views, **options)
    assert results.metrics["pixel_accuracy"] == 1


def test_a_margin_needs_crops_and_leaves_no_baseline():
    data = (noise(2, 16, 16, 3), np.zeros((2, 16, 16)))
    options = {"task": "segmentation", "crop_fraction": 0.75}
    assert tfpipe.evaluate(segmenter(1), data, views="five_crop", **options).baseline is None
    with pytest.raises(tfpipe.InputError, match="Only crop views"):
        tfpipe.evaluate(segmenter(1), data, **options)


def test_a_large_mask_is_resized_in_pieces_to_the_same_classes():
    probabilities = np.random.default_rng(0).random((5, 7, 9), np.float32)
    expected = np.argmax(tf.image.resize(probabilities, (2000, 2000)), -1)
    np.testing.assert_array_equal(classes_at((2000, 2000), probabilities), expected)


def test_one_image_keeps_the_fast_path_in_regression(pets):
    options = {
        **pets.options,
        "model": small_model(1, activation="sigmoid"),
        "data": pets.folder / pets.ids[0],
    }
    results = tfpipe.predict(**{**options, "precision": "bfloat16"}, task="regression")
    assert (results.precision, results.notes) == ("bfloat16", [])


def test_black_and_white_masks_have_two_classes():
    images = noise(2, 12, 12, 1) / 255 - 0.5
    model = keras.Sequential([keras.Input((12, 12, 1)), keras.layers.Activation("sigmoid")])
    masks = np.where(images > 0, 255, 0)
    assert tfpipe.evaluate(model, (images, masks), task="segmentation").metrics["mean_iou"] == 1
    masks[0, 0] = 1
    with pytest.raises(tfpipe.InputError, match="--void_label=255"):
        tfpipe.evaluate(model, (images, masks), task="segmentation")


def test_a_rotation_of_any_angle_is_undone():
    down, across = np.mgrid[-1:1:40j, -1:1:40j]
    images = np.stack([across, down, across * down], -1)[None].astype(np.float32)
    model = segmenter(1, (40, 40))
    masks = model(images).numpy().argmax(-1)
    options = {"task": "segmentation", "views": "rotate(30) * zoom(0.7)"}
    assert tfpipe.evaluate(model, (images, masks), **options).metrics["pixel_accuracy"] > 0.98


@pytest.mark.parametrize("views", [np.flipud, "transform(1, 1, 0, 1, 1, 0, 0, 0)"])
def test_a_view_with_no_inverse_is_refused(views):
    data = (noise(1, 12, 12, 3), np.zeros((1, 12, 12)))
    with pytest.raises(tfpipe.InputError, match="no known inverse"):
        tfpipe.evaluate(segmenter(1), data, task="segmentation", views=views)


def test_a_flattened_map_is_scored_as_the_map_is(pets):
    layers = [keras.Input((8, 12, 3)), keras.layers.AveragePooling2D(2), keras.layers.Conv2D(3, 1)]
    data = pets.images[:, :8, :12], pets.images[:, :8, :12].argmax(-1)
    whole = keras.Sequential(layers)
    flat = keras.Sequential([layers[0], whole, keras.layers.Reshape((24, 3))])
    found = [tfpipe.evaluate(m, data, task="segmentation") for m in (whole, flat)]
    assert found[0].metrics == pytest.approx(found[1].metrics)
    cut = keras.Sequential([layers[0], flat, keras.layers.Cropping1D(1)])
    with pytest.raises(tfpipe.InputError, match="22 pixels, which is no map"):
        tfpipe.evaluate(cut, data, task="segmentation")


def test_a_model_of_four_channels_takes_arrays_and_says_so_of_files(pets):
    model = keras.Sequential([keras.Input((9, 13, 4)), keras.layers.GlobalAveragePooling2D()])
    images = np.concatenate([pets.images, pets.images[..., :1] // 2], -1)
    assert tfpipe.evaluate(model, (images, images.mean((1, 2)).argmax(1))).metrics["top1"] == 1
    with pytest.raises(tfpipe.InputError, match="takes 4 channels, but image files"):
        tfpipe.evaluate(model, pets.folder, normalize="none")
