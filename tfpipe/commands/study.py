"""`tfpipe study`: Affinity and Diversity of training augmentations (Gontijo-Lopes et al. 2020)."""

from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.cluster.workers import on_the_chief
from tfpipe.config.training import StudyOptions
from tfpipe.engine.devices import true_float32
from tfpipe.errors import InputError
from tfpipe.report.study import page
from tfpipe.store.results import Results
from tfpipe.store.tables import write_table
from tfpipe.training import findings
from tfpipe.training.job import TrainingJob
from tfpipe.training.study import Trainings

_TABLE = "trainings.csv"


def study(model: Any = None, data: Any = None, **keywords: Any) -> Results:
    """Trains the model afresh with each augmentation, and measures what each one does.

    Args:
        model: A function that builds the model, a Keras model, or a file of one.
        data: The labelled training images: anything that `--data` takes, or `(images, labels)`.
        **keywords: Any flag of `tfpipe study`, by the same name, and `functions`.

    Raises:
        InputError: The options, model or data are wrong, or held-out images would be trained on.
    """
    options = StudyOptions.of({"model": model, "data": data, **keywords})
    splits = {"data": options.data.data, **options.held_out.splits}
    for name, given in {**splits, "augmentations": options.study.augmentations}.items():
        if given is None:
            raise InputError(f"A study needs --{name}.")
    return on_the_chief(options, lambda: _study(options, splits))


def _study(options: StudyOptions, splits: dict[str, Any]) -> Results:
    job = TrainingJob("study", options, splits, trained_on=["data"])
    if finished := job.finished([_TABLE]):
        return finished
    with true_float32(), job.training() as score:
        records = Trainings(job, options, score).all()

    def write_files(stage: Path) -> None:
        columns = [key for key in records[0] if key != "affinity"]
        write_table(stage / _TABLE, {key: np.array([r[key] for r in records]) for key in columns})

    found = {
        "steps": options.training.steps,
        "seeds": list(options.all_seeds),
        **findings.summarize(records),
        "trainings": records,
    }
    return job.publish(found, write_files, page)
