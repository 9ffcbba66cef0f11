"""Compiles the step, and checks it against the model as written, in float32, on real images."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.config.layers import RunOptions
from tfpipe.data.feed import Batch
from tfpipe.data.host_views import Input
from tfpipe.data.source import Source
from tfpipe.engine.devices import MOST_VALUES, Devices
from tfpipe.engine.failures import failure_kind, is_out_of_memory
from tfpipe.engine.fast_path import FastPath
from tfpipe.engine.map_scorer import MOST_MAP_VALUES
from tfpipe.engine.pipeline import Pipeline
from tfpipe.engine.plan import Plan
from tfpipe.engine.precision import least_probe_count, probe_count
from tfpipe.engine.recall import Recall
from tfpipe.engine.step import Step, plain_step
from tfpipe.engine.trials import settle_by_trial
from tfpipe.engine.ways import Scorers
from tfpipe.errors import InputError, brief
from tfpipe.models.runtimes.openvino import OpenVino
from tfpipe.store.run_folder import Note
from tfpipe.store.scores import concatenate, take
from tfpipe.views import pixel_scale
from tfpipe.views.custom import behaviour_digest, runs_on_host
from tfpipe.views.steps import Custom

_TOO_LARGE = "One image's views do not fit in memory. Use fewer views, or --adaptive."


@dataclasses.dataclass(frozen=True)
class Calibration:
    """What the warm-up has settled."""

    runtime: str  # Several models' are joined by commas.
    precision: str
    drift: float
    batch_size: int
    devices: list[str]
    workers: int = 1


def warm_up(
    plan: Plan,
    options: RunOptions,
    devices: Devices,
    note: Note,
    agreed: str | None = None,
    recall: Recall | None = None,
) -> tuple[Any, Calibration]:
    """A `Scorer`, or one that rechecks. `agreed` is the precision that other workers use."""
    recall, pipeline = recall or Recall(None, plan), plan.pipeline
    probe = recall.with_digests(probe_of(plan, count=probe_count(plan)))
    runtimes = [model.runtime for model in pipeline.models]
    asks_openvino = any(model.asked_runtime == OpenVino.name for model in pipeline.models)
    if asks_openvino or not all(runtime.joins_graph for runtime in runtimes):
        has_gpu = (devices.kind == "GPU" and r.joins_graph for r in runtimes)
        is_on_gpu = any(has_gpu) or any(runtime.is_on_gpu for runtime in runtimes)
        devices = devices.for_host_runtimes(is_on_gpu=is_on_gpu and not asks_openvino)
    _check_pixel_scale(pipeline, probe["inputs"][0])
    size, jit = _batch_size(plan, options, devices, note), True
    while True:
        try:
            settle_outputs(pipeline, trial_sample(plan, probe), note, plan.source)
            path = FastPath(Scorers(recall, options, devices, size, jit), probe, note)
            scorer, precision, drift, names = path.choose(agreed)
            runtime = ", ".join(dict.fromkeys(names))
            return scorer, Calibration(runtime, precision, drift, scorer.batch_size, devices.names)
        except (InputError, tf.errors.OpError) as error:
            if is_out_of_memory(error):
                if size == 1:
                    raise InputError(_TOO_LARGE) from error
                size //= 2
                note(f"Memory ran out, so the batch size is now {size}.")
            elif isinstance(error, InputError):
                raise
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
    if devices.kind == "CPU" and pipeline.has_maps and not options.batch_size:
        size = min(size, max(1, MOST_MAP_VALUES // (pipeline.map_values * views)))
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


def custom_views_digest(plan: Plan, customs: Sequence[Custom]) -> str | None:
    """Progress is of use only while this stays the same."""
    if all(step.function for step in customs) or plan.source.is_stream:
        return None
    plain = [Input(plan.pipeline.models[0].canvas)]
    return behaviour_digest(customs, probe_of(plan, plain, least_probe_count(plan))["inputs"][0])


def probe_of(plan: Plan, inputs: Sequence[Input] = (), count: int = 4) -> Batch:
    """The same few images whatever the batch size or worker, so that all decide alike."""
    spread, feed = plan.sample(count), plan.feed(inputs=inputs)
    batches = plan.batches(feed, spread, count)
    found = list(itertools.islice(batches, 1) if plan.source.is_stream else batches)
    if found:
        batch = concatenate(found)
        return take(batch, np.argsort(batch["index"]))
    for batch in plan.batches(feed, plan.indices, count):
        return batch
    for index, reason in sorted(feed.unreadable.items()):
        raise InputError(f"No image can be read. {plan.source.ids[index]}: {reason}.")
    raise InputError("The data has no images.")


def trial_sample(plan: Plan, probe: Batch) -> Batch:
    """The probe, unless the task wants more images to settle the outputs on."""
    count = plan.pipeline.task.trial_images if plan.pipeline.is_labelled else 0
    return probe_of(plan, count=count) if count else probe


def _check_pixel_scale(pipeline: Pipeline, pixels: np.ndarray) -> None:
    divides = any(m.normalization.divides and not m.canvas.bit_depth for m in pipeline.models)
    if divides and pixel_scale.is_normalised(pixels):
        found = pixel_scale.extent(pixels)
        raise InputError(f"normalize starts from pixels of 0 to 255, but {found}. Use 'none'.")
    if divides and (highest := float(pixels.max())) >= 512:
        raise InputError(
            f"normalize starts from pixels of 0 to 255, but these reach {highest:.6g}. Give "
            "--bit_depth: 12 if white is 4095, and so on; or 8 to take them as they are."
        )
    pixel_scale.check_colour_steps(pipeline.policy.steps, pixels)


def first_outputs(step: Step) -> Callable[[Batch], list[list[np.ndarray]]]:
    """Each model's outputs for four images, one by one, and of a map only some pixels.

    All of them may not fit in memory.
    """
    has_maps = step.pipeline.has_maps

    def kept(tensor: tf.Tensor) -> np.ndarray:
        array = np.asarray(tensor)
        pixels = array.reshape(len(array), -1, array.shape[-1])
        return pixels[:, :: pixels.shape[1] // 4096 | 1].copy() if has_maps else array

    def outputs(probe: Batch) -> Any:
        probe = {name: probe[name] for name in ("index", "inputs")}
        found = []
        for at in range(len(probe["index"][:4])):
            image = tf.nest.map_structure(tf.constant, take(probe, slice(at, at + 1)))
            found.append(tf.nest.map_structure(kept, step.outputs(image)))
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *found)

    return outputs


def settle_outputs(
    pipeline: Pipeline, probe: Batch, note: Note = lambda text: None, source: Source | None = None
) -> None:
    """Tells logits from probabilities by their values, where nothing else has shown it."""
    if pipeline.task.trial_images:
        return settle_by_trial(pipeline, probe, source, note)
    models, scoring = pipeline.models, pipeline.task.scoring
    if not scoring.has_probabilities or all(model.are_outputs_evident for model in models):
        return
    # A model takes an image's views in one call here, and a long policy's would not fit.
    step, most = plain_step(pipeline), 1 if pipeline.has_maps else 32
    step.groups = [[views[:most] for views in own] for own in step.groups]
    outputs_for = first_outputs(step)
    of_noise = functools.cache(lambda: outputs_for(_noise_like(probe)))
    for number, (model, outputs) in enumerate(zip(models, outputs_for(probe), strict=True)):
        is_in_range = all(np.min(one) >= 0 and np.max(one) <= 1.001 for one in outputs)
        if model.outputs == "probabilities" and not is_in_range:
            raise InputError(
                f"{model.name} gives values outside 0 to 1: they are not probabilities."
            )
        if model.outputs:
            continue
        scoring.refuse_percentages(outputs[0])
        adds_up = all(np.allclose(np.sum(one, -1), 1, atol=0.02) for one in outputs)
        if is_in_range and not adds_up:
            # A sigmoid for each class need not add up to 1, but stays in range for any image.
            is_in_range = not any(np.any((one < 0) | (one > 1.001)) for one in of_noise()[number])
        model.outputs = "probabilities" if is_in_range else "logits"
        if is_in_range and not adds_up:
            note(
                f"Nothing shows whether {model.name} gives logits or probabilities. They lie "
                "from 0 to 1, so they are taken for probabilities. --outputs settles it."
            )


def _noise_like(probe: Batch, count: int = 4) -> Batch:
    """Within the probe's own range, as arrays may have any scale."""
    noise = np.random.default_rng(0)
    inputs = tuple(
        noise.uniform(one.min(), one.max(), (count, *one.shape[1:])).astype(one.dtype)
        for one in map(np.asarray, probe["inputs"])
    )
    return {"index": np.arange(count, dtype=np.int32), "inputs": inputs}
