"""What a fixed sample of a data set's files holds. No batch, shard or limit changes the sample."""

import contextlib
import dataclasses

import numpy as np

from tfpipe.data.pixels import layout_of, read_for_no_model
from tfpipe.data.source import Source

_GLANCED_AT, _DECODED = 8, 32


@dataclasses.dataclass(frozen=True)
class Survey:
    bands: int = 3
    has_deep: bool = False
    has_8_bits: bool = False
    tells_white: bool = True  # Most of its deep images declare or show their depth.
    fills_16_bits: bool = False  # Most of those that declare none.


# A sweep prepares many models for the same files.
_KNOWN: dict[tuple[str, bytes], Survey] = {}


def survey(source: Source | None) -> Survey:
    if source is None or source.is_stream or not source.is_encoded or not len(source):
        return Survey()
    key = source.root, source.stamps[_spread(np.arange(len(source)), _DECODED)].tobytes()
    if key not in _KNOWN:
        _KNOWN[key] = _surveyed(source)
    return _KNOWN[key]


def _spread(indices: np.ndarray, count: int) -> np.ndarray:
    return np.unique(indices[np.linspace(0, len(indices) - 1, count).astype(int)])


def _surveyed(source: Source) -> Survey:
    """Only a data set that shows a deep image at a glance pays for more."""
    every, layouts = np.arange(len(source)), []
    glance = every[:_GLANCED_AT] if source.is_sequential else _spread(every, _GLANCED_AT)
    for content in source.contents(glance):
        with contextlib.suppress(ValueError):
            layouts.append(layout_of(content.image))
    bands = max((count for _, count in layouts), default=3)
    if not any(is_deep for is_deep, _ in layouts):
        return Survey(bands, has_8_bits=True)
    has_8_bits, tell, fill = False, [], []
    for content in source.contents(_spread(every, _DECODED)):
        with contextlib.suppress(ValueError):
            is_deep, _ = layout_of(content.image)
            has_8_bits |= not is_deep
            if is_deep:
                image = read_for_no_model(content.image, ignore_exif=True)
                if image.values.any():
                    tell.append(bool(image.white_at(None)))
                    fill += [] if image.white or image.hint else [image.fills_16_bits]
    return Survey(bands, True, has_8_bits, _mostly(tell), _mostly(fill))


def _mostly(truths: list[bool]) -> bool:
    return 0 < len(truths) <= 2 * sum(truths)
