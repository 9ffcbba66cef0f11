"""`--metric`, and the names that it takes. Here a wrong one is answered at once."""

import dataclasses

from tfpipe.config import tasks
from tfpipe.config.options import Options, option
from tfpipe.errors import InputError, suggestion

LOWER_IS_BETTER = {name for task in tasks.TASKS.values() for name in task.LOWER_IS_BETTER}
UNBOUNDED = {name for task in tasks.TASKS.values() for name in task.UNBOUNDED}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RankingOptions(Options):
    metric: str | None = option(
        None,
        "text",
        "The metric that ranks several models, such as nll. Default: the task's first.",
    )

    def check(self, task: tasks.TaskOptions) -> None:
        if self.metric and self.metric not in (known := task.METRICS):
            raise InputError(
                f"--task={task.name} has no metric {self.metric!r}.{suggestion(self.metric, known)}"
            )
