"""Any image file's values, read on the host. Alpha is dropped, as in timm and Keras.

`bands` is for a model that takes neither grey nor RGB: it gets that many, alpha included.
"""

import dataclasses
import re

import numpy as np
from PIL import Image

from tfpipe.data import tiff
from tfpipe.data.decode import Unreadable, check_size, open_header, open_image, with_reason
from tfpipe.data.depth import StoredImage, white_of_png
from tfpipe.data.orientation import UPRIGHT, turn_of
from tfpipe.lazy import tf

_NETPBM = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)++(\d{1,9})" * 3 + rb"\s")


def bands_for(channels: int) -> int | None:
    return None if channels in (1, 3) else channels


def read_image(
    content: bytes, bands: int | None = None, *, ignore_exif: bool, side: int | None = None
) -> StoredImage:
    """Raises ValueError with the reason why it cannot be read. `side` is as in `open_image`."""
    page, found = tiff.first_page(content), None
    if page is not None:
        found = tiff.read_tiff(page, content, bands)
    elif header := _deep_netpbm(content):
        found = _read_netpbm(header, content)
    elif _is_deep_png(content):
        found = _read_png(content, bands, ignore_exif)
    if found:
        return checked(found, bands)
    image = open_image(content, ignore_exif=True, side=side)
    return from_pillow(image, bands, ignore_exif=ignore_exif)


def read_for_no_model(content: bytes, *, ignore_exif: bool, side: int | None = None) -> StoredImage:
    """Its colours, or else as many bands as it has."""
    page = tiff.first_page(content)
    bands = None if page is None else bands_for(tiff.colours(page))
    return read_image(content, bands, ignore_exif=ignore_exif, side=side)


def layout_of(content: bytes) -> tuple[bool, int]:
    """Whether it is deep, and its number of bands, by its header. Any picture has RGB's."""
    if content.startswith(b"\xff\xd8"):
        return False, 3
    if content.startswith(b"\x89PNG"):  # Without Pillow, whose plugins take long to load.
        has_alpha = content[25:26] in (b"\4", b"\6") or b"tRNS" in _before_pixels(content)
        return _is_deep_png(content), 3 + has_alpha
    if (page := tiff.first_page(content)) is not None:
        return tiff.is_deep(page), tiff.shape_of(page)[2]
    image = open_header(content)
    return bool(_deep_netpbm(content)) or image.mode[0] in "IF", 3 + image.has_transparency_data


def from_pillow(image: Image.Image, bands: int | None, *, ignore_exif: bool) -> StoredImage:
    turn = UPRIGHT if ignore_exif else turn_of(image)
    if image.mode[0] in "IF":
        values = np.asarray(image)[..., None]
        return checked(StoredImage(values.astype(values.dtype.newbyteorder("=")), turn), bands)
    # An opaque picture is often saved without its alpha. A JPEG never had one.
    if bands == 4 and image.mode != "CMYK" and image.format not in ("JPEG", "MPO", "TIFF"):
        image = image.convert("RGBA")
    elif not bands and image.has_transparency_data:
        values = _without_alpha(np.asarray(image.convert("RGBA")))
        return StoredImage(values, turn)
    elif not bands and image.mode != "RGB":
        image = image.convert("RGB")
    return checked(StoredImage(np.atleast_3d(np.asarray(image)), turn), bands)


def checked(image: StoredImage, bands: int | None) -> StoredImage:
    if (own := image.values.shape[-1]) not in ((bands,) if bands else (1, 3)):
        raise Unreadable(f"it has {own} band(s), but the model takes {bands or 'grey or RGB'}")
    if image.values.dtype.kind == "f" and not np.isfinite(image.values).all():
        raise Unreadable("it has values that are NaN or infinite")
    return image


def picture(content: bytes, *, ignore_exif: bool, side: int | None) -> np.ndarray:
    """As uint8 grey or RGB, for people. Values of an unknown depth span black to white."""
    if _is_deep_png(content):  # `compare` has no TensorFlow to read its colours exactly.
        image = from_pillow(open_image(content, ignore_exif=True), None, ignore_exif=ignore_exif)
        image = dataclasses.replace(image, values=image.values.astype(np.uint16))
    else:
        image = read_for_no_model(content, ignore_exif=ignore_exif, side=side)
    values = image.values[..., : 3 if image.values.shape[-1] >= 3 else 1]
    if image.is_deep:
        step = max(1, min(values.shape[:2]) // (2 * side)) if side else 1
        values = values[::step, ::step].astype(np.float32)
        white = image.white_at(None)
        low, high = (0, white) if white else (min(values.min(), 0), values.max())
        share = ((values - low) / ((high - low) or 1)).clip(0, 1)
        values = np.rint(255 * (1 - share if image.is_inverted else share)).astype(np.uint8)
    return np.ascontiguousarray(image.turn.apply(values))


def is_only_in_alpha(values: np.ndarray) -> bool:
    colours, alpha = values[..., :-1], values[..., -1]
    return bool(alpha.min() < alpha.max() and (colours == colours[0, 0]).all())


def _without_alpha(values: np.ndarray) -> np.ndarray:
    if is_only_in_alpha(values):
        raise Unreadable(
            "its drawing is only in the alpha channel, which the model does not take; "
            "save it on the background that the model was trained with"
        )
    return values[..., :-1]


def _is_deep_png(content: bytes) -> bool:
    return content[12:16] == b"IHDR" and content[24:25] == b"\x10"


def _before_pixels(png: bytes) -> bytes:
    return png[: png.find(b"IDAT")]


def _read_png(content: bytes, bands: int | None, ignore_exif: bool) -> StoredImage:
    image = open_image(content, ignore_exif=True)
    values = np.asarray(image)[..., None] if image.mode == "I;16" else _deep_colours(content, bands)
    if not bands and values.shape[-1] in (2, 4):
        values = _without_alpha(values)
    chunk = re.search(rb"\0\0\0[\1-\4]sBIT([\1-\x10])", _before_pixels(content))
    white = white_of_png(values, chunk[1][0]) if chunk else None
    return StoredImage(values, UPRIGHT if ignore_exif else turn_of(image), white)


def _deep_colours(content: bytes, bands: int | None) -> np.ndarray:
    """Pillow keeps only their high byte."""
    try:
        with tf.device("/CPU:0"):
            return np.asarray(tf.io.decode_png(content, 4 if bands == 4 else 0, tf.uint16))
    except tf.errors.OpError:
        raise Unreadable("damaged image") from None


def _deep_netpbm(content: bytes) -> re.Match[bytes] | None:
    header = _NETPBM.match(content)
    return header if header and 255 < int(header[4]) < 2**16 else None


def _read_netpbm(header: re.Match[bytes], content: bytes) -> StoredImage:
    """Pillow rescales these in a Python loop, and colours to 8 bits."""
    kind, width, height, white = map(int, header.groups())
    shape, body = (height, width, 3 if kind in (3, 6) else 1), content[header.end() :]
    with with_reason(content):
        check_size(height, width)
        values = np.frombuffer(body, ">u2", len(body) // 2) if kind > 3 else np.array(body.split())
        values = values[: np.prod(shape)].astype(np.uint16).reshape(shape)
        if values.max() > white:
            raise ValueError(f"it has values above its maxval, {white}")
    # Most libraries write 65535 for any 16-bit array.
    return StoredImage(values, white=white if white < 65535 else None)
