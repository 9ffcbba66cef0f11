"""One image to its canvases, on the calling thread: for all that the feed's graph does not take."""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfpipe.config.preprocessing import RAW
from tfpipe.data.canvas import Canvas
from tfpipe.data.decode import decode_in_graph, open_header
from tfpipe.data.depth import StoredImage
from tfpipe.data.orientation import Turn, turn_of
from tfpipe.data.pixels import bands_for, read_image
from tfpipe.data.traces import Traces
from tfpipe.errors import InputError

Painted = tuple[np.ndarray, ...]


class Painter:
    def __init__(self, canvases: Sequence[Canvas]) -> None:
        self._canvases = canvases
        self._bands = {bands_for(canvas.channels) for canvas in canvases}
        self._traces = Traces()

    def of_file(self, content: bytes, name: str, *, ignore_exif: bool) -> Painted:
        """Raises ValueError if it is unreadable, and InputError if the options do not suit it."""
        if not ignore_exif and self._bands == {None} and content.startswith(b"\xff\xd8"):
            header = open_header(content)
            if any(turn := turn_of(header)):
                self._check_fit(name, (header.height, header.width), turn)
                with contextlib.suppress(tf.errors.OpError):  # Pillow reads it, or says why not.
                    return self._of_turned_jpeg(content, turn)
        return self.of_images(
            {bands: read_image(content, bands, ignore_exif=ignore_exif) for bands in self._bands},
            name,
        )

    def of_images(self, images: dict[int | None, StoredImage], name: str) -> Painted:
        """`images` has the one image, as each canvas's `bands_for` asks for it."""
        for image in images.values():
            self._check_fit(name, image.values.shape[:2], image.turn)
        return tuple(self._paint(c, images[bands_for(c.channels)], name) for c in self._canvases)

    def _of_turned_jpeg(self, content: bytes, turn: Turn) -> Painted:
        """In a third of Pillow's memory."""

        def paint(encoded: tf.Tensor) -> list[tf.Tensor]:
            image = decode_in_graph(encoded, ignore_exif=True)
            return [canvas.held(canvas.paint(image, turn)) for canvas in self._canvases]

        return tuple(self._traces.run(turn, paint, content, shapes=[[]]))

    def _paint(self, canvas: Canvas, image: StoredImage, name: str) -> np.ndarray:
        pixels, turn = image.scaled(canvas.bit_depth, name), image.turn
        if pixels.shape != canvas.shape or any(turn) or canvas.pre_crop or canvas.rounds_down:
            paint, shape = (
                functools.partial(canvas.paint, turn=turn),
                [None, None, pixels.shape[-1]],
            )
            pixels = self._traces.run((canvas, turn), paint, pixels, shapes=[shape])
        if image.is_deep and not canvas.bit_depth:
            pixels = np.rint(pixels).clip(0, 255)
        elif image.is_deep and canvas.bit_depth != RAW and image.values.dtype.kind == "u":
            pixels = pixels.clip(0, 255)  # The filters overshoot.
        return pixels.astype(canvas.dtype, copy=False)

    def _check_fit(self, name: str, stored: Sequence[int], turn: Turn) -> None:
        for canvas in self._canvases:
            check_fit(name, stored[:: -1 if turn.transposes else 1], canvas)


def check_fit(name: str, shape: Sequence[int], canvas: Canvas) -> None:
    height, width = map(min, shape[:2], canvas.pre_crop or shape[:2])
    if not canvas.resize and (height, width) != canvas.frame.canvas:
        raise InputError(
            f"{name} is {height}x{width}, but the model needs {canvas.shape[0]}x{canvas.shape[1]}. "
            "Say how its training images were resized: --resize=crop or --resize=stretch."
        )
