"""Runs the step over batches, and brings each image's row of scores to the host."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.data.feed import Batch
from tfpipe.data.source import Source
from tfpipe.engine.devices import Devices, fetched, is_out_of_memory
from tfpipe.engine.step import Step, StepResult
from tfpipe.errors import InputError, brief
from tfpipe.models.runtime import Forward
from tfpipe.store.scores import ModelScores, Scores, concatenate, take


class Scorer:
    """Traced once, for any data that suits the step's pipeline."""

    def __init__(self, step: Step, devices: Devices, size: int) -> None:
        self.step = step
        self.devices = devices
        self.batch_size = size * len(devices.names)
        self._size = size
        self._run = devices.compiled(self._on_device, size)

    def with_models(self, forwards: Sequence[Forward]) -> "Scorer":
        return Scorer(self.step.with_models(forwards), self.devices, self._size)

    def _on_device(self, batch: Batch) -> Any:
        return self.step(batch)

    def score(self, source: Source, batches: Iterator[Batch]) -> Iterator[Scores]:
        """Several threads may call this at once."""
        try:
            yield from self._score(source, batches)
        except tf.errors.OpError as error:
            if is_out_of_memory(error):
                raise InputError("Memory ran out. Go on with a smaller --batch_size.") from error
            raise OSError(f"The step failed on the {self.devices.kind}: {brief(error)}") from error

    def _score(self, source: Source, batches: Iterator[Batch]) -> Iterator[Scores]:
        for batch in batches:
            sound, _, models = self._run(batch)
            check_sound(source, batch, sound.numpy())
            shared: Batch = {name: batch[name] for name in ("index", "label") if name in batch}
            models = tuple(self._on_host(one, shared, source) for one in models)
            # A mask is too large to keep, and the task has counted all that it needs of it.
            yield Scores({name: v for name, v in shared.items() if v.ndim <= 2}, models)

    def _on_host(self, scores: ModelScores, shared: Batch, source: Source) -> ModelScores:
        pipeline, scoring = self.step.pipeline, self.step.pipeline.task.scoring

        def on_host(columns: Batch, with_file: bool) -> Batch:
            own = {k: v if k in scoring.stays_on_device else v.numpy() for k, v in columns.items()}
            return scoring.on_host(own, shared, source, with_file=with_file)

        tta = on_host(scores.tta, pipeline.has_image_files)
        baseline = scores.baseline and on_host(scores.baseline, False)
        file = {"file": tta.pop("file")} if pipeline.has_image_files else {}
        return ModelScores(tta, baseline, fetched(scores.bulky) | file)

    def whole_result(self, source: Source, batch: Batch) -> StepResult:
        result: StepResult = fetched(self._run(batch))
        check_sound(source, batch, result.sound)
        return result

    def merged(self, probe: Batch) -> Sequence[np.ndarray] | None:
        """Each model's merged outputs; None if any is not finite."""
        starts = range(0, len(probe["index"]), self.batch_size)
        parts = [self._merged(take(probe, slice(at, at + self.batch_size))) for at in starts]
        sound, merged = concatenate(parts)
        return merged if sound.all() else None

    def _merged(self, batch: Batch) -> Any:
        return fetched(self._run(batch)[:2])


def check_sound(source: Source, batch: Batch, sound: np.ndarray) -> None:
    for index in batch["index"][~sound]:
        raise InputError(
            f"The model's output for {source.name_of(index)} is not finite, or was taken for a "
            "probability and is none. Try --precision=float32 or --outputs=logits."
        )
