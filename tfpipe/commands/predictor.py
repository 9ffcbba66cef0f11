"""A warm predictor for single images."""

import dataclasses
import os
import threading
import warnings
from typing import Any

import numpy as np
from PIL import Image

from tfpipe import files
from tfpipe.commands.serving import answer, serving_pipeline
from tfpipe.config.commands import EvaluateOptions
from tfpipe.config.data import DataOptions
from tfpipe.data.decode import as_rgb, decode_with_pillow
from tfpipe.data.orientation import upright_image
from tfpipe.engine.devices import find_devices, true_float32
from tfpipe.engine.plan import Plan, open_data
from tfpipe.engine.scorer import Scorer
from tfpipe.engine.warmup import warm_up
from tfpipe.errors import InputError, brief


class Predictor:
    """Stays warm between calls. It takes the options of `predict`.

    The first call compiles the step, and checks it on that image. One image cannot show that
    mixed precision is safe, so `precision="auto"` is float32 here.
    """

    def __init__(self, model: Any, **options: Any) -> None:
        self._options = EvaluateOptions.of({"model": model, **options, "batch_size": 1})
        self._pipeline = serving_pipeline(self._options)
        self._scorer: Scorer | None = None
        self._warming = threading.Lock()
        self.runtime: str | None = None
        self.precision: str | None = None
        self.devices: list[str] = []

    def __call__(self, image: Any, *, index: int = 0) -> dict[str, Any]:
        """`image` is a path, encoded bytes, a Pillow image, or an array of pixels from 0 to 255.

        Returns the columns of `predictions.csv`, and the merged `output`. Random views are those
        of the image at `index` in a data set.
        """
        pixels = self._pixels(image)
        with self._warming:
            if self._scorer is None:
                self._scorer = self._warm(pixels)
        batch = self._feed.single(pixels, index)
        task, source = self._pipeline.task, self._feed.source
        columns = answer(self._scorer.whole_result(source, batch))
        scores = task.scoring.on_host(columns, {"index": np.zeros(1, int)}, source, with_file=False)
        cells = {**task.presentation.predictions(scores), "disagreement": columns["disagreement"]}
        return {
            **{key: value.tolist()[0] for key, value in cells.items()},
            "output": columns["output"][0],
        }

    def _warm(self, pixels: np.ndarray) -> Scorer:
        source, run = open_data(DataOptions(data=pixels[None]), labelled=False), self._options.run
        plan = Plan(self._pipeline, source, None, np.zeros(1, np.int32))
        self._feed = plan.feed()
        devices = dataclasses.replace(find_devices(run.tpu, warnings.warn), is_for_latency=True)
        with true_float32():
            scorer, found = warm_up(plan, run, devices, lambda note: None)
        self.runtime, self.precision, self.devices = found.runtime, found.precision, found.devices
        return scorer

    def _pixels(self, image: Any) -> np.ndarray:
        ignore_exif = self._options.data.ignore_exif
        try:
            if isinstance(image, Image.Image):
                return as_rgb(image if ignore_exif else upright_image(image))
            if isinstance(image, bytes | str | os.PathLike):
                content = image if isinstance(image, bytes) else files.read(os.fspath(image))
                return decode_with_pillow(content, ignore_exif=ignore_exif)
            pixels = np.atleast_3d(image)
            if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((1,), (3,)) or not pixels.size:
                raise ValueError("an array must be uint8, of shape (height, width, 1 or 3)")
            return pixels
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the image: {brief(error)}") from error
