"""Which of several models is the best by one metric, and how the others compare with it."""

import dataclasses
import math
from typing import Any

from tfpipe.config.ranking import LOWER_IS_BETTER
from tfpipe.errors import InputError, suggestion
from tfpipe.tasks import statistics
from tfpipe.tasks.metrics import Metrics, Values
from tfpipe.tasks.task import Rows

_WITH_OWN_TEST = ("top5", "nll", "brier", "auc", "coverage", "mean_size")


@dataclasses.dataclass
class Ranking:
    metrics: Metrics
    asked: str | None

    @property
    def metric(self) -> str:
        return self.asked or self.metrics.headline

    @property
    def lower_is_better(self) -> bool:
        return self.asked in LOWER_IS_BETTER if self.asked else self.metrics.lower_is_better

    def key(self, values: Values) -> float:
        """Sorts the best first, and last a model for which the metric is not defined."""
        if self.metric not in values:
            raise InputError(f"This run has no {self.metric}.{suggestion(self.metric, values)}")
        if (value := values[self.metric]) is None:
            return math.inf
        return value if self.lower_is_better else -value

    def compare(self, rows: Rows, best: Rows) -> dict[str, Any]:
        """On the metric itself if it is a mean over the images; else on the task's usual one."""
        name, terms = self.metric, self.metrics.task.pairing.terms
        if name not in _WITH_OWN_TEST or name not in (own := terms(rows)):
            return self.metrics.compare(rows, best)
        ours, theirs = (
            -one if self.lower_is_better else one for one in (own[name], terms(best)[name])
        )
        return {"metric": name, **statistics.compare(ours, theirs, rows.get("unit"))}
