"""Scores a plan's images and saves them as progress, for every command that runs a model."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator

import numpy as np

from tfpipe.config.layers import RunOptions
from tfpipe.data.feed import Batch
from tfpipe.engine.devices import find_devices, true_float32
from tfpipe.engine.loop import Clock, run_streams
from tfpipe.engine.plan import Plan
from tfpipe.engine.scorer import Scorer
from tfpipe.engine.warmup import Calibration, warm_up
from tfpipe.store.progress import ProgressWriter, SavedProgress
from tfpipe.store.run_folder import Note, RunFolder
from tfpipe.store.scores import Scores, concatenate, take


class Runner:
    """On this host's devices. `split` keeps the progress of a command's several data sets apart."""

    scorer: Scorer

    def __init__(self, plan: Plan, options: RunOptions, note: Note, split: str = "data") -> None:
        self.plan, self.options, self.note, self.split = plan, options, note, split
        self.unreadable: dict[int, str] = {}

    def for_plan(self, plan: Plan, split: str = "data") -> "Runner":
        """Shares the compiled step."""
        twin = Runner(plan, self.options, self.note, split)
        twin.scorer = self.scorer
        return twin

    def warm_up(self, precision: str | None = None) -> Calibration:
        """`precision` is the one that the run's workers have agreed on."""
        devices = find_devices(self.options.tpu, self.note)
        with true_float32():
            self.scorer, calibration = warm_up(
                self.plan, self.options, devices, self.note, precision
            )
        return calibration

    def scores(
        self, indices: np.ndarray, clock: Clock, attend: Callable[[], None]
    ) -> Generator[Scores]:
        """In no fixed order. Close the generator to stop early."""
        plan, feed = self.plan, self.plan.feed(self.options.cache_dir, self.note)
        has_work = len(indices) or plan.source.is_stream
        batches = plan.batches(feed, indices, self.scorer.batch_size) if has_work else iter(())
        with true_float32():
            yield from _streams(plan, self.scorer, batches, clock, attend)
        self.unreadable |= feed.unreadable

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
            check(clock.images)
            if writer.save_if_due():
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
    return run_streams(batches, score, scorer.devices.streams, clock, attend)
