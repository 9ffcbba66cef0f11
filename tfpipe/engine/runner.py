"""Scores a plan's images and saves them as progress, for every command that runs a model."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator

import numpy as np

from tfpipe.config.layers import RunOptions
from tfpipe.data.feed import Batch
from tfpipe.engine.adaptive import AdaptiveScorer, calibrate
from tfpipe.engine.devices import find_devices, true_float32
from tfpipe.engine.loop import Clock, run_streams
from tfpipe.engine.plan import Plan
from tfpipe.engine.recall import Recall
from tfpipe.engine.scorer import Scorer
from tfpipe.engine.warmup import Calibration, warm_up
from tfpipe.store.cache import open_cache
from tfpipe.store.progress import ProgressWriter, SavedProgress
from tfpipe.store.run_folder import Note, RunFolder
from tfpipe.store.scores import Scores, concatenate, take

_LOOKED_UP_AT_ONCE = 4096


class Runner:
    """On this host's devices. `split` keeps the progress of a command's several data sets apart."""

    scorer: Scorer

    def __init__(self, plan: Plan, options: RunOptions, note: Note, split: str = "data") -> None:
        self.plan, self.options, self.note, self.split = plan, options, note, split
        self.unreadable: dict[int, str] = {}
        self._cache = open_cache(options, note)
        self._recall = Recall(self._cache, plan)

    def for_plan(self, plan: Plan, split: str = "data") -> "Runner":
        """Shares the compiled step."""
        twin = Runner(plan, self.options, self.note, split)
        twin.scorer, twin._recall = self.scorer, self._recall.for_plan(plan)
        return twin

    def warm_up(self, precision: str | None = None) -> Calibration:
        """`precision` is the one that the run's workers have agreed on."""
        devices = find_devices(self.options.tpu, self.note)
        with true_float32():
            self.scorer, calibration = warm_up(
                self.plan, self.options, devices, self.note, precision, self._recall
            )
        return calibration

    def calibrate(self) -> float | None:
        """How strict adaptive views must be. None to run them all."""
        with true_float32():
            return calibrate(self.scorer.fast, self._recall, self.options.agreement, self.note)

    def use(self, strictness: float | None) -> None:
        if isinstance(scorer := self.scorer.fast, AdaptiveScorer):
            scorer.rule.strictness = strictness

    def scores(
        self, indices: np.ndarray, clock: Clock, attend: Callable[[], None]
    ) -> Generator[Scores]:
        """In no fixed order. Close the generator to stop early."""
        plan, feed, recall = self.plan, self.plan.feed(self._cache), self._recall
        left = np.ones(len(indices), bool)
        try:
            for scores in self._from_stored_outputs(indices, clock, attend):
                left[np.searchsorted(indices, scores.indices)] = False
                yield scores
            if left.any() or plan.source.is_stream:
                batches = plan.batches(feed, indices[left], self.scorer.batch_size)
                batches = map(recall.with_digests, batches)
                yield from _streams(plan, self.scorer, batches, clock, attend)
        finally:
            recall.flush()
        if self._cache:
            self._cache.trim()
        self.unreadable |= feed.unreadable

    def _from_stored_outputs(
        self, indices: np.ndarray, clock: Clock, attend: Callable[[], None]
    ) -> Generator[Scores]:
        """Of the images that need no model, and so no decoding. Only the step can tell which."""
        pipeline, recall = self.plan.pipeline, self._recall

        def tick() -> None:
            clock.digested += 1
            if not clock.digested % 64:
                attend()

        recall.find_digests(indices, tick)
        likely = [np.zeros(0, np.int32)]
        for batch in recall.without_pixels(indices, _LOOKED_UP_AT_ONCE):
            likely.append(batch["index"][self.scorer.may_be_stored(batch)])
        if not len(found := np.concatenate(likely)):
            return
        values = len(pipeline.models) * len(pipeline.policy.views) * pipeline.task.outputs
        scorer = self.scorer.for_stored_outputs(int(np.clip(2**19 // values, 1, 1024)))
        batches = recall.without_pixels(found, scorer.batch_size)
        with contextlib.closing(_streams(self.plan, scorer, batches, clock, attend)) as results:
            for scores in results:
                if (is_whole := scores.shared["passes"] == 0).any():
                    yield take(scores, is_whole)

    def saved(self, folder: RunFolder, known: list[str] | None = None) -> SavedProgress:
        return SavedProgress(folder.progress, known or (), self.split)

    def remaining(self, folder: RunFolder, indices: np.ndarray) -> np.ndarray:
        left = np.setdiff1d(indices, self.saved(folder).index, assume_unique=True)
        if len(left) < len(indices):
            self.note(f"Resuming: {len(indices) - len(left):,} images are scored already.")
        return left

    def lacking(self, saved: SavedProgress) -> int:
        """How many images the progress has no word of."""
        if self.plan.source.is_stream:
            return int(not len(saved.index))
        return len(self.plan.indices) - len(saved.index) - len(saved.unreadable())

    def score_into(
        self,
        folder: RunFolder,
        indices: np.ndarray,
        clock: Clock,
        advance: Callable[[int], None],
        check: Callable[[int], None] = lambda scored: None,
    ) -> list[str]:
        """Returns the names of the parts that it saved. `check` may raise to stop the work."""
        writer = ProgressWriter(folder.progress, self.options.save_every, self.split)

        def attend() -> None:
            check(clock.images + clock.digested)
            if writer.save_if_due():
                self._recall.flush()
                folder.check_still_ours()

        with contextlib.closing(self.scores(indices, clock, attend)) as results, writer:
            for scores in results:
                writer.add(scores)
                clock.images += len(scores.indices)
                advance(len(scores.indices))
        writer.save_unreadable(self.unreadable)
        return writer.names


def score_in_memory(plan: Plan, scorer: Scorer, batches: Iterator[Batch]) -> Scores:
    """In source order. For a model that changes as it trains, so that no progress is of use."""
    with contextlib.closing(_streams(plan, scorer, batches, Clock(), lambda: None)) as results:
        scores: Scores = concatenate(list(results))
    return take(scores, np.argsort(scores.indices))


def _streams(
    plan: Plan, scorer: Scorer, batches: Iterator[Batch], clock: Clock, attend: Callable[[], None]
) -> Generator[Scores]:
    score = functools.partial(scorer.score, plan.source)
    with true_float32():
        yield from run_streams(batches, score, scorer.devices.streams, clock, attend)
