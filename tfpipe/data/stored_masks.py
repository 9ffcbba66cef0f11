"""Where a source's masks are, and their values as stored."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.config.mask_values import code_of
from tfpipe.data import run_lengths, tiff
from tfpipe.data.decode import open_header, open_image
from tfpipe.data.header import IMAGE_NAME
from tfpipe.data.image_files import MISSING, file_stamps
from tfpipe.data.image_sizes import size_of
from tfpipe.data.pixels import is_only_in_alpha, layout_of, read_image
from tfpipe.data.source import Column, Source, unreadable_because
from tfpipe.errors import InputError


@dataclasses.dataclass(frozen=True)
class Mask:
    values: np.ndarray  # Greys, palette indices or colours, as `code_of` gives them.
    name: str  # For messages.
    palette: np.ndarray | None = None  # Each index's colour.
    is_lossy: bool = False
    is_one_bit: bool = False
    is_runs: bool = False

    @functools.cached_property
    def present(self) -> np.ndarray:
        """Its distinct values, sorted. Only one that starts a run can be new."""
        flat = self.values.ravel()
        return np.unique(np.append(flat[:1], flat[1:][flat[1:] != flat[:-1]]))

    def departs_from(self, palette: np.ndarray) -> bool:
        return self.palette is not None and bool((self.palette != palette)[self.present].any())

    def by_colour(self) -> "Mask":
        return self if self.palette is None else Mask(self.palette[self.values], self.name)


def decode_mask(content: bytes, name: str, *, ignore_exif: bool) -> Mask:
    page = tiff.first_page(content)
    try:
        if (
            page is not None
            and page.samplesperpixel < 3
            and tiff.shape_of(page)[2] > 1 + bool(page.extrasamples)
        ):
            raise ValueError("it has several bands or pages, and not one of class numbers")
        if _is_beyond_pillow(content, page):
            stored = read_image(content, ignore_exif=ignore_exif)
            return Mask(_codes(stored.turn.apply(stored.values), name), name)
        image = open_image(content, ignore_exif=ignore_exif)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"Cannot read the mask {name}: {error}.") from error
    is_jpeg = image.format in ("JPEG", "MPO") or image.info.get("compression") == "jpeg"
    is_lossy = is_jpeg or content[8:16] == b"WEBPVP8 "
    pixels = np.asarray(image.convert("RGB") if image.mode == "CMYK" else image)
    if image.mode == "1" and page is not None and page.is_shaped and not page.photometric:
        pixels = ~pixels  # tifffile marks booleans as WhiteIsZero, which Pillow inverts.
    palette = None
    if image.mode in ("P", "PA"):
        listed = np.reshape(np.array(image.getpalette() or [], np.int32), (-1, 3))
        palette = np.pad(code_of(*listed.T), (0, 256 - len(listed)))
    return Mask(_codes(np.atleast_3d(pixels), name), name, palette, is_lossy, image.mode == "1")


def _is_beyond_pillow(content: bytes, page: Any) -> bool:
    """It keeps only the high byte of deep colours, drops int8's sign, and lacks other types."""
    if page is None:
        return layout_of(content)[0] and open_header(content).mode[0] not in "IF"
    is_odd = page.samplesperpixel > 1 or page.dtype in ("i1", "f2", "f8", "i8", "u8")
    return tiff.is_deep(page) and is_odd


def _codes(pixels: np.ndarray, name: str) -> np.ndarray:
    if pixels.dtype.kind == "f" and (pixels != pixels.round()).any():
        raise InputError(f"The mask {name} has fractions, not class numbers.")
    if pixels.shape[-1] in (2, 4) and is_only_in_alpha(pixels):
        raise InputError(
            f"The mask {name} has its shapes only in the alpha channel. Save them as grey values."
        )
    if pixels.shape[-1] < 3:
        return pixels[..., 0].astype(np.int32)
    if pixels.dtype != np.uint8 and pixels.max() > 255:
        if (pixels == pixels[..., :1]).all() and (pixels % 257).any():  # Not widened from 8 bits.
            return pixels[..., 0].astype(np.int32)
        pixels = pixels // 256
    return colour_codes(pixels)


def colour_codes(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(code_of(*(pixels[..., at].astype(np.int32) for at in range(3))))


class StoredMasks:
    """The source's own masks; or else run lengths or paths in its label column."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._paths: Column | None = None
        self._runs: tuple[Column, Column | None] | None = None
        self._are_own = source.labels is not None and source.mask(0) is not None
        columns = list(source.labels.values()) if isinstance(source.labels, dict) else []
        if columns and not self._are_own and source.file_of(0) and not columns[0].from_folders:
            self._runs = run_lengths.split_columns(columns)
            self._paths = columns[0] if len(columns) == 1 and not self._runs else None

    @property
    def may_exist(self) -> bool:
        """For a task that asks for masks, which takes any text for a path."""
        return bool(self._are_own or self._runs or self._paths)

    @property
    def are_evident(self) -> bool:
        """For `pack`, which is told no task."""
        if self._paths:
            return any(IMAGE_NAME.fullmatch(v) for v in self._paths.values[:100]) and any(
                files.exists(self._path(index)) for index in range(min(len(self.source), 100))
            )
        return self._are_own or bool(self._runs and run_lengths.are_evident(self._runs[0]))

    def name_of(self, index: int) -> str:
        return self._path(index) if self._paths else f"of {self.source.name_of(index)}"

    def input_files(self) -> Iterator[str]:
        return map(self._path, range(len(self.source) if self._paths else 0))

    def check_none_is_missing(self) -> None:
        absent = np.flatnonzero(file_stamps("", list(self.input_files())) == MISSING)
        if len(absent := np.setdiff1d(absent, self.source.missing(absent))):
            hint = " --label_column names the column of masks." * (len(absent) == len(self.source))
            raise InputError(
                f"{len(absent)} mask(s) are missing, such as {self._path(absent[0])} "
                f"for {self.source.name_of(absent[0])}.{hint}"
            )

    def content(self, index: int) -> bytes:
        """An encoded image, or run lengths. Empty if the image itself cannot be had."""
        if len(self.source.missing(np.array([index]))):
            return b""
        if self._runs:
            return self._with_sizes(index, *self._runs)
        try:
            if self._are_own:
                return self.source.mask(index) or b""
            if not (content := files.read(self._path(index))):
                raise ValueError("empty file")
        except InputError:
            raise
        except (OSError, ValueError) as error:
            reason = unreadable_because(error)
            raise InputError(f"Cannot read the mask {self.name_of(index)}: {reason}.") from error
        return content

    def _with_sizes(self, index: int, runs: Column, classes: Column | None) -> bytes:
        try:
            image = files.read(self.source.file_of(index) or "")
            sizes = [size_of(image, ignore_exif=as_stored) for as_stored in (True, False)]
        except (OSError, ValueError):
            return b""
        return run_lengths.as_bytes(
            runs.values[runs.codes[index]],
            classes.values[classes.codes[index]] if classes else None,
            *sizes,
        )

    def _path(self, index: int) -> str:
        cell = self._paths.values[self._paths.codes[index]] if self._paths else ""
        return files.join(self.source.root, cell.replace("\\", "/"))
