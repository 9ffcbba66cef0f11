"""Thumbnails of images, with their masks or points."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tfpipe.data import masks
from tfpipe.data.pixels import picture
from tfpipe.data.source import Source
from tfpipe.report.page import THUMBNAIL_SIDE, as_image, thumbnail
from tfpipe.tasks.figures import Marks
from tfpipe.views.pixel_scale import for_screen

# Huge files or a slow store cost a report some pictures, and never more time than this.
_SECONDS_FOR_THUMBNAILS = 0.7


def read_pictures(
    source: Source, indices: Sequence[Any], side: int | None = THUMBNAIL_SIDE
) -> dict[int, np.ndarray]:
    """The pixels of those that can still be read in time, at no less than `side`."""
    deadline = time.monotonic() + _SECONDS_FOR_THUMBNAILS
    found = {}
    for content in source.contents(np.array(list(dict.fromkeys(indices)), np.int32)):
        with contextlib.suppress(ValueError):  # The file has changed since it was scored.
            found[content.index] = (
                picture(content.image, ignore_exif=source.ignore_exif, side=side)
                if source.is_encoded
                else content.image
            )
        if found and time.monotonic() > deadline:
            break
    return found


def photo(pixels: np.ndarray) -> str:
    return thumbnail(for_screen(pixels, like=pixels))


def overlay(pixels: np.ndarray, classes: np.ndarray) -> str:
    """The classes, at any size, in the colours of the saved masks over the image."""
    image = Image.fromarray(for_screen(pixels, like=pixels)[..., 0]).convert("RGB")
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    codes = Image.fromarray(classes.astype(np.uint8)).resize(image.size, Image.Resampling.NEAREST)
    colours = Image.fromarray(masks.palette()[np.asarray(codes)])
    return thumbnail(np.asarray(Image.blend(image, colours, 0.75)))


def marked(pixels: np.ndarray, marks: Marks, side: int) -> np.ndarray:
    """RGB with a longer side of `side`: a green ring for a label, and a pink dot for an answer."""
    image = as_image(for_screen(pixels, like=pixels))
    size = np.maximum(np.array(image.size) * side // max(image.size), 1)
    # Pillow draws no smooth edges, so the picture is drawn large.
    large = image.convert("RGB").resize((4 * size).tolist())
    pen, radius = ImageDraw.Draw(large), 12 if len(marks.answers) <= 20 else 7
    answers = (marks.answers.clip(-1, 2) * large.size).tolist()
    labels = [] if marks.labels is None else (marks.labels.clip(-1, 2) * large.size).tolist()
    for label, answer in zip(labels, answers, strict=False):
        pen.line([*label, *answer], "white", 4)
        pen.circle(label, radius + 7, None, "black", 11)
        pen.circle(label, radius + 5, None, "lime", 7)
    for answer in answers:
        pen.circle(answer, radius - 1, "magenta", "white", 3)
    return np.asarray(large.reduce(4))
