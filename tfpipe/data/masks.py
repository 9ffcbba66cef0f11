"""Predicted masks as files, and their colours."""

import io

import numpy as np
from PIL import Image


def mask_name(id_: str) -> str:
    """The id with `.png` added, kept inside `masks/` even if the id starts with / or has `..`."""
    parts = ["__" if part == ".." else part for part in id_.split("/") if part not in ("", ".")]
    return "/".join(["masks", *parts]) + ".png"


def encode_mask(classes: np.ndarray, count: int) -> bytes:
    """A PNG with a palette, or with 16-bit grey for more than 256 classes."""
    image = Image.fromarray(classes.astype(np.uint8 if count <= 256 else np.uint16))
    if count <= 256:
        image.putpalette(palette().tobytes())
    content = io.BytesIO()
    image.save(content, "PNG")
    return content.getvalue()


def palette() -> np.ndarray:
    """PASCAL VOC's colours, [256, 3]: a class's bits are dealt to the channels in turn."""
    bits = np.arange(256)[:, None] >> np.arange(9) & 1
    return np.asarray([128, 64, 32] @ bits.reshape(256, 3, 3), np.uint8)
