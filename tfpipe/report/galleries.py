"""The images that a task picks for a report, and what is said under them."""

import itertools

import numpy as np

from tfpipe.data.class_words import words_for
from tfpipe.data.source import Source
from tfpipe.report.page import GALLERY_ROW, THUMBNAIL_SIDE, Gallery, Picture
from tfpipe.report.pictures import marked, overlay, photo, read_pictures
from tfpipe.tasks.presentation import ranked
from tfpipe.tasks.task import Rows, Task


def galleries(
    task: Task, rows: Rows, baseline: Rows | None, source: Source, *, labelled: bool
) -> list[Gallery]:
    """`baseline` has the single view's rows, if they differ from `rows`."""
    shown, words = task.presentation, words_for(task.class_names)
    rankings = shown.mistakes(rows, baseline) if labelled else shown.extremes(rows)
    if not labelled:
        disagreement = rows["disagreement"]
        rankings["Where the views disagree most"] = disagreement * (disagreement > 1e-6)
    is_near = source.is_near(rows["index"])
    chosen = {
        title: _highest(rank * is_near, shown.larger_galleries.get(title, shown.gallery_size))
        for title, rank in rankings.items()
    }
    # In turns, so that every gallery has its first pictures if time runs out.
    turns = [row for turn in itertools.zip_longest(*chosen.values()) for row in turn]
    found = read_pictures(source, [rows["index"][row] for row in turns if row is not None])

    def tiles(row: int) -> list[Picture]:
        index, own = int(rows["index"][row]), _one(rows, row)
        label, now = shown.in_words(own)
        before = shown.in_words(_one(baseline, row))[1] if baseline else now
        lines = [
            *([f"label: {label}"] if label is not None else []),
            *([f"single: {before}", f"TTA: {now}"] if before != now else [now]),
        ]
        lines, name = list(map(words, lines)), source.name_of(index)
        if (pixels := found.get(index)) is None:
            return [Picture(None, lines, name)]
        if marks := shown.marks(own):
            pixels = marked(pixels, marks, THUMBNAIL_SIDE)
        maps = shown.overlays(own, source).items()
        overlays = [Picture(overlay(pixels, classes), [title]) for title, classes in maps]
        return [Picture(photo(pixels), lines, name), *overlays]

    return [
        Gallery([tile for row in picked for tile in tiles(row)], title, GALLERY_ROW)
        for title, picked in chosen.items()
        if picked
    ]


def _one(rows: Rows, row: int) -> Rows:
    return {name: column[row : row + 1] for name, column in rows.items()}


def _highest(rank: np.ndarray, count: int) -> list[int]:
    return list(ranked(rank)[:count].tolist())
