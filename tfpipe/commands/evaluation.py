"""An evaluation from end to end: plan, warm up, score what is left to do, and publish."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.cluster import agreement
from tfpipe.cluster.workers import Cluster, join_cluster
from tfpipe.commands.publish import file_names, publish
from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine.devices import true_float32
from tfpipe.engine.loop import Clock
from tfpipe.engine.plan import Plan, fingerprint_of, make_plan
from tfpipe.engine.runner import Runner
from tfpipe.engine.warmup import CheckedScorer, custom_views_digest
from tfpipe.report.progress import Reporter
from tfpipe.store.output_folder import OutputFolder
from tfpipe.store.results import Results
from tfpipe.store.run_folder import RunFolder, open_run_folder

# Streams that wait for a batch for more than this share of their time are starved.
_STARVED = 0.2

# What a worker tells the chief of its share: see `_Evaluation.score`.
_Account = dict[str, Any]


def run_evaluation(options: EvaluateOptions, *, labelled: bool, repeat: bool) -> Results:
    """With `repeat`, a finished run is scored again, and not shown."""
    began, command = time.perf_counter(), "evaluate" if labelled else "predict"
    with join_cluster(options.run, options.data.data) as cluster:
        reporter = Reporter(quiet=options.output.quiet or not cluster.is_chief)
        plan = cluster.watching(lambda: make_plan(options, labelled=labelled))
        own = fingerprint_of(command, options, {"data": plan})
        models = plan.pipeline.models
        folder = open_run_folder(
            options,
            command,
            dataclasses.replace(own, digest=agreement.agree_on_run(own, cluster)),
            name=models[0].name if len(models) == 1 else f"{len(models)}-models",
            repeat=repeat or bool(options.run.profile_dir),
            inputs=plan.input_files,
        )
        folder = dataclasses.replace(folder, path=cluster.from_chief(lambda: folder.path))
        results = _Evaluation(options, plan, cluster, folder, reporter, began).to_the_end()
        return Results(folder.path, results)


@dataclasses.dataclass
class _Evaluation:
    options: EvaluateOptions
    plan: Plan
    cluster: Cluster
    folder: RunFolder
    reporter: Reporter
    began: float

    def to_the_end(self) -> dict[str, Any]:
        """The content of `results.json`. Only the chief looks at the folder to decide a step."""
        cluster, plan, folder, note = self.cluster, self.plan, self.folder, self.reporter.note
        if not cluster.from_chief(self.has_work):
            return cluster.finish(lambda: folder.earlier_results(note))
        for text in plan.source.notes:
            note(text)
        with true_float32():
            checked = agreement.warm_up_alike(plan, self.options.run, cluster, note)
            views = cluster.from_chief(lambda: custom_views_digest(plan, self.options.custom_views))
            folder.settle(checked.precision, views)
            if not cluster.from_chief(self.take_folder):
                return cluster.finish(lambda: folder.earlier_results(note))
            agreement.check_shared(folder.progress, cluster)
            runner = Runner(plan, checked.scorer, folder, self.options.run, note)
            share = cluster.share(agreement.indices_from_chief(cluster, runner.remaining))
            accounts = cluster.gather(self.score(runner, share))
        return cluster.finish(lambda: self.publish(runner, checked, accounts))

    def has_work(self) -> bool:
        if profile := self.options.run.profile_dir:
            OutputFolder(profile, "profile").check_writable([])
        return self.folder.has_work(file_names(self.plan))

    def take_folder(self) -> bool:
        if has_work := self.has_work():  # Another job may have come during the warm-up.
            self.folder.take(self.reporter.note)
        return has_work

    def score(self, runner: Runner, share: np.ndarray) -> _Account:
        cluster, clock = self.cluster, Clock()
        unit = "images" if cluster.workers == 1 else f"images on 1 of {cluster.workers} workers"
        with (
            _profiling(self.options.run.profile_dir if cluster.is_chief else None),
            self.reporter.progress(len(share) or None, unit) as advance,
        ):
            parts = runner.score(share, clock, advance, cluster.check)
        return {
            "scored": clock.images,
            "seconds": clock.seconds,
            "waited": clock.waited,
            "setup": (clock.started or time.perf_counter()) - self.began,
            "parts": parts,
            "devices": cluster.device_names,
            "notes": self.reporter.notes,
        }

    def publish(
        self, runner: Runner, checked: CheckedScorer, accounts: list[_Account]
    ) -> dict[str, Any]:
        for rank, account in enumerate(accounts):
            for note in account["notes"]:
                if note not in self.reporter.notes:
                    self.reporter.note(f"{self.cluster.name(rank)}: {note}")
        facts = {
            "precision": checked.precision,
            "drift": checked.drift,
            "batch_size": checked.scorer.batch_size,
            "devices": [name for account in accounts for name in account["devices"]],
            "workers": self.cluster.workers,
            "notes": self.reporter.notes,
            "timing": _timing(accounts),
        }
        saved = runner.saved([name for one in accounts for name in one["parts"]])
        with self.folder.unless_outrun():
            if runner.is_complete(saved):
                publish(self.plan, self.folder, saved, facts, self.began, self.reporter.note)
        return self.folder.close()


def _timing(accounts: list[_Account]) -> dict[str, Any]:
    """The job is as fast as its slowest worker."""
    busy = [account for account in accounts if account["scored"]]
    scored, waited, seconds = (
        [one[key] for one in busy] for key in ("scored", "waited", "seconds")
    )
    waiting = sum(waited) / sum(seconds) if busy else None
    return {
        "images_per_second": sum(scored) / max(seconds) if busy else None,
        "setup_seconds": accounts[0]["setup"],
        "input_wait_share": waiting,
        "bottleneck": None if waiting is None else "input" if waiting > _STARVED else "model",
    }


@contextlib.contextmanager
def _profiling(folder: str | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if folder:
            stage = stack.enter_context(OutputFolder(folder, "profile").staging())
            stack.enter_context(tf.profiler.experimental.Profile(str(stage)))
        yield
