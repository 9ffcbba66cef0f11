"""A warm predictor for single images."""

import dataclasses
import os
import threading
from typing import Any

import numpy as np
from PIL import Image

from tfpipe import files
from tfpipe.commands.serving import answer, noise_for, serving_pipeline
from tfpipe.config.commands import PredictOptions
from tfpipe.config.data import DataOptions
from tfpipe.data.depth import StoredImage, asked_white
from tfpipe.data.feed import Feed
from tfpipe.data.pixels import bands_for, checked, from_pillow, read_image
from tfpipe.data.survey import Survey
from tfpipe.engine.devices import find_devices, true_float32
from tfpipe.engine.pipeline import Pipeline
from tfpipe.engine.plan import Plan, open_data
from tfpipe.engine.scorer import Scorer
from tfpipe.engine.warmup import probe_of, settle_outputs, warm_up
from tfpipe.errors import InputError, brief
from tfpipe.report.progress import Reporter
from tfpipe.store.scores import concatenate

_NAME = "The image"


class Predictor:
    """Stays warm between calls. It takes the options of `predict`.

    The first call compiles the step, and checks it on that image. One image cannot show that
    mixed precision is safe, so `precision="auto"` is float32 here.
    """

    def __init__(self, model: Any = None, **options: Any) -> None:
        self._options = PredictOptions.of({"model": model, **options, "batch_size": 1})
        self._note = Reporter(quiet=self._options.output.quiet).note
        self._pipeline = serving_pipeline(self._options, self._note)
        self._bands = {bands_for(model.canvas.channels) for model in self._pipeline.models}
        # 8-bit and deep images have a step each, so that no answer depends on the calls before it.
        self._warmed: dict[bool, tuple[Feed, Scorer]] = {}
        self._warming = threading.Lock()
        self.runtime: str | None = None
        self.precision: str | None = None
        self.devices: list[str] = []

    def __call__(self, image: Any, *, index: int = 0) -> dict[str, Any]:
        """`image` is a path, encoded bytes, a Pillow image, or an array of pixels from 0 to 255.

        Returns the columns of `predictions.csv`, and the merged `output`. Random views are those
        of the image at `index` in a data set.
        """
        images = {bands: self._read(image, bands) for bands in self._bands}
        first = next(iter(images.values()))
        with self._warming:
            if first.is_deep not in self._warmed:
                self._warmed[first.is_deep] = self._warm(first)
        feed, scorer = self._warmed[first.is_deep]
        batch = feed.single(feed.painter.of_images(images, _NAME), index)
        task, source = self._pipeline.task, feed.source
        with true_float32():
            columns = answer(scorer.whole_result(source, batch))
        size = first.values.shape[:2][:: -1 if first.turn.transposes else 1]
        shared = {"index": np.zeros(1, int), "size": np.array([size])}
        scores = task.scoring.on_host(columns, shared, source, with_file=False)
        cells = {**task.presentation.predictions(scores), "disagreement": columns["disagreement"]}
        return {
            **{key: value.tolist()[0] for key, value in cells.items()},
            "output": scores["output"][0],
        }

    def _pipeline_for(self, image: StoredImage) -> Pipeline:
        found, pipeline = Survey(has_deep=image.is_deep), self._pipeline
        models = [model.for_images(found, pipeline.policy) for model in pipeline.models]
        return dataclasses.replace(pipeline, models=models)

    def _warm(self, image: StoredImage) -> tuple[Feed, Scorer]:
        pipeline = self._pipeline_for(image)
        depth = pipeline.models[0].canvas.bit_depth
        pixels = image.turn.apply(image.scaled(depth, _NAME))
        if image.is_deep and (white := asked_white(depth)):  # The feed scales an array by it.
            pixels = pixels * np.float32(white / 255)
        source, run = open_data(DataOptions(data=pixels[None]), labelled=False), self._options.run
        plan = Plan(pipeline, source, None, np.zeros(1, np.int32))
        devices = dataclasses.replace(find_devices(run.tpu, self._note), is_for_latency=True)
        with true_float32():
            if not pipeline.task.trial_images:  # One image's logit may well lie from 0 to 1.
                probe = concatenate([probe_of(plan), noise_for(pipeline, 3)])
                settle_outputs(pipeline, probe, self._note)
            scorer, found = warm_up(plan, run, devices, self._note)
        self.runtime, self.precision, self.devices = found.runtime, found.precision, found.devices
        return plan.feed(), scorer

    def _read(self, image: Any, bands: int | None) -> StoredImage:
        ignore_exif = self._options.data.ignore_exif
        try:
            if _is_unread_and_deep(image):
                image.fp.seek(0)
                image = image.fp.read()
            if isinstance(image, Image.Image):
                return from_pillow(image, bands, ignore_exif=ignore_exif)
            if isinstance(image, str | os.PathLike):
                image = files.read(os.fspath(image))
            if isinstance(image, bytes | bytearray | memoryview):
                return read_image(bytes(image), bands, ignore_exif=ignore_exif)
            if np.ndim(image) < 2:  # A file's bytes would pass for one row of pixels.
                raise ValueError("give a path, bytes, a Pillow image or an array of pixels")
            pixels = np.atleast_3d(image)
            has_depth = self._options.preprocessing.bit_depth and pixels.dtype.kind in "uif"
            if not (pixels.dtype == np.uint8 or has_depth) or pixels.ndim != 3 or not pixels.size:
                raise ValueError(
                    "an array must be uint8, of shape (height, width, channels); "
                    "other numbers need bit_depth"
                )
            return checked(StoredImage(pixels), bands)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the image: {brief(error)}") from error


def _is_unread_and_deep(image: Any) -> bool:
    """Pillow would keep only the high byte of its colours, and nothing of a declared depth."""
    is_unread = getattr(image, "fp", None) and isinstance(image, Image.Image) and not image.tell()
    return bool(is_unread and any(";16" in str(tile[3]) for tile in image.tile))
