"""`--metric`, and the names that it takes. Here a wrong one is answered at once."""

import dataclasses

from tfpipe.config import tasks
from tfpipe.config.options import Options, option
from tfpipe.errors import InputError, suggestion

LOWER_IS_BETTER = ("nll", "brier", "ece", "mae", "rmse", "mean_size")
METRICS: dict[type[tasks.TaskOptions], tuple[str, ...]] = {
    tasks.ClassificationOptions: (
        *("top1", "top5", "balanced_accuracy", "macro_f1", "kappa", "mcc"),
        *("nll", "brier", "ece", "auc", "quadratic_kappa", "coverage", "mean_size"),
        *("sensitivity", "specificity", "precision", "average_precision"),
    ),
    tasks.MultilabelOptions: (
        "mean_average_precision",
        "micro_f1",
        "macro_f1",
        "exact_match",
        "auc",
    ),
    tasks.RegressionOptions: ("mae", "rmse", "r2", "within_tolerance"),
    tasks.SegmentationOptions: ("mean_iou", "mean_dice", "pixel_accuracy"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RankingOptions(Options):
    metric: str | None = option(
        None,
        "text",
        "The metric that ranks several models, such as nll. Default: the task's first.",
    )

    def check(self, task: tasks.TaskOptions) -> None:
        if self.metric and self.metric not in (known := METRICS.get(type(task), [self.metric])):
            raise InputError(
                f"--task={task.name} has no metric {self.metric!r}.{suggestion(self.metric, known)}"
            )
