"""Draws the figures that a task asks for."""

import numpy as np

from tfpipe.report.charts import bar_chart, line_chart
from tfpipe.report.page import Block, Section, Table
from tfpipe.tasks.figures import Confusions, Counts, Curves, Figure, Histogram
from tfpipe.tasks.task import Rows, Task

_MATRIX_CLASSES = 20
_TOP = 20


def errors(task: Task, rows: Rows, baseline: Rows | None) -> Section:
    shown = task.presentation
    return Section(shown.errors_title, list(map(draw, shown.errors(rows, baseline))))


def draw(figure: Figure) -> Block | None:
    match figure:
        case Curves(title, series, x_label, y_label):
            return line_chart(title, series, x_label=x_label, y_label=y_label)
        case Histogram(title, values):
            # NumPy refuses a range that is too narrow to divide.
            low, high = float(values.min()), float(values.max())
            edges = np.linspace(low, max(high, low + 1e-3 * abs(low) + 1e-9), 11)
            counts, _ = np.histogram(values.astype(np.float64), edges)
            labels = [f"{edges[at]:.4g} to {edges[at + 1]:.4g}" for at in range(len(counts))]
            return _counted(title, labels, counts)
        case Counts(title, names, counts):
            top = _largest(counts)
            return _counted(title, list(map(str, names[top])), counts[top])
        case Confusions(label, prediction, names):
            return _confusions(label, prediction, names)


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
