"""The table of a watched training, kept in its output folder from one start to the next.

`results.json` has the rows. Each checkpoint's scores for every image stay as progress, since a new
best is compared with checkpoints whose files may be gone.
"""

import dataclasses
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.config.watching import WatchOptions
from tfpipe.data.source import TEXT, Source
from tfpipe.engine.plan import data_digest
from tfpipe.errors import InputError
from tfpipe.models.checkpoint_files import Checkpoint, named_step, number_in
from tfpipe.report import units, watching
from tfpipe.report.summary import figures_of, versions
from tfpipe.report.verdict import SIGNIFICANT
from tfpipe.store.fingerprint import digest_of
from tfpipe.store.progress import ProgressWriter, SavedProgress
from tfpipe.store.results import FORMAT_VERSION, RESULTS
from tfpipe.store.run_folder import Note, RunFolder
from tfpipe.store.scores import Scores, take
from tfpipe.store.tables import write_table
from tfpipe.tasks.ranking import Ranking
from tfpipe.tasks.task import Rows, make_task
from tfpipe.training.checkpoint_scorer import CheckpointScorer

Entry = dict[str, Any]  # A row of the table.

_TABLE, _BEST_FLAGS, _UNREADABLE = "checkpoints.csv", "best.flags", "unreadable.csv"
_FILES = _TABLE, _BEST_FLAGS, _UNREADABLE


class History:
    def __init__(
        self, folder: RunFolder, options: WatchOptions, source: Source, note: Note
    ) -> None:
        self._options, self._source, self._note = options, source, note
        self.folder = folder
        folder.settle("any", None)  # Each checkpoint has a precision of its own.
        folder.has_work(_FILES)
        earlier = None if folder.overwrite else folder.finished()
        if earlier:
            size = earlier["preprocessing"]["input_size"]
            task = make_task(options.task, earlier["output_shape"], None, size)
            if earlier["data_digest"] != data_digest(source, task):
                raise InputError(
                    f"{folder.path} holds a table for other labels. Choose another --output_dir, "
                    "or add --overwrite."
                )
        found = files.read_json(files.join(folder.path, RESULTS)) if folder.overwrite else None
        # The rows of the table that --overwrite gives up.
        self.replaced: list[Entry] = found.get("checkpoints", []) if isinstance(found, dict) else []
        self.summary: dict[str, Any] = earlier or {"checkpoints": []}
        self.entries: list[Entry] = self.summary["checkpoints"]

    def _take_folder(self) -> None:
        """Only with the first row, so that a wrong flag neither claims it nor costs its table."""
        self.folder.has_work(_FILES)
        self.folder.take(self._note)
        self.folder = dataclasses.replace(self.folder, overwrite=False)

    def has(self, checkpoint: Checkpoint) -> bool:
        return any(entry["stamp"] == checkpoint.stamp for entry in self.entries)

    def recognises(self, checkpoint: Checkpoint, content: str) -> bool:
        """One that was only touched, or copied back."""
        for entry in self.entries:
            if (entry["path"], entry["content"]) == (checkpoint.path, content):
                entry["stamp"] = checkpoint.stamp
                return True
        return False

    def add(
        self, checkpoint: Checkpoint, content: str, scores: Scores, scorer: CheckpointScorer
    ) -> Entry:
        plan, images = scorer.split.plan, scores
        scores = plan.answers(images)
        pipeline, metrics = plan.pipeline, plan.pipeline.task.metrics
        ranking = Ranking(metrics, pipeline.metric)
        repeats = sum(entry["path"] == checkpoint.path for entry in self.entries)
        entry: Entry = {
            "checkpoint": checkpoint.name + f" ({repeats + 1})" * bool(repeats),
            "step": self._step(checkpoint),
            **figures_of(metrics, scores, 0),
            "groups": metrics.by_group(plan.source.groups, scores.tta(0)),
            "runtime": scorer.runtime,
            "precision": scorer.precision,
            "time": time.time(),
            "path": checkpoint.path,
            "stamp": checkpoint.stamp,
            "content": content,
        }
        if metrics.lacks("top5"):
            del entry["metrics"]["top5"]
        # Of equals the earliest stays the best.
        entries = sorted([*self.entries, entry], key=lambda one: one["step"])
        best = min(entries, key=lambda one: ranking.key(one["metrics"]))
        if not self.entries:
            self._take_folder()
        with ProgressWriter(self.folder.progress, 0, _key(entry)) as writer:
            writer.add(scores)
        self.entries[:] = entries
        is_new_best = best["checkpoint"] != self.summary.get("best")
        self._compare(entries if is_new_best else [entry], best, ranking)
        failed = dict(sorted(scorer.split.unreadable.items()))
        ids = plan.source.ids[list(failed)].tolist()
        self.summary |= {
            "format_version": FORMAT_VERSION,
            "task": pipeline.task.options.name,
            "examples": len(images.indices),
            "units": units.facts(
                plan.source.unit_column,
                plan.with_units(images).shared.get("unit"),
                pooled=pipeline.pools_units,
            ),
            "unreadable_images": dict(zip(ids, failed.values(), strict=True)),
            "views": pipeline.policy.names,
            "ranked_by": ranking.metric,
            "lower_is_better": ranking.lower_is_better,
            "best": best["checkpoint"],
            "tied": [one["checkpoint"] for one in entries if _is_tied(one)],
            "metrics": best["metrics"],
            "preprocessing": pipeline.models[0].describe(),
            "output_shape": pipeline.models[0].runtime.output_shape,
            "versions": versions(),
        }
        if "data_digest" not in self.summary:
            self.summary["data_digest"] = plan.digest()
        return entry

    def _step(self, checkpoint: Checkpoint) -> int:
        """From its name. One that is written again and again, or has no number, is counted."""
        if (step := named_step(checkpoint.name)) is not None:
            return step
        own = [entry["step"] for entry in self.entries if entry["path"] == checkpoint.path]
        if not own and (step := number_in(checkpoint.name)) is not None:
            return step
        steps = [(entry["step"], number_in(entry["checkpoint"])) for entry in self.entries]
        counted = [*own, *(step for step, number in steps if number is None)]
        # Beside numbered files, such a one was saved with the latest.
        return max([max(counted, default=0) + 1, *(step for step, _ in steps)])

    def _compare(self, entries: Sequence[Entry], best: Entry, ranking: Ranking) -> None:
        theirs = self._rows(best)
        for entry in entries:
            entry["against_best"] = None
            if entry is not best and theirs and (ours := self._rows(entry)):
                # An image may have been unreadable at one start, and not at another.
                _, *shared = np.intersect1d(ours["index"], theirs["index"], return_indices=True)
                entry["against_best"] = ranking.compare(*map(take, (ours, theirs), shared))

    def _rows(self, entry: Entry) -> Rows | None:
        saved = SavedProgress(self.folder.progress, split=_key(entry))
        if not len(saved.index):
            self._note(f"The scores of {entry['checkpoint']} are gone from parts/: no comparison.")
            return None
        return saved.scores().tta(0)

    def publish(
        self, present: Sequence[Checkpoint], broken: dict[str, str], notes: list[str]
    ) -> dict[str, Any]:
        summary, stamps = self.summary, {one.stamp for one in present}
        for entry in self.entries:
            entry["is_there"] = entry["stamp"] in stamps
        failed = summary["unreadable_images"]
        summary |= {
            "unreadable": len(failed) + len(broken),
            "unreadable_models": [{"model": name, "reason": why} for name, why in broken.items()],
            "notes": notes,
        }

        def write_files(stage: Path) -> None:
            write_table(stage / _TABLE, watching.columns(summary))
            ids, reasons = (np.array(list(part), TEXT) for part in (failed, failed.values()))
            write_table(stage / _UNREADABLE, {"id": ids, "reason": reasons})
            if flags := watching.best_flags(summary, self._options.watched):
                (stage / _BEST_FLAGS).write_bytes(flags.encode())

        self._publish(write_files)
        return summary

    def _publish(self, write_files: Callable[[Path], None]) -> None:
        """Each is a repeat of a finished run, which replaces the last one's files and records."""
        self.folder.check_still_ours()
        folder = dataclasses.replace(self.folder)
        folder.take(self._note)
        folder.publish(self.summary, write_files, lambda: watching.page(self.summary), self._note)


def _key(entry: Entry) -> str:
    return digest_of(entry["path"], entry["content"], entry["time"])[:16]


def _is_tied(entry: Entry) -> bool:
    return bool(against := entry["against_best"]) and against["p_value"] >= SIGNIFICANT
