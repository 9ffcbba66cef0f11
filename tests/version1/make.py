"""Writes `written.tar.xz`: one folder of each kind, from release 0.1.0.

Run it in an empty folder, with commit 703298c on PYTHONPATH.
"""

import contextlib
import os
import subprocess
from pathlib import Path
from unittest import mock

import keras
import numpy as np
from PIL import Image

import tfpipe

assert tfpipe.__version__ == "0.1.0"


def model(name, *layers, seed=0):
    keras.utils.set_random_seed(seed)
    keras.Sequential([keras.Input((4, 4, 3)), *layers]).save(name)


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
with (
    mock.patch("tfpipe.engine.run.publish", side_effect=KeyboardInterrupt),
    contextlib.suppress(KeyboardInterrupt),
):
    tfpipe.evaluate(**usual, output_dir="stopped")

subprocess.run(
    ["tar", "--owner=0", "--group=0", "-cJf", "written.tar.xz", *os.listdir()], check=True
)
