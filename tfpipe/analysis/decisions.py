"""Thresholds for a target, and prediction sets: fitted on one part, and scored on the held-out."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfpipe.analysis.cuts import Cut, cut
from tfpipe.analysis.parts import CALIBRATION, SEARCH
from tfpipe.analysis.pool import Pool, Recipe
from tfpipe.config.commands import SearchOptions
from tfpipe.tasks import statistics
from tfpipe.tasks.task import Rows

_LABEL_OF = {"sensitivity": 1, "specificity": 0}  # The images that each metric is about.
_WITHOUT_IMAGES = Cut(0.5, 0, False, 0.0)


@dataclasses.dataclass(frozen=True)
class Fit:
    recipe: Recipe  # With its thresholds.
    cuts: list[Cut]  # For the target: one for each label.
    set_cut: Cut | None


def fit(
    pool: Pool, recipes: Iterable[Recipe], parts: np.ndarray, options: SearchOptions
) -> dict[Recipe, Fit]:
    """Each recipe gets thresholds of its own, as views and temperature move the probabilities."""
    if not (options.target or options.coverage):
        return {recipe: Fit(recipe, [], None) for recipe in recipes}
    scored, _ = pool.score(recipes)
    return {recipe: _fit(recipe, rows, parts, options) for recipe, rows in scored.items()}


def _fit(recipe: Recipe, rows: Rows, parts: np.ndarray, options: SearchOptions) -> Fit:
    def cut_of(values: np.ndarray, among: np.ndarray, share: float, above: bool) -> Cut:
        units = rows["unit"][among] if "unit" in rows else None
        return cut(values[among], share, units, above=above) if among.any() else _WITHOUT_IMAGES

    cuts, set_cut = [], None
    if options.target:
        side, share = _LABEL_OF[options.target[0]], options.target[1]
        labels, is_searched = _by_label(rows["label"]), parts == SEARCH
        for label, yes in zip(labels, rows["probability"].T[-len(labels) :], strict=True):
            cuts.append(cut_of(yes, is_searched & (label == side), share, bool(side)))
        values = tuple(one.threshold for one in cuts)
        recipe = dataclasses.replace(recipe, threshold=values if values[1:] else values[0])
    if options.coverage:
        set_cut = cut_of(rows["label_probability"], parts == CALIBRATION, options.coverage, True)
        # With too few images, only the set of all classes has the guarantee.
        least = set_cut.threshold if set_cut.is_enough else 0.0
        recipe = dataclasses.replace(recipe, set_threshold=least)
    return Fit(recipe, cuts, set_cut)


def operating_point(
    target: tuple[str, float],
    names: np.ndarray,
    fits: Mapping[str, Fit],
    unseen: Mapping[Recipe, Rows],
) -> dict[str, Any]:
    """For each label, or for the second of two classes."""

    def scored(one: Fit) -> list[dict[str, Any]]:
        rows = unseen[one.recipe]
        columns = zip(one.cuts, *map(_by_label, (rows["label"], rows["prediction"])), strict=True)
        return [
            {"threshold": own.threshold, **_rates(label, answer, rows.get("unit"))}
            for own, label, answer in columns
        ]

    chosen, single = fits["recommended"], fits["calibrated_single_view"]
    columns = names[-len(chosen.cuts) :].tolist(), chosen.cuts, scored(chosen), scored(single)
    return {
        "metric": target[0],
        "target": target[1],
        "per_class": [
            {"class": name, **rates, **_support(own), "without_tta": without}
            for name, own, rates, without in zip(*columns, strict=True)
        ],
    }


def sets(target: float, fits: Mapping[str, Fit], unseen: Mapping[Recipe, Rows]) -> dict[str, Any]:
    def scored(name: str) -> dict[str, Any]:
        recipe = fits[name].recipe
        rows = unseen[recipe]
        return {
            "set_threshold": recipe.set_threshold,
            **_mean("coverage", rows["covered"], rows.get("unit")),
            **_mean("mean_size", rows["set_size"], rows.get("unit")),
            "one_class": float(np.mean(rows["set_size"] == 1)),
        }

    chosen = fits["recommended"].set_cut
    assert chosen
    return {
        "target": target,
        **scored("recommended"),
        **_support(chosen),
        "without_tta": scored("calibrated_single_view"),
        "whole_pool": scored("whole_pool"),
    }


def _by_label(values: np.ndarray) -> np.ndarray:
    """[labels, images]. Two classes are one label."""
    return values.reshape(len(values), -1).T


def _support(one: Cut) -> dict[str, Any]:
    return {"chosen_by": one.independent, "is_enough": one.is_enough, "at_worst": one.at_worst}


def _rates(label: np.ndarray, answer: np.ndarray, units: np.ndarray | None) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, side in _LABEL_OF.items():
        own = label == side
        found |= _mean(name, answer[own] == side, None if units is None else units[own])
        found["positives" if side else "negatives"] = int(own.sum())
    return found


def _mean(name: str, values: np.ndarray, units: np.ndarray | None) -> dict[str, Any]:
    if not len(values):
        return {name: None, f"{name}_interval": None}
    return {name: float(values.mean()), f"{name}_interval": statistics.interval(values, units)}
