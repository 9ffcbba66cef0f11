"""`tfpipe robustness`: an evaluation whose views are each scored on their own."""

from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.analysis.corruptions import summarize
from tfpipe.commands.evaluation import Publisher, run_evaluation
from tfpipe.commands.scored_run import UNREADABLE, ScoredRun
from tfpipe.config.flagfile import as_flagfile
from tfpipe.config.robustness import RobustnessOptions
from tfpipe.engine.plan import Plan
from tfpipe.engine.warmup import probe_of
from tfpipe.errors import InputError
from tfpipe.report import robustness as report
from tfpipe.report.sheet import Tile, draw_sheet
from tfpipe.report.view_sheet import view_images
from tfpipe.store.results import Results
from tfpipe.store.run_folder import Note
from tfpipe.store.tables import write_table
from tfpipe.views.strengths import name_of

TABLE, SHEET = "robustness.csv", "corruptions.png"
_MOST_PICTURES = 64


def robustness(model: Any = None, data: Any = None, **options: Any) -> Results | None:
    """Scores models on corrupted images, each corruption and strength against the clean ones.

    Args:
        model: A Keras model, anything that `--model` takes, or a list of these.
        data: Anything that `--data` takes, `(images, labels)` as arrays, or a `tf.data.Dataset`.
        **options: Any flag of `tfpipe robustness`, such as `corruptions`, and `functions`.

    Returns:
        The results; or None from a `shard` that leaves the rest of the run to others.

    Raises:
        InputError: The options, model or data are wrong.
    """
    checked = RobustnessOptions.of({"model": model, "data": data, **options})
    publisher = Publisher("robustness", lambda plan: [TABLE, UNREADABLE, SHEET], _publish)
    return run_evaluation(
        checked, labelled=True, repeat=checked.output.overwrite, publisher=publisher
    )


def _publish(run: ScoredRun) -> None:
    summary, folder = summarize(run.plan, run.saved), run.folder
    title, tiles = _pictures(run.plan, run.reporter.note) if folder.thumbnails else ("", [])

    def write_files(stage: Path) -> None:
        write_table(stage / TABLE, report.columns(summary))
        if tiles:
            (stage / SHEET).write_bytes(draw_sheet([(title, tiles)]))

    def page() -> str:
        return report.page(summary, title, tiles, as_flagfile(folder.options))

    run.publish(summary, write_files, page)


def _pictures(plan: Plan, note: Note) -> tuple[str, list[Tile]]:
    """One image, as the first model gets it under each corruption."""
    pipeline, views = plan.pipeline, plan.pipeline.policy.views[:_MOST_PICTURES]
    try:
        batch = probe_of(plan, count=1)
    except (InputError, OSError) as error:  # The results are worth more than their pictures.
        note(f"There is no {SHEET}. {error}")
        return "", []
    drawn = view_images(batch, pipeline.inputs, views, pipeline.models[0].canvas, pipeline.seed)
    tiles = [Tile(np.asarray(drawn[v][0]), name_of(v) if v.steps else "clean", "") for v in views]
    title = f"{plan.source.name_of(batch['index'][0])}, as {pipeline.names[0]} gets it"
    listed = len(pipeline.policy.views) - 1
    share = f", in the first {len(views) - 1} of {listed:,} corruptions"
    return title + share * (len(views) <= listed), tiles
