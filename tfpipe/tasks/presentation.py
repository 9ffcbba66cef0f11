"""A task's part in what people read: which tables, figures and images. `report/` draws them."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from tfpipe.data.class_words import words_for
from tfpipe.data.source import Source
from tfpipe.tasks.figures import Counts, Figure, Histogram, Marks
from tfpipe.tasks.scoring import Tensors
from tfpipe.tasks.task import Rows, TaskPart

# A gallery's title, and a number for each image: those above zero qualify, the highest first.
Rankings = dict[str, np.ndarray]

SUSPECTS = "Confidently wrong, or wrongly labelled"


class Presentation(TaskPart, abc.ABC):
    """`baseline` has the single view's rows, where they differ from `rows`."""

    errors_title: ClassVar[str] = "Errors"
    gallery_size: ClassVar[int] = 9
    larger_galleries: ClassVar[Mapping[str, int]] = {SUSPECTS: 27}
    # The CSV files that a labelled run has beside `predictions.csv`.
    table_names: ClassVar[Sequence[str]] = ()

    @abc.abstractmethod
    def predictions(self, rows: Rows) -> Rows:
        """The columns of `predictions.csv` after `id`."""

    def tables(self, rows: Rows) -> list[Rows]:
        """One for each of `table_names`. A column `row`, of places in `rows`, becomes `id`."""
        return []

    def has_image_files(self, *, labelled: bool) -> bool:
        """Whether each image gets a result file of its own."""
        return False

    def image_file(self, id_: str) -> str:
        raise NotImplementedError

    def served(self, scores: Tensors) -> Tensors:
        """More tensors for an exported model to return. `scores` has the images' `size`."""
        return {}

    def caption(self, merged: np.ndarray) -> str:
        """One view's answer for one image, in a few words."""
        shares = merged.reshape(-1, self.task.outputs).mean(0)
        name = words_for(self.task.class_names)(self.task.names[shares.argmax()])
        return f"{name} {shares.max():.2f}"

    def in_words(self, row: Rows) -> tuple[str | None, str]:
        """One image's label and answer, as `predictions.csv` has them."""
        cells = {
            name: f"{column[0]:.4g}" if column.dtype.kind == "f" else str(column[0]) or "none"
            for name, column in self.predictions(row).items()
        }
        label, answer = (
            ", ".join(cell for name, cell in cells.items() if name.startswith(start))
            for start in ("label", "prediction")
        )
        return label or None, answer

    def overlays(self, row: Rows, source: Source) -> dict[str, np.ndarray]:
        """Maps of classes to draw over one image, by their captions."""
        return {}

    def marks(self, row: Rows) -> Marks | None:
        """To draw on one image."""
        return None

    def marks_in_view(self, merged: np.ndarray) -> Marks | None:
        """To draw on one view of one image, from what `caption` gets."""
        return None

    def errors(self, rows: Rows, baseline: Rows | None) -> list[Figure]:
        return []

    @abc.abstractmethod
    def mistakes(self, rows: Rows, baseline: Rows | None) -> Rankings: ...

    def answers(self, rows: Rows) -> list[Figure]:
        """What a run without labels found."""
        return [Histogram("Images by confidence", rows["confidence"])]

    def extremes(self, rows: Rows) -> Rankings:
        """The images to show of a run without labels."""
        return by_confidence(rows["confidence"])

    def probabilities(self, rows: Rows, prefix: str = "p_", before: Rows | None = None) -> Rows:
        """A column for each class, after those `before`."""
        columns = dict(before or {})
        for at, name in enumerate(self.task.names):
            title = f"{prefix}{name}"
            while title in columns:  # ImageNet has two classes named crane.
                title += f"_{at}"
            columns[title] = rows["probability"][:, at]
        return columns

    def _most_frequent(self, counts: np.ndarray) -> Counts:
        return Counts("The most frequent answers", self.task.names[: len(counts)], counts)


def doubt(label_probability: np.ndarray, is_disputed: np.ndarray) -> np.ndarray:
    """Above zero where the model disputes the label, and higher the less likely the label is."""
    return is_disputed * (1 - np.log(label_probability.astype(np.float64) + 1e-300))


def ranked(rank: np.ndarray) -> np.ndarray:
    """The places of the numbers above zero, the highest first."""
    return np.argsort(-rank, kind="stable")[: np.count_nonzero(rank > 0)]


def by_confidence(confidence: np.ndarray) -> Rankings:
    return {"Most confident": confidence, "Least confident": 2 - confidence}


def by_error(
    worst: str, error: Callable[[Rows], np.ndarray], rows: Rows, baseline: Rows | None
) -> Rankings:
    own = error(rows)
    if not baseline:
        return {worst: own}
    gain = error(baseline) - own
    return {"Most improved by TTA": gain, "Most harmed by TTA": -gain, worst: own}
