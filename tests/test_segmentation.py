"""Maps are brought back from their views, and scored at each mask's own size."""

import io
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import special
from sklearn import metrics as reference

import tfpipe
from tests.masks import THREE, host_scores, table
from tests.samples import noise
from tfpipe.config.commands import EvaluateOptions
from tfpipe.config.data import DataOptions
from tfpipe.config.tasks import SegmentationOptions
from tfpipe.data.image_sizes import size_of
from tfpipe.data.opening import open_source
from tfpipe.engine.plan import make_plan
from tfpipe.engine.step import plain_step
from tfpipe.engine.warmup import probe_of
from tfpipe.tasks.map_classes import classes_at
from tfpipe.tasks.metrics.segmentation import count_pixels
from tfpipe.tasks.task import make_task


def by_pixel(images):
    """Logits of four classes."""
    return images @ np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)


def planned(model, data, size, **options):
    given = {"model": model, "data": data, "image_size": size, "task": "segmentation"}
    return make_plan(EvaluateOptions.of(given | {"outputs": "logits"} | options), labelled=True)


def accuracy(model, data, size, **options):
    plan = planned(model, data, size, **options)
    batch, task = probe_of(plan), plan.pipeline.task
    step, tensors = plain_step(plan.pipeline), tf.nest.map_structure(tf.constant, batch)
    values = step.values(tensors, plan.pipeline.models[0], step.outputs(tensors)[0])
    merged = {"probabilities": task.scoring.merge(*values)}
    rows = task.scoring.on_host(merged, batch, plan.source, with_file=False)
    return task.metrics(rows)["pixel_accuracy"]


def test_views_are_turned_back_and_scored_at_the_masks_size():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((12, 12, 3)), keras.layers.Conv2D(4, 3, padding="same")])
    images = noise(5, 12, 12, 3) // np.uint8(8)
    masks = [noise(12 + 5 * n, 20, seed=n) % 5 for n in range(5)]
    data = table(masks)
    for n, image in enumerate(images):
        Image.fromarray(image).save(f"i{n}.png")
    options = {"task": "segmentation", "views": "identity, rot90, transpose", "normalize": "none"}
    results = tfpipe.evaluate(model, data, **options, void_label=4, save_masks=True)

    def seen(view):
        return special.softmax(model(view * 1.0), -1)

    def scores(maps):
        answers = [
            np.argmax(tf.image.resize(m, k.shape), -1) for m, k in zip(maps, masks, strict=True)
        ]
        truth, answer = (np.concatenate([m.ravel() for m in group]) for group in (masks, answers))
        truth, answer = truth[truth != 4], answer[truth != 4]
        return answers, {
            "mean_iou": reference.jaccard_score(truth, answer, average="macro"),
            "mean_dice": reference.f1_score(truth, answer, average="macro"),
            "pixel_accuracy": reference.accuracy_score(truth, answer),
        }

    turned = np.rot90(seen(np.rot90(images, 1, (1, 2))), -1, (1, 2))
    answers, expected = scores(seen(images) + turned + seen(images.swapaxes(1, 2)).swapaxes(1, 2))
    assert results.metrics == pytest.approx(expected)
    assert results.baseline == pytest.approx(scores(seen(images))[1])
    np.testing.assert_array_equal(Image.open(f"{results.output_dir}/masks/i3.png.png"), answers[3])


def test_a_changed_mask_is_other_data():
    plan = planned(by_pixel, table(THREE), (24, 32), normalize="none")
    before = plan.digest()
    Image.fromarray(THREE[0] * 0).save("m0.png")
    assert plan.digest() != before


@pytest.mark.parametrize(
    ("views", "options"),
    [
        ("crop([0, 1], [0, 1])", {"crop_fraction": 0.75}),
        ("identity, shift_pixels(-5, 3, fill=0), rot90(fill=0) * hflip", {}),
        ("identity, maybe(0.5, hflip) * shift_pixels(4, fill=0)", {}),
    ],
)
def test_a_view_counts_only_where_it_covers(views, options):
    """A model of single pixels must give the same mask through any exact view."""
    images = noise(4, *((16, 24) if options else (12, 18)), 3) / np.float32(64)
    data = images, by_pixel(images).argmax(-1)
    assert accuracy(by_pixel, data, (12, 18), views=views, **options) == 1


def test_a_rotation_of_any_angle_is_undone():
    down, across = np.mgrid[-1:1:40j, -1:1:40j]
    images = np.stack([across, down, across * down], -1)[None].astype(np.float32)
    data = images, by_pixel(images).argmax(-1)
    assert accuracy(by_pixel, data, 40, views="rotate(30) * zoom(0.7)") > 0.98


def test_a_margin_needs_crops_and_leaves_no_baseline():
    given = by_pixel, (noise(2, 16, 16, 3), np.zeros((2, 16, 16))), 12
    assert not planned(*given, views="five_crop", crop_fraction=0.75).pipeline.has_baseline
    with pytest.raises(tfpipe.InputError, match="Only crop views"):
        planned(*given, crop_fraction=0.75)


@pytest.mark.parametrize("views", [np.flipud, "transform(1, 1, 0, 1, 1, 0, 0, 0)"])
def test_a_view_with_no_inverse_is_refused(views):
    with pytest.raises(tfpipe.InputError, match="no known inverse"):
        planned(by_pixel, (noise(1, 12, 12, 3), np.zeros((1, 12, 12))), 12, views=views)


def test_one_output_and_black_and_white_masks_have_two_classes():
    images = noise(2, 12, 12, 3) / np.float32(255) - 0.5
    masks = np.where(images[..., 0] > 0, 255, 0)
    given = lambda x: x[..., :1], (images, masks), 12
    assert accuracy(*given, views="identity") == 1
    masks[0, 0] = 1
    with pytest.raises(tfpipe.InputError, match="--void_label=255"):
        planned(*given)


def test_a_flattened_map_is_scored_as_the_map_is():
    images = noise(2, 8, 12, 3) / np.float32(64)
    data = images, np.argmax(tf.image.resize(images[:, ::2, ::2], (8, 12)), -1)

    def flat(images):
        return images[:, ::2, ::2].reshape(-1, 24, 3)

    assert accuracy(flat, data, (8, 12), views="identity") == 1
    with pytest.raises(tfpipe.InputError, match="22 pixels, which is no map"):
        accuracy(lambda x: flat(x)[:, 2:], data, (8, 12), views="identity")


@pytest.mark.parametrize("size", [(30, 42), (60, 84), (17, 201), (11, 9), (1000, 1000)])
@pytest.mark.parametrize("is_smooth", [False, True])
def test_classes_are_those_of_the_resized_map(size, is_smooth):
    probabilities = np.random.default_rng(0).random((30, 42, 9), np.float32)
    if is_smooth:
        probabilities = tf.image.resize(probabilities[:3, :4], (30, 42), "bicubic").numpy()
    expected = np.argmax(tf.image.resize(probabilities, size), -1)
    assert np.mean(classes_at(size, probabilities) != expected) < 1e-5  # Rounding may break a tie.


def test_predicted_masks_have_the_size_of_a_packs_images():
    tfpipe.pack(table(THREE), "packed", unlabelled=True, quiet=True)
    source = open_source(DataOptions(data="packed"), labelled=False)
    task = make_task(SegmentationOptions(), [6, 8, 3])
    (file,) = host_scores(task, source, [THREE[0][::4, ::4]], with_file=True)["file"]
    assert Image.open(io.BytesIO(file)).size == (32, 24)


def test_a_png_is_turned_by_metadata_after_its_pixels():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(THREE[0]).save("turned.png", exif=exif)
    png = Path("turned.png").read_bytes()
    start, pixels, end = (png.index(name) - 4 for name in (b"eXIf", b"IDAT", b"IEND"))
    plain = png[:start] + png[pixels:end]
    assert size_of(plain + png[end:], ignore_exif=False) == (24, 32)
    assert size_of(plain + png[start:pixels] + png[end:], ignore_exif=False) == (32, 24)


def test_pixel_counts():
    mask, answers = np.random.default_rng(0).integers(0, 6, (2, 30, 40), np.int32)
    mask[mask == 2] = -1
    confusion = reference.confusion_matrix(mask[mask >= 0], answers[mask >= 0], labels=range(7))
    row, mistakes = count_pixels(mask, answers, 7), confusion * (1 - np.eye(7))
    expected = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    assert np.array_equal(list(row.values()), [*expected, mistakes.argmax(1), mistakes.max(1)])
    assert not np.any(list(count_pixels(mask * 0 - 1, answers, 7).values()))
