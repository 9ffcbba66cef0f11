"""Which of several models is the best by one metric, and how the others compare with it."""

import copy
import dataclasses
import math
from typing import Any

from tfpipe.config.ranking import LOWER_IS_BETTER
from tfpipe.errors import InputError, suggestion
from tfpipe.tasks.metrics import Metrics, Values
from tfpipe.tasks.task import Rows

_MEANS_OF_A_COLUMN = ("top5", "nll", "brier")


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
        if (name := self.metric) not in _MEANS_OF_A_COLUMN:
            return self.metrics.compare(rows, best)
        twin: Any = copy.copy(self.metrics)
        twin.compared = name
        twin.per_image_score = lambda own: -own[name] if self.lower_is_better else own[name]
        return dict(twin.compare(rows, best))
