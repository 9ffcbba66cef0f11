"""The options that say how an image becomes a model's input."""

import dataclasses
from typing import Any

from tfpipe.config.layers import by_content
from tfpipe.config.options import Options
from tfpipe.errors import InputError

MAX_SIDE = 8192
RAW = "raw"


@dataclasses.dataclass(frozen=True, kw_only=True)
class PreprocessingOptions(Options):
    normalize: Any = by_content(
        None,
        "text",
        "The pixel scale that the model expects: none (0-255), unit (0-1), signed (-1 to 1), "
        "imagenet, caffe, or MEAN/DEVIATION on the 0-1 scale, as 0.5,0.5,0.5/0.2,0.2,0.2.",
    )
    bit_depth: str | None = by_content(
        None,
        "text",
        "The bits in use in 16-bit or float images that declare none: 12 makes 4095 white, and 1 "
        "makes 1 white. raw gives the model their values as stored.",
    )
    channel_order: str | None = by_content(
        None,
        "text",
        "The order that the model expects. bgr is for one that was trained on OpenCV's images.",
        choices=("rgb", "bgr"),
    )
    resize: str | None = by_content(
        None,
        "text",
        "crop resizes the short side and takes the centre; stretch ignores the aspect ratio.",
        choices=("crop", "stretch"),
    )
    image_size: tuple[int, ...] = by_content(
        (), "ints", "The model's input: a side, or HEIGHTxWIDTH.", least=1, most=MAX_SIDE
    )
    crop_fraction: float | None = by_content(
        None, "float", "The input's share of the canvas's side.", least=0.25, most=1
    )
    interpolation: str | None = by_content(
        None, "text", "How to resize.", choices=("bicubic", "bilinear", "nearest", "lanczos")
    )
    antialias: bool | None = by_content(None, "bool", "Widen the resize filter when shrinking.")
    pre_crop: tuple[int, ...] = by_content(
        (), "ints", "A centre crop in source pixels, before resizing.", least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bit_depth is not None:
            if (depth := str(self.bit_depth).lower()) not in (RAW, *map(str, range(1, 33))):
                raise InputError(f"--bit_depth is from 1 to 32, or {RAW}, not {self.bit_depth}.")
            object.__setattr__(self, "bit_depth", depth)
        for name in ("image_size", "pre_crop"):
            if len(getattr(self, name)) > 2:
                raise InputError(f"--{name} is one side, or HEIGHTxWIDTH.")
