"""The parts of an analysis's page that need more than its results."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from tfpipe.data.canvas import Canvas
from tfpipe.data.source import Source
from tfpipe.report import figures
from tfpipe.report.galleries import galleries
from tfpipe.report.page import Gallery, Section
from tfpipe.report.pictures import view_sheet
from tfpipe.store.view_outputs import ViewOutputs
from tfpipe.tasks.task import Rows, Task
from tfpipe.views.policy import is_readable, parse_policy


def illustrations(
    task: Task, rows: Rows, baseline: Rows | None, saved: ViewOutputs, source: Source | None
) -> tuple[Gallery | None, Sequence[Gallery | str], Section, list[str] | None]:
    """The view sheet, the images and errors of the policy that scored `rows`, and the classes."""
    errors, sheet = figures.errors(task, rows, baseline), None
    if source is None:
        gone = "The images cannot be read again, so there are no pictures and no groups."
        return None, [gone], errors, task.class_names
    if used := saved.run["preprocessing"]:
        values: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in used.items()}
        canvas = Canvas(
            **{f.name: values[f.name] for f in dataclasses.fields(Canvas) if f.name in values}
        )
        # Reading a run's folder must not import or call the functions that it names.
        built_in = [view for view in saved.header["views"] if ":" not in view and is_readable(view)]
        seed = int(saved.run["options"].get("seed", 0))
        sheet = view_sheet(source, saved.index, parse_policy(built_in).views, canvas, seed)
    images = galleries(task, rows, baseline, source, labelled=True)
    return sheet, images, errors, task.class_names
