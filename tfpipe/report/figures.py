"""Draws the figures that a task asks for."""

import dataclasses
import itertools

import numpy as np

from tfpipe.data.class_words import Words, words_for
from tfpipe.report.charts import Axis, bar_chart, line_chart
from tfpipe.report.page import Block, Section, Table
from tfpipe.tasks.figures import Confusions, Counts, Curves, Figure, Histogram
from tfpipe.tasks.task import Rows, Task

_MATRIX_CLASSES = 20
_TOP = 20
_MOST_BINS = 12


def errors(task: Task, rows: Rows, baseline: Rows | None) -> Section:
    shown, words = task.presentation, words_for(task.class_names)
    return Section(shown.errors_title, [draw(one, words) for one in shown.errors(rows, baseline)])


def answers(task: Task, rows: Rows) -> Section:
    words = words_for(task.class_names)
    return Section("Answers", [draw(one, words) for one in task.presentation.answers(rows)])


def draw(figure: Figure, words: Words = str) -> Block | None:
    match figure:
        case Curves(title, series, x_label, y_label):
            named = [dataclasses.replace(one, name=words(one.name)) for one in series]
            return line_chart(words(title), named, x_label=x_label, y_label=y_label)
        case Histogram(title, values):
            return _histogram(title, values)
        case Counts(title, names, counts):
            top = _largest(counts)
            return _counted(title, list(map(words, names[top])), counts[top])
        case Confusions(label, prediction, names):
            return _confusions(label, prediction, np.array(list(map(words, names)), object))


def _histogram(title: str, values: np.ndarray) -> Block:
    edges = Axis.around("", values, 0, 1, most_steps=_MOST_BINS).ticks
    # An edge may miss the least or the greatest value by a rounding error.
    counts, _ = np.histogram(values.astype(np.float64).clip(edges[0], edges[-1]), edges)
    return _counted(
        title, [f"{a:,.10g} to {b:,.10g}" for a, b in itertools.pairwise(edges)], counts
    )


def _counted(title: str, labels: list[str], counts: np.ndarray) -> Block:
    return bar_chart(title, labels, counts, texts=[f"{count:,}" for count in counts])


def _largest(counts: np.ndarray) -> np.ndarray:
    return np.argsort(-counts, kind="stable")[: min(_TOP, np.count_nonzero(counts))]


def _confusions(label: np.ndarray, prediction: np.ndarray, names: np.ndarray) -> Table | None:
    seen = np.flatnonzero(np.bincount(np.concatenate([label, prediction])))
    pairs = np.searchsorted(seen, label) * len(seen) + np.searchsorted(seen, prediction)
    names = names[seen]
    if len(seen) <= _MATRIX_CLASSES:
        counts = np.bincount(pairs, minlength=len(seen) ** 2).reshape(len(seen), -1)
        return Table(
            ["label", *names.tolist()],
            [[name, *(n or "" for n in row)] for name, row in zip(names, counts, strict=True)],
            "Confusion matrix: a row for each label, a column for each answer",
            shades=np.sqrt(counts / counts.sum(1, keepdims=True).clip(1)).tolist(),
        )
    wrong, counts = np.unique(pairs[label != prediction], return_counts=True)
    rows = [[*names[list(divmod(wrong[at], len(seen)))], counts[at]] for at in _largest(counts)]
    return (
        Table(["label", "answer", "images"], rows, "The most frequent confusions") if rows else None
    )
