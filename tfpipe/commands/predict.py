"""`tfpipe predict`."""

from typing import Any

from tfpipe.commands.evaluation import run_evaluation
from tfpipe.config.commands import PredictOptions
from tfpipe.store.results import Results


def predict(model: Any = None, data: Any = None, **options: Any) -> Results | None:
    """As `evaluate`, for images without labels. The answers are in `predictions.csv`."""
    checked = PredictOptions.of({"model": model, "data": data, **options})
    return run_evaluation(checked, labelled=False, repeat=checked.output.overwrite)
