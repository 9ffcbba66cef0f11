"""What an analysis says of thresholds, prediction sets and leaving images unanswered."""

from typing import Any

from tfpipe.data.class_words import words_for
from tfpipe.report.charts import line_chart
from tfpipe.report.page import Section, Table
from tfpipe.report.verdict import bounds, number
from tfpipe.tasks.figures import Series

Summary = dict[str, Any]

_RATES = ("sensitivity", "specificity")
_SHARES_IN_A_TABLE = (0.5, 0.8, 0.9, 1.0)
_CLEAR_MISS = 0.05
_MOST_NAMES = 8


def sentences(summary: Summary) -> list[str]:
    found = []
    if point := summary.get("operating_point"):
        aim, (first, *others) = f"a {point['metric']} of {point['target']:g}", _per_class(summary)
        if others:
            found.append(f"Each label has its own threshold for {aim}.")
        else:
            rates = " and ".join(f"{name} {_with_interval(first, name)}" for name in _RATES)
            found.append(
                f"For {aim}, the answer is class {first['class']} above a probability of "
                f"{first['threshold']:.4g}. The held-out images then have {rates}."
            )
    if sets := summary.get("sets"):
        single = sets["without_tta"]
        beside = f" Without TTA they have {single['mean_size']:.2f}." * _has_tta(summary)
        found.append(
            f"Prediction sets for a coverage of {sets['target']:g} hold the label for "
            f"{_with_interval(sets, 'coverage')} of the held-out images, and have "
            f"{sets['mean_size']:.2f} classes on average.{beside}"
        )
    return found


def cautions(summary: Summary) -> list[str]:
    found = _target_cautions(summary) if summary.get("operating_point") else []
    if sets := summary.get("sets"):
        chosen_by = f"{sets['chosen_by']:,} calibration {_independent(summary)}"
        if not sets["is_enough"]:
            found.append(
                f"{chosen_by} are too few for a coverage of {sets['target']:g}, so every set has "
                "all classes. Add images, or lower --coverage."
            )
        elif sets["at_worst"] < sets["target"] - _CLEAR_MISS:
            found.append(
                f"With only {chosen_by}, these sets' coverage may be as low as "
                f"{sets['at_worst']:.2f}."
            )
    is_mixed = summary.get("pool_precision") not in (None, "float32")
    if is_mixed and (sets or summary.get("operating_point")):
        found.append(
            f"The outputs were saved in {summary['pool_precision']}, so evaluate may decide "
            "otherwise for images next to a threshold. Save them with --precision=float32."
        )
    return found


def _target_cautions(summary: Summary) -> list[str]:
    point, found = summary["operating_point"], []
    metric, target, entries = point["metric"], point["target"], _per_class(summary)
    kind = f"{'positive' if metric == 'sensitivity' else 'negative'} {_independent(summary)}"
    lacking = [one for one in entries if not one["chosen_by"]]
    few = [
        one
        for one in entries
        if one["chosen_by"] and (not one["is_enough"] or one["at_worst"] < target - _CLEAR_MISS)
    ]
    missed = [one for one in entries if (one[f"{metric}_interval"] or [0, 1])[1] < target]
    if lacking:
        found.append(
            f"The search part has no {kind} for {_listed(lacking, 'class {class}')}, so the "
            "threshold stays 0.5 and the target is not kept."
        )
    if few:
        each = _listed(few, "with {chosen_by:,}, class {class} may fall to {at_worst:.2f}")
        found.append(
            f"The search part has too few {kind} to keep a {metric} of {target:g}: {each}."
        )
    if missed:
        each = _listed(missed, f"class {{class}} ({{{metric}:.4f}})")
        found.append(f"The held-out {metric} is clearly below the target for {each}.")
    return found


def _per_class(summary: Summary) -> list[dict[str, Any]]:
    """Each threshold's entry. Without the class list, only ImageNet's words are known."""
    entries = summary["operating_point"]["per_class"]
    words = words_for(summary.get("class_names") or [entry["class"] for entry in entries])
    return [entry | {"class": words(entry["class"])} for entry in entries]


def _listed(entries: list[dict[str, Any]], form: str) -> str:
    more = len(entries) - _MOST_NAMES
    shown = "; ".join(form.format_map(entry) for entry in entries[:_MOST_NAMES])
    return f"{shown}; and {more:,} more" if more > 0 else shown


def tables(summary: Summary) -> list[Table]:
    """For a terminal of 80 columns."""
    found = _thresholds(summary, brief=True), _sets(summary), _answered(summary)
    return [table for table in found if table]


def sections(summary: Summary) -> list[Section]:
    found = []
    if summary.get("operating_point"):
        scale = "A threshold applies to the policy's merged probability, after its temperature."
        found.append(Section("Thresholds", [_thresholds(summary), scale]))
    if sets := summary.get("sets"):
        new = "a new image"
        if summary.get("units"):
            new = "a new unit" if summary["pooled"] else "a random image of a new unit"
        promise = (
            f"{sets['chosen_by']:,} {_independent(summary)} that chose nothing else set the "
            f"threshold. The set of {new} from the same source has its label with a probability of "
            f"at least {sets['target']:g}. That is an average: it does not hold for each class, "
            f"nor for all images of {'a unit' if summary.get('units') else 'a group'} at once."
        )
        found.append(Section("Prediction sets", [_sets(summary), promise]))
    if answered := summary.get("answered"):
        series = [
            Series(name, answered["shares"], values)
            for name, values in _rivals(summary, answered["top1"], answered).items()
        ]
        title = "Held-out accuracy against the share answered"
        chart = line_chart(title, series, x_label="share answered, surest first", y_label="top1")
        found.append(Section("Answering only the surest images", [chart, _answered(summary)]))
    return found


def _thresholds(summary: Summary, *, brief: bool = False) -> Table | None:
    if not (point := summary.get("operating_point")):
        return None
    rows, is_single = [], len(point["per_class"]) == 1
    for entry in _per_class(summary):
        name = entry["class"]
        policies = {name: entry}
        if _has_tta(summary) and (is_single or not brief):
            policies[f"{name}, no TTA"] = entry["without_tta"]
        for label, one in policies.items():
            cells = [label, f"{one['threshold']:.4g}", *[f"{one['positives']:,}"] * (not brief)]
            rows.append(cells + [_in_brackets(one, rate) for rate in _RATES])
    title = (
        f"Thresholds for a {point['metric']} of {point['target']:g}: held out, with 95% intervals"
    )
    return Table(["class", "threshold", *["positives"] * (not brief), *_RATES], rows, title)


def _sets(summary: Summary) -> Table | None:
    if not (sets := summary.get("sets")):
        return None
    rows = [
        [
            name,
            f"{one['set_threshold']:.4g}",
            _in_brackets(one, "coverage"),
            f"{one['mean_size']:.3f}",
            f"{one['one_class']:.1%}",
        ]
        for name, one in _rivals(summary, sets, sets).items()
    ]
    title = f"Sets for a coverage of {sets['target']:g}: held out, with 95% intervals"
    return Table(["policy", "threshold", "coverage", "mean size", "one class"], rows, title)


def _answered(summary: Summary) -> Table | None:
    if not (answered := summary.get("answered")):
        return None
    places = [answered["shares"].index(share) for share in _SHARES_IN_A_TABLE]
    rows = [
        [name, *(number(values[at]) for at in places)]
        for name, values in _rivals(summary, answered["top1"], answered).items()
    ]
    header = ["policy", *(f"{share:.0%}" for share in _SHARES_IN_A_TABLE)]
    return Table(header, rows, "Held-out top1, by the share of images answered, surest first")


def _rivals(summary: Summary, recommended: Any, others: dict[str, Any]) -> dict[str, Any]:
    found = {"recommended": recommended} if _has_tta(summary) else {}
    return found | {"no TTA": others["without_tta"], "whole pool": others["whole_pool"]}


def _has_tta(summary: Summary) -> bool:
    return bool(summary["recommended"]["views"] != ["identity"])


def _independent(summary: Summary) -> str:
    return "units" if summary.get("units") else "images"


def _with_interval(entry: dict[str, Any], name: str) -> str:
    return f"{number(entry[name])} (95% interval {bounds(entry[f'{name}_interval'])})"


def _in_brackets(entry: dict[str, Any], name: str) -> str:
    if not (interval := entry[f"{name}_interval"]):
        return number(entry[name])
    return f"{entry[name]:.3f} ({interval[0]:.3f}-{interval[1]:.3f})"
