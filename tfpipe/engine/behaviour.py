"""Compares workers by what they compute, where no digest sees into a model or a view."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.data.host_views import HostViews, Input, canvases_of
from tfpipe.engine.devices import true_float32
from tfpipe.engine.plan import Plan
from tfpipe.engine.step import Step, on_tensors
from tfpipe.engine.warmup import first_outputs, probe_of
from tfpipe.errors import InputError
from tfpipe.models.runtime import Forward
from tfpipe.store.fingerprint import Fingerprint

Behaviour = list[list[float]] | None

_IMAGES = 4
_DRAWS = 24  # A view that tosses a coin is hardly the same on so many.
_MOST_VALUES = 2**16
_TOLERANCE = 2e-3  # Far above what float32 differs by between kinds of hardware.


def behaviour_of(plan: Plan, fingerprint: Fingerprint) -> Behaviour:
    """Random projections of a few images' views, and of the float32 outputs for them.

    None if the fingerprint says it all, or if they differ from themselves.
    """
    if fingerprint.is_repeatable and not fingerprint.is_opaque:
        return None

    def with_pixels(forward: Forward) -> Any:
        # A model that is sure of these images would hide a change in their views.
        return lambda pixels: (pixels, forward(pixels))

    forwards = [with_pixels(on_tensors(m.runtime, None)) for m in plan.pipeline.models]
    outputs_for = first_outputs(Step(plan.pipeline, forwards, jit=False))
    inputs = plan.pipeline.inputs
    probe = probe_of(plan, list(map(Input, canvases_of(inputs))), _IMAGES)
    on_host, index = HostViews(inputs, plan.pipeline.seed, _give_up), probe["index"]
    tries = range(_DRAWS // len(index))
    batches = ({"index": index, "inputs": on_host(index, probe["inputs"])} for _ in tries)
    found = (list(map(_projected, tf.nest.flatten(outputs_for(batch)))) for batch in batches)
    try:
        with true_float32():
            first = next(found)
            return first if all(_are_alike(first, other) for other in found) else None
    except (InputError, tf.errors.OpError):  # The warm-up names the fault.
        return None


def _give_up(function: str, index: int, error: Exception) -> None:
    raise InputError(function) from error


def _projected(values: np.ndarray) -> list[float]:
    draws = np.random.default_rng(0)
    sample = draws.choice(values.ravel(), min(values.size, _MOST_VALUES), replace=False)
    return list((draws.normal(size=(16, len(sample))) @ sample).tolist())


def check_same_behaviour(chief: Behaviour, own: Behaviour, who: str) -> None:
    if chief and own and not _are_alike(chief, own):
        raise InputError(f"{who} has a model or a custom view that answers unlike the chief's.")


def _are_alike(one: list[list[float]], other: list[list[float]]) -> bool:
    distances = np.linalg.norm(np.subtract(one, other), axis=1)
    return bool(np.all(distances <= _TOLERANCE * np.linalg.norm(one, axis=1)))
