"""From every image's scores to the content of `results.json`."""

import platform
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpipe import __version__
from tfpipe.engine.plan import Plan
from tfpipe.engine.stopping import audit
from tfpipe.report import units
from tfpipe.store.results import FORMAT_VERSION
from tfpipe.store.scores import Scores
from tfpipe.tasks.metrics import Metrics
from tfpipe.tasks.ranking import Ranking


def summarize(plan: Plan, scores: Scores, images: Scores) -> tuple[dict[str, Any], int]:
    """The summary, and the model that its top level describes: the best of several.

    `scores` are the `images` themselves, unless units are pooled.
    """
    pipeline, metrics = plan.pipeline, plan.pipeline.task.metrics
    policy, task, names = pipeline.policy, pipeline.task, pipeline.names
    ranking = Ranking(metrics, pipeline.metric)
    figures: list[dict[str, Any]] = [{} for _ in names]
    best = len(names) - 1 if pipeline.has_ensemble else 0
    if pipeline.is_labelled:
        figures = [figures_of(metrics, scores, number) for number in range(len(names))]
        ranked = sorted(range(len(names)), key=lambda n: ranking.key(figures[n]["metrics"]))
        best = ranked[0]
    rows = scores.tta(best)
    summary = {
        "format_version": FORMAT_VERSION,
        "task": task.options.name,
        "model": names[best],
        "examples": len(images.indices),
        "units": units_of(plan, images, best),
        "views": policy.names,
        "view_weights": policy.weights,
        "merge": task.options.merge,
        "mean_views": float(len(policy.views)),
        "adaptive": None,
        "rechecked": int(np.sum(images.shared.get("rechecked", 0))),
        "headline": metrics.headline,
        **dict.fromkeys(["metrics", "interval", "baseline", "comparison"]),
        **figures[best],
        "class_names": task.class_names,
        "preprocessing": pipeline.model_at(best).describe(),
        "versions": versions(),
    }
    if failed := pipeline.unreadable_models:
        summary["unreadable_models"] = [{"model": k, "reason": v} for k, v in failed.items()]
    if "all_views_prediction" in rows:
        summary["adaptive"] = audit(rows, len(policy.views))
        summary["mean_views"] = summary["adaptive"].pop("mean_views")
    if pipeline.is_labelled:
        summary |= metrics.details(rows)
        if better := task.better_order(images.tta(best), plan.source):
            summary["better_order"] = better
        summary["groups"] = metrics.by_group(plan.source.groups, rows)
    if "each_view" in rows:
        means = np.abs(rows["each_view"].mean(0, dtype=np.float64)).tolist()
        summary["per_view"] = [
            {"view": view, "score": score} for view, score in zip(policy.names, means, strict=True)
        ]
    if len(names) > 1 and pipeline.is_labelled:
        summary["ranked_by"] = ranking.metric
        summary["models"] = [
            {
                "model": names[number],
                **figures[number],
                "against_best": None
                if number == best
                else ranking.compare(scores.tta(number), rows),
            }
            for number in ranked
        ]
    return summary, best


def units_of(plan: Plan, images: Scores, model: int) -> dict[str, Any] | None:
    pipeline, rows = plan.pipeline, plan.with_units(images).tta(model)
    found = units.facts(plan.source.unit_column, rows.get("unit"), pooled=pipeline.pools_units)
    if found and pipeline.pools_units and pipeline.is_labelled:
        found["image_metrics"] = pipeline.task.metrics(rows)
    return found


def versions() -> dict[str, str]:
    return {
        "tfpipe": __version__,
        "tensorflow": tf.__version__,
        "keras": keras.__version__,
        "python": platform.python_version(),
    }


def figures_of(metrics: Metrics, scores: Scores, model: int) -> dict[str, Any]:
    rows, baseline = scores.tta(model), scores.baseline(model)
    return {
        "metrics": metrics(rows),
        "interval": {"metric": metrics.compared, "bounds": metrics.interval(rows)},
        "baseline": metrics(baseline) if baseline else None,
        "comparison": metrics.compare(rows, baseline) if baseline else None,
    }
