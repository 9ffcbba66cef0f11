"""Finds the fastest runtime and precision that give the answers of the model as written."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpipe.config.layers import RunOptions
from tfpipe.data.feed import Batch
from tfpipe.engine import precision as checks
from tfpipe.engine.adaptive import AdaptiveScorer, audit_sample
from tfpipe.engine.devices import Devices, is_out_of_memory
from tfpipe.engine.plan import Plan
from tfpipe.engine.rechecking import RecheckingScorer
from tfpipe.engine.scorer import Probed, Scorer
from tfpipe.engine.stages import LEADING_VIEW, on_arrays
from tfpipe.engine.step import Step
from tfpipe.errors import InputError, brief
from tfpipe.models.runtime import Forward, Runtime
from tfpipe.models.runtimes.openvino import ConversionError, OpenVino, keeping_nan
from tfpipe.store.run_folder import Note
from tfpipe.store.scores import concatenate, take

_GRAPH_BYTES = 2**30  # A serialised graph cannot pass 2 GB.
_LEAST_FOR_A_SAMPLE = 128  # Images. With fewer, trying both precisions saves no time.
# Of a fast path, where the model as written has run. A runtime blames the model for its own.
_FAULTS = (tf.errors.OpError, ConversionError, InputError)


class Choice(NamedTuple):
    scorer: Scorer | RecheckingScorer
    precision: str
    drift: float
    runtimes: list[str]


class _Way(NamedTuple):
    """To run one model."""

    runtime: Runtime
    is_rewritten: bool = True

    def precision(self, asked: str) -> str | None:
        if not self.is_rewritten:
            return None
        return asked if asked in self.runtime.precisions else "float32"


@dataclasses.dataclass
class FastPath:
    plan: Plan
    options: RunOptions
    devices: Devices
    probe: Batch
    size: int  # Images a device.
    jit: bool
    note: Note

    def __post_init__(self) -> None:
        self.pipeline = pipeline = self.plan.pipeline
        self._forwards: dict[Any, Forward] = {}
        step = Step(pipeline, [], jit=self.jit)
        # On a CPU, XLA wins back the time to compile the scoring only on maps or many small images.
        are_many = pipeline.view_pixels <= 64**2 and len(self.plan.indices) > 5000
        if self.devices.is_staged and not (pipeline.has_maps or are_many):
            step.score_without_xla()
        if self.options.adaptive:
            audited = audit_sample(len(self.plan.source), self.options.audit_share, pipeline.seed)
            self._blank: Scorer = AdaptiveScorer(step, self.devices, self.size, audited)
        else:
            self._blank = Scorer(step, self.devices, self.size)

    def choose(self, agreed: str | None) -> Choice:
        """`agreed` is the only precision to try before float32."""
        asked, scoring = self.options.precision, self.pipeline.task.scoring
        offered = self.devices.fast_precisions() if asked == "auto" else [asked]
        offered = [one for one in offered if one != "float32" and agreed in (None, one)]
        if asked == "auto" and not self._can_be_shown_safe():
            offered = []
        ways = [self._ways(number) for number in range(len(self.pipeline.models))]
        can_mix = any(one in way[0].runtime.precisions for one in offered for way in ways)
        is_second = can_mix and (scoring.has_decisions or asked != "auto")
        with ThreadPoolExecutor(1) as other_core:
            # OpenVINO compiles there while XLA compiles the views here.
            for way in (own[0] for own in ways if own[0].runtime.name == OpenVino.name):
                other_core.submit(self._compile, way, "float32", is_second)
                for precision in (one for one in offered if one in way.runtime.precisions):
                    other_core.submit(self._compile, way, precision, False)
            exact = self._exact(ways, is_second)
        best = [own[0] for own in ways]
        names = [way.runtime.name for way in best]
        for model, way in zip(self.pipeline.models, best, strict=True):
            if (keep := model.runtime.model.keep) and way.runtime.name == OpenVino.name:
                keep(model.runtime, way.runtime)
        usable = [one for one in offered if any(way.precision(one) == one for way in best)]
        if offered and not usable and asked != "auto":
            self.note(f"{' and '.join(dict.fromkeys(names))} runs this as written, not in {asked}.")
        if usable and (expected := exact.probe(self.probe)).sound.all():
            for precision in usable:
                if mixed := self._mixed(best, precision, exact, expected):
                    return Choice(*mixed, names)
        if is_second:
            exact = self._scorer(best, "float32")
            exact.probe(self._few(), LEADING_VIEW)  # So that memory runs out now, if it will.
        return Choice(exact, "float32", 0.0, names)

    def _can_be_shown_safe(self) -> bool:
        task = self.pipeline.task
        if task.scoring.has_decisions:  # A vote is a decision in each view, and then a tie-break.
            return len(self.probe["index"]) >= 4 and task.options.merge != "vote"
        return self.pipeline.is_labelled and len(self.plan.indices) >= _LEAST_FOR_A_SAMPLE

    def _ways(self, number: int) -> list[_Way]:
        """The fastest first, and last the model as written."""
        model = self.pipeline.models[number]
        own, asked = model.runtime, self.options.precision
        if own.name == OpenVino.name:  # From the cache, where it went once it had passed.
            return [_Way(own)]
        ways = [_Way(own)] * bool(own.precisions) + [_Way(own, is_rewritten=False)]
        is_on_cpu = self.devices.kind == "CPU" and self.devices.is_staged
        # A deployed file is scored with the arithmetic that it is deployed with.
        if model.asked_runtime == OpenVino.name or (
            model.asked_runtime == "auto" and is_on_cpu and own.precisions
        ):
            try:
                converted = OpenVino.of(own)
            except ConversionError as error:
                self._give_up(number, OpenVino.name, f"cannot convert it: {brief(error)}")
            else:
                if model.asked_runtime != "auto" or asked in (
                    "auto",
                    "float32",
                    *converted.precisions,
                ):
                    ways.insert(0, _Way(converted))
        return ways

    def _give_up(self, number: int, runtime: str, reason: str) -> None:
        model = self.pipeline.models[number]
        if runtime == model.asked_runtime == OpenVino.name:
            raise InputError(f"--runtime=openvino cannot run {model.name}, as it {reason}")
        if runtime == OpenVino.name:
            self.note(f"{model.name} runs on {model.runtime.name}, as OpenVINO {reason}")
        else:
            self.note(f"{model.name} runs as written, as the fast path in float32 {reason}")

    def _few(self) -> Batch:
        """Real images, and last two flat ones: runtimes differ in how they divide by zero."""
        count = np.clip(2**16 // self.pipeline.view_pixels, 2, 32)
        few: Batch = take(self.probe, slice(None, None, max(1, len(self.probe["index"]) // count)))
        flat = take(few, np.zeros(2, int))
        for images, real in zip(flat["inputs"], few["inputs"], strict=True):
            images[0], images[1] = real.min(), 255 if real.dtype == np.uint8 else real.max()
        return dict(concatenate([few, flat]))

    def _exact(self, ways: list[list[_Way]], is_second: bool) -> Scorer:
        """In float32. Each model loses its ways that do not answer as it does as written."""
        few = self._few()
        has_choice = any(len(own) > 1 for own in ways)
        plain = self._scorer(
            [own[-1] for own in ways], "float32", is_second=is_second or has_choice
        )
        expected = plain.probe(few, LEADING_VIEW)
        if not expected.sound[:-2].all():
            raise InputError(
                "The model's outputs are not finite, even in float32, or are not the probabilities "
                "that they seemed. See --outputs."
            )
        if not has_choice:
            return plain
        allowed = np.ones(len(ways))
        if self.pipeline.policy.customs:  # One that draws its own numbers differs from itself.
            allowed += 3 * self._inexactness(plain.probe(few, LEADING_VIEW), expected)
        while True:
            scorer = self._scorer([own[0] for own in ways], "float32", is_second=is_second)
            rewritten = [number for number, own in enumerate(ways) if len(own) > 1]
            try:
                errors = self._inexactness(scorer.probe(few, LEADING_VIEW), expected)
                failed = [number for number in rewritten if errors[number] > allowed[number]]
                reason = "gives other outputs on real images."
            except _FAULTS as error:
                if not rewritten or is_out_of_memory(error):
                    raise
                culprit = getattr(error, "runtime", None)
                failed = [n for n in rewritten if ways[n][0].runtime is culprit] or rewritten
                reason = f"cannot run here: {brief(error)}"
            if not failed:
                return scorer
            for number in failed:
                self._check_is_steady(number, plain, few, expected)
                self._give_up(number, ways[number].pop(0).runtime.name, reason)

    def _inexactness(self, found: Probed, expected: Probed) -> np.ndarray:
        kinds = [model.outputs for model in self.pipeline.models]
        ours, theirs = (take(one.raw, expected.sound) for one in (found, expected))
        return np.array(list(map(checks.inexactness, ours, theirs, kinds)))

    def _check_is_steady(self, number: int, plain: Scorer, few: Batch, expected: Probed) -> None:
        model = self.pipeline.models[number]
        if model.runtime.joins_graph or self.pipeline.policy.customs:
            return
        if self._inexactness(plain.probe(few, LEADING_VIEW), expected)[number] > 1:
            raise InputError(
                f"{model.name} gives other outputs each time. Is dropout on in eval mode, as "
                "F.dropout is without training=self.training?"
            )

    def _mixed(
        self, ways: list[_Way], precision: str, exact: Scorer, expected: Probed
    ) -> tuple[Scorer | RecheckingScorer, str, float] | None:
        fast = self._scorer(ways, precision)
        try:
            found = fast.probe(self.probe)
        except _FAULTS as error:
            if is_out_of_memory(error):
                raise
            self.note(f"This device cannot run the fast path in {precision}, so it is not used.")
            return None
        allowed, drift = checks.MAX_DRIFT, checks.drift(self.pipeline, found, expected)
        if drift > allowed and self.pipeline.policy.customs:
            allowed += 2 * checks.drift(self.pipeline, exact.probe(self.probe), expected)
        if drift > allowed:
            fault = f"drifts by {drift:.3f}" if found.sound.all() else "is not finite"
            self.note(f"The fast path in {precision} {fault} on real images, so it is not used.")
            return None
        if self.options.precision != "auto":
            return fast, precision, drift
        if not self.pipeline.task.scoring.has_decisions:
            is_safe = checks.keeps_the_metric(self.plan, fast, exact)
            return (fast, precision, drift) if is_safe else None
        margins = checks.safe_margins(self.plan, found, expected)
        return (
            None if margins is None else (RecheckingScorer(fast, exact, margins), precision, drift)
        )

    def _scorer(self, ways: Sequence[_Way], precision: str, *, is_second: bool = False) -> Scorer:
        """One that `is_second` gets a few images at a time."""
        devices, size = self.devices, self.size
        forwards = [self._forward(way, precision, is_second) for way in ways]
        if not devices.is_staged:
            # The model as written stays out of XLA, so it also serves one that XLA cannot compile.
            if not all(way.is_rewritten for way in ways):
                devices = dataclasses.replace(devices, whole_step_xla=False)
            # In a whole batch, float32 would need several times the run's memory.
            size = -(-size // 16) if is_second else size
        return self._blank.with_models(forwards, devices, size)

    def _forward(self, way: _Way, precision: str, is_second: bool) -> Forward:
        devices, runtime = self.devices, way.runtime
        weight_bytes = sum(model.runtime.weight_bytes for model in self.pipeline.models)
        # As captured tensors the weights skip Grappler, which is slow to copy large constants.
        are_constants = way.is_rewritten and weight_bytes < _GRAPH_BYTES
        hold = devices.holder or (None if are_constants else tf.constant)
        forward = runtime.forward(way.precision(precision), hold, devices.streams)
        if runtime.name == OpenVino.name:  # It keeps what it has compiled.
            forward = self._forwards.setdefault((way, way.precision(precision)), forward)
            if self.probe["inputs"][0].dtype != np.uint8 or self.pipeline.policy.customs:
                forward = keeping_nan(forward)
        return on_arrays(runtime, forward, self._rows(is_second)) if devices.is_staged else forward

    def _rows(self, is_second: bool) -> int:
        views = 1 if self.options.adaptive else len(self.pipeline.policy.views)
        pixels = self.pipeline.view_pixels
        return self.devices.best_rows(pixels, self.size * views, is_second=is_second)

    def _compile(self, way: _Way, precision: str, is_second: bool) -> None:
        """Any error comes again at the first real call."""
        for size in way.runtime.sizes:
            image = np.zeros((1, *size, way.runtime.model.image_shape[2]), np.float32)
            self._forward(way, precision, is_second)(image)
