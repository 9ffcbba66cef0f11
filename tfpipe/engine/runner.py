"""Scores a plan's images and saves them as progress, for every command that runs a model."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfpipe.config.layers import RunOptions
from tfpipe.data.feed import Batch
from tfpipe.engine.loop import Clock, run_streams
from tfpipe.engine.plan import Plan
from tfpipe.engine.scorer import Scorer
from tfpipe.store.progress import ProgressWriter, SavedProgress
from tfpipe.store.run_folder import Note, RunFolder
from tfpipe.store.scores import Scores, concatenate, take


@dataclasses.dataclass
class Runner:
    """`split` keeps the progress of a command's several data sets apart."""

    plan: Plan
    scorer: Scorer
    folder: RunFolder
    options: RunOptions
    note: Note
    split: str = "data"

    def saved(self, known: Any = ()) -> SavedProgress:
        return SavedProgress(self.folder.progress, known, self.split)

    def remaining(self) -> np.ndarray:
        done = self.saved().index
        if len(done):
            self.note(f"Resuming: {len(done):,} images are scored already.")
        return np.setdiff1d(self.plan.indices, done, assume_unique=True)

    def is_complete(self, saved: SavedProgress) -> bool:
        counted = len(saved.index) + len(saved.unreadable())
        is_whole = self.plan.source.is_stream or counted == len(self.plan.indices)
        return bool(len(saved.index)) and is_whole

    def score(
        self,
        indices: np.ndarray,
        clock: Clock,
        advance: Callable[[int], None],
        check: Callable[[], None] = lambda: None,
    ) -> list[str]:
        """Returns the names of the parts that it saved. `check` may raise to stop the work."""
        plan, scorer = self.plan, self.scorer
        feed = plan.feed(self.options.cache_dir, self.note)
        has_work = len(indices) or plan.source.is_stream
        batches = plan.batches(feed, indices, scorer.batch_size) if has_work else iter(())
        writer = ProgressWriter(self.folder.progress, self.options.save_every, self.split)

        def attend() -> None:
            check()
            if writer.save_if_due():
                self.folder.check_still_ours()

        with _scoring(plan, scorer, batches, clock, attend) as results, writer:
            for scores in results:
                writer.add(scores)
                clock.images += len(scores.indices)
                advance(len(scores.indices))
        writer.save_unreadable(feed.unreadable)
        return writer.names


def score_in_memory(plan: Plan, scorer: Scorer, batches: Iterator[Batch]) -> Scores:
    """In source order. For a model that changes as it trains, so that no progress is of use."""
    with _scoring(plan, scorer, batches, Clock(), lambda: None) as results:
        scores: Scores = concatenate(list(results))
    return take(scores, np.argsort(scores.indices))


def _scoring(
    plan: Plan, scorer: Scorer, batches: Iterator[Batch], clock: Clock, attend: Callable[[], None]
) -> contextlib.closing:
    score = functools.partial(scorer.score, plan.source)
    return contextlib.closing(run_streams(batches, score, scorer.devices.streams, clock, attend))
