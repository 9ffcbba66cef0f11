"""Pictures of views. A report's do not go through the feed: tracing it again is too slow."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.data.canvas import Canvas
from tfpipe.data.depth import StoredImage, asked_white
from tfpipe.data.feed import Batch
from tfpipe.data.host_views import HostViews, Input, canvases_of
from tfpipe.data.pixels import bands_for, read_image
from tfpipe.data.source import Source
from tfpipe.engine.prepared_model import input_for
from tfpipe.engine.viewer import Viewer, by_size
from tfpipe.models.preprocessing import normalization
from tfpipe.report.page import THUMBNAIL_SIDE, Gallery, Picture, thumbnail
from tfpipe.views.pixel_scale import for_screen
from tfpipe.views.steps import View

_MOST_VIEWS = 36
_MOST_TRACES = 4


def view_images(
    batch: Batch, inputs: Sequence[Input], views: Sequence[View], canvas: Canvas, seed: int
) -> dict[View, np.ndarray]:
    """Each view as the model gets it before normalisation, as uint8 for each image."""
    viewer, groups = Viewer(inputs, seed, jit=False), by_size(views, canvas.input_size)

    def render(batch: Batch) -> list[tf.Tensor]:
        return [viewer(batch, group, canvas, normalization("none")) for group in groups]

    tensors = tf.nest.map_structure(tf.constant, {key: batch[key] for key in ("index", "inputs")})
    # Called as a tf.function, it would draw a warning of retracing.
    rendered = tf.function(render, autograph=False).get_concrete_function(tensors)(tensors)
    pictures: dict[View, np.ndarray] = {}
    for group, images in zip(groups, rendered, strict=True):
        shown = for_screen(images.numpy(), like=np.asarray(batch["inputs"][0]))
        pictures.update(zip(group, np.split(shown, len(group)), strict=True))
    return pictures


def view_sheet(
    source: Source, index: np.ndarray, views: Sequence[View], canvas: Canvas, seed: int
) -> Gallery | None:
    """The views of the first of the images."""
    first = index[source.is_near(index)][:1].astype(np.int32)
    if not views or (found := _scaled_pixels(source, first, canvas)) is None:
        return None
    chosen = _quick_to_draw(views, canvas)
    inputs = list(dict.fromkeys(input_for(view, canvas) for view in chosen))
    canvases = [one.paint(tf.constant(found)).numpy()[None] for one in canvases_of(inputs)]
    batch = {
        "index": first,
        "inputs": HostViews(inputs, seed, lambda *fault: None)(first, canvases),
    }
    drawn = view_images(batch, inputs, chosen, canvas, seed)
    share = "" if len(chosen) == len(views) else f", in {len(chosen)} of {len(views)} views"
    return Gallery(
        [Picture(thumbnail(drawn[view][0]), [str(view)]) for view in chosen],
        f"{source.name_of(first[0])}, as the model gets it{share}",
    )


def _scaled_pixels(source: Source, index: np.ndarray, canvas: Canvas) -> np.ndarray | None:
    # A crop in source pixels, or no resizing, needs the image at its own size.
    side = THUMBNAIL_SIDE if canvas.resize and not canvas.pre_crop else None
    bands = bands_for(canvas.channels)
    for content in source.contents(index):
        if not (source.is_encoded or asked_white(canvas.bit_depth)):
            return np.asarray(content.image)
        with contextlib.suppress(ValueError):  # The file has changed since it was scored.
            image = (
                read_image(content.image, bands, ignore_exif=source.ignore_exif, side=side)
                if source.is_encoded
                else StoredImage(content.image)
            )
            return np.asarray(image.turn.apply(image.scaled(canvas.bit_depth, "")))
    return None


def _quick_to_draw(views: Sequence[View], canvas: Canvas) -> list[View]:
    """Tracing is the cost, and views share a trace unless other steps precede their warp."""

    def trace(view: View) -> Any:
        steps = view.placed()
        last = max((at for at, placed in enumerate(steps) if placed.is_geometry), default=0)
        return input_for(view, canvas), tuple(p for p in steps[:last] if not p.is_geometry)

    traces = list(dict.fromkeys(map(trace, views[:_MOST_VIEWS])))[:_MOST_TRACES]
    return [view for view in views[:_MOST_VIEWS] if trace(view) in traces]
