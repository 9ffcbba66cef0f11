"""The figures that a task may ask for, as numbers and words with no layout."""

import dataclasses
from collections.abc import Sequence

import numpy as np

Numbers = Sequence[float] | np.ndarray


@dataclasses.dataclass(frozen=True)
class Series:
    """`low` and `high` shade an interval.

    `style`: line, curve (with no marks), dots, level (dashed) or guide (grey).
    """

    name: str
    x: Numbers
    y: Numbers
    low: Numbers | None = None
    high: Numbers | None = None
    style: str = "line"


@dataclasses.dataclass(frozen=True)
class Curves:
    title: str
    series: Sequence[Series]
    x_label: str
    y_label: str


@dataclasses.dataclass(frozen=True)
class Histogram:
    title: str
    values: np.ndarray


@dataclasses.dataclass(frozen=True)
class Counts:
    """Only the largest are shown."""

    title: str
    names: np.ndarray
    counts: np.ndarray


@dataclasses.dataclass(frozen=True)
class Confusions:
    """Each image's class and answer, and the classes' names."""

    label: np.ndarray
    prediction: np.ndarray
    names: np.ndarray


@dataclasses.dataclass(frozen=True)
class Marks:
    """Points to draw on a picture, [points, 2], as shares of its width and height."""

    answers: np.ndarray
    labels: np.ndarray | None = None


Figure = Curves | Histogram | Counts | Confusions
