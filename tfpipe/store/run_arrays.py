"""A finished run's answers and outputs, as arrays."""

from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.config.tasks import TASKS, ProbabilityOptions
from tfpipe.errors import InputError
from tfpipe.store.tables import read_table
from tfpipe.store.view_outputs import open_outputs


def predictions(folder: str, summary: dict[str, Any]) -> dict[str, np.ndarray]:
    if not files.exists(path := files.join(folder, "predictions.csv")):
        raise InputError(f"{folder} has no predictions.csv.")
    return read_table(path, summary.get("class_names") or ())


def outputs(folder: str, summary: dict[str, Any]) -> dict[str, np.ndarray]:
    with open_outputs(_folder_of_outputs(folder, summary)) as saved:
        values = saved.values[..., 1] if saved.values.ndim == 4 else saved.values
        are_logs = issubclass(TASKS[saved.header["task"]], ProbabilityOptions)
        return {
            view: np.exp(np.asarray(values[:, at])) if are_logs else np.array(values[:, at])
            for at, view in enumerate(saved.header["views"])
        }


def _folder_of_outputs(run: str, summary: dict[str, Any]) -> str:
    """Of several models, that of the one that the summary describes."""
    models = files.join(run, "models")
    for folder in (files.join(models, name) for name, _ in files.entries(models)):
        own = (files.read_json(files.join(folder, "outputs/outputs.json")) or {}).get("run", {})
        if all(own.get(key) == summary.get(key) for key in ("model", "fingerprint")):
            return folder
    return run
