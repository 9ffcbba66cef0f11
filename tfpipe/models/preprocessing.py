"""The pixel scale that a model expects."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.errors import InputError, suggestion


@dataclasses.dataclass(frozen=True)
class Normalization:
    """`pixels * scale + offset`, from 0-255, after swapping red and blue if `bgr`."""

    scale: tuple[float, ...]
    offset: tuple[float, ...]
    bgr: bool = False
    name: str = dataclasses.field(default="", compare=False)

    @property
    def changes_nothing(self) -> bool:
        return self == _NAMED["none"]

    @property
    def keeps_values(self) -> bool:
        return dataclasses.replace(self, bgr=False).changes_nothing

    @property
    def divides(self) -> bool:
        """By 255, or about that."""
        return max(self.scale) < 0.1

    @property
    def extent(self) -> tuple[float, float]:
        """The least and the most that it makes of a pixel."""
        return min(self.offset) + 0.0, float(np.max(np.multiply(self.scale, 255) + self.offset))

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        if self.changes_nothing:
            return images
        if self.bgr:  # OpenCV keeps alpha last.
            has_alpha = images.shape[-1] == 4
            images = tf.gather(images, [2, 1, 0, 3], axis=-1) if has_alpha else images[..., ::-1]
        return images * self.scale + self.offset


def _standardising(mean: Sequence[float], deviation: Sequence[float], name: str) -> Normalization:
    means, deviations = np.broadcast_arrays(mean, deviation)
    scale, offset = 1 / (255 * deviations), -means / deviations
    return Normalization(tuple(scale.tolist()), tuple(offset.tolist()), name=name)


_NAMED = {
    "none": Normalization((1.0,), (0.0,), name="none"),
    "unit": _standardising([0.0], [1.0], "unit"),
    "signed": _standardising([0.5], [0.5], "signed"),
    "imagenet": _standardising([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], "imagenet"),
    "caffe": Normalization((1.0,) * 3, (-103.939, -116.779, -123.68), bgr=True, name="caffe"),
}


def normalization(given: Any) -> Normalization:
    """From a name, from "MEAN/DEVIATION", or from a pair of numbers or of lists."""
    if isinstance(given, Normalization):
        return given
    if isinstance(given, str) and given.lower() in _NAMED:
        return _NAMED[given.lower()]
    try:
        is_text = isinstance(given, str)
        pair = [part.strip("()[] ").split(",") for part in given.split("/")] if is_text else given
        mean, deviation = (np.array(part, float).ravel().tolist() for part in pair)
        if not all(0 < value <= 1 for value in deviation) or not all(0 <= m <= 1 for m in mean):
            raise InputError(
                "--normalize takes its mean and deviation on the 0-1 scale. "
                "For pixels divided by 255, write --normalize=unit."
            )
        name = "/".join(",".join(map(str, part)) for part in (mean, deviation))
        return _standardising(mean, deviation, name)
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError(
            f"--normalize={given} is neither a name nor MEAN/DEVIATION, such as 0.5/0.25."
            f"{suggestion(str(given), _NAMED)}"
        ) from None
