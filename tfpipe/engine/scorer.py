"""Runs the step over batches, and brings each image's row of scores to the host."""

import copy
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpipe.data.feed import Batch
from tfpipe.data.source import Source
from tfpipe.engine.devices import Devices, fetched, is_out_of_memory
from tfpipe.engine.stages import ALL_VIEWS, Stages
from tfpipe.engine.step import Step, StepResult
from tfpipe.errors import InputError, brief
from tfpipe.models.runtime import Forward
from tfpipe.store.scores import ModelScores, Scores, concatenate, take


class Probed(NamedTuple):
    """What the warm-up compares. Each has a row an image, and the last two an entry a model."""

    sound: Any
    merged: Sequence[Any]
    raw: Sequence[Sequence[Any]]  # As in `StepResult`.


class Scorer:
    """Traced once, for any data that suits the step's pipeline.

    Its forwards take tensors if the devices run the step as one function, and else arrays.
    """

    # Whether another scorer follows. This one then passes on its `leads`, and what is not finite.
    is_tentative = False
    scores_one_view = True  # Whether a batch may want the leading view alone.

    def __init__(self, step: Step, devices: Devices, size: int) -> None:
        self.step, self.devices, self.size = step, devices, size
        self._stages = Stages(self._views, self._finish, self._leading(), step.pipeline)
        self._compile()

    @property
    def batch_size(self) -> int:
        return self.size * len(self.devices.names)

    def with_models(
        self, forwards: Sequence[Forward], devices: Devices | None = None, size: int | None = None
    ) -> "Scorer":
        """Shares what is compiled already."""
        twin = copy.copy(self)
        twin.step, twin.devices = self.step.with_models(forwards), devices or self.devices
        twin.size = size or self.size
        twin._compile()
        return twin

    def _compile(self) -> None:
        if self.devices.is_staged:
            self._run = self._stages.around(self.step.forwards, self.size)
        else:
            self._run = self.devices.compiled(self._whole, self.size)

    def _whole(self, batch: Batch) -> Any:
        return self._finish(batch, self.step.applied(self._views(batch)))

    def _views(self, batch: Batch) -> list[list[tf.Tensor]]:
        return self.step.views(batch)

    def _finish(self, batch: Batch, outputs: list[list[tf.Tensor]]) -> Any:
        return self.step.score(batch, outputs)

    def _leading(self) -> list[list[int]]:
        return self.step.leading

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
            result = self._run(batch)
            shared: Batch = {name: batch[name] for name in ("index", "label") if name in batch}
            if self.is_tentative:
                sound = result.sound.numpy()[:, None, None]
                shared["leads"] = np.where(sound, result.leads.numpy(), -1)
            else:
                check_sound(source, batch, result.sound.numpy())
            models = tuple(self._on_host(one, shared, source) for one in result.models)
            # A mask is too large to keep, and the task has counted all that it needs of it.
            yield Scores({k: v for k, v in shared.items() if k != "label" or v.ndim <= 2}, models)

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
        result: StepResult = fetched(self._run(batch)._replace(raw=(), leads=()))
        check_sound(source, batch, result.sound)
        return result

    def probe(self, images: Batch, wanted: int = ALL_VIEWS) -> Probed:
        count, streams = len(images["index"]), self.devices.streams * self.devices.is_staged or 1
        images = {**images, "wanted": np.full((count, len(self.step.forwards)), wanted)}
        size = min(self.batch_size, -(-count // streams))
        parts = [take(images, slice(at, at + size)) for at in range(0, count, size)]
        with ThreadPoolExecutor(streams) as pool:
            found: Probed = concatenate(list(pool.map(self._probe, parts)))
        return found

    def _probe(self, batch: Batch) -> Probed:
        result = self._run(batch)
        found: Probed = fetched(Probed(result.sound, result.merged, result.raw))
        return found


def check_sound(source: Source, batch: Batch, sound: np.ndarray) -> None:
    for index in batch["index"][~sound]:
        raise InputError(
            f"The model's output for {source.name_of(index)} is not finite, or was taken for a "
            "probability and is none. Try --precision=float32 or --outputs=logits."
        )
