"""Masks whose values were blurred by resizing, or by JPEG."""

from collections.abc import Mapping

import numpy as np

from tfpipe.config.mask_values import COLOUR, shown
from tfpipe.data.stored_masks import Mask
from tfpipe.errors import InputError

WHITE = 240  # And above.
_JPEG_BLACK = 16  # JPEG may shift a whole flat block by up to this.
_NEAR = 32  # To a class's value, in any channel.
_MOST_FLAT = 0.25
_MOST_FAR = 0.1
_MOST_SNAPPED = 512  # Listed values.


def white_pixels(mask: Mask, others_have_white: bool) -> np.ndarray | None:
    """None unless it is black and white but for its edges. A flat grey area is a third class."""
    values, present = mask.values, mask.present
    if present[0] < 0:
        return None
    if present[-1] > 255:
        if set(present.tolist()) <= {0, 2**16 - 1}:
            return values > 0
        channels = _channels(values)
        if not mask.is_lossy or np.ptp(channels, axis=-1).max() > _NEAR:
            return None
        return white_pixels(Mask(channels[..., 1], mask.name, is_lossy=True), others_have_white)
    black = _JPEG_BLACK if mask.is_lossy else 0
    greys = present[(present > black) & (present < WHITE)]
    if present[-1] < WHITE and not others_have_white:
        return None
    # One or two greys beside pure black and white were chosen, as a trimap's border is.
    is_white_pure = not ((present >= WHITE) & (present < 255)).any()
    if len(greys) in (1, 2) and is_white_pure and not mask.is_lossy:
        return None
    if len(greys):
        is_grey = (values > black) & (values < WHITE)
        inner = values[1:-1, 1:-1]
        is_flat = is_grey[1:-1, 1:-1].copy()
        for beside in (values[2:, 1:-1], values[:-2, 1:-1], values[1:-1, 2:], values[1:-1, :-2]):
            is_flat &= inner == beside
        if np.count_nonzero(is_flat) > _MOST_FLAT * np.count_nonzero(is_grey):
            return None
    return values > 127


def snapped(mask: Mask, classes: Mapping[int, int | None]) -> Mask:
    """A JPEG with each pixel moved to the nearest of the listed values."""
    listed = np.array(list(classes)[:_MOST_SNAPPED])
    owners, colours = list(classes.values())[:_MOST_SNAPPED], _channels(listed)
    centres = [colours[[own == one for own in owners]].mean(0) for one in dict.fromkeys(owners)]
    for number, centre in enumerate(centres):
        if any(np.abs(centre - other).max() < _NEAR for other in centres[:number]):
            raise InputError(
                f"The mask {mask.name} is a JPEG, whose compression mixes up values as close as "
                "those of --mask_values."
            )
    present = _channels(mask.present)
    nearest, least = np.zeros(len(present), int), np.full(len(present), np.inf)
    for number, colour in enumerate(colours):
        distance = ((present - colour) ** 2).sum(-1)
        nearest[distance < least] = number
        least = np.minimum(least, distance)
    is_far = np.abs(present - colours[nearest]).max(-1) > _NEAR
    places = np.searchsorted(mask.present, mask.values)
    sizes = np.bincount(places.ravel())
    if sizes[is_far].sum() > _MOST_FAR * sizes.sum():
        raise InputError(
            f"The mask {mask.name} is a JPEG with much that is near none of --mask_values, "
            f"such as {shown(mask.present[np.argmax(sizes * is_far)])}."
        )
    return Mask(listed[nearest][places], mask.name)


def _channels(codes: np.ndarray) -> np.ndarray:
    codes = codes[..., None]
    return np.where(codes >= COLOUR, codes >> np.array([16, 8, 0], np.int32) & 255, codes)
