"""Runs the step over batches, and brings each image's row of scores to the host."""

import copy
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfpipe.data.feed import Batch
from tfpipe.data.source import Source
from tfpipe.engine.devices import Devices, fetched
from tfpipe.engine.failures import is_out_of_memory
from tfpipe.engine.recall import StoredOutputs
from tfpipe.engine.stages import ALL_VIEWS, ON_THE_HOST, Groups, Stages
from tfpipe.engine.step import Step, StepResult, leading_place
from tfpipe.errors import InputError, brief
from tfpipe.models.runtime import Forward
from tfpipe.store.scores import ModelScores, Scores, concatenate, take
from tfpipe.tasks.maps import thinned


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
    has_models_apart = True  # Whether a batch may want all views of only some models.

    def __init__(self, step: Step, devices: Devices, size: int) -> None:
        self.step, self.devices, self.size = step, devices, size
        self._stages = Stages(self._views, self._finish, step)
        self._stored: Sequence[StoredOutputs | None] = []
        self._compile()

    @property
    def batch_size(self) -> int:
        return self.size * len(self.devices.names)

    @property
    def fast(self) -> Self:
        """As of a `RecheckingScorer`. Here one scorer is both."""
        return self

    exact = fast

    def with_models(
        self,
        forwards: Sequence[Forward],
        devices: Devices | None = None,
        size: int | None = None,
        stored: Sequence[StoredOutputs | None] = (),
    ) -> Self:
        """Shares what is compiled already."""
        twin = copy.copy(self)
        twin.step, twin.devices = self.step.with_models(forwards), devices or self.devices
        twin.size, twin._stored = size or self.size, stored or [None] * len(forwards)
        twin._compile()
        return twin

    def for_stored_outputs(self, size: int) -> Self:
        """Its batches have no pixels, so they may be large."""
        devices = Devices(self.devices.kind, is_staged=True)
        return self.with_models(self.step.forwards, devices, size, self._stored)

    def may_be_stored(self, batch: Batch) -> np.ndarray:
        """Which images the cache has all outputs for, as far as is known before the step."""
        found = np.full(len(batch["index"]), "digest" in batch and all(self._stored))
        for stored, groups in zip(self._stored, self._groups(batch), strict=True):
            if stored and found.any():
                found &= stored.holds([view for own in groups for view in own], batch).all(0)
        return found

    def _compile(self) -> None:
        if not self.devices.is_staged:
            self._compiled = self.devices.compiled(self._whole, self.size)

    def _run(self, batch: Batch) -> tuple[Any, np.ndarray]:
        """The step's result, and the views of each image that needed a model."""
        groups = self._groups(batch)
        if self.devices.is_staged:
            return self._stages.run(batch, self.size, groups, self.step.forwards, self._stored)
        result = self._compiled({name: batch[name] for name in batch if name not in ON_THE_HOST})
        for stored, own, raws in zip(self._stored, groups, result.raw, strict=True):
            if not (stored and "digest" in batch):
                continue
            for views, raw in zip(own, raws, strict=True):
                outputs = np.roll(raw.numpy().swapaxes(0, 1), leading_place(views), 0)
                lacking = np.ones(outputs.shape[:2], bool)
                stored.fill(views, batch, lacking, np.empty((*lacking.shape, *stored.shape)))
                stored.add(views, batch, lacking, outputs)
        passes = sum(len(views) for own in groups for views in own)
        return result, np.full(len(batch["index"]), passes, np.int32)

    def _whole(self, batch: Batch) -> Any:
        return self._finish(batch, self.step.applied(self._views(batch)))

    def _views(self, batch: Batch) -> list[list[tf.Tensor]]:
        return self.step.views(batch)

    def _finish(self, batch: Batch, outputs: list[list[tf.Tensor]]) -> Any:
        return self.step.score(batch, outputs)

    def _groups(self, batch: Batch) -> Groups:
        return self.step.groups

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
            result, passes = self._run(batch)
            shared: Batch = {name: batch[name] for name in ("index", "label") if name in batch}
            shared["passes"] = passes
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

        tta = scores.tta and on_host(scores.tta, pipeline.has_image_files)
        baseline = scores.baseline and on_host(scores.baseline, False)
        file = {"file": tta.pop("file")} if pipeline.has_image_files else {}
        return ModelScores(tta, baseline, fetched(scores.bulky) | file)

    def whole_result(self, source: Source, batch: Batch) -> StepResult:
        result: StepResult = fetched(self._run(batch)[0]._replace(raw=(), leads=()))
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
        result, _ = self._run(batch)
        found: Probed = fetched(Probed(result.sound, result.merged, result.raw))
        if self.step.pipeline.has_maps:
            return found._replace(merged=[thinned(one).copy() for one in found.merged])
        return found


def check_sound(source: Source, batch: Batch, sound: np.ndarray) -> None:
    for index in batch["index"][~sound]:
        raise InputError(
            f"The model's output for {source.name_of(index)} is not finite, or was taken for a "
            "probability and is none. Try --precision=float32 or --outputs=logits."
        )
