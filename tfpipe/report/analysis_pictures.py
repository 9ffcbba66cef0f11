"""The parts of an analysis's page that need more than its results."""

from collections.abc import Sequence

from tfpipe import files
from tfpipe.data.source import Source
from tfpipe.report import figures
from tfpipe.report.galleries import galleries
from tfpipe.report.page import Gallery, Picture, Section
from tfpipe.store.view_outputs import SHEET, ViewOutputs
from tfpipe.tasks.task import Rows, Task


def illustrations(
    task: Task, rows: Rows, baseline: Rows | None, saved: ViewOutputs, source: Source | None
) -> tuple[Gallery | None, Sequence[Gallery | str], Section, list[str] | None]:
    """The view sheet, the images and errors of the policy that scored `rows`, and the classes."""
    errors, sheet = figures.errors(task, rows, baseline), None
    if drawn := files.read_json(files.join(saved.folder, SHEET)):
        sheet = Gallery([Picture(**picture) for picture in drawn["pictures"]], drawn["title"])
    if source is None:
        gone = "The images cannot be read again, so there are no galleries and no groups."
        return sheet, [gone], errors, task.class_names
    return sheet, galleries(task, rows, baseline, source, labelled=True), errors, task.class_names
