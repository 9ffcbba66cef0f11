"""Runs the models as written on a small sample, for a task that must see what their outputs are."""

from collections.abc import Iterator

import tensorflow as tf

from tfpipe.data.feed import Batch
from tfpipe.data.source import Source
from tfpipe.engine.pipeline import Pipeline
from tfpipe.engine.step import leading_place, plain_step
from tfpipe.store.run_folder import Note
from tfpipe.store.scores import take
from tfpipe.tasks.task import Trial
from tfpipe.views.inverses import may_mirror


def settle_by_trial(pipeline: Pipeline, probe: Batch, source: Source | None, note: Note) -> None:
    step, pixels = plain_step(pipeline), {name: probe[name] for name in ("index", "inputs")}

    def trial(number: int) -> Trial:
        """On the leading view and one more, which mirrors if any does."""
        model, own = pipeline.models[number], step.groups[number][0]
        views = tuple(dict.fromkeys([own[leading_place(own)], *filter(may_mirror, own), *own]))[:2]

        def outputs() -> Iterator[tf.Tensor]:
            for at in range(len(probe["index"])):
                image = tf.nest.map_structure(tf.constant, take(pixels, slice(at, at + 1)))
                inputs = step.viewer(image, views, model.canvas, model.normalization)
                yield step.forwards[number](inputs)

        matrices, window = step.placement({"index": tf.constant(probe["index"])}, model, views)
        shape = model.runtime.output_shape
        return Trial(model.name, shape, outputs(), list(matrices), window, model.canvas)

    trials = [trial(number) for number in range(len(pipeline.models))]
    kinds = pipeline.task.settle(trials, probe, source, note)
    for model, kind in zip(pipeline.models, kinds, strict=True):
        model.outputs = kind
