"""A run whose images all have their scores, and what every command says of such a run."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.data.source import TEXT
from tfpipe.engine.plan import Plan
from tfpipe.report.progress import Reporter, stopwatch
from tfpipe.store.progress import SavedProgress
from tfpipe.store.run_folder import RunFolder
from tfpipe.store.tables import write_table

UNREADABLE = "unreadable.csv"
# Streams that wait for a batch for more than this share of their time are starved.
_STARVED = 0.2

# What a worker tells of its share: its `Calibration`, its counts and times, its parts and notes.
Account = dict[str, Any]


@dataclasses.dataclass
class ScoredRun:
    plan: Plan
    folder: RunFolder
    saved: SavedProgress
    accounts: list[Account]
    began: float
    reporter: Reporter

    @functools.cached_property
    def unreadable(self) -> dict[int, str]:
        return self.saved.unreadable()

    def publish(
        self, summary: dict[str, Any], write_files: Callable[[Path], None], page: Callable[[], str]
    ) -> None:
        """Adds how the run went to `summary`, and the list of unreadable images to the files."""
        ran = _how_it_ran(self.accounts)
        ran["timing"] |= summary["timing"]
        summary |= {"unreadable": len(self.unreadable), "notes": self.reporter.notes, **ran}

        def write_all(stage: Path) -> None:
            write_files(stage)
            failed = self.plan.source.ids_of(np.fromiter(self.unreadable, np.int32))
            reasons = np.array(list(self.unreadable.values()), TEXT)
            write_table(stage / UNREADABLE, {"id": failed, "reason": reasons})

        finish = stopwatch(summary["timing"], "total_seconds", self.began)
        self.folder.publish(summary, write_all, page, self.reporter.note, finish)


def _how_it_ran(accounts: list[Account]) -> dict[str, Any]:
    """The job is as fast as its slowest worker."""
    busy = [account for account in accounts if account["scored"]]
    scored, waited, seconds = (
        [one[key] for one in busy] for key in ("scored", "waited", "seconds")
    )
    waiting = sum(waited) / sum(seconds) if busy else None
    return {
        **{key: accounts[0][key] for key in ("runtime", "precision", "drift", "batch_size")},
        "devices": [name for account in accounts for name in account["devices"]],
        "workers": sum(account["workers"] for account in accounts),
        "timing": {
            "images_per_second": sum(scored) / max(seconds) if busy else None,
            "setup_seconds": accounts[0]["setup"],
            "input_wait_share": waiting,
            "bottleneck": None if waiting is None else "input" if waiting > _STARVED else "model",
        },
    }
