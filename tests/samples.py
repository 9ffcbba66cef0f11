"""Small seeded models and images, and plain NumPy answers for them."""

import csv
import dataclasses
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import tfpipe

ROOT = Path(__file__).parent.parent
CLASSES = ["bird", "cat", "dog", "eel", "fox", "gnu", "hen"]
HEIGHT, WIDTH = 9, 13


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def small_model(outputs=7, *, activation="softmax", shape=(HEIGHT, WIDTH, 3), seed=0):
    """Takes pixels from 0 to 1. Its answers vary between images, and between views."""
    keras.utils.set_random_seed(seed)
    images = keras.Input(shape)
    x = keras.layers.Conv2D(8, 3, padding="same")(images)
    x = keras.layers.BatchNormalization(
        moving_variance_initializer=keras.initializers.Constant(0.1)
    )(x)
    x = keras.layers.Activation("tanh")(x)
    x = keras.layers.Flatten()(x)
    return keras.Model(images, keras.layers.Dense(outputs, activation=activation)(x))


def write_folders(root, images, labels, classes=CLASSES):
    for name in classes:
        (root / name).mkdir(parents=True)
    ids = [f"{classes[label]}/{number:04}.png" for number, label in enumerate(labels)]
    for id_, image in zip(ids, images, strict=True):
        Image.fromarray(image).save(root / id_)
    return ids


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def predictions(results):
    return read_csv(Path(results.output_dir, "predictions.csv"))


def command(*arguments, env=None, **options):
    """Runs the command line in a process of its own."""
    return subprocess.run(
        [sys.executable, "-m", "tfpipe", *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
        capture_output=True,
        text=True,
        timeout=240,
        **options,
    )


@dataclasses.dataclass
class Pets:
    """Sixty images in class folders, in source order, and a model that gets about half right."""

    folder: Path
    model_path: Path
    model: keras.Model
    images: np.ndarray
    labels: np.ndarray
    ids: list[str]

    @classmethod
    def make(cls, root):
        model, images = small_model(), noise(60, HEIGHT, WIDTH, 3)
        labels = np.arange(60) % len(CLASSES)
        labels[20:] = model(images[20:] / 255).numpy().argmax(1)
        order = np.argsort(labels, kind="stable")
        images, labels = images[order], labels[order]
        model.save(root / "model.keras")
        ids = write_folders(root / "images", images, labels)
        return cls(root / "images", root / "model.keras", model, images, labels, ids)

    @property
    def options(self):
        return {
            "model": self.model_path,
            "data": self.folder,
            "normalize": "unit",
            "precision": "float32",
            "quiet": True,
        }

    @property
    def flags(self):
        return [f"--{name}={value}" for name, value in self.options.items() if name != "quiet"]

    def probabilities(self, images=None):
        return self.model((self.images if images is None else images) / 255).numpy()

    def flip_mean(self):
        return (self.probabilities() + self.probabilities(self.images[:, :, ::-1])) / 2


def snapshot(folder="."):
    """Every file's bytes, by its path."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def tiny_model(*layers, seed=0):
    """On images of 4x4. Without layers, a classifier of two classes."""
    keras.utils.set_random_seed(seed)
    layers = layers or (keras.layers.Flatten(), keras.layers.Dense(2))
    return keras.Sequential([keras.Input((4, 4, 3)), *layers])


def tiny_project():
    """Writes m.keras, map.keras, and class folders in test/, train/ and validation/."""
    tiny_model().save("m.keras")
    tiny_model(keras.layers.Conv2D(2, 1)).save("map.keras")
    for seed, (name, count) in enumerate((("test", 32), ("train", 4), ("validation", 4))):
        write_folders(Path(name), noise(count, 4, 4, 3, seed=seed), np.arange(count) % 2, "ab")


_USUAL = {"model": "m.keras", "data": "test", "normalize": "unit", "quiet": True}
_SCORING = _USUAL | {"precision": "float32", "views": "identity"}
_TRAINING = _USUAL | {"validation_data": "validation", "steps": 1, "views": "identity"}
# Each way to write into a folder: the function, and its options on a `tiny_project`.
COMMANDS = {
    "evaluate": ("evaluate", _SCORING | {"save_outputs": True}),
    "two models": ("evaluate", _SCORING | {"model": "m.keras,m.keras"}),
    "masks": ("predict", _SCORING | {"model": "map.keras", "task": "segmentation"}),
    "analyze": ("analyze", _SCORING | {"views": "flip", "max_views": 2}),
    "robustness": ("robustness", _SCORING | {"corruptions": "brightness(2)"}),
    "label": ("pseudo_label", _SCORING | {"min_confidence": 0}),
    "retrain": ("pseudo_label", _TRAINING | {"train_data": "train", "min_confidence": 0}),
    "study": (
        "study",
        _TRAINING
        | {"data": "train", "test_data": "test", "augmentations": "hflip", "seeds": 1}
        | {"switch_off": False},
    ),
    "pack": ("pack", {"data": "test", "shard_images": 20, "quiet": True}),
    "export": ("export", _SCORING),
    "preview": ("preview", {"data": "test", "image_size": 4, "views": "identity"}),
}


def run_into(folder, name, **changes):
    function, options = COMMANDS[name]
    places = {"export": {"export_dir": folder}, "preview": {"sheet": f"{folder}/preview.png"}}
    place = places.get(name, {"output_dir": folder})
    return getattr(tfpipe, function)(**options | place | changes)


def unpack_version1():
    """The folders that `version1/make.py` wrote with release 0.1.0, beside a `tiny_project`."""
    with tarfile.open(ROOT / "tests/version1/written.tar.xz") as archive:
        archive.extractall(filter="data")
    for path in Path().rglob("*.flags"):  # They name the folder in which they were made.
        status = path.stat()
        path.write_text(path.read_text().replace("/srv/example", os.getcwd()))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


class Confidences(list):
    """Of a table's rows. Equal within float32's rounding, which follows a place in a batch."""

    def __init__(self, rows):
        super().__init__(float(row["confidence"]) for row in rows)

    def __eq__(self, other):
        return len(self) == len(other) and np.allclose(self, other, rtol=0, atol=1e-6)

    def __ne__(self, other):
        return not self == other
