"""The table of a watched training: on the terminal, as a page, and as CSV."""

from typing import Any

import numpy as np

from tfpipe.config.flagfile import as_flagfile
from tfpipe.report import terminal, units, verdict
from tfpipe.report.charts import Plot, line_chart
from tfpipe.report.page import MOST_ROWS, Block, Code, Facts, Section, Table, render_page
from tfpipe.report.progress import say
from tfpipe.report.verdict import bounds, number, preprocessing_sentence
from tfpipe.store.results import Results
from tfpipe.tasks.figures import Series

_MOST_NAMES = 12
_MOST_LINES = 40


def show(results: Results) -> None:
    summary = results.summary
    terminal.show_table(_table(summary, _MOST_LINES, with_intervals=False))
    for sentence in [*_findings(summary), *_cautions(summary), preprocessing_sentence(summary)]:
        say(sentence)
    say(f"Results are in {results.output_dir}")


def line(summary: dict[str, Any], entry: dict[str, Any]) -> str:
    """For a checkpoint that has just been scored."""
    metric = summary["ranked_by"]
    best = "the best so far" if entry is _best(summary) else f"the best is {summary['best']}"
    return f"{entry['checkpoint']}: {metric} {number(entry['metrics'][metric])}; {best}."


def page(summary: dict[str, Any]) -> str:
    others = (name for name in summary["metrics"] if name != summary["ranked_by"])
    facts = [
        ("views", ", ".join(summary["views"])),
        ("versions", verdict.versions(summary)),
        *(("note", note) for note in summary["notes"][-20:]),
    ]
    settings: list[Block] = [preprocessing_sentence(summary), Facts(facts)]
    return render_page(
        f"{len(summary['checkpoints']):,} checkpoint(s) on {units.extent(summary)}",
        _findings(summary),
        [
            Section(
                "The curve",
                [
                    _curve(summary, summary["ranked_by"]),
                    _table(summary, MOST_ROWS, with_intervals=True),
                ],
            ),
            Section("Other metrics", [_curve(summary, name) for name in others]),
            Section("Settings", [*settings, Code(as_flagfile(summary["options"]), "run.flags")]),
        ],
        cautions=_cautions(summary),
    )


def columns(summary: dict[str, Any]) -> dict[str, np.ndarray]:
    entries = summary["checkpoints"]
    against = [entry["against_best"] or {} for entry in entries]
    low, high = np.array([one.get("interval") or [None] * 2 for one in against], float).T
    return {
        "step": np.array([entry["step"] for entry in entries]),
        "checkpoint": np.array([entry["checkpoint"] for entry in entries], object),
        **{name: _values(summary, "metrics", name) for name in summary["metrics"]},
        "compared": np.array([one.get("metric", "") for one in against], object),
        "gain": np.array([one.get("gain") for one in against], float),
        "low": low,
        "high": high,
        "p_value": np.array([one.get("p_value") for one in against], float),
        "standing": np.array([_standing(summary, entry) for entry in entries], object),
    }


def best_flags(summary: dict[str, Any], watched: str) -> str | None:
    """For `evaluate`, while the best checkpoint's files are still those that were scored."""
    best = _best(summary)
    options = summary["options"] | {watched: [best["path"]]}
    return as_flagfile(options) if best["is_there"] else None


def _best(summary: dict[str, Any]) -> dict[str, Any]:
    return next(one for one in summary["checkpoints"] if one["checkpoint"] == summary["best"])


def _standing(summary: dict[str, Any], entry: dict[str, Any]) -> str:
    name = entry["checkpoint"]
    return "best" if name == summary["best"] else "tied" if name in summary["tied"] else ""


def _compared(summary: dict[str, Any]) -> str:
    against = filter(None, (entry["against_best"] for entry in summary["checkpoints"]))
    return next((one["metric"] for one in against), summary["ranked_by"])


def _findings(summary: dict[str, Any]) -> list[str]:
    metric, tied, count = summary["ranked_by"], summary["tied"], len(summary["checkpoints"])
    found = [
        f"The best of {count:,} is {summary['best']}, at step {_best(summary)['step']}, "
        f"with {metric} {number(summary['metrics'][metric])}."
    ]
    test = f"in {_compared(summary)}, by a paired test at 95%"
    if tied:
        more = f" and {len(tied) - _MOST_NAMES:,} more" * (len(tied) > _MOST_NAMES)
        found.append(f"These cannot be told from it {test}: {', '.join(tied[:_MOST_NAMES])}{more}.")
    elif (
        count > 1 and sum(bool(one["against_best"]) for one in summary["checkpoints"]) == count - 1
    ):
        found.append(f"Every other checkpoint differs from it {test}.")
    return found + units.sentences(summary)


def _cautions(summary: dict[str, Any]) -> list[str]:
    found = verdict.unreadable_models(summary)
    found += verdict.unreadable_images(len(summary["unreadable_images"]))
    if not (best := _best(summary))["is_there"]:
        found.append(
            f"The best checkpoint is gone, and best.flags with it: {best['path']} was deleted or "
            "written again."
        )
    return found


def _table(summary: dict[str, Any], most: int, *, with_intervals: bool) -> Table:
    """A long one has the best checkpoint and the latest."""
    entries, best, metric = summary["checkpoints"], _best(summary), summary["ranked_by"]
    shown = entries[-most:] if best in entries[-most:] else [best, *entries[1 - most :]]
    rows = [
        [
            entry["checkpoint"],
            entry["step"],
            number(entry["metrics"].get(metric)),
            number(against["gain"], "+") if (against := entry["against_best"]) else "",
            *[bounds(against["interval"], "+") if against else ""] * with_intervals,
            f"{against['p_value']:.2g}" if against else "",
            _standing(summary, entry),
        ]
        for entry in shown
    ]
    paired = [
        f"gain in {_compared(summary)} over the best",
        *["95% interval"] * with_intervals,
        "p",
    ]
    share = f": {len(shown)} of {len(entries):,}" * (len(shown) < len(entries))
    header = ["checkpoint", "step", metric, *paired, ""]
    return Table(header, rows, f"Checkpoints{share}", marked=shown.index(best))


def _values(summary: dict[str, Any], kind: str, metric: str) -> np.ndarray:
    return np.array([(entry[kind] or {}).get(metric) for entry in summary["checkpoints"]], float)


def _curve(summary: dict[str, Any], metric: str) -> Plot:
    entries, best = summary["checkpoints"], _best(summary)
    steps, has_tta = [entry["step"] for entry in entries], len(summary["views"]) > 1
    name, low, high = "TTA" if has_tta else metric, None, None
    if best["interval"]["metric"] == metric:
        name += ", with its 95% interval"
        low, high = np.array([one["interval"]["bounds"] or [None] * 2 for one in entries], float).T
    values = _values(summary, "metrics", metric)
    series = [Series(name, steps, values, low, high)]
    if has_tta and best["baseline"]:
        series.append(Series("single view", steps, _values(summary, "baseline", metric)))
    series.append(Series("the best", [best["step"]], values[[entries.index(best)]], style="dots"))
    return line_chart(f"{metric} by step", series, x_label="step", y_label=metric)
