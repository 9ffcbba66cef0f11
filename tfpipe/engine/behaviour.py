"""Compares workers by what they compute, where no digest sees into a model or a view."""

import numpy as np
import tensorflow as tf

from tfpipe.engine.devices import true_float32
from tfpipe.engine.plan import Plan
from tfpipe.engine.step import Step
from tfpipe.engine.warmup import first_outputs, probe_of
from tfpipe.errors import InputError
from tfpipe.store.fingerprint import Fingerprint

Behaviour = list[float] | None

_TRIES = 3
_MOST_VALUES = 2**16
_TOLERANCE = 2e-3  # Far above what float32 differs by between kinds of hardware.


def behaviour_of(plan: Plan, fingerprint: Fingerprint) -> Behaviour:
    """Random projections of the float32 outputs for a few images.

    None if the fingerprint says it all, or if they differ from themselves.
    """
    if fingerprint.is_repeatable and not fingerprint.is_opaque:
        return None
    forwards = [model.runtime.forward(None, tf.constant) for model in plan.pipeline.models]
    outputs_for = first_outputs(Step(plan.pipeline, forwards, jit=False))

    def projected() -> list[float]:
        values = np.concatenate(
            [o.ravel() for o in tf.nest.flatten(outputs_for(probe_of(plan, most=4)))]
        )
        draws = np.random.default_rng(0)
        sample = draws.choice(values, min(len(values), _MOST_VALUES), replace=False)
        return list((draws.normal(size=(16, len(sample))) @ sample).tolist())

    try:
        with true_float32():
            first, *others = (projected() for _ in range(_TRIES))
    except tf.errors.OpError:  # The warm-up names the fault.
        return None
    return first if all(_are_alike(first, other) for other in others) else None


def check_same_behaviour(chief: Behaviour, own: Behaviour, who: str) -> None:
    if chief and own and not _are_alike(chief, own):
        raise InputError(f"{who} has a model or a custom view that answers unlike the chief's.")


def _are_alike(one: list[float], other: list[float]) -> bool:
    return bool(np.linalg.norm(np.subtract(one, other)) <= _TOLERANCE * np.linalg.norm(one))
