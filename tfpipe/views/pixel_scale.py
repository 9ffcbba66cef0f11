"""Whether an image's values run from 0 to 255, or were normalised already."""

from collections.abc import Iterable

import numpy as np

from tfpipe.errors import InputError
from tfpipe.views.steps import COLOUR, Placed


def is_dark(pixels: np.ndarray) -> bool:
    """Few photos are that dark, and no usual normalisation reaches that far."""
    return bool(pixels.max() <= 16)


def is_normalised(pixels: np.ndarray) -> bool:
    return pixels.dtype.kind == "f" and (is_dark(pixels) or bool(pixels.min() < -32))


def for_screen(pixels: np.ndarray, *, like: np.ndarray) -> np.ndarray:
    """As uint8. If `like` is on another scale, its range is spread over 0 to 255."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = 0.0, 255.0
    if is_normalised(like) or like.max() > 255:
        low, high = float(like.min()), float(like.max())
    spread = np.nan_to_num((pixels - low) * (255 / ((high - low) or 1)))
    return np.asarray(np.rint(spread).clip(0, 255), np.uint8)


def check_colour_steps(steps: Iterable[Placed], pixels: np.ndarray) -> None:
    for placed in steps:
        if placed.step.name in COLOUR and is_normalised(pixels):
            raise InputError(f"{placed.step} needs pixels from 0 to 255, but {extent(pixels)}.")


def extent(pixels: np.ndarray) -> str:
    return f"these run from {pixels.min():.3g} to {pixels.max():.3g}"
