"""Every image's scores, as a structure. They are flattened only to be stored."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfpipe.lazy import tf
from tfpipe.tasks.task import Rows

# By name, each with one row an image: tensors in the step, and arrays on the host.
Columns = dict[str, Any]


class ModelScores(NamedTuple):
    tta: Columns  # The task's scores of the merged views.
    baseline: Columns  # Those of the identity view; empty if there is none.
    bulky: Columns  # Never held for all images at once: the views' `outputs`, and a `file`.


class Scores(NamedTuple):
    shared: Columns  # The `index`, and the `label` if it is known.
    models: tuple[ModelScores, ...]  # An ensemble comes last.

    @property
    def indices(self) -> np.ndarray:
        return self.shared["index"]

    def tta(self, model: int) -> Rows:
        return self.shared | self.models[model].tta

    def baseline(self, model: int) -> Rows | None:
        own = self.models[model].baseline
        return self.shared | own if own else None


def take(structure: Any, which: slice | np.ndarray) -> Any:
    """Some of the images of scores, or of a batch."""
    return tf.nest.map_structure(lambda column: column[which], structure)


def concatenate(structures: Sequence[Any]) -> Any:
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *structures)


def flattened(scores: Scores) -> Rows:
    return scores.shared | {
        stored_name(number, group, name): column
        for number, model in enumerate(scores.models)
        for group, columns in model._asdict().items()
        for name, column in columns.items()
    }


def stored_name(model: int, group: str, name: str) -> str:
    return f"{model}/{group}/{name}"


def is_bulky(stored: str) -> bool:
    return "/bulky/" in stored


def unflattened(columns: Mapping[str, np.ndarray]) -> Scores:
    shared: Columns = {}
    models: dict[int, ModelScores] = {}
    for stored, column in columns.items():
        if "/" not in stored:
            shared[stored] = column
            continue
        number, group, name = stored.split("/")
        getattr(models.setdefault(int(number), ModelScores({}, {}, {})), group)[name] = column
    return Scores(shared, tuple(models[number] for number in sorted(models)))
