"""A task's part in `compare`: what a run keeps of each image, and how two runs' rows line up."""

import abc
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np

from tfpipe.tasks.task import Rows, TaskPart

Cells = Mapping[str, Sequence[str]]  # The columns of a CSV file.

LEAST_POSITIVES = 10


class Pairing(TaskPart, abc.ABC):
    """The defaults suit rows whose second axis is the model's outputs."""

    columns: ClassVar[tuple[str, ...]]  # Those that a run keeps, if it has them.
    label: ClassVar[str] = "label"  # The column that shows whether two runs had the same label.
    answer: ClassVar[str] = "prediction"  # Likewise, for the same answer.
    class_metric: ClassVar[str]
    # Whether a class that only one of the runs has must be left out.
    needs_shared_classes: ClassVar[bool] = True

    def kept(self, rows: Rows) -> Rows:
        return {name: rows[name] for name in self.columns if name in rows}

    @abc.abstractmethod
    def from_table(self, cells: Cells) -> tuple[Rows, int]:
        """What `predictions.csv` has of those columns, and how many outputs it shows."""

    @abc.abstractmethod
    def terms(self, rows: Rows) -> Rows:
        """For each metric that is a mean over the images, its terms. Hits are booleans."""

    def subsets(self, rows: Rows) -> Rows:
        """For each metric that is the mean per-image score of some labels' images, their mask."""
        return {}

    @abc.abstractmethod
    def class_terms(self, rows: Rows) -> Iterator[tuple[int, np.ndarray]]:
        """For each class, how many images have it, and the terms of its `class_metric`."""

    def class_units(self, rows: Rows) -> Iterator[np.ndarray | None]:
        """The units of each class's terms. Where a label is one class, they are its own images'."""
        units, label = rows.get("unit"), rows.get(self.label)
        if units is None or label is None or label.ndim > 1:
            return itertools.repeat(units)
        ends = np.bincount(label, minlength=self.task.outputs).cumsum()
        return iter(np.split(units[np.argsort(label, kind="stable")], ends[:-1]))

    @abc.abstractmethod
    def errors(self, rows: Rows) -> np.ndarray:
        """How wrong each answer is."""

    def is_right(self, rows: Rows) -> np.ndarray | None:
        """None if an answer is never simply right."""
        return self.errors(rows) == 0

    @abc.abstractmethod
    def in_words(self, rows: Rows, column: str) -> list[str]:
        """Each image's `label` or `answer`."""

    def undefined(self, rows: Rows) -> tuple[str, ...]:
        """Metrics that these labels hold at zero, whatever the answers."""
        return ()

    def too_sparse(self, rows: Rows) -> tuple[str, ...]:
        """Metrics with too few positives for an interval that keeps its word."""
        return ()

    def same_classes(self, rows: Rows, others: Rows) -> list[tuple[int, int]]:
        """The pairs of classes that the same images have as labels, the surest first."""
        if self.label not in rows.keys() & others.keys():
            return []
        ours, theirs = (
            {one.tobytes(): at for at, one in enumerate(own[self.label].T * 1.0) if one.any()}
            for own in (rows, others)
        )
        return [(at, theirs[labels]) for labels, at in ours.items() if labels in theirs]

    def renumbered(self, rows: Rows, order: np.ndarray) -> Rows:
        """`order` has the old number of each class, or -1 for one that these rows lack."""
        return {name: one[:, order] if one.ndim == 2 else one for name, one in rows.items()}
