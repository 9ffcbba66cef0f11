"""Models that find coloured dots exactly, so that any error is tfpipe's."""

import csv

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image

import tfpipe
from tfpipe.config.commands import PredictOptions
from tfpipe.config.points import checked_pairs
from tfpipe.config.tasks import TaskOptions
from tfpipe.data.canvas import Canvas
from tfpipe.data.label_columns import Candidates
from tfpipe.data.point_labels import read_points
from tfpipe.data.source import Column, Source
from tfpipe.engine.pipeline import make_pipeline, open_models
from tfpipe.engine.step import plain_step
from tfpipe.engine.warmup import settle_outputs
from tfpipe.errors import InputError
from tfpipe.store.scores import concatenate
from tfpipe.tasks.task import make_task

H, W = 32, 48
NAN = np.nan


def dots(points, size=(H, W), sigma=1.3):
    """A Gaussian in each channel, at [images, 3, 2] places that count pixels' centres from 0."""
    y, x = (axis[..., None] for axis in np.mgrid[: size[0], : size[1]])
    at = points[:, None, None]
    return np.rint(255 * np.exp(-((x - at[..., 0]) ** 2 + (y - at[..., 1]) ** 2) / 2 / sigma**2))


def faces(count=12):
    """A left eye, a right eye and a nose."""
    noise = np.random.default_rng(0).uniform(-4, 4, (count, 3, 2))
    points = np.array([[15, 11], [32, 11], [24, 20]]) + noise
    return dots(points).astype(np.uint8), points


def centroids(images):
    y, x = (axis[..., None] for axis in np.mgrid[: images.shape[1], : images.shape[2]])
    mass = images.sum((1, 2)) + 1e-6
    return np.stack([(images * axis).sum((1, 2)) / mass for axis in (x, y)], -1)


def eyes(images):
    """As a trained model does, it calls the eye on the picture's left the first."""
    found = centroids(images)
    return np.where(found[:, :1, :1] > found[:, 1:2, :1], found[:, [1, 0, 2]], found)


def pooled(images):
    return images.reshape(-1, H // 2, 2, W // 2, 2, 3).mean((2, 4))


def settled(model, images, labels=None, **given):
    given = {"task": "keypoints", "normalize": "none", "image_size": (H, W), **given}
    given.setdefault("views", "flip")
    options = PredictOptions.of({"model": model, **given})
    pipeline = make_pipeline(options, open_models(options), None, labelled=False)
    source = Source(root="", ids=np.zeros(len(images)), stamps=np.zeros(1), labels=labels)
    source.is_encoded, source.image_spec = False, tf.TensorSpec(images.shape[1:])
    batch = {"index": np.arange(len(images), dtype=np.int32), "inputs": (images,)}
    known = {} if labels is None else {"label": pipeline.task.encode(labels)}
    settle_outputs(pipeline, batch | known, source=source)
    return pipeline, source, batch


def merged(*arguments, **given):
    """The points on the canvas, the model's reading, and the labels' origin."""
    pipeline, _, batch = settled(*arguments, **given)
    step, prepared = plain_step(pipeline), pipeline.models[0]
    batch = tf.nest.map_structure(tf.constant, batch)
    values = step.values(batch, prepared, step.outputs(batch)[0])
    found = pipeline.task.scoring.merge(*values).numpy()[..., :2]
    return found, prepared.outputs, pipeline.task.label_origin


@pytest.mark.parametrize(
    ("model", "reading"),
    [
        (lambda x: (centroids(x) + 0.5).reshape(-1, 6) / ([W, H] * 3), "fractions,xy,corner"),
        (lambda x: centroids(x)[..., ::-1] / [H - 1, W - 1] * 2 - 1, "signed,yx,aligned"),
        (lambda x: np.dstack([centroids(x) + 0.5, x.max((1, 2))]), "pixels,xy,corner"),
        (pooled, "heat maps,xy,corner"),
        (lambda x: x[:, ::2, ::2].transpose(0, 3, 1, 2), "heat maps,xy,centre"),
    ],
)
def test_the_labels_show_how_a_model_is_read(model, reading):
    images, points = faces()
    found, read, origin = merged(model, images, points, views="identity, hflip*vflip")
    assert (read, origin) == (reading, "centre")
    np.testing.assert_allclose(found, points, atol=0.06)


def test_heat_maps_that_were_drawn_at_scaled_labels():
    images, points = faces()

    def model(x):
        return dots((centroids(x) + 0.5) / 4, (H // 4, W // 4), 1).astype(np.float32)

    found, *read = merged(model, images, points + 0.5, views="identity, hflip*vflip")
    assert read == ["heat maps,xy,scaled", "corner"]
    np.testing.assert_allclose(found, points, atol=0.06)


def test_the_labels_origin_does_not_hide_a_small_bias():
    images, points = faces(32)
    labels = points + np.random.default_rng(0).normal(0, 0.7, points.shape)
    told = {"point_format": "pixels,xy,corner", "views": "identity"}
    pipeline, *_ = settled(lambda x: centroids(x) + 1, images, labels + 0.5, **told)
    assert pipeline.task.label_origin == "corner"


def test_points_come_back_from_any_view_and_trade_places_in_a_mirror():
    images, points = faces()
    views = (
        "hflip * rotate(8), zoom(0.9) * shear(5), maybe(0.5, hflip) * shift(uniform(-0.1, 0.1)), "
        "transform(-1, 0, 47, 0, 1, 0, 0.001, 0)"
    )
    told = {"point_format": "pixels,xy,centre", "flip_pairs": [(0, 1)]}
    np.testing.assert_allclose(merged(eyes, images, views=views, **told)[0], points, atol=0.05)


def test_a_view_does_not_count_for_a_point_outside_it():
    points = np.array([[[5, 5], [42, 26], [24, 16.5]]])
    told = {"point_format": "pixels,xy,centre", "views": "zoom(2), identity"}
    found = merged(centroids, dots(points).astype(np.uint8), **told)[0]
    np.testing.assert_allclose(found, points, atol=0.05)


@pytest.mark.parametrize(
    ("model", "change", "given", "message"),
    [
        (eyes, np.array, {}, "mirrors the image.*fit --flip_pairs=0:1"),
        (eyes, np.array, {"flip_pairs": "none"}, "fit --flip_pairs=0:1"),
        (centroids, np.array, {"flip_pairs": "0:1"}, "fit --flip_pairs=none"),
        (eyes, lambda p: p[:, [2, 0, 1]], {"views": "identity"}, "in the order 1, 2, 0"),
        (eyes, lambda p: p[..., ::-1], {"flip_pairs": "0:1"}, "--label_points=yx"),
        (eyes, lambda p: p / W, {}, "--label_points=fractions"),
        (eyes, lambda p: 4 * p, {}, "outside their images"),
        (eyes, np.array, {"point_format": "fractions"}, "as pixels,xy"),
        (lambda x: 0 * eyes(x) + 0.5, np.array, {}, "labels do not show"),
        (pooled, lambda p: p - 4, {"views": "identity"}, "its own bias"),
        (eyes, lambda p: None, {"views": "identity"}, "Without labels"),
    ],
)
def test_what_would_give_a_wrong_score_is_refused(model, change, given, message):
    images, points = faces()
    with pytest.raises(InputError, match=message):
        settled(model, images, change(points), **given)


@pytest.mark.parametrize("resize", ["crop", "stretch", "border"])
@pytest.mark.parametrize("rounds_down", [False, True])
def test_a_canvas_knows_where_its_pixels_were(resize, rounds_down):
    points = np.array([[[60, 40], [70.3, 55.5], [82, 47]]])
    canvas = Canvas((40, 40), 3, resize, 0.85, "bilinear", True, (90, 121), rounds_down)
    painted = canvas.paint(tf.constant(dots(points, (97, 140), 4)[0], tf.float32)).numpy()
    scale, shift = canvas.to_image(np.array([[97.0, 140]]))
    found = centroids(painted[None]) * scale[0, ::-1] + shift[0, ::-1]
    np.testing.assert_allclose(found, points, atol=0.05)


@pytest.mark.parametrize(
    "columns",
    [
        {"a_x": "3", "a_y": "4", "age": "7", "b_x": "", "b_y": ""},
        {"x1": "3", "x2": "-1", "y2": "-1", "y1": "4"},
        {"aY": "4", "aX": "3", "aVisible": "True", "bX": "5", "bY": "6", "bVisible": "0"},
        {"age": "7", "keypoints": "[3, 4, 1, 9, 9, 0]"},
        {"points": "[[3.0, 4.0], [null, null]]"},
        {"points": "3 4 0 0"},
    ],
)
def test_labels_as_people_write_them(columns):
    labels = {name: Column([cell], np.zeros(1, int)) for name, cell in columns.items()}
    source = Source(root="", ids=np.array(["a"]), stamps=[], labels=Candidates(labels, "Which?"))
    np.testing.assert_array_equal(read_points(source, 2, None, {})[0], [[[3, 4], [NAN, NAN]]])


@pytest.mark.parametrize("shape", [[33, 4], [33, 5], [12, 16, 12]])
def test_shapes_that_would_be_misread_are_refused(shape):
    with pytest.raises(InputError, match=r"Keypoints need|channels_first"):
        make_task(TaskOptions.of({"task": "keypoints"}), shape, input_size=(64, 48))


def test_pairs_are_never_guessed():
    for given in ("0:1,2:3", "0-1 2-3", "[[0, 1], [2, 3]]", "0,1;2,3", [(0, 1), (2, 3)]):
        assert checked_pairs(given) == "0:1,2:3"
    for given in ("0,2,1,3", "0:1:2", "-1:2", "left", [0, 2, 1]):
        with pytest.raises(InputError, match="takes pairs"):
            checked_pairs(given)


@pytest.mark.parametrize("scale", ["image", "box", "pixels", "0:1"])
def test_metrics_match_a_plain_loop(scale):
    rng = np.random.default_rng(0)
    label, size = rng.uniform(1, 50, (40, 4, 2)), rng.integers(50, 90, (40, 2))
    rows = {"label": label, "prediction": label + rng.normal(0, 2, label.shape), "size": size}
    label[rng.random((40, 4)) < 0.3] = label[0] = -1
    errors, shares = [], []
    for true, found, sides in zip(*rows.values(), strict=True):
        seen = true[:, 0] > 0
        own = list(np.hypot(*(true - found)[seen].T))
        length = {
            "image": max(sides),
            "box": own and np.ptp(true[seen], axis=0).max(),
            "pixels": 1,
            "0:1": seen[:2].all() and np.hypot(*(true[0] - true[1])),
        }[scale]
        errors, shares = errors + own, shares + [error / length for error in own if length]
    threshold = np.quantile(shares, 0.41) + 1e-9
    options = {"task": "keypoints", "pck_scale": scale, "pck_threshold": threshold}
    metrics = make_task(TaskOptions.of(options), [4, 2]).metrics
    expected = [np.mean(errors), np.mean(np.less(shares, threshold)), np.mean(shares)]
    assert list(metrics(rows).values()) == pytest.approx(expected)
    assert np.mean(metrics.interval(rows)) == pytest.approx(expected[0])


def test_parts_of_a_run_must_have_read_the_points_alike():
    images, points = faces()
    rows = []
    for labels in (points, points + 0.5):  # Their origins differ.
        pipeline, source, batch = settled(pooled, images, labels, views="identity")
        shared = {"index": batch["index"], "label": labels}
        scores = {"prediction": points}
        rows.append(pipeline.task.scoring.on_host(scores, shared, source, with_file=False))
    assert pipeline.task.metrics.details(rows[0])["per_class"]
    with pytest.raises(InputError, match="in different ways"):
        pipeline.task.metrics.details(concatenate(rows))


def test_files_of_several_sizes_from_end_to_end(tmp_path):
    table, places = [["path", "side", *(f"{p}_{a}" for p in "lrn" for a in "xy")]], []
    for at, own in enumerate(faces()[1]):
        size = (3 * H, 2 * W + 9 * at)
        places.append(own * [size[1] / W, 3])
        Image.fromarray(dots(places[-1][None], size, 4)[0].astype(np.uint8)).save(f"{at}.png")
        table.append([f"{at}.png", at % 2, *places[-1].ravel()])
    table[1][2:4] = "", ""
    with open("t.csv", "w") as file:
        csv.writer(file).writerows(table)
    given = {"task": "keypoints", "image_size": (H, W), "resize": "stretch", "antialias": True}
    given |= {"normalize": "none", "quiet": True}
    run = tfpipe.evaluate(eyes, "t.csv", flip_pairs="l:r", group_by="side", **given)
    assert run.metrics["mean_error"] < 0.05
    assert [one["examples"] for one in run.summary["per_class"]] == [11, 12, 12]
    assert tfpipe.compare(run, run).summary["examples"] == 12
    told = {"flip_pairs": "0:1", "point_format": "pixels,xy,centre"}
    predictor = tfpipe.Predictor(eyes, **told, **given)
    for at in (0, 9):
        np.testing.assert_allclose(predictor(f"{at}.png")["output"], places[at], atol=0.1)


def test_points_that_were_marked_on_the_stored_pixels_of_turned_photos():
    (images, points), exif = faces(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    with open("points.csv", "w") as file:
        print("path,label", file=file)
        for at, image in enumerate(images):
            Image.fromarray(image).save(f"{at}.png", exif=exif)
            print(f"{at}.png,{' '.join(map(str, points[at].ravel()))}", file=file)
    given = {"task": "keypoints", "normalize": "none", "image_size": (H, W), "views": "identity"}
    with pytest.raises(InputError, match="Add --ignore_exif"):
        tfpipe.evaluate(centroids, "points.csv", resize="stretch", **given)
    found = tfpipe.evaluate(centroids, "points.csv", ignore_exif=True, **given)
    assert found.metrics["mean_error"] < 0.05
