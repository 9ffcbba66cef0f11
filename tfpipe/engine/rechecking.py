"""Mixed precision with float32's decisions: images near a tie are scored again."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfpipe.data.feed import Batch
from tfpipe.data.source import Source
from tfpipe.engine.scorer import Scorer
from tfpipe.engine.stages import ALL_VIEWS, LEADING_VIEW, NO_VIEW
from tfpipe.store.scores import ModelScores, Scores, concatenate, take


@dataclasses.dataclass
class RecheckingScorer:
    fast: Scorer
    exact: Scorer
    # The least lead that is safe, [models and their ensemble, 2]: the merge's and the baseline's.
    margins: np.ndarray

    def __post_init__(self) -> None:
        self.fast.is_tentative = True
        self.step, self.devices = self.fast.step, self.fast.devices
        self.batch_size = self.fast.batch_size

    def for_stored_outputs(self, size: int) -> "RecheckingScorer":
        fast, exact = (one.for_stored_outputs(size) for one in (self.fast, self.exact))
        return RecheckingScorer(fast, exact, self.margins)

    def may_be_stored(self, batch: Batch) -> np.ndarray:
        return self.fast.may_be_stored(batch)

    def score(self, source: Source, batches: Iterator[Batch]) -> Iterator[Scores]:
        """Near ties wait until they fill a batch."""
        unanswered: dict[int, tuple[Batch, int]] = {}
        waiting: list[tuple[Batch, Scores]] = []

        def remembered() -> Iterator[Batch]:
            for batch in batches:
                unanswered.update(
                    (i, (batch, row)) for row, i in enumerate(batch["index"].tolist())
                )
                yield batch

        for scores in self.fast.score(source, remembered()):
            wanted = self._wanted(scores.shared.pop("leads"))
            again = scores.shared["rechecked"] = np.asarray(wanted.any(1))
            places = [unanswered.pop(index) for index in scores.indices.tolist()]
            if not again.any():
                yield scores
                continue
            for at in np.flatnonzero(again):
                batch, row = places[at]
                own = {**take(batch, np.array([row])), "wanted": wanted[[at]]}
                waiting.append((own, take(scores, np.array([at]))))
            if not again.all():
                yield take(scores, ~again)
            while len(waiting) >= self.exact.batch_size:
                yield self._again(source, [waiting.pop() for _ in range(self.exact.batch_size)])
        if waiting:
            yield self._again(source, waiting)

    def _wanted(self, leads: np.ndarray) -> np.ndarray:
        """For each image and model. A lead that is not a number is not safe."""
        pipeline = self.step.pipeline
        merged, baseline = np.moveaxis(~(leads >= self.margins), -1, 0)
        if pipeline.has_ensemble:
            merged, baseline = (near[:, :-1] | near[:, -1:] for near in (merged, baseline))
        if pipeline.keeps_outputs:
            merged = merged | baseline
        if not self.exact.has_models_apart:
            merged[:] = merged.any(1, keepdims=True)
        return np.select([merged, baseline], [ALL_VIEWS, LEADING_VIEW], NO_VIEW)

    def _again(self, source: Source, images: list[tuple[Batch, Scores]]) -> Scores:
        batch, before = concatenate(sorted(images, key=lambda pair: pair[1].indices[0]))
        after = concatenate(list(self.exact.score(source, iter([batch]))))
        after = take(after, np.argsort(after.indices))
        # The ensemble has in float32 what all of its models have.
        wanted = [*batch["wanted"].T, batch["wanted"].min(1)]
        models = zip(before.models, after.models, wanted, strict=False)
        before.shared["passes"] += after.shared["passes"]
        return Scores(before.shared, tuple(self._mended(*one) for one in models))

    def _mended(self, before: ModelScores, after: ModelScores, wanted: np.ndarray) -> ModelScores:
        def mend(old: np.ndarray, new: np.ndarray, rows: np.ndarray) -> None:
            old[rows] = new[rows]

        tf.nest.map_structure(lambda old, new: mend(old, new, wanted == ALL_VIEWS), before, after)
        for name, column in before.baseline.items():
            mend(column, after.baseline[name], wanted == LEADING_VIEW)
        if before.baseline and "each_view" in before.tta:
            at = self.step.pipeline.policy.identity
            mend(before.tta["each_view"][:, at], after.tta["each_view"][:, at], wanted != NO_VIEW)
        return before
