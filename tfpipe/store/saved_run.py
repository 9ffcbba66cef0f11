"""A finished evaluation or prediction, or one of its models, read back without TensorFlow."""

import csv
import dataclasses
import os
import re
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.config.flagfile import of_one_model
from tfpipe.config.tasks import TASKS
from tfpipe.data.spreadsheet import from_text
from tfpipe.errors import InputError, brief
from tfpipe.store import version1
from tfpipe.store.image_scores import SCORES, ImageScores, read_scores
from tfpipe.store.results import RESULTS, Results
from tfpipe.store.tables import read_cells
from tfpipe.tasks.task import TaskSpec

PREDICTIONS = "predictions.csv"


@dataclasses.dataclass(frozen=True)
class SavedRun:
    folder: str
    summary: dict[str, Any]  # The run's, with this model's `metrics` and `groups`, where known.
    task: TaskSpec
    scores: ImageScores
    is_from_table: bool  # Release 0.1.0 kept only `predictions.csv`.
    run_folder: str  # Above `folder`, if that is one model's.

    def unreadable(self) -> list[str]:
        """The images' ids."""
        if not self.summary["unreadable"]:
            return []
        path = files.join(self.run_folder, "unreadable.csv")
        return list(map(from_text, read_cells(path).get("id", ())))

    @property
    def is_labelled(self) -> bool:
        return self.summary["metrics"] is not None

    @property
    def is_pooled(self) -> bool:
        """Whether its scores have a row for each unit, under the unit's name."""
        return _is_pooled(self.summary)

    @property
    def counted(self) -> str:
        return "unit" if self.is_pooled else "image"


def open_run(given: Any) -> SavedRun:
    """From a folder, or from `Results`."""
    folder = given.output_dir if isinstance(given, Results) else given
    if not isinstance(folder, str):
        raise InputError(f"A run is a folder or a Results, not {type(given).__name__}.")
    above = re.fullmatch(r"(.+)/models/[^/]+", folder := folder.rstrip("/") or "/")
    is_part = above and not _has(folder, RESULTS) and (_has(folder, PREDICTIONS, SCORES))
    results = Results.load(above[1] if above and is_part else folder)
    summary = results.summary
    if isinstance(given, Results):
        given.check_not_replaced()
    if (command := version1.command_of(summary)) not in ("evaluate", "predict"):
        raise InputError(f"{folder} holds the results of {command}, not of evaluate or predict.")
    is_from_table = not _has(folder, SCORES)
    if is_from_table and summary.get("units"):
        raise InputError(f"{folder} has lost its {SCORES}, which has the units. Run it again.")
    try:
        scores = _from_table(folder, results) if is_from_table else read_scores(folder)
        header = scores.header
        count = summary["units"]["count"] if _is_pooled(summary) else results.examples
        if (header["fingerprint"], len(scores.ids)) != (results.fingerprint, count):
            raise ValueError(f"its images are not those of its {RESULTS}")
        task = _task(summary, header["options"], header["outputs"])
    except InputError:
        raise
    except (ValueError, LookupError, AttributeError, OverflowError, csv.Error) as error:
        raise InputError(f"The run in {folder} is damaged or edited: {brief(error)}") from error
    if header["model"] != summary["model"] and summary["metrics"]:
        own = {one["model"]: one["metrics"] for one in summary["models"]}
        summary = summary | {"metrics": own.get(header["model"], {}), "groups": {}}
    return SavedRun(folder, summary, task, scores, is_from_table, results.output_dir)


def _is_pooled(summary: dict[str, Any]) -> bool:
    return bool((summary.get("units") or {}).get("pooled"))


def _has(folder: str, *names: str) -> bool:
    return any(files.exists(files.join(folder, name)) for name in names)


def _task(summary: dict[str, Any], options: dict[str, Any], outputs: int) -> TaskSpec:
    kind = TASKS[summary["task"]]
    own = {field.name for field in dataclasses.fields(kind)} & options.keys()
    return TaskSpec(kind(**{name: options[name] for name in own}), outputs, summary["class_names"])


def _from_table(folder: str, results: Results) -> ImageScores:
    summary = results.summary
    # A flagfile lacks the options that were Python objects.
    flags = dict.fromkeys(["data", "model"]) | version1.read_options(results.output_dir)
    options = summary.get("options") or flags
    model = summary["model"]
    if folder != results.output_dir:
        number, _, model = os.path.basename(folder).partition("-")
        options = of_one_model(options, int(number)) if number.isdigit() else options
        names = [one["model"] for one in summary.get("models", ())]
        # The folder's name has lost the characters that are not safe in one.
        alike = [name for name in names if _letters(name) == _letters(model)]
        model = alike[0] if len(alike) == 1 else os.path.basename(folder)
    cells = read_cells(files.join(folder, PREDICTIONS))
    task = _task(summary, options, len(summary["class_names"] or ()))
    rows, outputs = task.pairing.from_table(cells)
    data = options.get("data") or ""
    image_dir = data if os.path.isdir(data) else options.get("image_dir") or os.path.dirname(data)
    header = {
        "fingerprint": summary["fingerprint"],
        "model": model,
        "outputs": outputs,
        "options": options,
        "preprocessing": summary["preprocessing"] if model == summary["model"] else {},
        "image_dir": image_dir or None,
    }
    return ImageScores(header, list(map(from_text, cells["id"])), rows, {}, np.empty(0, np.uint64))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)
