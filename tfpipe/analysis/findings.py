"""From a pool's outputs to an analysis's figures. Whatever is chosen is scored on other images."""

import dataclasses
from typing import Any

import numpy as np

from tfpipe.analysis import abstention, decisions, search
from tfpipe.analysis.paired_runs import taken
from tfpipe.analysis.parts import HELD_OUT, SEARCH, split
from tfpipe.analysis.pool import Pool, Recipe
from tfpipe.config.commands import SearchOptions
from tfpipe.tasks.affinity import affinity
from tfpipe.tasks.task import Rows, Task


@dataclasses.dataclass(frozen=True)
class Findings:
    summary: dict[str, Any]
    parts: np.ndarray  # Each image's.
    task: Task  # With the recommended policy's temperature and thresholds.
    # Of the held-out images: by the recommended policy, and by the single view if that differs.
    rows: Rows
    baseline: Rows | None


def find(pool: Pool, options: SearchOptions, seed: int) -> Findings:
    task, parts = pool.task, split(pool, options, seed)
    is_held_out = parts[pool.leaders] == HELD_OUT
    plain, sizes, evidence = _choose(pool, parts == SEARCH, options, seed)
    fitted = decisions.fit(pool, [*plain.values(), *sizes], parts[pool.leaders], options)
    fits = {name: fitted[recipe] for name, recipe in plain.items()}
    named = {name: one.recipe for name, one in fits.items()}
    by_size = [fitted[recipe].recipe for recipe in sizes]
    recommended, single = named["recommended"], named["single_view"]
    # Merges are compared as they are, with nothing fitted to the mean.
    unfitted = plain["single_view"]
    merged = {
        m: [
            Recipe(named[n].weights, m, unfitted.temperature) for n in ("whole_pool", "recommended")
        ]
        for m in task.options.MERGES
    }
    others = [recipe for pair in merged.values() for recipe in pair]
    scored, each_view = pool.score([*named.values(), *by_size, unfitted, *others])
    unseen = {recipe: taken(rows, is_held_out) for recipe, rows in scored.items()}

    def judged(recipe: Recipe, among: dict[Recipe, Rows], rival: Recipe) -> dict[str, Any]:
        found = task.metrics.compare(among[recipe], among[rival])
        # Accuracies at two picked thresholds differ mostly by the luck of the picks.
        if options.target and "auc" in found:
            found = {"metric": "auc", **found["auc"]}
        return {"metrics": task.metrics(among[recipe]), "comparison": found}

    def described(recipe: Recipe) -> dict[str, Any]:
        return {
            "views": [pool.views[view] for view in recipe.used],
            "view_weights": [recipe.weights[view] for view in recipe.used],
            **{name: value for name, value in recipe.options.items() if name != "merge"},
            **judged(recipe, unseen, single),
            "all_images": task.metrics(scored[recipe]),
        }

    policies = {name: described(recipe) for name, recipe in named.items()}
    summary = {
        "headline": policies["recommended"]["comparison"]["metric"],
        "view_metric": task.metrics.compared,
        "lower_is_better": task.metrics.lower_is_better,
        "examples": len(parts),
        "search_examples": int(np.sum(parts == SEARCH)),
        "held_out_examples": int(np.sum(parts == HELD_OUT)),
        "units": None if pool.units is None else len(np.unique(pool.units)),
        "pooled": pool.pools_units,
        "is_calibrated": task.scoring.has_probabilities and pool.threshold is None,
        **policies,
        "searched": [described(recipe) for recipe in by_size],
        "cross_validation": {"metric": "auc" if options.target else task.metrics.compared}
        | evidence,
        "per_view": [
            {"view": view, **_alone(pool, own, each_view[single.used[0]])}
            for view, own in zip(pool.views, each_view, strict=True)
        ],
        "merges": [
            {
                "merge": merge,
                "whole_pool": judged(every, scored, unfitted),
                "recommended": judged(few, unseen, unfitted),
            }
            for merge, (every, few) in merged.items()
        ],
        "per_class": task.metrics.details(unseen[recommended]).get("per_class"),
    }
    if options.target:
        summary["operating_point"] = decisions.operating_point(
            options.target, task.names, fits, unseen
        )
    if options.coverage:
        summary["sets"] = decisions.sets(options.coverage, fits, unseen)
    if "confidence" in unseen[recommended]:
        summary["answered"] = abstention.curves(named, unseen, pool.threshold)
    has_tta = recommended.used != single.used
    baseline = unseen[single] if has_tta else None
    own_task = pool.task_with(**recommended.options)
    return Findings(summary, parts, own_task, unseen[recommended], baseline)


def _alone(pool: Pool, scores: np.ndarray, clean: np.ndarray) -> dict[str, Any]:
    found = affinity(scores, clean, pool.units)
    if pool.has_labels_apart:  # Terms of F1 are not errors, whose ratio is the other way up.
        upright = affinity(clean, scores, pool.units)
        found |= {name: upright[name] for name in ("ratio", "ratio_interval")}
    return {"score": abs(float(scores.mean(dtype=np.float64))), "affinity": found}


def _choose(
    pool: Pool, is_searched: np.ndarray, options: SearchOptions, seed: int
) -> tuple[dict[str, Recipe], list[Recipe], dict[str, Any]]:
    """The policies by name; the search's for one view, two views and so on; and its evidence."""
    objective = pool.objective(is_searched, by_auc=bool(options.target))
    identity, own = pool.views.index("identity"), pool.options.values().get("temperature", 1.0)

    def calibrated(weights: np.ndarray) -> Recipe:
        if pool.threshold is not None:
            return Recipe(tuple(weights.tolist()), temperature=own)
        # Rounded before it is scored, so that the flagfile says exactly what was.
        temperature = float(f"{objective.temperature(weights):.4g}")
        return Recipe(tuple(weights.tolist()), temperature=temperature)

    single = search.alone(len(pool.views), identity)
    choices = [single, *(one.weights for one in search.greedy(objective, options.max_views))]
    recipes = [calibrated(weights) for weights in choices]
    size, evidence = search.cheapest_good_enough(
        objective, identity, len(choices) - 1, seed, pool.units_of(is_searched)
    )
    named = {
        "single_view": Recipe(tuple(single.tolist()), temperature=own),
        "calibrated_single_view": recipes[0],
        "recommended": recipes[size],
        "learned_weights": calibrated(search.learn_weights(objective)),
        "whole_pool": calibrated(np.array(pool.saved.header["view_weights"])),
    }
    return named, recipes[1:], evidence
