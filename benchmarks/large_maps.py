"""Time and peak memory of whole processes that segment 150 classes at 512 pixels."""

import argparse
import os
import tempfile

import keras
import numpy as np
from harness import measure, tfpipe
from PIL import Image

CLASSES, SIDE = 150, 512


def write_project(images):
    """A model that costs little beside its maps, so that the merge is what is measured."""
    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    for name, stride, activation in (("full", 1, "softmax"), ("quarter", 4, None)):
        layers = [
            keras.layers.Conv2D(8, 3, stride, padding="same", activation="relu"),
            keras.layers.Conv2D(CLASSES, 1, activation=activation),
        ]
        keras.Sequential([keras.Input((SIDE, SIDE, 3)), *layers]).save(f"{name}.keras")
    for folder in ("images", "masks"):
        os.mkdir(folder)
    for number in range(images):
        pixels = random.integers(0, CLASSES, (16, 16, 3), np.uint8)
        Image.fromarray(pixels).resize((SIDE, SIDE)).save(f"images/{number}.png")
        mask = Image.fromarray(pixels[..., 0]).resize((SIDE, SIDE), Image.Resampling.NEAREST)
        mask.save(f"masks/{number}.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=12)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_project(arguments.images)
        print("| Map's size | Views | images/s | MB |\n|---|---|---|---|")
        for model, views in (("full", "flip"), ("full", "d4"), ("quarter", "d4")):
            options = {"model": f"{scratch}/{model}.keras", "data": f"{scratch}/images"}
            options |= {"mask_dir": f"{scratch}/masks", "task": "segmentation", "normalize": "unit"}
            found = measure(tfpipe(model, options | {"views": views}))
            print(
                f"| {model} | {views} | {found['rate']:.2f} | {found['megabytes']:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
