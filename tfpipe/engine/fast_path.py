"""Finds the fastest precision that gives float32's answers, on the runtimes that are chosen."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tfpipe.data.feed import Batch
from tfpipe.engine import precision as checks
from tfpipe.engine.failures import is_out_of_memory
from tfpipe.engine.rechecking import RecheckingScorer
from tfpipe.engine.runtime_choice import FAULTS, RuntimeChoice
from tfpipe.engine.scorer import Probed, Scorer
from tfpipe.engine.stages import LEADING_VIEW
from tfpipe.engine.ways import Scorers, Way
from tfpipe.store.run_folder import Note

_LEAST_FOR_A_SAMPLE = 128  # Images. With fewer, trying both precisions saves no time.


class Choice(NamedTuple):
    scorer: Scorer | RecheckingScorer
    precision: str
    drift: float
    runtimes: list[str]


@dataclasses.dataclass
class FastPath:
    scorers: Scorers
    probe: Batch
    note: Note

    def __post_init__(self) -> None:
        self.plan, self.pipeline = self.scorers.plan, self.scorers.pipeline
        self.asked = self.scorers.options.precision

    def choose(self, agreed: str | None) -> Choice:
        """`agreed` is the only precision to try before float32."""
        asked, scorers = self.asked, self.scorers
        offered = scorers.devices.fast_precisions() if asked == "auto" else [asked]
        offered = [one for one in offered if one != "float32" and agreed in (None, one)]
        if asked == "auto" and not self._can_be_shown_safe():
            offered = []
        runtimes = RuntimeChoice(scorers, self.probe, self.note)
        can_mix = any(one in way.runtime.precisions for one in offered for way in runtimes.best)
        is_second = can_mix and (self.pipeline.task.scoring.has_decisions or asked != "auto")
        if are_proven := runtimes.are_proven():  # Nothing is compiled until it is needed.
            exact = scorers.of(runtimes.best, "float32", is_second=is_second)
        else:
            exact = self._checked(runtimes, offered, is_second)
        runtimes.keep_conversions()
        best = runtimes.best
        names = [way.runtime.name for way in best]
        usable = [one for one in offered if any(way.precision(one) == one for way in best)]
        if offered and not usable and asked != "auto":
            self.note(f"{' and '.join(dict.fromkeys(names))} runs this as written, not in {asked}.")
        if usable and (expected := exact.probe(self.probe)).sound.all():
            for precision in usable:
                if mixed := self._mixed(best, precision, exact, expected):
                    return Choice(*mixed, names)
        if is_second:
            exact = scorers.of(best, "float32")
        if is_second and not are_proven:
            exact.probe(runtimes.few(), LEADING_VIEW)  # So that memory runs out now, if it will.
        return Choice(exact, "float32", 0.0, names)

    def _checked(self, runtimes: RuntimeChoice, offered: list[str], is_second: bool) -> Scorer:
        with ThreadPoolExecutor(1) as other_core:
            # OpenVINO compiles there while XLA compiles the views here.
            for way in (way for way in runtimes.best if way.runtime.is_converted):
                other_core.submit(self.scorers.compile_ahead, way, "float32", is_second)
                for precision in (one for one in offered if one in way.runtime.precisions):
                    other_core.submit(self.scorers.compile_ahead, way, precision, False)
            return runtimes.exact(is_second)

    def _can_be_shown_safe(self) -> bool:
        if self.pipeline.needs_float32:
            return False
        if self.pipeline.task.scoring.has_decisions:
            return len(self.probe["index"]) >= 4
        return self.pipeline.is_labelled and len(self.plan.indices) >= _LEAST_FOR_A_SAMPLE

    def _mixed(
        self, ways: list[Way], precision: str, exact: Scorer, expected: Probed
    ) -> tuple[Scorer | RecheckingScorer, str, float] | None:
        fast = self.scorers.of(ways, precision)
        try:
            found = fast.probe(self.probe)
        except FAULTS as error:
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
        if self.asked != "auto":
            return fast, precision, drift
        if not self.pipeline.task.scoring.has_decisions:
            is_safe = checks.keeps_the_metric(self.scorers.recall, fast, exact)
            return (fast, precision, drift) if is_safe else None
        margins = checks.safe_margins(self.plan, found, expected)
        return (
            None if margins is None else (RecheckingScorer(fast, exact, margins), precision, drift)
        )
