"""A task's part on the host: from every image's scores to metrics, intervals and comparisons.

`compare` must start quickly, so this package imports neither TensorFlow nor scikit-learn.
"""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tfpipe.tasks import statistics
from tfpipe.tasks.samples import Samples
from tfpipe.tasks.task import Rows, TaskPart

if TYPE_CHECKING:
    from tfpipe.data.source import Column

Values = dict[str, float | None]


class Metrics(TaskPart, abc.ABC):
    headline: ClassVar[str]  # The metric that ranks models.
    compared: ClassVar[str]  # The metric that `per_image_score` stands for.
    lower_is_better: ClassVar[bool] = False  # For those two.

    def __call__(self, rows: Rows) -> Values:
        found = self.of_samples(rows, Samples(len(next(iter(rows.values())))))
        return {name: plain(values[0]) for name, values in found.items()}

    @abc.abstractmethod
    def of_samples(self, rows: Rows, samples: Samples) -> Rows:
        """The metrics whose columns `rows` has, for each sample. NaN where one is not defined."""

    @abc.abstractmethod
    def per_image_score(self, rows: Rows) -> np.ndarray:
        """Higher for better, and their mean is `compared` or its negative. Hits are booleans."""

    def lacks(self, name: str) -> str | None:
        """What one of the task's metrics needs, if this run does not have it."""
        return None

    def details(self, rows: Rows) -> dict[str, Any]:
        """More entries for `results.json`."""
        return {}

    def interval(self, rows: Rows) -> list[float] | None:
        """Of `compared`."""
        scores = self.per_image_score(rows)
        return statistics.interval(-scores if self.lower_is_better else scores, rows.get("unit"))

    def compare(self, rows: Rows, baseline: Rows) -> dict[str, Any]:
        """A positive gain means that `rows` are the better."""
        ours, theirs = self.per_image_score(rows), self.per_image_score(baseline)
        return {"metric": self.compared, **statistics.compare(ours, theirs, rows.get("unit"))}

    def rank(self, values: Values) -> float:
        """Sorts the best first."""
        value = values[self.headline] or 0.0
        return value if self.lower_is_better else -value

    def by_group(self, groups: Mapping[str, "Column"], rows: Rows) -> dict[str, Any]:
        """For each column, its groups' metrics, with the worst first."""
        found = {}
        for name, column in groups.items():
            shown, codes = column.shown, column.codes[rows["index"]]
            order = np.argsort(codes, kind="stable")
            present, starts = np.unique(codes[order], return_index=True)
            entries: list[dict[str, Any]] = [
                {
                    "value": shown[code],
                    "examples": len(members),
                    "metrics": self({key: rows[key][members] for key in rows}),
                }
                for code, members in zip(present, np.split(order, starts[1:]), strict=True)
            ]
            found[name] = sorted(entries, key=lambda entry: -self.rank(entry["metrics"]))
        return found


def plain(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
