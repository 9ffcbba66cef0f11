"""Segmentation masks: one class index a pixel, as grey values or palette indices."""

import io

import numpy as np
from PIL import Image

from tfpipe import files
from tfpipe.data.decode import open_image
from tfpipe.data.labels import only_column
from tfpipe.data.source import Source
from tfpipe.errors import InputError


def mask_path(source: Source, index: int) -> str:
    column = only_column(source)
    return files.join(source.root, column.values[column.codes[index]].replace("\\", "/"))


def read_mask(path: str, *, ignore_exif: bool) -> np.ndarray:
    try:
        image = open_image(files.read(path), ignore_exif=ignore_exif)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the mask {path}: {reason}.") from error
    if image.format in ("JPEG", "MPO"):
        raise InputError(f"The mask {path} is a JPEG, whose compression changes class numbers.")
    mask = np.asarray(image)
    if mask.ndim == 3:
        colour = mask[..., : 3 if mask.shape[-1] > 2 else 1]
        if (colour != colour[..., :1]).any():
            raise InputError(
                f"The mask {path} is in colour. Save it with a palette, or as indices."
            )
        mask = mask[..., 0]
    if mask.dtype.kind == "f" and (mask != mask.round()).any():
        raise InputError(f"The mask {path} has fractions, not class numbers.")
    return mask.astype(np.int32)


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
