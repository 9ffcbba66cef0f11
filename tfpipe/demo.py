"""The demo: handwritten digits blended into patches of photos, and a small model for them.

The blend is MNIST-M's (Ganin et al. 2016), and scikit-learn ships the images. The digits are from
the UCI repository (Alpaydin and Kaynak 1998, CC BY 4.0), and the two photos from Flickr
(danielbuechele and vultilion, CC BY 2.0). Images and model are made once, in the user's cache
folder. The parts for training, for choosing views and for the test share no digit and no pixel.
"""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

ADDRESS = "demo://digits"
# The column that names each handwritten digit: its copies are not independent images.
UNIT_COLUMN = "digit"
_SIDE = 24
_STRIPE = 32


@dataclass(frozen=True)
class Part:
    digits: range
    stripes: tuple[int, ...]  # Which of every four upright stripes of the photos are its own.
    copies: int  # How many patches each digit is blended into.


TRAINING = Part(range(600), (0, 1), copies=60)
VALIDATION = Part(range(600, 900), (2,), copies=16)
TEST = Part(range(900, 1797), (3,), copies=8)


def table() -> str:
    return os.path.join(_made_once("test", lambda folder: write(TEST, folder)), "labels.csv")


def model() -> str:
    return _made_once("digits.keras", train)


def _made_once(name: str, make: Callable[[Path], None]) -> str:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfpipe", "demo-2")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / name).exists():
            draft = folder / f"draft-{name}"
            shutil.rmtree(draft, ignore_errors=True)
            make(draft)
            draft.rename(folder / name)
    return str(folder / name)


def blend(part: Part) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The part's images, their labels, and the digit that each shows."""
    from sklearn.datasets import load_digits, load_sample_images

    digits, photos = load_digits(), np.array(load_sample_images().images, np.int16)
    small = (Image.fromarray((image * 255 / 16).astype(np.uint8)) for image in digits.images)
    ink = np.array([image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC) for image in small])
    patches = np.lib.stride_tricks.sliding_window_view(photos, (_SIDE, _SIDE, 3), (1, 2, 3))
    stripe, offset = np.divmod(np.arange(patches.shape[2]), _STRIPE)
    lefts = np.flatnonzero(np.isin(stripe % 4, part.stripes) & (offset + _SIDE <= _STRIPE))
    random = np.random.default_rng(part.digits.start)
    shown = np.concatenate([random.permutation(part.digits) for _ in range(part.copies)])
    photo, top, left = (random.choice(among, len(shown)) for among in (*patches.shape[:2], lefts))
    pixels = abs(patches[photo, top, left, 0] - ink[shown, ..., None])
    return pixels.astype(np.uint8), digits.target[shown], shown


def write(part: Part, folder: Path) -> None:
    rows = [f"path,label,{UNIT_COLUMN}\n"]
    for index, (pixels, label, digit) in enumerate(zip(*blend(part), strict=True)):
        name = f"{label}/{digit}-{index // len(part.digits)}.png"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name)
        rows.append(f"{name},{label},{digit}\n")
    (folder / "labels.csv").write_text("".join(rows))


def train(path: Path, seed: int = 0) -> None:
    import keras
    from keras import layers

    print("Training the demo's model, once.", file=sys.stderr)
    # Each layer has its own seed, as a global one would change the caller's random numbers.
    seeds = iter(np.random.default_rng(seed).integers(2**30, size=6).tolist())
    network = keras.Sequential([keras.Input((_SIDE, _SIDE, 3))])
    for filters in (32, 32, 64):
        start = keras.initializers.GlorotUniform(next(seeds))
        network.add(layers.Conv2D(filters, 3, 2, "same", use_bias=False, kernel_initializer=start))
        network.add(layers.BatchNormalization(momentum=0.9))
        network.add(layers.ReLU())
    network.add(layers.Flatten())
    start = keras.initializers.GlorotUniform(next(seeds))
    network.add(layers.Dense(10, activation="softmax", kernel_initializer=start))

    pixels, labels, _ = blend(TRAINING)
    shift = layers.RandomTranslation(0.08, 0.08, "nearest", seed=next(seeds))
    rotate = layers.RandomRotation(0.03, "nearest", seed=next(seeds))
    augmented = keras.Sequential([layers.Rescaling(1 / 255), shift, rotate, network])
    rate = keras.optimizers.schedules.CosineDecay(3e-3, len(labels) // 32)
    augmented.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    augmented.fit(pixels, labels, batch_size=32, shuffle=False, verbose=0)
    network.save(path)
