"""From a mask's stored values to classes.

What one mask cannot tell is settled by a fixed sample of the whole data set, so every batch, shard
and resume reads alike. A later mask that does not fit that sample stops the run.
"""

import dataclasses
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tfpipe.config import mask_values
from tfpipe.config.mask_values import COLOUR, MaskValues
from tfpipe.config.tasks import SegmentationOptions
from tfpipe.data import mask_advice, mask_greys, run_lengths
from tfpipe.data.stored_masks import Mask, StoredMasks, decode_mask
from tfpipe.errors import InputError

VOID = -1
_UNKNOWN = -2
_SAMPLE, _LARGEST_SAMPLE = 24, 240
_AT_ONCE = 4
_SAMPLE_PIXELS = 2**24  # Large masks make a smaller sample.
_SHREDDED = 3  # Times the edges that runs have when they are read the other way.


class MaskReader:
    def __init__(self, options: SegmentationOptions, outputs: int, names: list[str] | None) -> None:
        self._options, self._outputs, self._names = options, outputs, names
        given = options.mask_values
        self.listed = mask_values.read(given, outputs, names) if given else None
        plain = {value: value for value in range(outputs)}
        self._classes = dict(self.listed.classes() if self.listed else plain)
        if options.void_label is not None:
            self._classes[options.void_label] = None
        elif outputs > 2:
            self._classes.setdefault(255, None)
        self._may_be_black_and_white = outputs == 2 and not given and 255 not in self._classes
        # What the sample shows.
        self._seen = np.empty(0, np.int32)
        self._is_by_colour = bool(self.listed and self.listed.has_colours)
        self._palette: np.ndarray | None = None
        self._has_white = self._has_soft_edges = False
        self.may_be_transposed = False  # Run lengths on square images do not show their order.

    def values_in_use(self) -> MaskValues:
        """What `--mask_values` would be to read the masks as they are now read."""
        if self._may_be_black_and_white:
            return MaskValues(("0-127", "128-255") if self._has_soft_edges else ("0", "1+255"))
        return self.listed or MaskValues(tuple(map(str, range(self._outputs))))

    def load(self, stored: StoredMasks, index: int) -> Mask | None:
        content, name = stored.content(index), stored.name_of(index)
        if not run_lengths.is_runs(content):
            ignore_exif = stored.source.ignore_exif
            return decode_mask(content, name, ignore_exif=ignore_exif) if content else None
        try:
            values = run_lengths.decode(
                content,
                ignore_exif=stored.source.ignore_exif,
                by_rows=self._options.rle_order == "rows",
                outputs=self._outputs,
                names=self._names,
            )
        except ValueError as error:
            raise InputError(f"The mask {name} has {error}.") from None
        return Mask(values, name, is_runs=True)

    def survey(self, count: int, load: Callable[[int], Mask | None]) -> None:
        """Settles how to read the masks, and refuses now what would stop the run later."""
        sample = list(_sample(count, load))
        if self._options.rle_order is None:
            runs = [mask.values for mask in sample if mask.is_runs and len(mask.present) > 1]
            _check_for_shreds(runs)
            self.may_be_transposed |= any(one.shape == one.T.shape for one in runs)
        if (indexed := [m for m in sample if m.palette is not None]) and not self._is_by_colour:
            self._is_by_colour = self._have_classes_as_greys(indexed)
            if not (self._is_by_colour or self.listed):
                self._palette = self._shared_palette(indexed)
        read = [mask.by_colour() if self._is_by_colour else mask for mask in sample]
        self._seen = np.unique(np.concatenate([self._seen, *(mask.present for mask in read)]))
        self._has_white = bool((self._seen >= mask_greys.WHITE).any())
        self._has_soft_edges = bool(set(self._seen.tolist()) - {1, 255, *self._classes})
        for mask in read:
            self.classes(mask)

    def classes(self, mask: Mask) -> np.ndarray:
        """Each pixel's, or `VOID`."""
        if self._palette is not None and mask.departs_from(self._palette):
            raise mask_advice.palettes_differ(mask, [mask], self._outputs)
        return self._read(mask.by_colour() if self._is_by_colour else mask)

    def _read(self, mask: Mask) -> np.ndarray:
        if mask.is_one_bit and self.listed and self._classes.get(255) is not None:
            mask = Mask(mask.values * 255, mask.name)
        if mask.is_lossy and self.listed:
            mask = mask_greys.snapped(mask, self.listed.classes())
        other = VOID if self.listed and self.listed.ignores_others else _UNKNOWN
        found = [self._classes.get(value, other) for value in mask.present.tolist()]
        classes = np.array([VOID if one is None else one for one in found], np.int32)
        is_unknown = classes == _UNKNOWN
        is_jpeg = mask.is_lossy and not self.listed and mask.present.any()
        if is_jpeg or is_unknown.any():
            return self._read_black_and_white(mask, mask.present[is_unknown])
        if np.array_equal(classes, mask.present):
            return mask.values
        if mask.present[0] < 0 or mask.present[-1] >= COLOUR:
            return classes[np.searchsorted(mask.present, mask.values)]
        table = np.zeros(mask.present[-1] + 1, np.int32)
        table[mask.present] = classes
        return np.asarray(table[mask.values])

    def _read_black_and_white(self, mask: Mask, unknown: np.ndarray) -> np.ndarray:
        if self._may_be_black_and_white and mask.palette is None:
            void = self._options.void_label
            is_void = mask.values == void if void is not None else np.zeros_like(mask.values, bool)
            rest = dataclasses.replace(mask, values=np.where(is_void, 0, mask.values))
            if (is_white := mask_greys.white_pixels(rest, self._has_white)) is not None:
                return np.where(is_void, np.int32(VOID), is_white)
        if mask.is_lossy and not self.listed:
            raise mask_advice.is_lossy(mask)
        seen = np.union1d(self._seen, mask.present).tolist()
        strange = [value for value in seen if value not in self._classes]
        if self.listed:
            raise mask_advice.not_listed(mask, unknown.tolist())
        raise mask_advice.not_classes(mask, int(unknown[0]), seen, strange, self._outputs)

    def _have_classes_as_greys(self, indexed: list[Mask]) -> bool:
        """As a GIF has, or a PNG that an optimiser gave a palette of the greys in it."""
        greys = [mask.by_colour() for mask in indexed]
        seen = np.unique(np.concatenate([mask.present for mask in greys]))
        is_lossless = all(
            len(a.present) == len(b.present) for a, b in zip(indexed, greys, strict=True)
        )
        if not is_lossless or len(seen) < 2 or seen[-1] >= COLOUR:
            return False
        # A palette may also just show the classes as greys, and white is then no void.
        indices = np.unique(np.concatenate([mask.present for mask in indexed]))
        void = [value for value, own in self._classes.items() if own is None]
        if not self.listed and np.isin(seen, void).sum() > np.isin(indices, void).sum():
            return False
        try:
            for mask in greys:
                self._read(mask)
        except InputError:
            return False
        return True

    def _shared_palette(self, indexed: list[Mask]) -> np.ndarray:
        """Indices are classes only if each has one colour in all files, and black comes first."""
        palettes = [mask.palette for mask in indexed if mask.palette is not None]
        shared = max(palettes, key=np.count_nonzero).copy()
        for mask, palette in zip(indexed, palettes, strict=True):
            shared[mask.present] = palette[mask.present]
        for mask in indexed:
            if mask.departs_from(shared):
                raise mask_advice.palettes_differ(mask, indexed, self._outputs)
        used = np.unique(np.concatenate([mask.present for mask in indexed])).tolist()
        black = [index for index in used if not shared[index] and self._classes.get(index)]
        if black and shared[0]:
            raise mask_advice.black_is_not_first(indexed, self._outputs, black[0])
        return shared


def _sample(count: int, load: Callable[[int], Mask | None]) -> Iterator[Mask]:
    """Spread over the data set. It grows while its masks are all blank, as many are in medicine."""
    order = np.random.default_rng(0).choice(count, min(count, _LARGEST_SAMPLE), replace=False)
    pixels, has_shapes = 0, False
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for start in range(0, len(order), _AT_ONCE):
            if has_shapes and (start >= _SAMPLE or pixels >= _SAMPLE_PIXELS):
                return
            for mask in filter(None, pool.map(load, order[start : start + _AT_ONCE].tolist())):
                has_shapes |= len(mask.present) > 1
                if len(mask.present) > 1:
                    pixels += mask.values.size
                    yield mask
                else:
                    yield dataclasses.replace(mask, values=mask.values[:4, :4].copy())


def _check_for_shreds(sample: list[np.ndarray]) -> None:
    """Runs along the rows of an oblong image fall into shreds when read down its columns."""

    def edges(values: np.ndarray) -> int:
        return sum(int(np.count_nonzero(np.diff(values, axis=axis))) for axis in (0, 1))

    by_columns = sum(map(edges, sample))
    if by_columns > _SHREDDED * sum(edges(one.T.reshape(one.shape)) for one in sample):
        raise InputError(
            "The run lengths give shapes along the rows, and only shreds down the columns. "
            "Add --rle_order=rows, or --rle_order=columns if the shreds are right."
        )
