"""The tables of a run's results, for the terminal and the report alike."""

from typing import Any

from tfpipe.data.class_words import words_for
from tfpipe.report.page import Table
from tfpipe.report.units import counted
from tfpipe.report.verdict import bounds, number

_CLASS_SCORES = ("iou", "average_precision", "f1")
_COUNTS = ("true_positives", "false_positives", "false_negatives")  # Too wide for a terminal.


def metrics(summary: dict[str, Any]) -> Table:
    has_tta, interval = len(summary["views"]) > 1, summary["interval"]
    columns = {"single view": summary["baseline"]} if has_tta and summary["baseline"] else {}
    columns["TTA" if has_tta else "score"] = summary["metrics"]
    intervals = summary.get("intervals", {}) | {interval["metric"]: interval["bounds"]}
    rows = [
        [
            name,
            *(number(values[name]) for values in columns.values()),
            bounds(intervals[name]) if name in intervals else "",
        ]
        for name in _telling_metrics(summary)
    ]
    return Table(["metric", *columns, "95% interval"], rows, "Metrics")


def models(summary: dict[str, Any]) -> Table | None:
    if "models" not in summary:
        return None
    headline = summary.get("ranked_by", summary["headline"])
    compared = summary["models"][1]["against_best"]["metric"]
    rows = [
        [
            model["model"],
            number(model["metrics"][headline]),
            number(against["gain"], "+") if (against := model["against_best"]) else "",
            bounds(against["interval"], "+") if against else "",
        ]
        for model in summary["models"]
    ]
    rows += [[one["model"], "unreadable", "", ""] for one in summary.get("unreadable_models", ())]
    header = ["model", headline, f"gain in {compared} over the best", "95% interval"]
    return Table(header, rows, "Models, the best first", marked=0)


def classes(summary: dict[str, Any], *, is_brief: bool = False) -> Table | None:
    if not (entries := summary.get("per_class")):
        return None
    score = next((name for name in _CLASS_SCORES if name in entries[0]), list(entries[0])[-1])
    ranked = sorted(entries, key=lambda entry: (entry.get("examples") == 0, entry[score] or 0))
    shown = [name for name in entries[0] if not (is_brief and name in _COUNTS)]
    words = words_for(summary.get("class_names"))

    def named(stored: str) -> str:
        """The page has room for the name in the files too."""
        text = words(stored)
        return text if is_brief or stored in text else f"{text} ({stored})"

    rows = [[named(str(one["class"])), *(_cell(one[name]) for name in shown[1:])] for one in ranked]
    return Table(shown, rows, f"Classes, the lowest {score} first")


def groups(summary: dict[str, Any], most: int, *, metrics: int) -> list[Table]:
    """One for each column, with that many metrics. A task's first is its headline."""
    found, words = [], words_for(summary.get("class_names"))
    for name, entries in (summary.get("groups") or {}).items():
        shown = _telling_metrics(summary)[:metrics]
        rows = [
            [
                words(one["value"]),
                _cell(one["examples"]),
                *(_cell(one["metrics"][m]) for m in shown),
            ]
            for one in entries[:most]
        ]
        share = f"{len(rows)} of {len(entries):,} " if len(rows) < len(entries) else ""
        found.append(
            Table([name, counted(summary), *shown], rows, f"By {name}, the worst {share}first")
        )
    return found


def _telling_metrics(summary: dict[str, Any]) -> list[str]:
    """With five classes or fewer, `top5` is always 1."""
    has_few_classes = len(summary.get("confusion_matrix", range(6))) <= 5
    return [name for name in summary["metrics"] if name != "top5" or not has_few_classes]


def _cell(value: float | None) -> str:
    return f"{value:,}" if isinstance(value, int) else number(value)
