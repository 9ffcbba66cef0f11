"""The parts of `report.html` that need only the entries of `results.json`."""

from typing import Any

from tfpipe.report import tables, verdict
from tfpipe.report.charts import Bars, Plot, bar_chart, line_chart
from tfpipe.report.page import Code, Facts, Section
from tfpipe.report.verdict import SIGNIFICANT, number
from tfpipe.tasks.figures import Series

_MOST_GROUPS = 50
_MOST_GROUPINGS = 10


def answer(metrics: dict[str, Any], comparison: dict[str, Any] | None, passes: float) -> str:
    """The score, the gain, whether that is significant, and the cost, in one sentence."""
    score = " and ".join(f"{name} {number(value)}" for name, value in metrics.items())
    cost = _cost(passes)
    if not comparison:
        return f"{score}, for {cost}."
    gain = comparison["gain"]
    if not gain:
        return f"{score}: no gain against the single view, for {cost}."
    change = f"{'gain' if gain >= 0 else 'loss'} of {number(abs(gain))}"
    if comparison["p_value"] < SIGNIFICANT:
        return f"{score}: a significant {change} against the single view, for {cost}."
    return f"{score}: a {change} against the single view, which is not significant, for {cost}."


def _cost(passes: float) -> str:
    return f"{passes:.3g} model pass{'' if passes == 1 else 'es'} an image"


def opening(summary: dict[str, Any]) -> list[str]:
    passes = summary["mean_views"]
    if not summary["metrics"]:
        return [
            f"{summary['examples']:,} images have answers in predictions.csv, for {_cost(passes)}. "
            "Without labels there is no score."
        ]
    names = (summary["headline"], summary["interval"]["metric"])
    metrics = {name: summary["metrics"][name] for name in names}
    comparison = summary["comparison"] if len(summary["views"]) > 1 else None
    detail = verdict.evidence(comparison) if comparison else None
    if not detail and len(summary["views"]) > 1:
        detail = "No single view of this model was scored, so the gain from TTA is not known."
    subject = "The model"
    if "models" in summary:
        is_best = summary["model"] == summary["models"][0]["model"]
        best = f"The best of {len(summary['models'])}, {summary['model']},"
        subject = best if is_best else "The ensemble"
    details = [*filter(None, [detail]), *verdict.findings(summary)]
    return [f"{subject} scores {answer(metrics, comparison, passes)}", *details]


def per_view(summary: dict[str, Any], lower_is_better: bool) -> Bars | None:
    scores = {entry["view"]: entry["score"] for entry in summary.get("per_view") or ()}
    if len(scores) < 2:
        return None
    title, values = f"{summary['headline']} of each view alone", list(scores.values())
    texts = [number(value) for value in values]
    if "identity" in scores:
        title += ", and its gain over identity"
        sign = -1 if lower_is_better else 1
        values = [sign * (value - scores["identity"]) + 0.0 for value in values]
        texts = [f"{text} ({number(gain, '+')})" for text, gain in zip(texts, values, strict=True)]
    return bar_chart(title, list(scores), values, texts=texts)


def scores(summary: dict[str, Any], lower_is_better: bool) -> Section:
    has_baseline = len(summary["views"]) > 1 and summary["baseline"]
    cost = _quality_against_cost(summary, lower_is_better) if has_baseline else None
    return Section("Quality and cost", [cost, tables.metrics(summary)])


def _quality_against_cost(summary: dict[str, Any], lower_is_better: bool) -> Plot | None:
    name = summary["interval"]["metric"]
    single, merged = summary["baseline"][name], summary["metrics"][name]
    if single is None or merged is None:
        return None
    gains = summary["comparison"]["interval"] or [summary["comparison"]["gain"]] * 2
    low, high = ([single, single + (-gain if lower_is_better else gain)] for gain in gains)
    line = Series(
        "from the single view to TTA, with the gain's 95% interval",
        [1, summary["mean_views"]],
        [single, merged],
        low,
        high,
    )
    return line_chart("Quality against cost", [line], x_label="model passes an image", y_label=name)


def breakdown(summary: dict[str, Any]) -> Section:
    by_group = tables.groups(summary, _MOST_GROUPS, metrics=4)[:_MOST_GROUPINGS]
    return Section("By class and group", [tables.classes(summary), *by_group])


def run_facts(summary: dict[str, Any], flags: str) -> Section:
    entries = [
        ("merge", summary["merge"]),
        ("devices", ", ".join(summary["devices"])),
        ("batch size", summary["batch_size"]),
        ("setup", f"{summary['timing']['setup_seconds']:.1f} s"),
        ("versions", verdict.versions(summary)),
        *(("note", note) for note in summary["notes"][:20]),
    ]
    return Section(
        "Settings and timing",
        [
            verdict.preprocessing_sentence(summary),
            verdict.speed_sentence(summary),
            Facts(entries),
            Code(flags, "run.flags"),
        ],
    )
