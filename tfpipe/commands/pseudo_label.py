"""`tfpipe pseudo-label`: labels images with a model's confident answers, and retrains on them."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.cluster.workers import on_the_chief
from tfpipe.config.training import PseudoLabelOptions
from tfpipe.data.source import TEXT, Source, compact
from tfpipe.engine.devices import true_float32
from tfpipe.models.keras2_models import save_model
from tfpipe.report.pseudo_labels import page
from tfpipe.store.results import Results
from tfpipe.store.run_folder import TRAINED_MODEL
from tfpipe.store.tables import write_table
from tfpipe.training.job import TrainingJob
from tfpipe.training.labelling import label, score_held_out
from tfpipe.training.retraining import Retraining

_TABLE = "pseudo_labels.csv"
_ENDINGS = {b"\xff\xd8": ".jpg", b"\x89P": ".png"}


def pseudo_label(model: Any = None, data: Any = None, **keywords: Any) -> Results:
    """Writes the confident answers to `pseudo_labels.csv`; with `train_data`, also retrains.

    Args:
        model: A Keras model, a function that builds one, or anything that `--model` takes.
        data: The unlabelled images: anything that `--data` takes, or an array.
        **keywords: Any flag of `tfpipe pseudo-label`, by the same name, and `functions`.

    Raises:
        InputError: The options, model or data are wrong, or held-out images would be trained on.
    """
    options = PseudoLabelOptions.of({"model": model, "data": data, **keywords})
    return on_the_chief(options, lambda: _pseudo_label(options))


def _pseudo_label(options: PseudoLabelOptions) -> Results:
    train_data = options.retraining.train_data
    retrains = train_data is not None
    job = TrainingJob(
        "pseudo-label",
        options,
        {"train_data": train_data, **options.held_out.splits, "data": options.data.data},
        unlabelled=[] if options.labelling.audit else ["data"],
        trained_on=["train_data", "data"] if retrains else [],
    )
    task = job.pipeline.task
    names = "".join(f"{name}\n" for name in task.class_names or ())
    known = {"class_names.txt": names} if names else {}
    pool = job.splits["data"].plan
    unpacked = pool.indices if _is_unpacked(pool.source) else ()
    images = (
        _image_name(index, ending) for index in unpacked for ending in (*_ENDINGS.values(), "")
    )
    if finished := job.finished(
        itertools.chain([_TABLE, *[TRAINED_MODEL] * retrains], images), known
    ):
        return finished

    def publish(score: Any, held_out: Any, retraining: dict[str, Any] | None) -> Results:
        labels = label(job, options.labelling, score, held_out)

        def write_files(stage: Path) -> None:
            kept = labels.kept
            table = {
                "path": _paths(pool.source, kept["index"], stage),
                "label": task.named(kept["prediction"]),
                "confidence": kept["confidence"],
                "disagreement": kept["disagreement"],
                "origin": np.full(len(kept["index"]), "model-labelled", TEXT),
            }
            write_table(stage / _TABLE, table)
            for name, text in known.items():
                (stage / name).write_bytes(text.encode())
            if retrains:
                (stage / TRAINED_MODEL).parent.mkdir()
                save_model(job.trainer.keras_model, stage / TRAINED_MODEL)

        found = {
            "target_precision": options.labelling.target_precision,
            "labels": labels.facts,
            "curves": labels.curves,
            "retraining": retraining,
        }
        return job.publish(found, write_files, page)

    with true_float32():
        if not retrains:
            score = job.labelling()
            return publish(score, score_held_out(job, score), None)
        with job.training() as score:
            return publish(score, *Retraining(job, options, score).run())


def _is_unpacked(source: Source) -> bool:
    """A CSV cannot point into a TFRecord, so such images become files beside it."""
    return source.is_encoded and not source.file_of(0)


def _image_name(index: int, ending: str) -> str:
    return f"outputs/{index:08}{ending}"


def _paths(source: Source, index: np.ndarray, folder: Path) -> np.ndarray:
    if not _is_unpacked(source):
        return compact(source.file_of(one) or source.ids[one] for one in index)
    paths = []
    for content in source.contents(index):
        paths.append(path := _image_name(content.index, _ENDINGS.get(content.image[:2], "")))
        (folder / "outputs").mkdir(exist_ok=True)
        (folder / path).write_bytes(content.image)
    return compact(paths)
