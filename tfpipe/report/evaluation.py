"""The page of `evaluate` and `predict`."""

from typing import Any

from tfpipe.engine.plan import Plan
from tfpipe.report import figures, sections, units, verdict
from tfpipe.report.galleries import galleries
from tfpipe.report.page import Section, render_page
from tfpipe.report.pictures import view_sheet
from tfpipe.store.scores import Scores


def page(plan: Plan, scores: Scores, best: int, summary: dict[str, Any], flags: str) -> str:
    """`summary` describes the model `best`."""
    pipeline, rows = plan.pipeline, scores.tta(best)
    task, views = pipeline.task, pipeline.policy.views
    baseline = scores.baseline(best) if len(views) > 1 else None
    canvas = pipeline.model_at(best).canvas
    sheet = view_sheet(plan.source, scores.indices, views, canvas, pipeline.seed)
    if pipeline.is_labelled:
        findings = [
            sections.scores(summary, task.metrics.lower_is_better),
            sections.breakdown(summary),
            figures.errors(task, rows, baseline),
        ]
    else:
        findings = [Section("Answers", list(map(figures.draw, task.presentation.answers(rows))))]
    shown = galleries(task, rows, baseline, plan.source, labelled=pipeline.is_labelled)
    return render_page(
        f"{summary['model']} on {units.extent(summary)}",
        [*sections.opening(summary), *units.sentences(summary)],
        [
            Section("Views", [sheet, sections.per_view(summary, task.metrics.lower_is_better)]),
            *findings,
            Section("Units, each by its first image" if pipeline.pools_units else "Images", shown),
            sections.run_facts(summary, flags),
        ],
        cautions=verdict.cautions(summary),
    )
