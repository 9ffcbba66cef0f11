"""Finds each model's fastest runtime that gives, in float32, the model's own outputs."""

import numpy as np
import tensorflow as tf

from tfpipe.data.feed import Batch
from tfpipe.engine import precision as checks
from tfpipe.engine.failures import is_out_of_memory
from tfpipe.engine.scorer import Probed, Scorer
from tfpipe.engine.stages import LEADING_VIEW
from tfpipe.engine.ways import Scorers, Way
from tfpipe.errors import InputError, brief
from tfpipe.models.runtimes.openvino import ConversionError, OpenVino
from tfpipe.store.run_folder import Note
from tfpipe.store.scores import concatenate, take

# Of a fast path, where the model as written has run. A runtime blames the model for its own.
FAULTS = (tf.errors.OpError, ConversionError, InputError)


class RuntimeChoice:
    def __init__(self, scorers: Scorers, probe: Batch, note: Note) -> None:
        self.scorers, self.pipeline, self.probe, self.note = scorers, scorers.pipeline, probe, note
        self._left = [self._ways(number) for number in range(len(self.pipeline.models))]
        if probe["inputs"][0].dtype == np.uint8:
            for model, way in zip(self.pipeline.models, self.best, strict=True):
                way.runtime.expect_pixels(
                    model.normalization, alone=not self.pipeline.policy.customs
                )

    @property
    def best(self) -> list[Way]:
        """Unproven until `exact` has run."""
        return [own[0] for own in self._left]

    @property
    def _has_choice(self) -> bool:
        return any(len(own) > 1 for own in self._left)

    def are_proven(self) -> bool:
        """By an earlier run, with nothing left to choose."""
        is_staged = self.scorers.devices.is_staged
        return is_staged and not self._has_choice and self.scorers.have_run(self.best, self.probe)

    def keep_conversions(self) -> None:
        for model, way in zip(self.pipeline.models, self.best, strict=True):
            if (keep := model.runtime.model.keep) and way.runtime.is_converted:
                keep(model.runtime, way.runtime)

    def _ways(self, number: int) -> list[Way]:
        """The fastest first, and last the model as written."""
        model = self.pipeline.models[number]
        own, asked = model.runtime, self.scorers.options.precision
        if own.is_converted:  # From the cache, where it went once it had passed.
            return [Way(own)]
        ways = [Way(own)] * bool(own.precisions) + [Way(own, is_rewritten=False)]
        is_on_cpu = self.scorers.devices.kind == "CPU" and self.scorers.devices.is_staged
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
                    ways.insert(0, Way(converted))
        return ways

    def _give_up(self, number: int, runtime: str, reason: str) -> None:
        model = self.pipeline.models[number]
        if runtime == model.asked_runtime == OpenVino.name:
            raise InputError(f"--runtime=openvino cannot run {model.name}, as it {reason}")
        if runtime == OpenVino.name:
            self.note(f"{model.name} runs on {model.runtime.name}, as OpenVINO {reason}")
        else:
            self.note(f"{model.name} runs as written, as the fast path in float32 {reason}")

    def few(self) -> Batch:
        """Real images, and last two flat ones: runtimes differ in how they divide by zero."""
        count = np.clip(2**16 // self.pipeline.view_pixels, 2, 32)
        few: Batch = take(self.probe, slice(None, None, max(1, len(self.probe["index"]) // count)))
        few.pop("digest", None)  # The cache must neither answer this check nor learn from it.
        flat = take(few, np.zeros(2, int))
        for images, real in zip(flat["inputs"], few["inputs"], strict=True):
            images[0], images[1] = real.min(), 255 if real.dtype == np.uint8 else real.max()
        return dict(concatenate([few, flat]))

    def exact(self, is_second: bool) -> Scorer:
        """In float32. Each model loses its ways that do not answer as it does as written."""
        few, ways, has_choice = self.few(), self._left, self._has_choice
        plain = self.scorers.of(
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
            scorer = self.scorers.of([own[0] for own in ways], "float32", is_second=is_second)
            rewritten = [number for number, own in enumerate(ways) if len(own) > 1]
            try:
                errors = self._inexactness(scorer.probe(few, LEADING_VIEW), expected)
                failed = [number for number in rewritten if errors[number] > allowed[number]]
                reason = "gives other outputs on real images."
            except FAULTS as error:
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
        """On a flat image only gross errors count, as a normalisation magnifies its rounding."""
        kinds = [model.outputs for model in self.pipeline.models]
        real = np.arange(len(expected.sound)) < len(expected.sound) - 2

        def of(images: np.ndarray) -> np.ndarray:
            ours, theirs = (take(one.raw, images) for one in (found, expected))
            return np.array(list(map(checks.inexactness, ours, theirs, kinds)))

        return np.maximum(of(real), of(expected.sound) / 300)

    def _check_is_steady(self, number: int, plain: Scorer, few: Batch, expected: Probed) -> None:
        model = self.pipeline.models[number]
        if model.runtime.joins_graph or self.pipeline.policy.customs:
            return
        if self._inexactness(plain.probe(few, LEADING_VIEW), expected)[number] > 1:
            raise InputError(
                f"{model.name} gives other outputs each time. Is dropout on in eval mode, as "
                "F.dropout is without training=self.training?"
            )
