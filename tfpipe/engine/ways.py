"""The ways to run a model, and the scorers that are made of them."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfpipe.config.layers import RunOptions
from tfpipe.data.feed import Batch
from tfpipe.engine.adaptive import AdaptiveScorer
from tfpipe.engine.devices import Devices
from tfpipe.engine.map_scorer import MOST_MAP_VALUES, MapScorer, goes_by_view
from tfpipe.engine.plan import Plan
from tfpipe.engine.recall import Recall, StoredOutputs
from tfpipe.engine.scorer import Scorer
from tfpipe.engine.stages import on_arrays
from tfpipe.engine.step import Step, leading_place
from tfpipe.engine.stopping import audit_sample
from tfpipe.models.runtime import Forward, Runtime

_GRAPH_BYTES = 2**30  # A serialised graph cannot pass 2 GB.


class Way(NamedTuple):
    """To run one model."""

    runtime: Runtime
    is_rewritten: bool = True

    def precision(self, asked: str) -> str | None:
        if not self.is_rewritten:
            return None
        return asked if asked in self.runtime.precisions else "float32"


@dataclasses.dataclass
class Scorers:
    """They share one compiled step."""

    recall: Recall
    options: RunOptions
    devices: Devices
    size: int  # Images a device.
    jit: bool

    @property
    def plan(self) -> Plan:
        return self.recall.plan

    def __post_init__(self) -> None:
        self.pipeline = pipeline = self.plan.pipeline
        step = Step(pipeline, [], jit=self.jit)
        # On a CPU, XLA wins back the time to compile the scoring only on maps or many small images.
        are_many = pipeline.view_pixels <= 64**2 and len(self.plan.indices) > 5000
        are_many &= pipeline.task.outputs <= 100  # Its sorting of many classes is slow.
        if self.devices.is_staged and not (pipeline.has_maps or are_many):
            step.score_without_xla()
        if self.options.adaptive:
            audited = audit_sample(len(self.plan.source), self.options.audit_share, pipeline.seed)
            self._blank: Scorer = AdaptiveScorer(step, self.devices, self.size, audited)
        elif self.devices.is_staged and goes_by_view(pipeline):
            self.size = 1
            shared = -(-pipeline.map_values // (2 * MOST_MAP_VALUES))
            self.devices = dataclasses.replace(self.devices, cores_a_stream=shared)
            self._blank = MapScorer(step, self.devices)
        else:
            self._blank = Scorer(step, self.devices, self.size)

    def of(self, ways: Sequence[Way], precision: str, *, is_second: bool = False) -> Scorer:
        """One that `is_second` gets a few images at a time."""
        devices, size = self.devices, self.size
        forwards = [self._forward(way, precision, is_second) for way in ways]
        if not devices.is_staged:
            # The model as written stays out of XLA, so it also serves one that XLA cannot compile.
            if not all(way.is_rewritten for way in ways):
                devices = dataclasses.replace(devices, whole_step_xla=False)
            # In a whole batch, float32 would need several times the run's memory.
            size = -(-size // 16) if is_second else size
        return self._blank.with_models(forwards, devices, size, self._stored(ways, precision))

    def have_run(self, ways: Sequence[Way], batch: Batch) -> bool:
        """Whether the cache has their float32 outputs for these images."""
        views = self.pipeline.policy.views
        views = views[leading_place(views) :][:1]
        stored = self._stored(ways, "float32")
        return all(one and "digest" in batch and one.holds(views, batch).all() for one in stored)

    def _stored(self, ways: Sequence[Way], precision: str) -> list[StoredOutputs | None]:
        return [
            self.recall.outputs(
                number, self.devices.kind, way.runtime.name, way.precision(precision)
            )
            for number, way in enumerate(ways)
        ]

    def _forward(self, way: Way, precision: str, is_second: bool) -> Forward:
        devices, runtime = self.devices, way.runtime
        weight_bytes = sum(model.runtime.weight_bytes for model in self.pipeline.models)
        # As captured tensors the weights skip Grappler, which is slow to copy large constants.
        are_constants = way.is_rewritten and weight_bytes < _GRAPH_BYTES
        hold = devices.holder or (None if are_constants else tf.constant)
        forward = runtime.forward(way.precision(precision), hold, devices.streams)
        return on_arrays(runtime, forward, self._rows(is_second)) if devices.is_staged else forward

    def _rows(self, is_second: bool) -> int:
        is_by_view = isinstance(self._blank, AdaptiveScorer | MapScorer)
        views = 1 if is_by_view else len(self.pipeline.policy.views)
        pixels = self.pipeline.view_pixels
        return self.devices.best_rows(pixels, self.size * views, is_second=is_second)

    def compile_ahead(self, way: Way, precision: str, is_second: bool) -> None:
        """Any error comes again at the first real call."""
        for size in way.runtime.sizes:
            image = np.zeros((1, *size, way.runtime.model.image_shape[2]), np.float32)
            self._forward(way, precision, is_second)(image)
