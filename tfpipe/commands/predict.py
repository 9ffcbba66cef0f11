"""`tfpipe predict`."""

from typing import Any

from tfpipe.commands.evaluation import run_evaluation
from tfpipe.config.commands import EvaluateOptions
from tfpipe.errors import InputError
from tfpipe.store.results import Results


def predict(model: Any = None, data: Any = None, **options: Any) -> Results | None:
    """As `evaluate`, for images without labels. The answers are in `predictions.csv`."""
    checked = EvaluateOptions.of({"model": model, "data": data, **options})
    if checked.ranking.metric:
        raise InputError("predict has no labels, so --metric does not apply.")
    return run_evaluation(checked, labelled=False, repeat=checked.output.overwrite)
