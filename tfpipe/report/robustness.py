"""The results of `robustness`, for the terminal, a spreadsheet and the report."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfpipe.report import sections, units, verdict
from tfpipe.report.charts import Bars, Plot, bar_chart, line_chart
from tfpipe.report.page import Gallery, Picture, Section, Table, render_page, thumbnail
from tfpipe.report.progress import say
from tfpipe.report.sheet import Tile
from tfpipe.report.terminal import show_table
from tfpipe.report.verdict import bounds, number
from tfpipe.store.results import Results
from tfpipe.tasks.figures import Series

Summary = dict[str, Any]

_MOST_MODELS = 6  # As many as a chart has colours.
_MOST_CURVES = 48
_PAIRS = ("against_clean", "against_best")


def show(results: Results) -> None:
    summary = results.summary
    say(_title(summary))
    for table in _tables(summary):
        show_table(table)
    for sentence in [*_opening(summary), *_cautions(summary)]:
        say(sentence)
    say(verdict.preprocessing_sentence(summary))
    say(verdict.speed_sentence(summary))
    say(f"Results are in {results.output_dir}")


def page(summary: Summary, caption: str, tiles: Sequence[Tile], flags: str) -> str:
    pictures = [Picture(thumbnail(tile.pixels), [tile.label]) for tile in tiles]
    curves = list(_curves(summary))
    guide = (
        f"A band is the 95% interval of the change in {summary['metric']} from the clean images, "
        "on the same images. A grey line is a model's clean score."
    )
    if len(curves) > _MOST_CURVES:
        guide += f" These are the first {_MOST_CURVES} of {len(curves)} curves."
    return render_page(
        _title(summary),
        _opening(summary),
        [
            Section("Images", [Gallery(pictures, caption) if pictures else None]),
            Section("By strength", [guide, *curves[:_MOST_CURVES]] if curves else []),
            Section("At one strength", [_changes(summary)]),
            Section("Each corruption", list(_tables(summary))),
            sections.run_facts({"merge": "none", **summary}, flags),
        ],
        cautions=_cautions(summary),
    )


def columns(summary: Summary) -> dict[str, np.ndarray]:
    """A row for each model and corruption, with every metric."""
    metric, rows = summary["metric"], []
    for entry in _entries(summary):
        strength = entry["strength"] or {}
        for one in entry["models"]:
            row = {
                "model": one["model"],
                "corruption": entry["corruption"],
                "curve": strength.get("curve", ""),
                "strength": strength.get("value"),
                **one["metrics"],
            }
            for pair in _PAIRS[: len(entry["models"])]:
                found = one[pair] or {}
                low, high = found.get("interval") or (None, None)
                own = {
                    "": found.get("difference"),
                    "_low": low,
                    "_high": high,
                    "_p_value": found.get("p_value"),
                }
                row |= {f"{metric}_{pair}{end}": value for end, value in own.items()}
            rows.append(row)
    return {name: np.array([_cell(row[name]) for row in rows], object) for name in rows[0]}


def _cell(value: Any) -> str:
    """With an exponent, a negative number would be taken for a formula, and kept as text."""
    if isinstance(value, float) and value < 0:
        return np.format_float_positional(value, trim="0")
    return "" if value is None else str(value)


def _entries(summary: Summary) -> list[Summary]:
    clean = {"corruption": "clean", "strength": None, "models": summary["models"]}
    return [clean, *summary["corruptions"]]


def _title(summary: Summary) -> str:
    count = len(summary["models"])
    subject = summary["model"] if count == 1 else f"{count} models"
    under = f"under {len(summary['corruptions']):,} corruption(s)"
    return f"{subject} on {units.extent(summary)}, {under}"


def _loss(summary: Summary, change: float | None) -> float:
    return (change or 0.0) * (1 if summary["lower_is_better"] else -1)


def _opening(summary: Summary) -> list[str]:
    metric, entries, found = summary["metric"], summary["corruptions"], []
    for at, clean in enumerate(summary["models"][:_MOST_MODELS]):
        changes = [entry["models"][at]["against_clean"] for entry in entries]
        worst = int(np.argmax([_loss(summary, one["difference"]) for one in changes]))
        clear = sum(
            all(_loss(summary, end) > 0 for end in one["interval"] or [0]) for one in changes
        )
        found.append(
            f"{clean['model']} has {metric} {number(clean['metrics'][metric])} on clean images, "
            f"and {number(entries[worst]['models'][at]['metrics'][metric])} at worst, under "
            f"{entries[worst]['corruption']}. It is clearly worse under {clear} of {len(entries)}."
        )
    return found + units.sentences(summary)


def _cautions(summary: Summary) -> list[str]:
    found = verdict.cautions(summary)
    if len(summary["models"]) > _MOST_MODELS:
        found.append(f"Only the best {_MOST_MODELS} models are shown. robustness.csv has all.")
    return found


def _cells(paired: Summary | None) -> list[str]:
    if not paired:
        return ["", ""]
    return [number(paired["difference"], "+"), bounds(paired["interval"], "+")]


def _tables(summary: Summary) -> Iterator[Table]:
    """One for each model. With several, one that has them side by side comes last."""
    metric, entries = summary["metric"], _entries(summary)
    names = [one["model"] for one in summary["models"][:_MOST_MODELS]]

    def score(one: Summary) -> str:
        return number(one["metrics"][metric])

    for at, name in enumerate(names):
        rows = [
            [entry["corruption"], score(own), *_cells(own["against_clean"])]
            for entry, own in ((entry, entry["models"][at]) for entry in entries)
        ]
        table = Table(["corruption", metric, "change", "95% interval"], rows)
        yield (
            dataclasses.replace(table, title=f"{name}, against its clean score")
            if names[1:]
            else table
        )
    if names[1:]:
        header = [word for name in names[1:] for word in (name, "difference", "95% interval")]
        rows = [
            [entry["corruption"], score(entry["models"][0])]
            + [
                cell
                for one in entry["models"][1:_MOST_MODELS]
                for cell in (score(one), *_cells(one["against_best"]))
            ]
            for entry in entries
        ]
        title = f"{metric} side by side, and each model's difference from {names[0]}"
        yield Table(["corruption", names[0], *header], rows, title)


def _changes(summary: Summary) -> Bars | None:
    """Of the corruptions that are on no curve."""
    if not (entries := [entry for entry in summary["corruptions"] if not entry["strength"]]):
        return None
    pairs = [
        (entry["corruption"], one) for entry in entries for one in entry["models"][:_MOST_MODELS]
    ]
    changes = [one["against_clean"] for _, one in pairs]
    return bar_chart(
        f"Change in {summary['metric']} from the clean images",
        [name + f", {one['model']}" * (len(summary["models"]) > 1) for name, one in pairs],
        [one["difference"] or 0.0 for one in changes],
        intervals=[one["interval"] for one in changes],
        texts=[number(one["difference"], "+") for one in changes],
    )


def _curves(summary: Summary) -> Iterator[Plot]:
    metric, curves = summary["metric"], defaultdict(list)
    for entry in summary["corruptions"]:
        if entry["strength"]:
            curves[entry["strength"]["curve"]].append(entry)
    for title, entries in curves.items():
        axis, lines, levels = entries[0]["strength"], [], []
        points = {} if axis["neutral"] is None else {axis["neutral"]: summary["models"]}
        points |= {entry["strength"]["value"]: entry["models"] for entry in entries}
        x = sorted(points)
        for at, model in enumerate(summary["models"][:_MOST_MODELS]):
            clean, own = np.array(model["metrics"][metric], float), [points[one][at] for one in x]
            changes = [one["against_clean"] or {"interval": [0, 0]} for one in own]
            low, high = (
                clean + np.array([one["interval"] or [None] * 2 for one in changes], float).T
            )
            y = np.array([one["metrics"][metric] for one in own], float)
            lines.append(Series(model["model"], x, y, low, high))
            levels.append(Series("", [x[0], x[-1]], np.full(2, clean), style="guide"))
        yield line_chart(title, lines + levels, x_label=axis["parameter"], y_label=metric)
