"""`tfpipe preview`: each view of a few images, as the model gets them before normalisation."""

import dataclasses
import itertools
import os
import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.config.commands import PreviewOptions
from tfpipe.data.feed import Batch, Feed
from tfpipe.data.opening import sample
from tfpipe.engine.pipeline import Pipeline, import_code, make_pipeline, open_models
from tfpipe.engine.plan import open_data
from tfpipe.engine.prepared_model import build_canvas, input_for
from tfpipe.engine.step import plain_step
from tfpipe.engine.warmup import settle_outputs
from tfpipe.errors import InputError
from tfpipe.report.pictures import marked
from tfpipe.report.sheet import LEAST_SIDE, Tile, draw_sheet
from tfpipe.report.view_sheet import view_images
from tfpipe.store.output_folder import OutputFolder
from tfpipe.store.scores import concatenate, take
from tfpipe.views.steps import View


def preview(model: Any = None, data: Any = None, **keywords: Any) -> str:
    """Draws a labelled sheet, with each view's prediction if a model is given. Returns its path."""
    keywords = PreviewOptions.with_flagfile({"model": model, "data": data, **keywords})
    if (model := keywords.get("model")) is None:
        keywords = {"image_size": 224, "resize": "crop", **keywords}
    options = PreviewOptions.of(keywords)
    path, count = options.preview.sheet, options.preview.images
    if not path.lower().endswith(".png"):
        raise InputError("--sheet must be a .png file.")
    data = dataclasses.replace(options.data, limit=count, unit_column=None, pool_units=False)
    source = open_data(data, labelled=False)
    place, name = os.path.split(path)
    # A kind of its own, so that it replaces no other sheet in that folder.
    folder = OutputFolder(
        place,
        f"sheet_{zlib.crc32(name.encode()):08x}",
        lambda: itertools.chain(options.input_files(), source.input_files()),
    )
    folder.check_writable([name])

    policy, seed, pipeline = options.views.policy, options.views.seed, None
    if model is None:
        import_code(options)
        canvas = build_canvas(options.preprocessing, policy, None, source)
        inputs = list(dict.fromkeys(input_for(view, canvas) for view in policy.views))
    else:
        pipeline = make_pipeline(options, open_models(options), source, labelled=False)
        canvas, inputs = pipeline.models[0].canvas, pipeline.inputs
    chosen = sample(len(source), count, None, seed)
    if not (batches := list(Feed(source, inputs, seed).batches(chosen, count))):
        raise InputError(f"None of the {len(chosen)} images that were chosen can be read.")
    batch = concatenate(batches)
    batch = take(batch, np.argsort(batch["index"]))

    images = view_images(batch, inputs, policy.views, canvas, seed)
    answers = dict(zip(policy.views, _answers(pipeline, batch), strict=True)) if pipeline else {}

    def tile(view: View, row: int) -> Tile:
        pixels = images[view][row]
        if not pipeline:
            return Tile(pixels, str(view), "")
        shown, answer = pipeline.task.presentation, answers[view][row]
        if marks := shown.marks_in_view(answer):
            pixels = marked(pixels, marks, max(LEAST_SIDE, *pixels.shape[:2]))
        return Tile(pixels, str(view), shown.caption(answer))

    rows = [
        (source.name_of(index), [tile(view, row) for view in policy.views])
        for row, index in enumerate(batch["index"])
    ]
    with folder.staging() as stage:
        (stage / name).write_bytes(draw_sheet(rows))
    folder.remove_earlier()
    return path


def _answers(pipeline: Pipeline, batch: Batch) -> np.ndarray:
    step, task = plain_step(pipeline), pipeline.task
    settle_outputs(pipeline, batch)
    tensors = tf.nest.map_structure(tf.constant, batch)

    @tf.function(autograph=False)
    def each_view(batch: Batch, outputs: list[tf.Tensor]) -> tf.Tensor:
        return task.scoring.alone(step.values(batch, pipeline.models[0], outputs)[0])

    return np.asarray(each_view(tensors, step.outputs(tensors)[0]))
