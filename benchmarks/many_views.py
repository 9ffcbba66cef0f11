"""Whole processes with long policies and long views, on 20 images and a model that costs nothing.

python benchmarks/many_views.py [--side=224] [--only=repeat]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import measure, tfpipe
from PIL import Image

ROTATION = "rotate(uniform(-10, 10))"
GATED = f"maybe(0.5, brightness(uniform(0.8, 1.2))) * {ROTATION} * maybe(0.3, noise(0.02))"
GEOMETRY = [ROTATION, "maybe(0.5, hflip)", "zoom(uniform(0.99, 1.01))", "shear(1)", "shift(0.01)"]
COLOUR = ["gamma(uniform(0.9, 1.1))", "contrast(1.01)", "blur(0.5)", "noise(0.01)", "cutout(0.1)"]
MIXED = [step for pair in zip(GEOMETRY, COLOUR, strict=True) for step in pair]
POLICIES = {
    "flip": "flip",
    **{f"repeat: {n:,} rotations": f"repeat({n}, {ROTATION})" for n in (10, 100, 1000)},
    "repeat: 500 with gates and colour, flipped": f"repeat(500, {GATED}) * flip",
    "repeat: 100 of a function on the host": "repeat(100, numpy:flipud)",
    "200 fixed angles": f"rotate({[number / 10 for number in range(-100, 100)]})",
    "1,024 views of other steps each": " * ".join(f"(identity, {step})" for step in MIXED),
    "60 steps: geometry": " * ".join(GEOMETRY * 12),
    "60 steps: colour": " * ".join(COLOUR * 12),
    "60 steps: mixed": " * ".join(MIXED * 6),
}
# Made in a process of its own, as a child's peak memory starts from its parent's.
MODEL = """
import sys, keras
from keras import layers
side = int(sys.argv[1])
head = [layers.GlobalAveragePooling2D(), layers.Dense(2, activation="softmax")]
keras.Sequential([keras.Input((side, side, 3)), *head]).save(sys.argv[2])
"""


def write_images(folder, side):
    pixels = np.random.default_rng(0).integers(0, 256, (20, side, side, 3), np.uint8)
    for number, image in enumerate(pixels):
        path = folder / "ab"[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=32)
    parser.add_argument("--only", default="", help="The rows whose names have this text.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model, data = Path(scratch, "model.keras"), Path(scratch, "images")
        command = [sys.executable, "-c", MODEL, str(arguments.side), model]
        subprocess.run(command, check=True, capture_output=True)
        write_images(data, arguments.side)
        print("| policy | seconds | of them scoring | MB |\n|---|---|---|---|")
        for name in (name for name in POLICIES if arguments.only in name):
            options = {"model": model, "data": data, "normalize": "unit", "views": POLICIES[name]}
            found = measure(tfpipe(name, options))
            print(
                f"| {name} | {found['seconds']:.1f} | {20 / found['rate']:.1f} "
                f"| {found['megabytes']:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
