"""The files of a finished evaluation."""

import contextlib
import dataclasses
import functools
import itertools
import json
import math
import time
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.commands.scored_run import UNREADABLE, ScoredRun
from tfpipe.config.flagfile import as_flagfile, of_one_model
from tfpipe.data.canvas import Canvas
from tfpipe.engine import pooling
from tfpipe.engine.pipeline import Pipeline
from tfpipe.engine.plan import Plan
from tfpipe.report import evaluation
from tfpipe.report.page import Gallery
from tfpipe.report.summary import summarize
from tfpipe.report.view_sheet import view_sheet
from tfpipe.store import view_outputs
from tfpipe.store.image_scores import SCORES, ImageScores, write_scores
from tfpipe.store.progress import SavedProgress
from tfpipe.store.run_folder import RunFolder, safe_name
from tfpipe.store.saved_run import PREDICTIONS
from tfpipe.store.scores import Scores
from tfpipe.store.tables import write_table
from tfpipe.tasks.task import Rows


def file_names(plan: Plan) -> Iterator[str]:
    """Those that `publish` will write, beside every run's own."""
    pipeline, shown = plan.pipeline, plan.pipeline.task.presentation
    yield UNREADABLE
    for folder in dict.fromkeys(["", *_model_folders(pipeline)]):
        yield from (folder + name for name in [PREDICTIONS, *_table_names(pipeline), SCORES])
    for folder in _model_folders(pipeline):
        yield from (folder + name for name in view_outputs.FILES if pipeline.keeps_outputs)
        if pipeline.has_image_files:
            yield from (folder + shown.image_file(i) for i in plan.source.ids_of(plan.indices))


def publish(run: ScoredRun) -> None:
    plan, pipeline, folder, saved = run.plan, run.plan.pipeline, run.folder, run.saved
    scores = plan.with_units(saved.scores())
    answers = plan.answers(scores)
    summary, best = summarize(plan, answers, scores)
    summary["timing"] = {"model_passes": int(scores.shared["passes"].sum(dtype=np.int64))}
    if summary["adaptive"]:
        summary["adaptive"]["strictness"] = folder.claim.strictness
    ids = plan.source.ids_of(scores.indices)
    names = pooling.names_of(plan.source, answers.indices) if pipeline.pools_units else ids

    @functools.cache
    def sheet(canvas: Canvas) -> Gallery | None:
        return view_sheet(plan.source, scores.indices, pipeline.policy.views, canvas, pipeline.seed)

    def write_own(place: Path, number: int) -> None:
        if pipeline.keeps_outputs:
            header = {key: summary[key] for key in ("task", "views", "view_weights", "class_names")}
            header["run"] = {
                "model": pipeline.names[number],
                "fingerprint": folder.claim.fingerprint,
                "options": _options_of(pipeline, folder, number),
                "preprocessing": pipeline.model_at(number).describe(),
                "precision": summary["precision"],
                "unreadable": len(run.unreadable),
                "seconds": time.perf_counter() - run.began,
            }
            blocks = _outputs(pipeline, saved, number)
            view_outputs.write_outputs(place, header, ids, scores.shared, blocks)
            with contextlib.suppress(Exception):  # The report will say that drawing failed.
                if folder.thumbnails and (drawn := sheet(pipeline.model_at(number).canvas)):
                    (place / view_outputs.SHEET).write_text(json.dumps(dataclasses.asdict(drawn)))
        if pipeline.has_image_files:
            contents = itertools.chain.from_iterable(saved.blocks(number, "file"))
            for id_, content in zip(ids, contents, strict=True):
                path = place / pipeline.task.presentation.image_file(id_)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

    def write_files(stage: Path) -> None:
        for place, number in dict.fromkeys(
            [*zip(_model_folders(pipeline), itertools.count()), ("", best)]
        ):
            rows = answers.tta(number)
            write_table(
                stage / place / PREDICTIONS, _predictions(pipeline, ids, scores.tta(number))
            )
            _write_tables(plan, stage / place, names, rows)
            write_scores(stage / place, _image_scores(plan, folder, number, names, rows, scores))
        for number, place in enumerate(_model_folders(pipeline)):
            write_own(stage / place, number)

    def page() -> str:
        drawn = sheet(pipeline.model_at(best).canvas)
        return evaluation.page(plan, answers, best, summary, as_flagfile(folder.options), drawn)

    run.publish(summary, write_files, page)


def _outputs(pipeline: Pipeline, saved: SavedProgress, number: int) -> Iterator[np.ndarray]:
    """An ensemble's are each view's mean over the models."""
    if number < (count := len(pipeline.models)):
        return saved.blocks(number, "outputs")
    everyones = zip(*(saved.blocks(model, "outputs") for model in range(count)), strict=True)
    if pipeline.task.scoring.has_probabilities:
        return (functools.reduce(np.logaddexp, blocks) - math.log(count) for blocks in everyones)
    return (np.mean(blocks, 0) for blocks in everyones)


def _model_folders(pipeline: Pipeline) -> list[str]:
    """What the names of each model's own files start with."""
    if len(pipeline.names) == 1:
        return [""]

    def on_disk(name: str) -> str:
        """Some disks tell neither cases nor Unicode's forms apart."""
        return unicodedata.normalize("NFD", name).casefold()

    names = list(map(safe_name, pipeline.names))
    keys = list(map(on_disk, names))
    for at, name in enumerate(names):
        if keys[at] in keys[:at]:
            numbered = (f"{name}-{number}" for number in itertools.count(2))
            names[at] = next(one for one in numbered if on_disk(one) not in keys)
            keys[at] = on_disk(names[at])
    return [f"models/{name}/" for name in names]


def _image_scores(
    plan: Plan, folder: RunFolder, number: int, ids: np.ndarray, rows: Rows, images: Scores
) -> ImageScores:
    pipeline, source, index = plan.pipeline, plan.source, rows["index"]
    header = {
        "fingerprint": folder.claim.fingerprint,
        "model": pipeline.names[number],
        "outputs": pipeline.task.outputs,
        "options": _options_of(pipeline, folder, number),
        "preprocessing": pipeline.model_at(number).describe(),
        "image_dir": source.root if source.file_of(0) and not pipeline.pools_units else None,
    }
    groups = {name: (column.shown, column.codes[index]) for name, column in source.groups.items()}
    stamps = source.stamps if source.is_stream else source.stamps[index]
    if pipeline.pools_units:  # A unit changes when any of its images does.
        sums = np.zeros(len(source.unit_names), np.uint64)
        np.add.at(sums, images.shared["unit"], source.stamps[images.indices])
        stamps = sums[rows["unit"]]
    kept = pipeline.task.pairing.kept(rows)
    return ImageScores(header, ids, kept, groups, stamps, rows.get("unit"))


def _options_of(pipeline: Pipeline, folder: RunFolder, number: int) -> dict[str, Any]:
    """A model's place among the flags is not its number, if one before it was unreadable."""
    if number == len(pipeline.models):
        return folder.options
    return of_one_model(folder.options, pipeline.models[number].runtime.model.place)


def _table_names(pipeline: Pipeline) -> list[str]:
    more = pipeline.task.presentation.table_names if pipeline.is_labelled else ()
    first = ["units"] * pipeline.pools_units + ["submission"] * _has_submission(pipeline)
    return [f"{name}.csv" for name in (*first, *more)]


def _has_submission(pipeline: Pipeline) -> bool:
    return pipeline.wants_numbers and not pipeline.is_labelled


def _submission(plan: Plan, ids: np.ndarray, rows: Rows) -> Rows:
    """The data's own column of ids, as it was written, and a column for each class."""
    source, title = plan.source, plan.source.id_column
    if plan.pipeline.pools_units:
        title = str(source.unit_column)
    elif source.written_ids is not None:
        ids = source.written_ids[rows["index"]]
    return plan.pipeline.task.presentation.probabilities(rows, "", {title: ids})


def _predictions(pipeline: Pipeline, ids: np.ndarray, rows: Rows) -> Rows:
    extra: Rows = {name: rows[name] for name in ("disagreement", "views") if name in rows}
    return {"id": ids, **pipeline.task.presentation.predictions(rows), **extra}


def _write_tables(plan: Plan, place: Path, ids: np.ndarray, rows: Rows) -> None:
    pipeline, shown, tables = plan.pipeline, plan.pipeline.task.presentation, []
    if pipeline.pools_units:
        tables.append({"unit": ids, "images": rows["images"], **shown.predictions(rows)})
    if _has_submission(pipeline):
        tables.append(_submission(plan, ids, rows))
    for table in shown.tables(rows) if pipeline.is_labelled else ():
        tables.append({"id": ids[table.pop("row")], **table} if "row" in table else table)
    for name, table in zip(_table_names(pipeline), tables, strict=True):
        write_table(place / name, table, is_for_a_program=name == "submission.csv")
