"""The page of `evaluate` and `predict`."""

from typing import Any

from tfpipe.engine.plan import Plan
from tfpipe.report import figures, sections, tables, units, verdict
from tfpipe.report.galleries import galleries
from tfpipe.report.page import Gallery, Section, render_page
from tfpipe.store.scores import Scores
from tfpipe.tasks.presentation import SUSPECTS


def page(
    plan: Plan,
    scores: Scores,
    best: int,
    summary: dict[str, Any],
    flags: str,
    sheet: Gallery | None,
) -> str:
    """`summary` describes the model `best`."""
    pipeline, rows = plan.pipeline, scores.tta(best)
    task, views = pipeline.task.as_shown(summary["model"]), pipeline.policy.views
    baseline = scores.baseline(best) if len(views) > 1 else None
    shown = galleries(task, rows, baseline, plan.source, labelled=pipeline.is_labelled)
    has_suspects = any(gallery.title == SUSPECTS for gallery in shown)
    images = Section(
        "Units, each by its first image" if pipeline.pools_units else "Images",
        [*shown, "suspects.csv lists every label that the model disputes." * has_suspects],
    )
    if pipeline.is_labelled:
        findings = [
            Section("Models", [tables.models(summary)]),
            images,
            sections.scores(summary, task.metrics.lower_is_better),
            figures.errors(task, rows, baseline),
            sections.breakdown(summary),
        ]
    else:
        findings = [images, figures.answers(task, rows)]
    return render_page(
        f"{summary['model']} on {units.extent(summary)}",
        [*sections.opening(summary), *units.sentences(summary)],
        [
            *findings,
            Section("Views", [sheet, sections.per_view(summary, task.metrics.lower_is_better)]),
            sections.run_facts(summary, flags),
        ],
        cautions=verdict.cautions(summary),
    )
