"""Whether a candidate may pass. What cannot be worked out does not pass."""

import statistics
from collections.abc import Callable
from typing import Any

from tfpipe.analysis.differences import LEAST_IMAGES, Difference, gain
from tfpipe.config.comparison import GateOptions
from tfpipe.config.ranking import UNBOUNDED
from tfpipe.errors import InputError
from tfpipe.tasks.units import Z


def judge(
    summary: dict[str, Any], options: GateOptions, losses: Callable[[], list[str]]
) -> dict[str, Any] | None:
    """None if there is no gate. `losses` gives the failures that no metric shows."""
    if options.max_drop is None:
        return None
    metric = summary["metric"]
    if options.max_drop >= 1 and metric not in UNBOUNDED:
        share = options.max_drop / 100
        raise InputError(
            f"A drop in {metric} is a fraction. For points, give --max_drop={share:g}."
        )
    judged = [("overall", {"examples": summary["examples"], **summary["metrics"][metric]})]
    if options.each_group:
        if not summary["groups"]:
            raise InputError(
                f"--each_group finds no groups with {metric} in both runs. Evaluate again with "
                "--group_by."
            )
        for name, entries in summary["groups"].items():
            judged += [(f"for {name}={entry['value']}", entry) for entry in entries]
    # A group's classes are not counted, so it is taken to have the run's shares of them.
    share = (_evidence(summary["per_class"]) or summary["examples"]) / summary["examples"]
    judged = [(where, one | {"evidence": share * one["examples"]}) for where, one in judged]
    failures = losses() + [
        f"{metric} {where} {fault}."
        for where, entry in judged
        if (fault := _fault(metric, entry, options.max_drop, options.require_proof))
    ]
    return {**options.values(), "metric": metric, "passed": not failures, "failures": failures}


def _evidence(classes: list[Difference]) -> float | None:
    """In images. A mean over classes is as sure as its rare ones, and one of two as the rarer."""
    if not (sizes := [one["examples"] for one in classes]):
        return None
    return min(sizes) if len(sizes) == 2 else statistics.harmonic_mean(sizes) * len(sizes)


def _fault(metric: str, entry: Difference, max_drop: float, require_proof: bool) -> str | None:
    if entry["difference"] is None:
        return "is not defined" if entry["examples"] else "has no shared image to be judged on"
    if -gain(entry) > max_drop:
        return f"is worse by {-gain(entry):.4g}"
    if not require_proof:
        return None
    independent = entry.get("units") or entry["examples"]
    low, high = entry["interval"] or (0, 0)
    # A few images that all agree give an interval of no width, which proves nothing.
    if not entry["interval"] or (low == high and independent < LEAST_IMAGES):
        return "has no interval that could rule the drop out"
    worst = high if entry["lower_is_better"] else -low
    is_of_counts = entry["method"] == "bootstrap" or metric == "auc"
    if low == high and is_of_counts and not entry["lower_is_better"]:
        independent = min(independent, entry["evidence"])
        worst += Z * 2**0.5 / (independent + 2)  # As for a share with no changed answer.
    return f"may be worse by {worst:.4g}, by its interval" if worst > max_drop + 1e-14 else None
