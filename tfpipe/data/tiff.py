"""The TIFF files that Pillow cannot read exactly: float, signed, deep colour, and many bands."""

import contextlib
import functools
import io
import logging
from typing import Any

import numpy as np

from tfpipe.data.decode import MAX_PIXELS, Unreadable, check_size, open_image, with_reason
from tfpipe.data.depth import StoredImage
from tfpipe.data.orientation import Turn

MAX_VALUES = 4 * MAX_PIXELS

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_UNSIGNED, _ALPHA = 1, (1, 2)


@functools.cache
def _tifffile() -> Any:
    import tifffile

    logging.getLogger("tifffile").addHandler(logging.NullHandler())  # Faults are listed instead.
    return tifffile


def is_tiff(content: bytes) -> bool:
    return content[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def first_page(content: bytes) -> Any:
    """None for any other kind of file, and for a header so damaged that Pillow is to name it."""
    if not is_tiff(content):
        return None
    try:
        return _tifffile().TiffFile(io.BytesIO(content)).pages.first
    except Exception:
        return None


def is_deep(page: Any) -> bool:
    is_plain = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
    return bool(is_plain and (np.max(page.bitspersample) > 8 or page.sampleformat != _UNSIGNED))


def shape_of(page: Any) -> tuple[int, int, int]:
    """Height, width and bands, also of an array that tifffile or ImageJ wrote as pages."""
    own = page.imagelength, page.imagewidth
    with contextlib.suppress(Exception):  # A damaged description leaves the first page good.
        if page.samplesperpixel == 1 and (page.is_shaped or page.is_imagej):
            count, *rest = page.parent.series[0].shape
            if tuple(rest) == own:  # With its bands last, each page is one row of the image.
                return (
                    (count, *own)
                    if page.is_shaped and own[1] < min(count, own[0])
                    else (*own, count)
                )
    return (*own, page.samplesperpixel)


def _is_one_row(page: Any) -> bool:
    return bool(shape_of(page)[1] != page.imagewidth)


def _is_stack_of_colours(page: Any) -> bool:
    """Three pages that are channels, as ImageJ writes them, and not frames or slices."""
    is_stack = page.samplesperpixel == 1 and shape_of(page)[2] == 3
    return bool(is_stack and page.parent.series[0].axes in ("CYX", "QYX"))


def colours(page: Any) -> int:
    """How many bands there are, without alpha or any extras beside colours."""
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO):
        return 3
    if _is_one_row(page) or _is_stack_of_colours(page):
        return shape_of(page)[2]
    has_alpha = page.samplesperpixel == 2 and any(one in _ALPHA for one in page.extrasamples)
    return 1 if has_alpha else int(page.samplesperpixel)


def read_tiff(page: Any, content: bytes, bands: int | None) -> StoredImage | None:
    """With `bands`, all that it has; else its colours. None for a picture that suits Pillow."""
    is_grey = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
    has_bands = (
        colours(page) > 1 if is_grey else page.photometric == _RGB and page.samplesperpixel > 4
    )
    if not (bands or has_bands or is_deep(page)):
        return None
    with with_reason(content):
        turn, bits = Turn.of(page.tags.valueof("Orientation")), int(np.max(page.bitspersample))
        kind = page.photometric, page.samplesperpixel, page.sampleformat, bits
        if has_bands and page.samplesperpixel == 1:
            values = _values(page, colours(page))
        elif not bands and kind == (_BLACK_IS_ZERO, 1, _UNSIGNED, 16):  # Pillow has its own LZW.
            values, turn = np.atleast_3d(np.asarray(open_image(content, ignore_exif=True))), Turn()
        else:
            values = _values(page, bands)[..., : None if bands else colours(page)]
        is_inverted, hint = page.photometric == _WHITE_IS_ZERO, page.tags.valueof("MaxSampleValue")
    if is_inverted and values.dtype == np.uint8:
        values = 255 - values
    return StoredImage(
        values.astype(values.dtype.newbyteorder("="), copy=False),
        turn,
        white=2**bits - 1 if bits % 8 and page.sampleformat == _UNSIGNED else None,
        # TIFF calls this tag a statistic, but cameras put their sensor's range in it.
        hint=next((w for w in (1023, 4095, 16383) if hint and np.max(hint) == w), None),
        is_inverted=is_inverted,
    )


def _values(page: Any, bands: int | None) -> np.ndarray:
    check_size(page.imagelength, page.imagewidth)
    part = page
    if bands and page.samplesperpixel == 1:  # A stack of pages, as ImageJ and tifffile write.
        series = page.parent.series[0]
        part = series if series.ndim == 3 and bands in series.shape[::2] else page
    if part.size > MAX_VALUES:
        raise Unreadable(f"more than the limit of {MAX_VALUES:,} values in all its bands")
    try:
        values = part.asarray(maxworkers=1)
    except (ValueError, ImportError, NotImplementedError) as error:
        if "imagecodecs" not in str(error):
            raise
        raise Unreadable("this TIFF needs imagecodecs: pip install 'tfpipe[tiff]'") from None
    if values.dtype.kind not in "uif" or not values.size:
        raise Unreadable(f"its {values.dtype.name} values are not pixels")
    if part is page:
        planes, _, height, width, samples = page.shaped
        values = np.moveaxis(values.reshape(page.shaped)[:, 0], 0, -1)
        return values.reshape(height, width, planes * samples)
    return np.asarray(values if values.shape[-1] == bands else np.moveaxis(values, 0, -1))
