"""From a pool's outputs to an analysis's figures. Whatever is chosen is scored on other images."""

import dataclasses
from typing import Any

import numpy as np

from tfpipe.analysis import search
from tfpipe.analysis.pool import Pool, Recipe
from tfpipe.config.commands import SearchOptions
from tfpipe.data.opening import sample
from tfpipe.tasks.affinity import affinity
from tfpipe.tasks.task import Rows


@dataclasses.dataclass(frozen=True)
class Findings:
    summary: dict[str, Any]
    is_held_out: np.ndarray
    # Of the held-out images: by the recommended policy, and by the single view if that differs.
    rows: Rows
    baseline: Rows | None


def find(pool: Pool, options: SearchOptions, seed: int) -> Findings:
    task, count = pool.task, len(pool.labels)
    is_held_out = np.zeros(count, bool)
    size = round(options.held_out * count)
    is_held_out[sample(count, size, task.strata(pool.labels), seed)] = True
    named, by_size = _choose(pool, ~is_held_out, options, seed)
    recommended, whole = named["recommended"], named["whole_pool"]
    merged = {
        m: (Recipe(whole.weights, m), Recipe(recommended.weights, m)) for m in task.options.MERGES
    }
    scored, each_view = pool.score([*named.values(), *by_size, *sum(merged.values(), ())])
    unseen = {r: {k: v[is_held_out] for k, v in rows.items()} for r, rows in scored.items()}
    single = named["single_view"]

    def judged(recipe: Recipe, among: dict[Recipe, Rows]) -> dict[str, Any]:
        rows = among[recipe]
        return {
            "metrics": task.metrics(rows),
            "comparison": task.metrics.compare(rows, among[single]),
        }

    def described(recipe: Recipe) -> dict[str, Any]:
        return {
            "views": [pool.views[view] for view in recipe.used],
            "view_weights": [recipe.weights[view] for view in recipe.used],
            "temperature": recipe.temperature,
            **judged(recipe, unseen),
            "all_images": task.metrics(scored[recipe]),
        }

    summary = {
        "headline": task.metrics.headline,
        "lower_is_better": task.metrics.lower_is_better,
        "examples": count,
        "held_out_examples": size,
        **{name: described(recipe) for name, recipe in named.items()},
        "searched": [described(recipe) for recipe in by_size],
        "per_view": [
            {
                "view": view,
                "score": abs(float(own.mean(dtype=np.float64))),
                "affinity": affinity(own, each_view[single.used[0]]),
            }
            for view, own in zip(pool.views, each_view, strict=True)
        ],
        "merges": [
            {"merge": m, "whole_pool": judged(every, scored), "recommended": judged(few, unseen)}
            for m, (every, few) in merged.items()
        ],
        "per_class": task.metrics.details(unseen[recommended]).get("per_class"),
    }
    has_tta = recommended.used != single.used
    return Findings(summary, is_held_out, unseen[recommended], unseen[single] if has_tta else None)


def _choose(
    pool: Pool, is_searched: np.ndarray, options: SearchOptions, seed: int
) -> tuple[dict[str, Recipe], list[Recipe]]:
    """The policies by name, and the search's for one view, two views and so on."""
    objective, identity = pool.objective(is_searched), pool.views.index("identity")

    def calibrated(weights: np.ndarray) -> Recipe:
        # Rounded before it is scored, so that the flagfile says exactly what was.
        temperature = float(f"{objective.temperature(weights):.4g}")
        return Recipe(tuple(weights.tolist()), temperature=temperature)

    single = search.alone(len(pool.views), identity)
    choices = [single, *(one.weights for one in search.greedy(objective, options.max_views))]
    recipes = [calibrated(weights) for weights in choices]
    size = search.cheapest_good_enough(objective, identity, len(choices) - 1, seed)
    named = {
        "single_view": Recipe(tuple(single.tolist())),
        "calibrated_single_view": recipes[0],
        "recommended": recipes[size],
        "learned_weights": calibrated(search.learn_weights(objective)),
        "whole_pool": calibrated(np.array(pool.saved.header["view_weights"])),
    }
    return named, recipes[1:]
