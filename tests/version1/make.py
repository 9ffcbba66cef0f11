"""Writes `written.tar.xz`: one folder of each kind, from release 0.1.0.

Run it in an empty folder, with commit 703298c on PYTHONPATH.
"""

import tarfile
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import tfpipe

assert tfpipe.__version__ == "0.1.0"


def model(name, *layers, seed=0):
    keras.utils.set_random_seed(seed)
    keras.Sequential([keras.Input((4, 4, 3)), *layers]).save(name)


def stop(image):
    if Path("stopped/run.json").exists():
        raise RuntimeError("stopped")
    return image


random = np.random.default_rng(0)
for split, count in (("test", 32), ("train", 4), ("validation", 4)):
    for number in range(count):
        path = Path(split, "ab"[number % 2], f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)).save(path)
for seed, name in enumerate(("m.keras", "n.keras")):
    model(name, keras.layers.Flatten(), keras.layers.Dense(2), seed=seed)
model("map.keras", keras.layers.Conv2D(2, 1))

usual = {"model": "m.keras", "data": "test", "normalize": "unit", "precision": "float32"}
tfpipe.evaluate(**usual, save_outputs=True, cache_dir="cache", seed=3, output_dir="run")
tfpipe.evaluate(**usual | {"model": "m.keras,n.keras"}, save_outputs=True, output_dir="two")
masked = {"model": "map.keras", "data": "train", "task": "segmentation"}
tfpipe.predict(**usual | masked, output_dir="masks")
tfpipe.analyze(run="run", max_views=2, output_dir="analysis")
tfpipe.pack("test", "pack", shard_images=20)
tfpipe.export(**usual, export_dir="exported")
training = {"model": "m.keras", "normalize": "unit", "validation_data": "validation", "steps": 2}
tfpipe.pseudo_label(
    **training, data="pack", limit=3, train_data="train", min_confidence=0, output_dir="labels"
)
tfpipe.study(
    **training, data="train", test_data="test", augmentations="flip", seeds=1, output_dir="study"
)
try:
    tfpipe.evaluate(**usual, views=["identity", stop], output_dir="stopped")
except tfpipe.InputError:
    Path("stopped/run.json").stat()

names = sorted(Path().iterdir())
with tarfile.open("written.tar.xz", "w:xz") as archive:
    for name in names:
        archive.add(name, filter=lambda one: one.replace(uid=0, gid=0, uname="", gname=""))
