"""An evaluation from end to end: plan, warm up, score what is left to do, and publish."""

import base64
import contextlib
import dataclasses
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpipe.cluster import shards
from tfpipe.cluster.dask_runner import dask_runner
from tfpipe.cluster.turn import forget_turns, turn_in
from tfpipe.cluster.workers import Cluster, join_cluster
from tfpipe.commands.publish import file_names, publish
from tfpipe.commands.scored_run import Account, ScoredRun
from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine.behaviour import behaviour_of, check_same_behaviour
from tfpipe.engine.loop import Clock
from tfpipe.engine.plan import Plan, fingerprint_of, make_plan
from tfpipe.engine.runner import Runner
from tfpipe.engine.warmup import Calibration, custom_views_digest
from tfpipe.errors import InputError
from tfpipe.report.progress import Reporter
from tfpipe.store.claim import Claim
from tfpipe.store.fingerprint import check_same_work
from tfpipe.store.output_folder import OutputFolder
from tfpipe.store.results import Results
from tfpipe.store.run_folder import RunFolder, open_run_folder
from tfpipe.views.steps import UNCHECKED


class Publisher(NamedTuple):
    """What a command makes of the scores."""

    command: str
    file_names: Callable[[Plan], Iterable[str]] = file_names
    publish: Callable[[ScoredRun], None] = publish


def run_evaluation(
    options: EvaluateOptions, *, labelled: bool, repeat: bool, publisher: Publisher | None = None
) -> Results | None:
    """With `repeat`, a finished run is scored again. None if a shard leaves work to others."""
    publisher = publisher or Publisher("evaluate" if labelled else "predict")
    began, command = time.perf_counter(), publisher.command
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(join_cluster(options))
        reporter = Reporter(quiet=options.output.quiet or cluster.rank > 0)
        plan = cluster.watching(lambda: make_plan(options, labelled=labelled))
        own, shard = fingerprint_of(command, options, {"data": plan}), options.cluster.shard
        if plan.source.is_stream and (len(cluster.names) > 1 or options.cluster.dask):
            raise InputError("Workers cannot share a tf.data.Dataset. Give them files or arrays.")
        if shard and own.is_opaque:
            raise InputError(
                "Shards cannot tell that they have the same live function or data set."
            )

        is_alone = len(cluster.names) == 1
        behaviour = None if is_alone else cluster.watching(lambda: behaviour_of(plan, own))

        def same_work(everyone: list[Any]) -> str:
            for name, (parts, other) in zip(cluster.names, everyone, strict=True):
                check_same_work(own.parts, parts, name)
                check_same_behaviour(behaviour, other, name)
            return own.digest

        models = plan.pipeline.models
        folder = open_run_folder(
            options,
            command,
            dataclasses.replace(own, digest=cluster.agree([own.parts, behaviour], same_work)),
            name=models[0].name if len(models) == 1 else f"{len(models)}-models",
            repeat=repeat or bool(options.run.profile_dir),
            inputs=plan.input_files,
        )
        runner = Runner(plan, options.run, reporter.note)
        if options.cluster.dask:
            runner = stack.enter_context(dask_runner(runner, command, options))
        evaluation = _Evaluation(options, runner, cluster, folder, reporter, began, publisher)
        return evaluation.one_shard(*shard) if shard else evaluation.to_the_end()


@dataclasses.dataclass
class _Evaluation:
    options: EvaluateOptions
    runner: Runner
    cluster: Cluster
    folder: RunFolder
    reporter: Reporter
    began: float
    publisher: Publisher

    def to_the_end(self) -> Results:
        """Only the chief looks at the folder to decide a step."""
        cluster, folder, note = self.cluster, self.folder, self.reporter.note
        path, has_work = cluster.agree(None, lambda _: (folder.path, self.has_work()))
        self.folder = folder = dataclasses.replace(folder, path=path)
        start = None
        if has_work:
            calibration = self.warm_up()
            if cluster.agree(calibration.precision, lambda found: len(set(found)) > 1):
                note("The workers' hardware suits several precisions, so all use float32.")
                calibration = self.in_float32(calibration)
            start = cluster.agree(None, lambda _: self.take_folder(calibration.precision))
        if not start:
            return Results(path, cluster.agree(None, lambda _: folder.earlier_results(note)))
        folder.settle(calibration.precision, start["custom_views"], start["strictness"])
        # Contiguous, so that a worker opens few shards of a pack.
        share = np.array_split(_unpacked(start["remaining"]), len(cluster.names))[cluster.rank]
        return Results(
            path, cluster.agree(self.score(share, calibration), self.publish, patient=True)
        )

    def one_shard(self, number: int, count: int) -> Results | None:
        folder, runner, note = self.folder, self.runner, self.reporter.note
        calibration = self.join_shards() if self.has_work() else None
        if not (calibration and self.has_work()):
            return Results(folder.path, folder.earlier_results(note))
        before = len(self.reporter.notes)
        folder.take(note, as_shard=True)
        share = runner.remaining(folder, np.array_split(runner.plan.indices, count)[number])
        of_resuming = self.reporter.notes[before:]  # They are not true of the shard that publishes.
        account = self.score(share, calibration)
        account["notes"] = [text for text in account["notes"] if text not in of_resuming]
        shards.save_account(folder, (number, count), account)
        if not (lacking := runner.lacking(runner.saved(folder, account["parts"]))):
            with turn_in(folder.path, number, self.options.cluster.worker_timeout, note):
                if not folder.is_outrun():
                    return Results(folder.path, self.publish(shards.accounts(folder) or [account]))
        folder.check_still_ours()
        if folder.is_outrun():
            return Results(folder.path, folder.close())
        note(f"Shard {number}/{count} is scored. {folder.path} lacks {lacking:,} images of others.")
        return None

    def join_shards(self) -> Calibration:
        """Settles the claim. Raises if it cannot be that of the shards that have begun."""
        calibration, folder = self.warm_up(), self.folder
        if UNCHECKED in str(views := self.custom_views()):
            raise InputError(
                "A custom view draws its own random numbers, so shards cannot tell that theirs is "
                "the same. Take them from a parameter `rng`."
            )
        if begun := folder.under_way():
            if begun.precision == "float32":
                calibration = self.in_float32(calibration)
            if begun.precision != calibration.precision:
                raise InputError(
                    f"Other shards were scored in {begun.precision}, and this one would be in "
                    f"{calibration.precision}. Run all again with --precision=float32 --overwrite."
                )
            if begun.custom_views != views and not folder.overwrite:
                raise InputError(
                    "A custom view's code or result is not what other shards had. If you changed "
                    "it, run all again with --overwrite."
                )
        self.settle(calibration.precision, views)
        return calibration

    def settle(self, precision: str, views: str | None) -> None:
        """A run that has begun keeps its rule for adaptive views."""

        def begun() -> Claim | None:
            claim = self.folder.under_way()
            return claim if claim and (claim.precision, claim.custom_views) == settled else None

        settled = precision, views
        own = self.runner.calibrate() if self.options.run.adaptive and not begun() else None
        first = begun()  # Another shard may have begun during the calibration.
        self.folder.settle(*settled, first.strictness if first else own)

    def has_work(self) -> bool:
        if profile := self.options.run.profile_dir:
            OutputFolder(profile, "profile").check_writable([])
        return self.folder.has_work(self.publisher.file_names(self.runner.plan))

    def warm_up(self) -> Calibration:
        plan = self.runner.plan
        of_models = (text for model in plan.pipeline.models for text in model.runtime.model.notes)
        for text in dict.fromkeys([*plan.source.notes, *of_models]):
            self.reporter.note(text)
        return self.cluster.watching(self.runner.warm_up)

    def in_float32(self, found: Calibration) -> Calibration:
        is_so = found.precision == "float32"
        return found if is_so else self.cluster.watching(lambda: self.runner.warm_up("float32"))

    def custom_views(self) -> str | None:
        return custom_views_digest(self.runner.plan, self.options.custom_views)

    def take_folder(self, precision: str) -> dict[str, Any] | None:
        """What the workers need to start; None if another job has finished the run meanwhile."""
        self.settle(precision, views := self.custom_views())
        if not self.has_work():
            return None
        self.folder.take(self.reporter.note)
        remaining = self.runner.remaining(self.folder, self.runner.plan.indices)
        strictness = self.folder.claim.strictness
        return {"custom_views": views, "strictness": strictness, "remaining": _packed(remaining)}

    def score(self, share: np.ndarray, calibration: Calibration) -> Account:
        cluster, clock, workers = self.cluster, Clock(), len(self.cluster.names)
        self.runner.use(self.folder.claim.strictness)
        unit = "images" if workers == 1 else f"images on 1 of {workers} workers"
        with (
            _profiling(None if cluster.rank else self.options.run.profile_dir),
            self.reporter.progress(len(share) or None, unit) as advance,
        ):
            parts = self.runner.score_into(self.folder, share, clock, advance, cluster.check)
        return {
            **dataclasses.asdict(calibration),
            "scored": clock.images,
            "seconds": clock.seconds,
            "waited": clock.waited,
            "setup": (clock.started or time.perf_counter()) - self.began,
            "parts": parts,
            "notes": self.reporter.notes,
        }

    def publish(self, accounts: list[Account]) -> dict[str, Any]:
        notes = self.reporter.notes
        for note in [note for account in accounts for note in account["notes"]]:
            if note not in notes:
                self.reporter.note(note)
        saved = self.runner.saved(self.folder, [name for one in accounts for name in one["parts"]])
        with self.folder.unless_outrun():
            if not self.runner.lacking(saved) and len(saved.index):
                self.publisher.publish(
                    ScoredRun(
                        self.runner.plan, self.folder, saved, accounts, self.began, self.reporter
                    )
                )
        self.folder.check_published()
        if not self.options.cluster.shard:
            forget_turns(self.folder.path)
        return self.folder.close()


def _packed(indices: np.ndarray) -> str:
    """Sorted indices travel as their gaps, which compress to almost nothing."""
    gaps = np.diff(indices, prepend=0).astype("<i4")
    return base64.b64encode(zlib.compress(gaps.tobytes(), 1)).decode()


def _unpacked(text: str) -> np.ndarray:
    return np.cumsum(np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i4"), dtype=np.int32)


@contextlib.contextmanager
def _profiling(folder: str | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if folder:
            stage = stack.enter_context(OutputFolder(folder, "profile").staging())
            stack.enter_context(tf.profiler.experimental.Profile(str(stage)))
        yield
