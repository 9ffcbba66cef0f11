"""A run's results on standard output."""

import dataclasses
import sys

import rich.box
import rich.table
from rich.console import Console

from tfpipe.report import tables, units, verdict
from tfpipe.report.page import Table
from tfpipe.report.progress import printable, say
from tfpipe.store.results import Results

_MOST_GROUPS = 12
_MOST_CLASSES = 5


def show_table(table: Table, most_rows: int | None = None) -> None:
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD)
    for position, name in enumerate(table.header):
        drawn.add_column(printable(name), justify="right" if position else "left", overflow="fold")
    for row in table.rows[:most_rows]:
        drawn.add_row(*map(printable, row))
    if table.title:
        say(table.title)
    width = None if sys.stdout.isatty() else 160  # A log has no edge to fold at.
    Console(width=width, markup=False, emoji=False, highlight=False).print(drawn)
    if drawn.row_count < len(table.rows):
        say(f"These are the first {drawn.row_count} of {len(table.rows):,}; results.json has all.")


def show(results: Results) -> None:
    summary = results.summary
    views = summary["views"]
    listed = ", ".join(views) if len(views) <= 6 else f"{len(views)} views"
    say(f"{summary['model']} on {units.extent(summary)}, with {listed}")
    if summary["metrics"]:
        show_table(dataclasses.replace(tables.metrics(summary), title=""))
        if classes := tables.classes(summary, is_brief=True):
            show_table(classes, _MOST_CLASSES)
        for table in [*tables.groups(summary, _MOST_GROUPS, metrics=1), tables.models(summary)]:
            if table:
                show_table(table)
    findings = [*verdict.findings(summary), *units.sentences(summary)]
    for sentence in [verdict.gain_sentence(summary), *findings, *verdict.cautions(summary)]:
        if sentence:
            say(sentence)
    say(verdict.preprocessing_sentence(summary))
    say(verdict.speed_sentence(summary))
    say(f"Results are in {results.output_dir}")
