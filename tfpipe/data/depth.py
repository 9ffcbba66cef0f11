"""From the values in a file to tfpipe's scale, on which white is 255.

A run's `bit_depth` says how its deep images, those that are not uint8, are scaled:

    None    as AUTO, and rounded to uint8, since the data set's other images are that
    AUTO    each by what it declares or shows
    FULL    likewise, but a dark 16-bit image has 16 bits, as most of the data set's do
    RAW     not at all
    "12"    by that many bits, unless the image declares its own
"""

import dataclasses

import numpy as np

from tfpipe.config.preprocessing import RAW
from tfpipe.data.orientation import UPRIGHT, Turn
from tfpipe.errors import InputError

AUTO, FULL = "auto", "full"
_BEYOND_14_BITS = 2**14


@dataclasses.dataclass(frozen=True)
class StoredImage:
    """A file's values, [height, width, channels], and what it says of them."""

    values: np.ndarray
    turn: Turn = UPRIGHT
    white: int | None = None  # Declared in a way that the file's format binds.
    hint: int | None = None  # A white that may also be a mere statistic.
    is_inverted: bool = False  # Zero is white.

    @property
    def is_deep(self) -> bool:
        return self.values.dtype != np.uint8

    @property
    def fills_16_bits(self) -> bool:
        """No usual shallower depth holds it. Hot pixels and 65535, a mark for no data, lie."""
        if self.values.dtype != np.uint16:
            return False
        high = self.values >= _BEYOND_14_BITS
        if np.count_nonzero(high & (self.values < 65535)) > self.values.size / 1000:
            return True
        return bool(high.any() and not (self.values % 257).any())  # 8 bits, widened.

    def white_at(self, bit_depth: str | None) -> int | None:
        """None if nothing tells."""
        if self.white or (asked := asked_white(bit_depth)):
            return self.white or asked
        if bit_depth == FULL and self.values.dtype == np.uint16:
            return 65535
        is_black = not (self.is_inverted or self.values.any())  # At any depth.
        return self.hint or (65535 if is_black or self.fills_16_bits else None)

    def scaled(self, bit_depth: str | None, name: str) -> np.ndarray:
        """An 8-bit image stays uint8, and the rest become float32."""
        if not self.is_deep:
            return self.values
        if bit_depth == RAW:
            return self.values.astype(np.float32)
        if not (white := self.white_at(bit_depth)):
            raise InputError(self._question(name))
        check_white(name, self.values.max(), white, are_whole=self.values.dtype.kind != "f")
        scaled = self.values.astype(np.float32)
        scaled /= np.float32(white / 255)
        return 255 - scaled if self.is_inverted else scaled

    def _question(self, name: str) -> str:
        is_float = self.values.dtype.kind == "f"
        usual = (
            "1 if white is 1, 8 if it is 255" if is_float else "12 if white is 4095, 16 if 65535"
        )
        return (
            f"{name} has {self.values.dtype.name} values from {self.values.min():.6g} to "
            f"{self.values.max():.6g}, and does not say which is white. Give --bit_depth: {usual}, "
            f"and so on; or {RAW}, with --normalize=none, if the model takes the values as stored."
        )


def check_white(name: str, highest: float, white: float, *, are_whole: bool) -> None:
    if highest > white * (1 if are_whole else 2):  # Measures, such as reflectances, overshoot.
        raise InputError(
            f"{name} has values up to {highest:.6g}, where white is {white}. "
            "Give the images' true --bit_depth."
        )


def asked_white(bit_depth: str | None) -> int | None:
    return 2 ** int(bit_depth) - 1 if bit_depth and bit_depth.isdigit() else None


def white_of_png(values: np.ndarray, bits: int) -> int:
    """For an sBIT chunk. PNG asks for values that are scaled up to 16 bits; not all writers do."""
    white, spare = 2**bits - 1, 16 - bits
    if not (values & (2**spare - 1)).any():
        return int(white << spare)
    is_scaled = (
        values.max() > white or np.abs((values >> spare) * (65535 / white) - values).max() < 1
    )
    return 65535 if is_scaled else int(white)
