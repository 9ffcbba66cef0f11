"""The page of `compare`."""

import contextlib
import itertools
import os
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.data.class_words import Words, words_for
from tfpipe.data.pixels import picture
from tfpipe.report import comparison
from tfpipe.report.page import (
    GALLERY_ROW,
    MOST_ROWS,
    THUMBNAIL_SIDE,
    Facts,
    Gallery,
    Picture,
    Section,
    render_page,
    thumbnail,
)
from tfpipe.store.saved_run import SavedRun
from tfpipe.tasks.task import Rows

_GALLERY_SIZE = 18
_SECONDS_FOR_THUMBNAILS = 0.4


def page(
    summary: dict[str, Any], changes: Rows, runs: Sequence[SavedRun], places: np.ndarray
) -> str:
    """`changes` has the columns of `changes.csv`, and `places` those images' rows in the runs."""
    sides = [(side, summary[side]["run"]) for side in ("baseline", "candidate")]
    words = words_for([name for run in runs for name in run.task.class_names or ()])
    verdict, *failures = comparison.gate(summary, words) or [""]
    return render_page(
        comparison.title(summary),
        list(filter(None, [verdict, *comparison.opening(summary)])),
        [
            Section("Images", _galleries(changes, runs, places, words)),
            Section("What moved", comparison.tables(summary, MOST_ROWS, words)),
            Section("Runs", [Facts(sides)]),
        ],
        cautions=[*failures, *summary["notes"]],
    )


def _galleries(
    changes: Rows, runs: Sequence[SavedRun], places: np.ndarray, words: Words
) -> list[Gallery | str]:
    kinds = {
        kind: which.tolist()
        for kind in ("broken", "fixed", "worse", "better", "changed")
        if len(which := np.flatnonzero(changes["change"] == kind))
    }
    # In turns, so that every gallery has its first pictures if time runs out.
    turns = itertools.zip_longest(*(rows[:_GALLERY_SIZE] for rows in kinds.values()))
    deadline, pictures = time.monotonic() + _SECONDS_FOR_THUMBNAILS, {}
    for row in (row for turn in turns for row in turn if row is not None):
        pictures[row] = _picture(runs, places[:, row])
        if time.monotonic() > deadline:
            break

    def tile(row: int) -> Picture:
        label = [f"label: {changes['label'][row]}"] if changes["label"][row] else []
        answers = [f"{side}: {changes[side][row] or 'none'}" for side in ("baseline", "candidate")]
        return Picture(pictures.get(row), list(map(words, label + answers)), changes["id"][row])

    found: list[Gallery | str] = []
    if kinds and not any(pictures.values()) and not runs[0].is_pooled:
        found.append("There are no pictures, as the images are not local files where they were.")
    for kind, rows in kinds.items():
        # Each image is in one gallery only.
        is_rest = kind not in ("broken", "fixed") and kinds.keys() & {"broken", "fixed"}
        title = f"Otherwise {kind}" if is_rest else kind
        tiles = list(map(tile, rows[:_GALLERY_SIZE]))
        found.append(Gallery(tiles, f"{title.capitalize()}: {len(rows):,}", GALLERY_ROW))
    return found


def _picture(runs: Sequence[SavedRun], places: np.ndarray) -> str | None:
    """From either run's data. Records and remote files would need TensorFlow."""
    for run, at in reversed(list(zip(runs, places, strict=True))):
        header = run.scores.header
        path = header["image_dir"] and files.join(header["image_dir"], run.scores.ids[at])
        if path and os.path.isfile(path):
            with contextlib.suppress(OSError, ValueError):
                content, as_stored = files.read(path), bool(header["options"].get("ignore_exif"))
                return thumbnail(picture(content, ignore_exif=as_stored, side=THUMBNAIL_SIDE))
    return None
