"""A tiny study, whose answers are known."""

import keras
import numpy as np


def linear():
    layers = [keras.layers.Flatten(), keras.layers.Dropout(0.1), keras.layers.Dense(2)]
    return keras.Sequential([keras.Input((4, 4, 1)), *layers])


def sides(count, seed):
    """The class is the bright side, so hflip turns it over and vflip leaves it."""
    labels = np.arange(count) % 2
    images = np.random.default_rng(seed).integers(0, 30, (count, 4, 4, 1), np.uint8)
    images[labels == 0, :, :2] += 220
    images[labels == 1, :, 2:] += 220
    return images, labels


TINY = {
    "model": linear,
    "data": sides(64, 1),
    "validation_data": sides(100, 2),
    "test_data": sides(30, 3),
    "normalize": "unit",
    "steps": 30,
    "batch_size": 16,
    "learning_rate": 0.1,
    "quiet": True,
}


STUDY = TINY | {"augmentations": "hflip, vflip, flip", "switch_steps": (5, 29), "seeds": 2}
