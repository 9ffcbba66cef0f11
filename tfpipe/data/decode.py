"""The graph's decoder and Pillow's, and the limits on an image's size.

Ordinary JPEG and PNG decode in the graph, to the same uint8 RGB as in Pillow. The graph's decoder
fails on everything else, which then goes to `pixels.py`.
"""

import contextlib
import functools
import io
from collections.abc import Iterator
from typing import Any

from PIL import Image, UnidentifiedImageError

from tfpipe.data.orientation import upright_image
from tfpipe.errors import recorded_warnings

MAX_PIXELS = 170_000_000
MAX_IMAGE_SIDE = 65_535  # As in JPEG. Resizing costs a side times the model's, however thin.

_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"mif1", b"msf1")


def decode_in_graph(content: Any, *, ignore_exif: bool, takes_flat: bool = True) -> Any:
    """Without `takes_flat`, it also fails on a PNG whose drawing may be only in its alpha."""
    import tensorflow as tf  # Late, since `compare` uses the rest of this module.

    from tfpipe.data import exif

    upright = True if ignore_exif else ~exif.may_be_turned(content)

    def only_if(condition: tf.Tensor) -> tf.Tensor:
        """The content, or a failure. Unlike an assertion it logs nothing and needs no branch."""
        return tf.reshape(content, tf.ones([1], tf.int32) * tf.cast(condition, tf.int32))[0]

    def unless_flat(image: tf.Tensor) -> tf.Tensor:
        varies = tf.cast(tf.reduce_any(image[::3, ::3] != image[0, 0]), tf.int32)
        return tf.ensure_shape(tf.reshape(image, tf.shape(image) * varies), image.shape)

    def jpeg() -> tf.Tensor:
        height, width, channels = tf.unstack(tf.io.extract_jpeg_shape(content, tf.int64))
        ordinary = (height * width <= MAX_PIXELS) & (channels < 4) & upright
        # `decode_image` would take the fast DCT, which differs from Pillow's.
        return tf.io.decode_jpeg(only_if(ordinary), 3, dct_method="INTEGER_ACCURATE")

    def png() -> tf.Tensor:
        header = tf.io.decode_raw(tf.strings.substr(content, 12, 16), tf.int32, little_endian=False)
        tag, width, height, kind = tf.unstack(tf.cast(header, tf.int64), 4)
        is_png = tag == int.from_bytes(b"IHDR")
        fits = (height * width <= MAX_PIXELS) & (tf.maximum(height, width) <= MAX_IMAGE_SIDE)
        ordinary = is_png & fits & (kind // 2**24 == 8) & upright
        image = tf.io.decode_png(only_if(ordinary), 3)
        if takes_flat:
            return image
        has_palette_or_alpha = kind >= 8 * 2**24 + 3 * 2**16
        return tf.cond(has_palette_or_alpha, lambda: unless_flat(image), lambda: image)

    return tf.cond(tf.strings.substr(content, 0, 2) == b"\xff\xd8", jpeg, png)


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(height, width) > MAX_IMAGE_SIDE:
        raise Unreadable(f"a side is longer than the limit of {MAX_IMAGE_SIDE:,} pixels")


class Unreadable(ValueError):
    """Its text is the reason why an image is not scored."""


@contextlib.contextmanager
def with_reason(content: bytes) -> Iterator[None]:
    """Turns a decoder's failure on `content` into `Unreadable`."""
    try:
        yield
    except Unreadable:
        raise
    except Image.DecompressionBombError:
        raise Unreadable(f"more than the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        if content[8:12] in _HEIF_BRANDS:
            raise Unreadable("HEIC images cannot be read; convert it to JPEG or PNG") from None
        raise Unreadable("not an image of a known kind" if content else "empty file") from None
    except Exception as error:  # Decoders raise many types on a damaged file.
        raise Unreadable(f"damaged image: {error}") from None


def open_header(content: bytes) -> Image.Image:
    """An image that is within the limits, and not yet decoded."""
    with with_reason(content):
        image = _opened(content)
        check_size(image.height, image.width)
        return image


def open_image(content: bytes, *, ignore_exif: bool, side: int | None = None) -> Image.Image:
    """Raises ValueError with the reason why the image cannot be read.

    With `side`, a JPEG may be decoded at down to an eighth of its size, but no smaller than that.
    """
    image = open_header(content)
    with with_reason(content):
        if image.format == "PNG":  # `load` skips the checksums, and would decode a zeroed tail.
            _opened(content).verify()
        if side:
            image.draft("RGB", (side, side))
        image.load()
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
