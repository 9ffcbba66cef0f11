"""How far each metric, class, group and image moved from the baseline to the candidate."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfpipe.analysis.paired_runs import PairedRuns, differ, taken
from tfpipe.config.ranking import LOWER_IS_BETTER
from tfpipe.tasks import statistics
from tfpipe.tasks.metrics import plain
from tfpipe.tasks.samples import Resamples, Samples
from tfpipe.tasks.task import Rows, TaskSpec

# The resamples of fewer images, or units, say little of how others would vary.
LEAST_IMAGES = 20

Difference = dict[str, Any]


def of_metrics(paired: PairedRuns) -> dict[str, Difference]:
    """Those that the rows of both runs give."""
    return of_rows(paired.task, paired.rows)


def of_whole_runs(paired: PairedRuns) -> dict[str, Difference]:
    """From the runs' own figures, with no intervals, if those are of just the shared images."""
    old, new = (run.summary["metrics"] for run in paired.runs)
    names = [name for name in old if name in new and paired.is_whole]
    return {name: _difference(name, old[name], new[name]) for name in names}


def of_classes(paired: PairedRuns) -> list[Difference]:
    task, pairing = paired.task, paired.task.pairing
    found = [
        {"class": name, "examples": int(count), **_of_terms(pairing.class_metric, old, new, units)}
        for name, units, (count, old), (_, new) in zip(
            task.names.tolist(),
            pairing.class_units(paired.rows[0]),
            *map(pairing.class_terms, paired.rows),
            strict=False,
        )
        if count
    ]
    return sorted(found, key=gain)


def of_groups(paired: PairedRuns, metric: str, *, is_paired: bool) -> dict[str, list[Difference]]:
    """The worst first. A group of the baseline that has no shared image has no figures."""
    task, found = paired.task, {}
    own = [
        {name: {one["value"]: one for one in entries} for name, entries in groups.items()}
        for groups in (run.summary.get("groups") or {} for run in paired.runs)
    ]
    for name in dict.fromkeys([*paired.groups, *own[0], *own[1]]):
        before, after = (groups.get(name, {}) for groups in own)
        values, codes = paired.runs[0].scores.groups.get(name, ([], []))
        occurring = [*before, *(values[code] for code in np.unique(codes))]
        entries = {value: (0, _difference(metric, None, None)) for value in occurring}
        if is_paired and name in paired.groups:
            members = collections.defaultdict(list)
            for row, value in enumerate(paired.groups[name].tolist()):
                members[value].append(row)
            for value, which in members.items():
                rows = [taken(one, np.array(which)) for one in paired.rows]
                entries[value] = len(which), of_rows(task, rows, metric)[metric]
        elif paired.is_whole and before and after:
            for value, old in before.items():
                if value in after and after[value]["examples"] == old["examples"]:
                    figures = (one["metrics"].get(metric) for one in (old, after[value]))
                    entries[value] = old["examples"], _difference(metric, *figures)
        else:
            continue
        listed = [{"value": value, "examples": n, **one} for value, (n, one) in entries.items()]
        found[name] = sorted(listed, key=gain)
    return found


def gain(entry: Difference) -> float:
    """Positive for better."""
    return (entry["difference"] or 0.0) * (-1 if entry["lower_is_better"] else 1)


@dataclasses.dataclass(frozen=True)
class Changes:
    """The images whose answers differ, the largest change first."""

    counts: dict[str, int | None]  # None for what the runs cannot tell.
    rows: np.ndarray
    kinds: np.ndarray  # The first that holds of: fixed, broken, better, worse, changed.


def of_images(paired: PairedRuns) -> Changes:
    pairing, (before, after) = paired.task.pairing, paired.rows
    counts = dict.fromkeys(["fixed", "broken", "better", "worse", "changed"])
    if pairing.answer not in before:
        return Changes(counts, np.empty(0, int), np.empty(0, str))
    is_rounded = any(run.is_from_table for run in paired.runs)
    changed = differ(before[pairing.answer], after[pairing.answer], is_rounded=is_rounded)
    kinds, gains = {}, np.zeros(len(paired))
    if paired.is_labelled:
        gains = (pairing.errors(before) - pairing.errors(after)) * changed
        was_right, is_right = pairing.is_right(before), pairing.is_right(after)
        if was_right is not None and is_right is not None:
            kinds = {"fixed": is_right & ~was_right, "broken": was_right & ~is_right}
        kinds |= {"better": gains > 0, "worse": gains < 0}
    kinds["changed"] = changed
    counts |= {kind: int(holds.sum()) for kind, holds in kinds.items()}
    first = np.select(list(kinds.values()), list(kinds), "")
    order = np.lexsort([-after.get("confidence", gains), -np.abs(gains)])
    order = order[first[order] != ""]
    return Changes(counts, order, first[order])


def of_rows(task: TaskSpec, rows: Sequence[Rows], only: str = "") -> dict[str, Difference]:
    """A mean over the images has an interval in closed form. The others need the bootstrap."""
    old_terms, new_terms = map(task.pairing.terms, rows)
    count, units = len(next(iter(rows[0].values()))), rows[0].get("unit")
    independent = count if units is None else len(np.unique(units))
    subsets = task.pairing.subsets(rows[0])
    is_resampled = only not in old_terms | subsets and independent >= LEAST_IMAGES
    sparse = task.pairing.too_sparse(rows[0]) if is_resampled else ()
    samples = Resamples(count, units) if is_resampled else Samples(count)
    old, new = (task.metrics.of_samples(own, samples) for own in rows)
    old |= {name: np.full(1, np.nan) for name in task.pairing.undefined(rows[0]) if name in old}
    found = {}
    for name in [only] if only else old | old_terms:
        if name in old:
            found[name] = _difference(name, plain(old[name][0]), plain(new[name][0]))
            if found[name]["difference"] is None:
                continue
        if name in old_terms:
            found[name] = _of_terms(name, old_terms[name], new_terms[name], units)
        elif (among := subsets.get(name)) is not None:
            before, after = (task.metrics.per_image_score(own)[among] for own in rows)
            found[name] = _of_terms(name, before, after, None if units is None else units[among])
        elif is_resampled and name not in sparse:
            interval = statistics.percentile_interval((new[name] - old[name])[1:], units)
            found[name] |= {"interval": interval, "method": "bootstrap"}
    return found if units is None else {k: v | {"units": independent} for k, v in found.items()}


def _of_terms(name: str, old: np.ndarray, new: np.ndarray, units: np.ndarray | None) -> Difference:
    found = statistics.compare(new, old, units)
    del found["gain"]
    means = (float(terms.mean(dtype=np.float64)) for terms in (old, new))
    method = "Bonett-Price" if "fixed" in found else "t"
    return _difference(name, *means) | found | {"method": method}


def _difference(name: str, old: float | None, new: float | None) -> Difference:
    return {
        "baseline": old,
        "candidate": new,
        # Rounded, or 0.87 less 0.88 would be a drop of more than 0.01.
        "difference": None if old is None or new is None else round(new - old, 14) + 0.0,
        "lower_is_better": name in LOWER_IS_BETTER,
        **dict.fromkeys(["interval", "p_value", "method"]),
    }
