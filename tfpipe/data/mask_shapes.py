"""Refuses masks that lie sideways to their images, by the headers of a fixed sample."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from tfpipe.data.image_sizes import other_exif_setting, size_of
from tfpipe.data.source import Source
from tfpipe.data.stored_masks import StoredMasks
from tfpipe.errors import InputError

_SAMPLE, _AT_ONCE = 32, 4
_Size = tuple[int, ...]  # Height and width.


class _Pair(NamedTuple):
    name: str
    image: _Size
    mask: _Size
    # With the other setting of --ignore_exif, which turns masks too.
    other_image: _Size
    other_mask: _Size

    @property
    def is_sideways(self) -> bool:
        is_across = (self.image[0] - self.image[1]) * (self.mask[0] - self.mask[1]) < 0
        return is_across and not _are_alike(self.image, self.mask)

    @property
    def is_mended_by_flag(self) -> bool:
        return self.image != self.other_image and _are_alike(self.other_image, self.other_mask)


def check_none_is_sideways(source: Source, masks: StoredMasks | np.ndarray) -> None:
    pairs = list(_sample(source, masks))
    sideways = [pair for pair in pairs if pair.is_sideways]
    if not sideways or _are_stretched(pairs, sideways):
        return
    pair = max(sideways, key=lambda one: one.is_mended_by_flag)
    remedy = "Turn the mask to match the image, or if it was stretched, give it the image's shape."
    if pair.is_mended_by_flag:
        advice, drawn_on = other_exif_setting(source)
        remedy = (
            f"The image has an EXIF orientation. {advice} if the masks were drawn on "
            f"the {drawn_on} pixels. If they were stretched, give them their images' shapes."
        )
    raise InputError(
        f"The mask of {pair.name} lies sideways: it is {pair.mask[1]} wide and {pair.mask[0]} "
        f"high, and the image is {pair.image[1]} wide and {pair.image[0]} high. {remedy}"
    )


def _are_stretched(pairs: list[_Pair], sideways: list[_Pair]) -> bool:
    """Whether the masks have one size, and no turn explains it."""
    if len({pair.mask for pair in pairs}) > 1:
        return False
    size = pairs[0].mask
    if any(not (_are_alike(p.image, size) or _are_alike(p.image, size[::-1])) for p in pairs):
        return True
    # A camera stores all its photos in one shape, so their masks have one size too.
    is_by_exif = all(pair.is_mended_by_flag for pair in sideways)
    return len(sideways) < len(pairs) and not is_by_exif


def _are_alike(one: _Size, other: _Size) -> bool:
    """Whether they have one shape, but for a pixel's rounding in the smaller."""
    return abs(one[0] * other[1] - one[1] * other[0]) <= max(*one, *other)


def _sample(source: Source, masks: StoredMasks | np.ndarray) -> Iterator[_Pair]:
    settings = source.ignore_exif, not source.ignore_exif

    def sizes(content: bytes | np.ndarray) -> list[_Size]:
        if isinstance(content, bytes):
            return [size_of(content, ignore_exif=setting) for setting in settings]
        return [content.shape[:2]] * 2

    def mask_sizes(index: int) -> list[_Size] | None:
        with contextlib.suppress(ValueError, InputError):  # Reported when it is scored.
            return sizes(masks[index] if isinstance(masks, np.ndarray) else masks.content(index))
        return None  # Also for run lengths, which take their image's size.

    near = np.flatnonzero(source.is_near(np.arange(len(source))))
    picks = np.sort(np.random.default_rng(0).choice(near, min(len(near), _SAMPLE), replace=False))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        found = zip(picks.tolist(), pool.map(mask_sizes, picks.tolist()), strict=True)
        of_masks = {index: own for index, own in found if own}
    for one in source.contents(np.array(list(of_masks), np.int32)) if of_masks else ():
        with contextlib.suppress(ValueError):  # The feed reports an unreadable image.
            (image, other_image), (mask, other_mask) = sizes(one.image), of_masks[one.index]
            yield _Pair(source.name_of(one.index), image, mask, other_image, other_mask)
