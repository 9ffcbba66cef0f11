"""EXIF orientation, for Pillow. `exif.py` has it in TensorFlow operations."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from tfpipe.errors import recorded_warnings

ORIENTATION_TAG = ExifTags.Base.Orientation.value
# The orientations that are undone by a transpose, and then by reversing the rows and the columns.
TRANSPOSED, ROWS_REVERSED, COLUMNS_REVERSED = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)


class Turn(NamedTuple):
    """What makes stored pixels upright, in this order."""

    transposes: bool = False
    reverses_rows: bool = False
    reverses_columns: bool = False

    @classmethod
    def of(cls, orientation: Any) -> "Turn":
        return cls(*(orientation in one for one in (TRANSPOSED, ROWS_REVERSED, COLUMNS_REVERSED)))

    def apply(self, pixels: Any, library: Any = np) -> Any:
        """`library` is `tf` for a tensor."""
        pixels = library.transpose(pixels, [1, 0, 2]) if self.transposes else pixels
        pixels = pixels[::-1] if self.reverses_rows else pixels
        return pixels[:, ::-1] if self.reverses_columns else pixels


UPRIGHT = Turn()


def turn_of(image: Image.Image) -> Turn:
    try:
        with recorded_warnings():
            return Turn.of(image.getexif().get(ORIENTATION_TAG))
    except Exception:  # Damaged metadata leaves the pixels good.
        return UPRIGHT


def upright_image(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also rewrites the other tags, and fails on a camera's odd ones."""
    turned, ways = image, Image.Transpose
    steps = ways.TRANSPOSE, ways.FLIP_TOP_BOTTOM, ways.FLIP_LEFT_RIGHT
    for step in itertools.compress(steps, turn_of(image)):
        turned = turned.transpose(step)
    turned.format = image.format
    return turned
