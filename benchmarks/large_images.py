"""Peak memory and time on phone photos and on very thin images, beside Pillow.

python benchmarks/large_images.py PHOTOS [--count 60] [--side 224] [--rounds 3]

PHOTOS is a folder with a JPEG somewhere under it, which is enlarged to 24 megapixels.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import numpy as np
from PIL import ExifTags, Image, ImageOps


def make(folder, photos, side):
    """In a process of its own, since a child's peak memory starts from its parent's."""
    import keras

    layers = keras.layers
    head = [layers.Conv2D(8, 3, 2), layers.GlobalAveragePooling2D(), layers.Dense(2, "softmax")]
    keras.Sequential([keras.Input((int(side), int(side), 3)), *head]).save(f"{folder}/m.keras")
    photo = Image.open(min(Path(photos).rglob("*.[jJ][pP]*[gG]"))).convert("RGB")
    grain = np.random.default_rng(0).integers(0, 12, (4000, 6000, 3), np.uint8)
    photo = Image.fromarray(np.minimum(photo.resize((6000, 4000)), 243) + grain)
    for orientation in (1, 6):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        photo.save(f"{folder}/{orientation}.jpg", quality=92, exif=exif)


def pillow(folder, side):
    """What --resize=crop does, on every core, with no model."""

    def prepare(path):
        image = ImageOps.exif_transpose(Image.open(path))
        return np.asarray(ImageOps.fit(image, (int(side), int(side)), Image.Resampling.BICUBIC))

    began = time.perf_counter()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        count = sum(1 for _ in pool.map(prepare, Path(folder).iterdir()))
    print(json.dumps({"rate": count / (time.perf_counter() - began)}))


def linked(photo, count):
    (folder := Path(f"{photo}-{count}")).mkdir()
    for number in range(count):
        os.link(photo, folder / f"{number}.jpg")
    return str(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    for name, default in (("count", 60), ("side", 224), ("rounds", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    count, side, this = given.count, str(given.side), [sys.executable, os.path.abspath(__file__)]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*this, "make", folder, given.photos, side], check=True)

        def predict(name, data, resize="crop"):
            options = {"model": f"{folder}/m.keras", "normalize": "unit", "views": "identity"}
            options |= {"data": data, "resize": resize, "max_unreadable": 2}
            return harness.tfpipe(name, options, "predict")

        turned = linked(f"{folder}/6.jpg", count)
        photos = [
            predict("tfpipe", turned),
            harness.Contender("Pillow, with no model", [*this, "pillow", turned, side]),
            predict("tfpipe, upright photos", linked(f"{folder}/1.jpg", count)),
        ]
        harness.compare(f"{count} photos of 24 megapixels, turned by EXIF", photos, given.rounds)
        many = predict("tfpipe", linked(f"{folder}/6.jpg", 10 * count))
        harness.compare("Ten times as many", [many], 1)

        (thin := Path(folder, "thin")).mkdir()
        for size in ((65_535, 1), (1, 65_535), (10**6, 1), (1, 10**6)):
            Image.new("L", size, 90).save(thin / f"{size[0]}x{size[1]}.png")
        both = [predict(resize, thin, resize) for resize in ("stretch", "crop")]
        harness.compare("Sides of 65,535 pixels, and of 1,000,000, which are refused", both, 1)


if __name__ == "__main__":
    step = {"make": make, "pillow": pillow}.get(sys.argv[1] if sys.argv[1:] else "")
    step(*sys.argv[2:]) if step else main()
