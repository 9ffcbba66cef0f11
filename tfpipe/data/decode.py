"""Encoded images to uint8 RGB, [height, width, 3]. Alpha is dropped, as in timm and Keras.

Ordinary JPEG and PNG decode in the graph, to the same pixels as in Pillow. The graph's decoder
fails on everything else, which then goes to Pillow.
"""

import functools
import io
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from tfpipe.data.orientation import upright_image
from tfpipe.errors import recorded_warnings

MAX_PIXELS = 170_000_000

_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"mif1", b"msf1")


def decode_in_graph(content: Any, *, ignore_exif: bool) -> Any:
    import tensorflow as tf  # Late, since `compare` uses the rest of this module.

    from tfpipe.data import exif

    upright = True if ignore_exif else ~exif.may_be_turned(content)

    def only_if(condition: tf.Tensor) -> tf.Tensor:
        """The content, or a failure. Unlike an assertion it logs nothing and needs no branch."""
        return tf.reshape(content, tf.ones([1], tf.int32) * tf.cast(condition, tf.int32))[0]

    def jpeg() -> tf.Tensor:
        height, width, channels = tf.unstack(tf.io.extract_jpeg_shape(content, tf.int64))
        ordinary = (height * width <= MAX_PIXELS) & (channels < 4) & upright
        # `decode_image` would take the fast DCT, which differs from Pillow's.
        return tf.io.decode_jpeg(only_if(ordinary), 3, dct_method="INTEGER_ACCURATE")

    def png() -> tf.Tensor:
        header = tf.io.decode_raw(tf.strings.substr(content, 12, 16), tf.int32, little_endian=False)
        tag, width, height, kind = tf.unstack(tf.cast(header, tf.int64), 4)
        is_png = tag == int.from_bytes(b"IHDR")
        ordinary = is_png & (height * width <= MAX_PIXELS) & (kind // 2**24 == 8) & upright
        return tf.io.decode_png(only_if(ordinary), 3)

    return tf.cond(tf.strings.substr(content, 0, 2) == b"\xff\xd8", jpeg, png)


def open_image(content: bytes, *, ignore_exif: bool, side: int | None = None) -> Image.Image:
    """Raises ValueError with the reason why the image cannot be read.

    With `side`, a JPEG may be decoded at down to an eighth of its size, but no smaller than that.
    """
    try:
        image = _opened(content)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if image.format == "PNG":  # `load` skips the checksums, and would decode a zeroed tail.
            _opened(content).verify()
        if side:
            image.draft("RGB", (side, side))
        image.load()
    except Image.DecompressionBombError:
        raise ValueError(f"more than the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        if content[8:12] in _HEIF_BRANDS:
            raise ValueError("HEIC images cannot be read; convert it to JPEG or PNG") from None
        raise ValueError("not an image of a known kind" if content else "empty file") from None
    except Exception as error:  # Pillow's plugins raise many types on a damaged file.
        raise ValueError(f"damaged image: {error}") from None
    return image if ignore_exif else upright_image(image)


def _opened(content: bytes) -> Image.Image:
    with recorded_warnings():
        return Image.open(io.BytesIO(content), formats=_formats())


@functools.cache
def _formats() -> list[str]:
    """Not EPS, which is a program that Pillow would run in Ghostscript."""
    Image.preinit()  # The common ones come first.
    Image.init()
    return [name for name in Image.ID if name != "EPS"]


def decode_with_pillow(content: bytes, *, ignore_exif: bool, side: int | None = None) -> np.ndarray:
    return as_rgb(open_image(content, ignore_exif=ignore_exif, side=side))


def as_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I") or image.mode == "F":
        if not image.mode.startswith("I;16") and (image.mode, image.format) != ("I", "PPM"):
            raise ValueError("signed and 32-bit pixels have no fixed range; pass them as arrays")
        # `convert` would clip 16-bit grey to white. Pillow keeps the high byte of 16-bit colour.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if "transparency" in image.info:
        image = image.copy()
        del image.info["transparency"]
    return np.asarray(image.convert("RGB"))
