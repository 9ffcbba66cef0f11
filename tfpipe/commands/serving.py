"""What `export` and `Predictor` share: a pipeline with one answer for each image."""

import dataclasses
from typing import Any

import numpy as np

from tfpipe.config.commands import EvaluateOptions
from tfpipe.data.feed import Batch
from tfpipe.engine.pipeline import Pipeline, make_pipeline, open_models
from tfpipe.engine.plan import make_plan
from tfpipe.engine.step import StepResult
from tfpipe.errors import InputError
from tfpipe.store.run_folder import Note


def serving_pipeline(options: EvaluateOptions, note: Note) -> Pipeline:
    """`--data` is optional, and only names the classes."""
    if options.run.adaptive:
        raise InputError("--adaptive saves time by repacking a data set, so it cannot serve.")
    if options.data.pool_units and options.changed().keys() & {"threshold", "set_threshold"}:
        raise InputError(
            "With --pool_units the thresholds are for a unit's pooled answer, and serving answers "
            "one image at a time. Use predict, or analyze again without --pool_units."
        )
    if options.data.data is None:
        found = make_pipeline(options, open_models(options), None, labelled=False)
    else:
        found = make_plan(options, labelled=True, is_for_scoring=False).pipeline
    if len(found.models) > 1 and not found.has_ensemble:
        raise InputError("Serving takes one model, or several with --ensemble.")
    for text in (text for model in found.models for text in model.runtime.model.notes):
        note(text)
    return dataclasses.replace(found, is_labelled=False, keeps_outputs=False)


def noise_for(pipeline: Pipeline, count: int = 4) -> Batch:
    """Images that show whether a model gives logits or probabilities, where there is no data."""
    noise = np.random.default_rng(0)
    inputs = tuple(
        noise.integers(0, 256, (count, *one.canvas.shape), np.uint8).astype(one.canvas.dtype)
        for one in pipeline.inputs
    )
    return {"index": np.arange(count, dtype=np.int32), "inputs": inputs}


def answer(result: StepResult) -> dict[str, Any]:
    """The only model's, or the ensemble's."""
    return {**result.models[-1].tta, "output": result.merged[-1], "sound": result.sound}
