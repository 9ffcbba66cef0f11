"""A comparison in sentences and tables, for the terminal, a pull request and the report."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from tfpipe.data.class_words import Words, words_for
from tfpipe.report import markdown, units
from tfpipe.report.page import Table
from tfpipe.report.progress import say
from tfpipe.report.terminal import show_table
from tfpipe.report.verdict import bounds, number
from tfpipe.store.results import Results

_MOST_ROWS = 12
_FIGURES = ["baseline", "candidate", "difference", "95% interval", "verdict"]

Summary = dict[str, Any]


def show(results: Results, *, only_verdict: bool = False) -> None:
    summary = results.summary
    if summary["markdown"]:
        return print(summary["markdown"], end="")
    words = _known_words(summary)
    if not only_verdict:
        say(title(summary))
        for table in tables(summary, _MOST_ROWS, words):
            show_table(table)
    for sentence in [*summary["notes"], *opening(summary), *gate(summary, words)]:
        say(sentence)
    say(f"The report is in {results.output_dir}")


def as_markdown(summary: Summary) -> str:
    words = _known_words(summary)
    verdict, *failures = gate(summary, words) or [""]
    parts = [
        f"### tfpipe: {markdown.escaped(title(summary))}",
        verdict and f"**{markdown.escaped(verdict)}**",
        "\n".join(f"- {markdown.escaped(text)}" for text in failures),
        markdown.escaped(" ".join(opening(summary))),
        *(f"> {markdown.escaped(text)}" for text in summary["notes"]),
        *map(markdown.table, tables(summary, _MOST_ROWS, words)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _known_words(summary: Summary) -> Words:
    """A comparison's results have no class list, so only ImageNet's words are known."""
    return words_for([entry["class"] for entry in summary["per_class"]])


def title(summary: Summary) -> str:
    old, new = summary["baseline"], summary["candidate"]
    names = [old["model"], new["model"]]
    if names[0] == names[1]:  # A pull request need not show where the runs were kept.
        pairs = zip(old["run"].split("/")[:-1], new["run"].split("/")[:-1], strict=False)
        shared = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        names = [one["run"].split("/", shared)[-1] for one in (old, new)]
    is_pooled = units.counted(summary) == "units"
    extent = f"{summary['examples']:,} units" if is_pooled else units.extent(summary)
    return f"{names[1]} against {names[0]}, on {extent}"


def opening(summary: Summary) -> list[str]:
    found = []
    if metric := summary["metric"]:
        entry = summary["metrics"][metric]
        interval = f" (95% interval {bounds(entry['interval'], '+')})" if entry["interval"] else ""
        verdict = _verdict(entry) or "not clearly better or worse"
        start = f"The candidate is {verdict}: " if entry["interval"] else "With no interval, "
        found.append(
            f"{start}{metric} goes from {number(entry['baseline'])} to "
            f"{number(entry['candidate'])}, by {number(entry['difference'], '+')}{interval}."
        )
    if summary["changed"] is None:
        return found or ["These runs kept no answers that can be compared."]
    counts = f"{summary['changed']:,} of {summary['examples']:,} answers changed"
    if summary["fixed"] is not None:
        counts += f": {summary['fixed']:,} fixed and {summary['broken']:,} broken"
    if (summary["better"], summary["worse"]) != (summary["fixed"], summary["broken"]):
        counts += f"; {summary['better']:,} are better and {summary['worse']:,} worse"
    return [*found, f"{counts}.", *units.sentences(summary)]


def gate(summary: Summary, words: Words) -> list[str]:
    """The outcome, and then the reasons for a failure."""
    if not (found := summary["gate"]):
        return []
    rule = f"{found['metric']} may be worse by at most {found['max_drop']:g}"
    rule += ", overall and in each group" * found["each_group"]
    rule += ", with 95% confidence" * found["require_proof"]
    more = len(found["failures"]) - _MOST_ROWS
    return [
        f"The gate {'passed' if found['passed'] else 'failed'}: {rule}.",
        *map(words, found["failures"][:_MOST_ROWS]),
        *[f"{more:,} more are in results.json."] * (more > 0),
    ]


def tables(summary: Summary, most: int, words: Words) -> list[Table]:
    metrics = [[name, *_figures(entry)] for name, entry in summary["metrics"].items()]
    settings = [list(entry.values()) for entry in summary["settings"]]
    moved = functools.partial(_moved, most=most, counted=units.counted(summary), words=words)
    found = [
        Table(["metric", *_FIGURES], metrics, "Metrics"),
        moved("class", "class", summary["class_metric"], summary["per_class"]),
        *(moved(n, "value", summary["metric"], own) for n, own in summary["groups"].items()),
        Table(["setting", "baseline", "candidate"], settings, "Settings that differ"),
    ]
    return [table for table in found if table.rows]


def _moved(
    name: str,
    key: str,
    metric: str,
    entries: Sequence[Summary],
    most: int,
    counted: str,
    words: Words,
) -> Table:
    """`entries` have the worst first, so the two ends moved most."""
    moved = [entry for entry in entries if entry["difference"]]
    title = f"By {name}: {metric} moved for {len(moved):,} of {len(entries):,}, the worst first"
    if len(moved) > most:
        moved = [*moved[: most // 2], *moved[-(most // 2) :]]
        title += f" ({most // 2} from each end)"
    rows = [[words(entry[key]), f"{entry['examples']:,}", *_figures(entry)] for entry in moved]
    return Table([name, counted, *_FIGURES], rows, title)


def _figures(entry: Summary) -> list[str]:
    return [
        number(entry["baseline"]),
        number(entry["candidate"]),
        number(entry["difference"], "+"),
        bounds(entry["interval"], "+"),
        _verdict(entry),
    ]


def _verdict(entry: Summary) -> str:
    """Empty unless the interval leaves out zero."""
    low, high = entry["interval"] or (0, 0)
    if low <= 0 <= high or not entry["difference"]:
        return ""
    return "better" if (low > 0) != entry["lower_is_better"] else "worse"
