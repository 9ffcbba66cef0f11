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
    labels, fits = _by_label(pool.labels), {}
    is_searched, is_calibrating = parts == SEARCH, parts == CALIBRATION
    for recipe, found in pool.probabilities(recipes).items():
        cuts, set_cut, fitted = [], None, recipe
        if options.target:
            side, share = _LABEL_OF[options.target[0]], options.target[1]
            for label, yes in zip(labels, _by_label(found["yes"]), strict=True):
                own = is_searched & (label == side)
                cuts.append(
                    cut(yes[own], share, pool.units_of(own), above=bool(side))
                    if own.any()
                    else _WITHOUT_IMAGES
                )
            values = tuple(one.threshold for one in cuts)
            fitted = dataclasses.replace(fitted, threshold=values if values[1:] else values[0])
        if options.coverage:
            units = pool.units_of(is_calibrating)
            set_cut = cut(found["own"][is_calibrating], options.coverage, units, above=True)
            # With too few images, only the set of all classes has the guarantee.
            least = set_cut.threshold if set_cut.is_enough else 0.0
            fitted = dataclasses.replace(fitted, set_threshold=least)
        fits[recipe] = Fit(fitted, cuts, set_cut)
    return fits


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
