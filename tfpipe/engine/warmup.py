"""Compiles the step, and checks it against the model as written, in float32, on real images."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.config.layers import RunOptions
from tfpipe.data.feed import Batch
from tfpipe.data.host_views import Input
from tfpipe.engine.adaptive import AdaptiveScorer, audit_sample
from tfpipe.engine.devices import MOST_VALUES, Devices, failure_kind, is_out_of_memory
from tfpipe.engine.plan import Pipeline, Plan
from tfpipe.engine.scorer import Scorer
from tfpipe.engine.step import Step
from tfpipe.errors import InputError, brief
from tfpipe.store.run_folder import Note
from tfpipe.store.scores import concatenate, take
from tfpipe.views import pixel_scale
from tfpipe.views.custom import behaviour_digest, runs_on_host
from tfpipe.views.steps import Custom

MAX_DRIFT = 0.03
_TOO_LARGE = "One image's views do not fit in memory. Use fewer views, or --adaptive."
_GRAPH_BYTES = 2**30  # A serialised graph cannot pass 2 GB.


@dataclasses.dataclass(frozen=True)
class Calibration:
    """What the warm-up has settled."""

    precision: str
    drift: float
    batch_size: int
    devices: list[str]
    workers: int = 1


def warm_up(
    plan: Plan, options: RunOptions, devices: Devices, note: Note
) -> tuple[Scorer, Calibration]:
    probe, pipeline = probe_of(plan), plan.pipeline
    _check_pixel_scale(pipeline, probe["inputs"][0])
    size, jit = _batch_size(plan, options, devices, note), True
    while True:
        try:
            scorer, precision, drift = _checked(plan, options, devices, probe, size, jit, note)
            return scorer, Calibration(precision, drift, scorer.batch_size, devices.names)
        except tf.errors.OpError as error:
            if is_out_of_memory(error):
                if size == 1:
                    raise InputError(_TOO_LARGE) from error
                size //= 2
                note(f"Memory ran out, so the batch size is now {size}.")
            elif jit and (_customs(pipeline) or devices.kind != "CPU"):
                jit = False
                views = ", ".join(_customs(pipeline)) or "the views"
                note(f"XLA cannot compile {views}, so the views run without it.")
            else:
                kind = failure_kind(error, on_a_cpu=devices.kind == "CPU")
                raise kind(f"The model or a view cannot run here: {brief(error)}") from error


def _batch_size(plan: Plan, options: RunOptions, devices: Devices, note: Note) -> int:
    """Images a device."""
    pipeline = plan.pipeline
    views = 1 if options.adaptive else len(pipeline.policy.views)
    peak = pipeline.peak_values() if devices.kind != "CPU" else 1
    size = options.batch_size or devices.best_batch_size(pipeline.view_pixels, views, peak)
    if not plan.source.is_stream:
        size = min(size, -(-len(plan.indices) // len(devices.names)))
    if not (most := MOST_VALUES // (peak * views)):
        raise InputError(_TOO_LARGE)
    if size > most:
        note(f"A {devices.kind} cannot index so large a batch, so its size is now {most}.")
    return min(size, most)


def _customs(pipeline: Pipeline) -> list[str]:
    """The user's views that join the graph."""
    steps = pipeline.policy.steps
    return sorted(
        {p.step.name for p in steps if isinstance(p.step, Custom) and not runs_on_host(p)}
    )


def _checked(
    plan: Plan,
    options: RunOptions,
    devices: Devices,
    probe: Batch,
    size: int,
    jit: bool,
    note: Note,
) -> tuple[Scorer, str, float]:
    """The fastest scorer that passes the check, its precision, and its drift."""
    pipeline = plan.pipeline
    step = Step(pipeline, [], jit=jit)

    fits_in_a_graph = sum(m.runtime.weight_bytes for m in pipeline.models) < _GRAPH_BYTES

    def scorer(precision: str | None, size: int = size) -> Scorer:
        # As captured tensors the weights skip Grappler, which is slow to copy large constants.
        hold = devices.holder or (None if precision and fits_in_a_graph else tf.constant)
        forwards = [model.runtime.forward(precision, hold) for model in pipeline.models]
        # The model as written stays out of XLA, so it also serves one that XLA cannot compile.
        where = devices if precision else dataclasses.replace(devices, whole_step_xla=False)
        if not options.adaptive:
            return Scorer(step.with_models(forwards), where, size)
        audited = audit_sample(len(plan.source), options.audit_share, pipeline.seed)
        return AdaptiveScorer(step.with_models(forwards), where, size, audited)

    # Padded to an accelerator's whole batch, float32 would need several times the run's memory.
    checked_size = min(size, -(-len(probe["index"]) // len(devices.names)))
    plain = scorer(None, checked_size if devices.kind != "CPU" else size)
    settle_outputs(plain.step, probe)
    expected = plain.merged(probe)
    if expected is None:
        raise InputError(
            "The model's outputs are not finite, even in float32, or are not the probabilities "
            "that they seemed. See --outputs."
        )

    def drift_of(found: Sequence[np.ndarray] | None) -> float:
        return np.inf if found is None else max(map(pipeline.task.scoring.drift, found, expected))

    # A user's view that draws its own random numbers makes even the plain path differ from itself.
    allowed = MAX_DRIFT + (2 * drift_of(plain.merged(probe)) if _customs(pipeline) else 0)
    asked = options.precision
    for precision in dict.fromkeys(
        [devices.best_precision() if asked == "auto" else asked, "float32"]
    ):
        fast = scorer(precision)
        try:
            found = fast.merged(probe)
        except tf.errors.OpError as error:
            if is_out_of_memory(error):
                raise
            note(f"This device cannot run the fast path in {precision}, so it is not used.")
            continue
        if (drift := drift_of(found)) <= allowed:
            return fast, precision, drift
        fault = "is not finite" if found is None else f"drifts by {drift:.3f}"
        note(f"The fast path in {precision} {fault} on real images, so it is not used.")
    if devices.kind != "CPU" and checked_size < size:
        (plain := scorer(None)).merged(probe)  # So that memory runs out now, if it will.
    return plain, "float32", 0.0


def custom_views_digest(plan: Plan, customs: Sequence[Custom]) -> str | None:
    """Progress is of use only while this stays the same."""
    if all(step.function for step in customs) or plan.source.is_stream:
        return None
    plain = [Input(plan.pipeline.models[0].canvas)]
    return behaviour_digest(customs, probe_of(plan, plain)["inputs"][0])


def probe_of(plan: Plan, inputs: Sequence[Input] = (), most: int = 32) -> Batch:
    """The same few images whatever the batch size or worker, so that all decide alike."""
    count = int(np.clip(2**18 // plan.pipeline.view_pixels, 4, most))
    spread = plan.indices[:: max(1, len(plan.indices) // count)][:count]
    feed = plan.feed(inputs=inputs)
    if plan.source.is_stream:
        found = [batch for batch, _ in zip(plan.batches(feed, spread, count), [0], strict=False)]
    else:
        found = list(plan.batches(feed, spread, count))
    if found:
        batch = concatenate(found)
        return take(batch, np.argsort(batch["index"]))
    for batch in plan.batches(feed, plan.indices, count):
        return batch
    for index, reason in sorted(feed.unreadable.items()):
        raise InputError(f"No image can be read. {plan.source.ids[index]}: {reason}.")
    raise InputError("The data has no images.")


def _check_pixel_scale(pipeline: Pipeline, pixels: np.ndarray) -> None:
    if pixel_scale.is_normalised(pixels) and any(m.normalization.divides for m in pipeline.models):
        found = pixel_scale.extent(pixels)
        raise InputError(f"normalize starts from pixels of 0 to 255, but {found}. Use 'none'.")
    pixel_scale.check_colour_steps(pipeline.policy.steps, pixels)


def first_outputs(step: Step) -> Callable[[Batch], list[list[np.ndarray]]]:
    """Each model's outputs for four images. They go one by one, as more may not fit a device."""
    traced = tf.function(step.outputs, autograph=False)

    def outputs(probe: Batch) -> Any:
        images = (take(probe, slice(at, at + 1)) for at in range(len(probe["index"][:4])))
        found = [traced(tf.nest.map_structure(tf.constant, image)) for image in images]
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *found)

    return outputs


def settle_outputs(step: Step, probe: Batch) -> None:
    """Tells logits from probabilities by their values, where nothing else has shown it."""
    models, scoring = step.pipeline.models, step.pipeline.task.scoring
    if not scoring.has_probabilities or all(model.are_outputs_evident for model in models):
        return
    for model, outputs in zip(models, first_outputs(step)(probe), strict=True):
        is_in_range = all(np.min(one) >= 0 and np.max(one) <= 1.001 for one in outputs)
        if model.outputs == "probabilities" and not is_in_range:
            raise InputError(
                f"{model.name} gives values outside 0 to 1: they are not probabilities."
            )
        look_so = all(scoring.look_like_probabilities(one) for one in outputs)
        model.outputs = model.outputs or ("probabilities" if look_so else "logits")
