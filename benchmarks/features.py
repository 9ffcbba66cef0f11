"""Times each task, kind of view and command, on a small input and on one ten times larger.

It first trains a small age model on `faces` and a small segmenter on `streets`, and checks
tfpipe's scores for them against a plain NumPy and scikit-learn computation.
"""

import argparse
import contextlib
import csv
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from harness import measure, resampled
from harness import tfpipe as command_line
from keras import layers
from PIL import Image
from sklearn import metrics

import tfpipe

VIEWS = {
    "flips and crops": "identity, hflip, vflip, rot90, shift_pixels(2)",
    "affine": "affine5",
    "colour": "identity, contrast(1.2), gamma(0.8), saturation(1.3), blur(0.5)",
    "random": "repeat(5, rotate(uniform(-10, 10)) * maybe(0.3, noise(0.05)) * cutout(0.2))",
    "NumPy function": "repeat(5, examples.sector_view:grey_sector)",
    "Albumentations": "repeat(5, examples.albumentations_view:pipeline)",
}


def read(table, size):
    with open(table) as file:
        rows = list(csv.DictReader(file))
    images = (np.asarray(Image.open(table.parent / row["path"]).convert("RGB")) for row in rows)
    return np.rint([tf.image.resize(image, size) for image in images]) / 255, rows


def convolutions(images, strides):
    for stride in strides:
        images = layers.Conv2D(24, 3, stride, padding="same", activation="relu")(images)
    return images


def agree(name, found, expected):
    print(f"{name}: tfpipe {found:.5f}, plain computation {expected:.5f}")
    if abs(found - expected) > 1e-3 * abs(expected):
        sys.exit("They differ.")


def age_model(data, scratch):
    images, rows = read(data / "faces/train.csv", (64, 64))
    inputs = keras.Input((None, None, 3))
    pooled = layers.GlobalAveragePooling2D()(convolutions(inputs, (2, 2, 2, 2)))
    model = keras.Model(inputs, layers.Dense(1)(pooled) * 50)
    model.compile("adam", "mae")
    model.fit(images, np.array([float(row["label"]) for row in rows]), epochs=15, verbose=0)
    model.save(scratch / "age.keras")
    options = {"model": scratch / "age.keras", "task": "regression", "image_size": 64}
    images, rows = read(data / "faces/test.csv", (64, 64))
    ages = [float(row["label"]) for row in rows]
    mean = (model(images) + model(images[:, :, ::-1])).numpy()[:, 0] / 2
    found = scored(options, data / "faces/test.csv", scratch)
    agree("faces, MAE", found["mae"], metrics.mean_absolute_error(ages, mean))
    agree("faces, RMSE", found["rmse"], metrics.root_mean_squared_error(ages, mean))
    return options


def dot_model(data, scratch):
    """Faces with a red, a green and a blue dot, and a model that is built to find them."""
    rng, table = np.random.default_rng(0), [["path", "label"]]
    (scratch / "dots").mkdir(exist_ok=True)
    for at, path in enumerate(sorted((data / "faces/images").glob("test_*"))):
        face = np.asarray(Image.open(path).convert("L"))[..., None] / 2
        points = np.array([[60, 70], [140, 70], [100, 130]]) + rng.uniform(-15, 15, (3, 2))
        y, x = (axis[..., None] for axis in np.mgrid[: face.shape[0], : face.shape[1]])
        dots = 127 * np.exp(-((x - points[:, 0]) ** 2 + (y - points[:, 1]) ** 2) / 72)
        Image.fromarray(np.rint(face + dots).astype(np.uint8)).save(scratch / f"dots/{at}.png")
        table.append([f"{at}.png", " ".join(map(str, points.round(2).ravel()))])
    with open(labels := scratch / "dots/test.csv", "w") as file:
        csv.writer(file).writerows(table)
    model = keras.Sequential([keras.Input((64, 64, 3)), layers.Conv2D(3, 1, use_bias=False)])
    model.set_weights([(np.eye(3) - 1 / 3)[None, None]])
    model.save(scratch / "dots.keras")
    options = {"model": scratch / "dots.keras", "task": "keypoints", "flip_pairs": "none"}
    error = scored(options, labels, scratch)["mean_error"]
    print(f"dots on faces, mean error: {error:.3f} pixels")
    if error > 0.2:
        sys.exit("The model is exact, so that is too much.")
    return options, labels


def street_model(data, scratch):
    def masks(rows):
        return np.array([Image.open(data / "streets" / row["label"]) for row in rows])

    images, rows = read(data / "streets/train.csv", (90, 120))
    inputs = keras.Input((90, 120, 3))
    model = keras.Model(inputs, layers.Conv2D(11, 1)(convolutions(inputs, (1, 1, 1))))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True, ignore_class=11))
    model.fit(images, masks(rows)[:, ::2, ::2], batch_size=4, epochs=4, verbose=0)
    model.save(scratch / "street.keras")
    options = {"model": scratch / "street.keras", "task": "segmentation", "void_label": 11}
    images, rows = read(data / "streets/test.csv", (90, 120))
    mean = tf.nn.softmax(model(images)) + tf.nn.softmax(model(images[:, :, ::-1]))[:, :, ::-1]
    truth, answer = masks(rows), np.argmax(tf.image.resize(mean, (180, 240)), -1)
    truth, answer = truth[truth != 11], answer[truth != 11]
    found = scored(options, data / "streets/test.csv", scratch)
    agree("streets, IoU", found["mean_iou"], metrics.jaccard_score(truth, answer, average="macro"))
    agree("streets, accuracy", found["pixel_accuracy"], metrics.accuracy_score(truth, answer))
    return options


def scored(options, table, scratch):
    options |= {"normalize": "unit", "resize": "stretch"}
    run = {"precision": "float32", "output_dir": scratch / "run", "overwrite": True}
    return tfpipe.evaluate(**options, data=table, **run).metrics


def repeated(table, count, scratch, label=lambda row: row["label"]):
    """A table of `count` rows, which reaches the same files through links of different names."""
    with open(table) as file:
        rows = list(csv.DictReader(file))
    folder = Path(tempfile.mkdtemp(dir=scratch))
    lines = ["path,label"]
    for number in range(count):
        row = rows[number % len(rows)]
        (folder / f"{number}.jpg").symlink_to(table.parent / row["path"])
        lines.append(f"{number}.jpg,{label(row)}")
    (folder / "table.csv").write_text("\n".join(lines))
    return folder / "table.csv"


def cases(data, scratch):
    """Each case's name, command, options, and small and large data."""
    cifar = {"model": data / "cifar10/resnet8.h5", "normalize": "none"}
    folders = [resampled(data / "cifar10/test", scratch / str(n), n) for n in (500, 5000)]
    for name, views in VIEWS.items():
        yield f"{name}, 5 views", "evaluate", {**cifar, "views": views}, folders
    age, faces = age_model(data, scratch), data / "faces/test.csv"
    tables = [repeated(faces, count, scratch) for count in (400, 4000)]
    yield "regression, flip", "evaluate", age, tables
    yield "regression, two sizes", "evaluate", {**age, "views": "identity, size(80)"}, tables
    sets = [repeated(faces, n, scratch, lambda row: row["gender"].strip("1")) for n in (400, 4000)]
    yield "multi-label, flip", "evaluate", {**age, "task": "multilabel"}, sets
    finder, dots = dot_model(data, scratch)
    tables = [repeated(dots, count, scratch) for count in (400, 4000)]
    yield "keypoints, flip", "evaluate", finder, tables
    streets = data / "streets/test.csv"
    tables = [
        repeated(streets, n, scratch, lambda r: streets.parent / r["label"]) for n in (80, 800)
    ]
    yield "segmentation, flip", "evaluate", street_model(data, scratch), tables
    yield "robustness, 22 corruptions", "robustness", cifar, folders
    yield "predict", "predict", cifar, folders
    yield "preview", "preview", cifar, folders
    yield "export", "export", cifar, folders
    yield "pack", "pack", {"output_dir": "packed"}, folders


def in_python(command, options):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        began = time.perf_counter()
        getattr(tfpipe, command)(**options, quiet=True)
        return time.perf_counter() - began


def latency(data):
    photo = next((data / "photos/images").glob("*/*")).read_bytes()
    print("\n| ResNet-18, one JPEG | Predictor, ms | exported, ms |\n|---|---|---|")
    for views in ("identity", "flip", "ten_crop"):
        options = {"model": "hf://timm/resnet18.a1_in1k", "views": views}
        with tempfile.TemporaryDirectory() as folder:
            exported = tf.saved_model.load(tfpipe.export(**options, export_dir=folder))
        predictor, medians = tfpipe.Predictor(**options), []
        for call, image in ((predictor, photo), (exported.serve, tf.constant([photo]))):
            medians.append(
                1000 * np.median(timeit.repeat(partial(call, image), number=1, repeat=21))
            )
        print(f"| {views} | {medians[0]:.0f} | {medians[1]:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has all four data sets")
    data = parser.parse_args().data.resolve()
    keras.utils.set_random_seed(0)
    lines = ["| | command, s | 10x | Python, s | 10x | images/s |", "|---" * 6 + "|"]
    with tempfile.TemporaryDirectory() as scratch:
        for name, command, options, sizes in cases(data, Path(scratch)):
            both = [{**options, "data": size} for size in sizes]
            whole = [measure(command_line(name, one, command)) for one in both]
            seconds = [one["seconds"] for one in whole] + [in_python(command, one) for one in both]
            rate = f"{whole[1]['rate']:,.0f}" if "rate" in whole[1] else ""
            lines.append(f"| {name} | {' | '.join(f'{s:.1f}' for s in seconds)} | {rate} |")
            print(lines[-1], file=sys.stderr)
    print(*lines, sep="\n")
    latency(data)


if __name__ == "__main__":
    main()
