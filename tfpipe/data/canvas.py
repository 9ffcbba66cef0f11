"""The canvas: an image at a fixed size, at least as large as the model's input."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.data.orientation import UPRIGHT, Turn
from tfpipe.data.resample import Axis, as_dtype, resample, upright_size
from tfpipe.views.colour import luma
from tfpipe.views.geometry import Frame, Size


@dataclasses.dataclass(frozen=True)
class Canvas:
    """Every setting that decides a canvas's pixels. `resize` None: images must fit as they are."""

    input_size: Size
    channels: int
    resize: str | None
    crop_fraction: float
    interpolation: str
    antialias: bool
    pre_crop: Size | None
    # Transformers rounds a centre crop's corner down, and torchvision to the nearest even pixel.
    rounds_down: bool = False
    border: tuple[int, ...] = (0,)  # The colour around an image with `resize` "border".
    bit_depth: str | None = None  # See `depth.py`.

    @property
    def dtype(self) -> np.dtype:
        """Of the canvases of image files."""
        return np.dtype(np.float32 if self.bit_depth else np.uint8)

    def held(self, painted: tf.Tensor) -> tf.Tensor:
        """Beside deep images, 8-bit ones are floats too, with the values that they have alone."""
        return tf.cast(painted, tf.float32) if self.bit_depth else painted

    @property
    def frame(self) -> Frame:
        # Floored as in timm, but a fraction written to four places, such as 120/128, must not
        # lose a pixel to its rounding.
        height, width = (math.floor(side / self.crop_fraction + 0.02) for side in self.input_size)
        return Frame((height, width), self.input_size)

    @property
    def shape(self) -> tuple[int, int, int]:
        return (*self.frame.canvas, self.channels)

    def paint(self, image: tf.Tensor, turn: Turn = UPRIGHT) -> tf.Tensor:
        """From [height, width, channels], in the same dtype."""
        if self.pre_crop or self.resize in (None, "border"):  # Else resizing turns it for free.
            image, turn = turn.apply(image, tf), UPRIGHT
        if self.pre_crop:
            image = _centre_crop(image, self.pre_crop, self.rounds_down)
        if image.shape[-1] == 3 and self.channels == 1:
            image = as_dtype(luma(tf.cast(image, tf.float32)), image.dtype)
        elif image.shape[-1] == 1 and self.channels == 3:
            if self.resize in ("crop", "stretch"):  # A third of the work.
                return tf.tile(dataclasses.replace(self, channels=1).fit(image, turn), [1, 1, 3])
            image = tf.tile(image, [1, 1, 3])
        return self.fit(image, turn) if self.resize else tf.ensure_shape(image, self.shape)

    def fit(self, image: tf.Tensor, turn: Turn = UPRIGHT) -> tf.Tensor:
        if self.resize == "border":
            return tf.ensure_shape(self._bordered(image), self.shape)
        fits = tf.reduce_all(upright_size(image, turn) == self.frame.canvas)
        resized = tf.cond(fits, lambda: turn.apply(image, tf), lambda: self._resized(image, turn))
        if self.rounds_down and any(self._shift):
            for axis, (side, shift) in enumerate(zip(self.frame.canvas, self._shift, strict=True)):
                resized = tf.gather(resized, [0] * shift + [*range(side - shift)], axis=axis)
        return tf.ensure_shape(resized, self.shape)

    def to_image(self, sizes: Any, library: Any = np) -> tuple[Any, Any]:
        """The scale and shift from a pixel here to its place in an image. All are (rows, columns).

        `sizes` is [images, 2] of float64, and `library` is `tf` for tensors.
        """
        frame, left_out = self.frame, 0 * sizes
        if self.pre_crop:
            spare = library.maximum(sizes - self.pre_crop, 0)
            left_out = spare // 2 if self.rounds_down else library.round(spare / 2)
            sizes = sizes - spare
        resized, first = 0 * sizes + frame.canvas, 0 * sizes
        if self.resize == "crop":
            resized, first = self._crop(sizes, library)
        elif self.resize == "border":
            resized, corner = self._inside_border(sizes, library)
            first = -corner
        if self.resize in ("crop", "stretch") and self.rounds_down:
            is_other = sizes != np.array(frame.canvas, np.float64)
            first = library.where(is_other[:, :1] | is_other[:, 1:], first, 0 * first) - self._shift
        scale = sizes / resized
        return scale, (first + 0.5) * scale - 0.5 + left_out

    def _crop(self, source: Any, library: Any) -> tuple[Any, Any]:
        """The whole image's size once resized, and where in it the canvas starts."""
        frame = self.frame
        scales = np.array(frame.canvas, np.float64) / source
        resized = library.floor(source * library.maximum(scales, scales[..., ::-1]) + 1e-6)
        if self.rounds_down:
            return resized, (resized - frame.window) // 2 - [side // 2 for side in frame.margin]
        # Placed so that the window is torchvision's centre crop of the whole resized image.
        return resized, library.round((resized - frame.window) / 2) - frame.corner

    def _inside_border(self, source: Any, library: Any) -> tuple[Any, Any]:
        """The image's size and corner, so that the window is timm's `crop_mode` "border"."""
        frame = self.frame
        ratios = source / frame.canvas
        size = library.round(source / library.maximum(ratios, ratios[..., ::-1]))
        size = library.maximum(size, 1)
        spare = size - frame.window
        corner = library.where(spare < 0, -spare // 2, -library.round(spare / 2))
        return size, corner + frame.corner

    @property
    def _shift(self) -> Size:
        """How far the window lies beyond one that is rounded down: a pixel, for some margins."""
        (top, left), (rows, columns) = self.frame.corner, self.frame.margin
        return top - rows // 2, left - columns // 2

    def _resized(self, image: tf.Tensor, turn: Turn) -> tf.Tensor:
        frame = self.frame
        rows, columns = (Axis(side, 0, side) for side in frame.canvas)
        if self.resize == "crop":
            resized, first = self._crop(tf.cast(upright_size(image, turn), tf.float64), tf)
            rows, columns = (Axis(resized[i], first[i], frame.canvas[i]) for i in (0, 1))
        return resample(
            image, rows, columns, turn, interpolation=self.interpolation, antialias=self.antialias
        )

    def _bordered(self, image: tf.Tensor) -> tf.Tensor:
        size, corner = self._inside_border(tf.cast(tf.shape(image)[:2], tf.float64), tf)
        method = self.interpolation.replace("lanczos", "lanczos3")
        # `resample` needs to know its size in advance.
        resized = tf.image.resize(image, tf.cast(size, tf.int32), method, antialias=self.antialias)
        top, left = tf.unstack(tf.cast(corner, tf.int32))
        above_border = tf.cast(resized, tf.float32) - self.border
        padded = tf.image.pad_to_bounding_box(above_border, top, left, *self.frame.canvas)
        return as_dtype(padded + self.border, image.dtype)


def _centre_crop(image: tf.Tensor, size: Size, rounds_down: bool) -> tf.Tensor:
    """An image that is smaller than `size` is kept whole."""
    spare = tf.cast(tf.maximum(tf.shape(image)[:2] - size, 0), tf.float32)
    top, left = tf.unstack(tf.cast(spare // 2 if rounds_down else tf.round(spare / 2), tf.int32))
    return image[top : top + size[0], left : left + size[1]]
