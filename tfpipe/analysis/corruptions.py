"""Each corruption's metrics, paired with the clean images' and with the best model's."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpipe.analysis import differences
from tfpipe.engine.plan import Plan
from tfpipe.report import units
from tfpipe.report.summary import versions
from tfpipe.store.progress import SavedProgress
from tfpipe.store.results import FORMAT_VERSION
from tfpipe.store.scores import ModelScores, Scores
from tfpipe.tasks.ranking import Ranking
from tfpipe.tasks.task import Rows
from tfpipe.views.strengths import name_of, strengths

_MOST_BYTES = 2**27  # Of one model's scores in memory, unless one view's are more.


def summarize(plan: Plan, saved: SavedProgress) -> dict[str, Any]:
    """The top level describes the model that is best on the clean images."""
    pipeline, task, views = plan.pipeline, plan.pipeline.task, plan.pipeline.policy.views
    ranking = Ranking(task.metrics, pipeline.metric or task.metrics.compared)
    shared = saved.scores().shared

    def answers(own: Rows) -> Rows:
        return plan.answers(Scores(shared, (ModelScores(own, {}, {}),))).tta(0)

    each = [map(answers, _each_view(saved, n)) for n in range(len(pipeline.names))]
    clean = list(map(next, each))
    ranked = sorted(range(len(clean)), key=lambda n: ranking.key(task.metrics(clean[n])))
    best = ranked[0]

    def paired(rows: Rows, reference: Rows) -> dict[str, Any]:
        found = differences.of_rows(task, [reference, rows], ranking.metric)[ranking.metric]
        return {
            k: v for k, v in found.items() if k not in ("baseline", "candidate", "lower_is_better")
        }

    def figures(everyone: list[Rows]) -> list[dict[str, Any]]:
        return [
            {
                "model": pipeline.names[n],
                "metrics": task.metrics(everyone[n]),
                "interval": {
                    "metric": task.metrics.compared,
                    "bounds": task.metrics.interval(everyone[n]),
                },
                "against_clean": None if everyone is clean else paired(everyone[n], clean[n]),
                "against_best": None if n == best else paired(everyone[n], everyone[best]),
                "groups": task.metrics.by_group(plan.source.groups, everyone[n]),
            }
            for n in ranked
        ]

    models = figures(clean)
    summary = {
        "format_version": FORMAT_VERSION,
        "task": task.options.name,
        "examples": len(saved.index),
        "units": units.facts(
            plan.source.unit_column,
            plan.units_of(saved.index).get("unit"),
            pooled=pipeline.pools_units,
        ),
        "metric": ranking.metric,
        "lower_is_better": ranking.lower_is_better,
        **{key: models[0][key] for key in ("model", "metrics", "interval")},
        "models": models,
        "corruptions": [
            {
                "corruption": name_of(view),
                "strength": strength and strength._asdict(),
                "models": figures(everyone),
            }
            for view, strength, *everyone in zip(
                views[1:], strengths(views[1:]), *each, strict=True
            )
        ],
        "mean_views": float(len(views)),
        "timing": {"model_passes": int(shared["passes"].sum(dtype=np.int64))},
        "class_names": task.class_names,
        "preprocessing": pipeline.model_at(best).describe(),
        "versions": versions(),
    }
    # What shows a wrong --normalize or order of classes, which would spoil every figure.
    if (chance := task.metrics.details(clean[best]).get("chance")) is not None:
        summary["chance"] = chance
    if not pipeline.pools_units and (better := task.better_order(clean[best], plan.source)):
        summary["better_order"] = better
    if failed := pipeline.unreadable_models:
        summary["unreadable_models"] = [{"model": k, "reason": v} for k, v in failed.items()]
    return summary


def _each_view(saved: SavedProgress, model: int) -> Iterator[Rows]:
    """A few views are read at a time, as a row may have a number for each class."""
    first = saved.first_bulky(model)
    count = next(iter(first.values())).shape[1]
    size = len(saved.index) * sum(column[:, 0].nbytes for column in first.values())
    step = max(1, _MOST_BYTES // size)
    for start in range(0, count, step):
        own = slice(start, start + step)
        columns = {
            name: np.concatenate([block[:, own].copy() for block in saved.blocks(model, name)])
            for name in first
        }
        for at in range(min(step, count - start)):
            yield {name: column[:, at].copy() for name, column in columns.items()}
