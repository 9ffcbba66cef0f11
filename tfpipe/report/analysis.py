"""An analysis's results, on the terminal and as a page."""

from collections.abc import Sequence
from typing import Any

from tfpipe import files
from tfpipe.report import analysis_advice, analysis_decisions, sections, terminal
from tfpipe.report.charts import Bars, Plot, bar_chart, line_chart
from tfpipe.report.page import Code, Facts, Gallery, Section, Table, render_page
from tfpipe.report.progress import say
from tfpipe.report.verdict import bounds, number
from tfpipe.store.results import Results
from tfpipe.tasks.figures import Series

Summary = dict[str, Any]

_ASSUMPTION = (
    "Affinity is a view's gain over the clean images, for the same model. Its definition assumes "
    "a model trained without augmentation."
)
_MOST_VIEWS_ON_A_TERMINAL = 40


def show(results: Results) -> None:
    summary = results.summary
    say(_title(summary))
    tables = [_views(summary, brief=True), _merges(summary), _policies(summary, brief=True)]
    for table in tables + analysis_decisions.tables(summary):
        terminal.show_table(table, most_rows=_MOST_VIEWS_ON_A_TERMINAL)
    for sentence in [
        _ASSUMPTION,
        *analysis_advice.opening(summary),
        *analysis_advice.cautions(summary),
    ]:
        say(sentence)
    say(f"Use it with --flagfile={files.join(results.output_dir, 'policy.flags')}")
    say(f"Results are in {results.output_dir}")


def page(
    summary: Summary,
    sheet: Gallery | None,
    images: Sequence[Gallery | str],
    errors: Section,
    class_names: list[str] | None,
    flags: str,
) -> str:
    """`images` and `errors` are the recommended policy's."""
    summary = summary | {"class_names": class_names}
    known = summary["recommended"]["metrics"]
    names = [name for name in _shown_metrics(summary)[:2] if known[name] is not None]
    curves = [_curve(summary, name) for name in names]
    learned = summary["learned_weights"]
    ranked = sorted(zip(learned["view_weights"], learned["views"], strict=True), reverse=True)
    shares, views = zip(*ranked, strict=True)
    weights = bar_chart("Learned weights", views, shares, texts=[number(one) for one in shares])
    is_trivial = len(summary["per_class"] or ()) <= 5
    breakdown = sections.breakdown(
        summary
        | {
            "metrics": [name for name in known if not (name == "top5" and is_trivial)],
            "units": {"pooled": summary["pooled"]},
        }
    )
    scope = "From here on, figures are the recommended policy's, on the held-out images."
    timing = summary["timing"]
    facts = [
        ("analysed run", summary["run"]),
        ("images", f"{summary['examples']:,}, of which {summary['held_out_examples']:,} held out"),
        ("seed of the split", summary["seed"]),
        ("most views", summary["max_views"]),
        ("model pass", f"{timing['pool_seconds']:.1f} s" if timing["pool_seconds"] else "unknown"),
        ("analysis", f"{timing['analysis_seconds']:.1f} s"),
    ]
    return render_page(
        _title(summary),
        analysis_advice.opening(summary),
        [
            Section("Quality against cost", curves),
            Section("Held-out images, under the recommended policy", images),
            Section("Policies", [_policies(summary)]),
            Section("Views", [sheet, _ASSUMPTION, _affinities(summary), _views(summary)]),
            Section("Merges and weights", [_merges(summary), weights]),
            *analysis_decisions.sections(summary),
            Section("The recommended policy", [Code(flags, "policy.flags"), scope]),
            errors,
            breakdown,
            Section("Settings and timing", [Facts(facts)]),
        ],
        cautions=analysis_advice.cautions(summary),
    )


def _title(summary: Summary) -> str:
    views = len(summary["per_view"])
    return f"{summary['model']} on {summary['examples']:,} images, with a pool of {views} views"


def _shown_metrics(summary: Summary) -> list[str]:
    known = summary["recommended"]["metrics"]
    others = ("nll", "ece", "rmse", "mean_average_precision")
    return [summary["headline"], *(name for name in others if name in known)]


def _short(metric: str) -> str:
    return metric.replace("mean_average_precision", "mAP")


def _by_affinity(summary: Summary) -> list[dict[str, Any]]:
    return sorted(summary["per_view"], key=lambda entry: -entry["affinity"]["difference"])


def _affinities(summary: Summary) -> Bars:
    entries = _by_affinity(summary)
    values = [entry["affinity"]["difference"] for entry in entries]
    return bar_chart(
        "Affinity, with its 95% interval",
        [entry["view"] for entry in entries],
        values,
        intervals=[entry["affinity"]["interval"] for entry in entries],
        texts=[number(value, "+") for value in values],
    )


def _views(summary: Summary, *, brief: bool = False) -> Table:
    """`brief` fits 80 columns."""
    rows, metric = [], summary.get("view_metric") or summary["headline"]
    for entry in _by_affinity(summary):
        found = entry["affinity"]
        row = {"view": entry["view"], metric: number(entry["score"])}
        row |= {name: f"{found[name]:,}" for name in ("fixed", "broken") if name in found}
        row["Affinity"] = number(found["difference"], "+")
        if not brief:
            row["95% interval"] = bounds(found["interval"], "+")
            row["ratio"] = number(found["ratio"])
            row["its 95% interval"] = bounds(found["ratio_interval"])
        rows.append(row)
    title = f"Each view alone, on all {summary['examples']:,} images"
    return Table(list(rows[0]), [list(row.values()) for row in rows], title)


def _merges(summary: Summary) -> Table:
    names = _shown_metrics(summary)
    rows = [
        [
            entry["merge"],
            *(number(entry["whole_pool"]["metrics"][name]) for name in names),
            number(entry["recommended"]["metrics"][names[0]]),
        ]
        for entry in summary["merges"]
    ]
    title = "Each merge of the whole pool, on all images"
    title += ", at a threshold of 0.5" * ("operating_point" in summary and names[0] != "auc")
    return Table(["merge", *map(_short, names), f"policy's held-out {names[0]}"], rows, title)


def _policies(summary: Summary, *, brief: bool = False) -> Table:
    names = _shown_metrics(summary)[: 2 if brief else None]
    is_calibrated = summary.get("is_calibrated", "nll" in names)
    policies = {"no TTA": summary["single_view"]}
    if is_calibrated:
        policies["no TTA, calibrated"] = summary["calibrated_single_view"]
    marked, before = len(policies) - 1, []
    for policy in summary["searched"]:
        added = next(view for view in policy["views"] if view not in before)
        before = policy["views"]
        if before == summary["recommended"]["views"] != ["identity"]:
            marked = len(policies)
        name = f"{'+ ' if len(before) > 1 else ''}{added}"
        policies[f"searched, {len(before)}" if brief else name] = policy
    policies |= {"learned weights": summary["learned_weights"], "whole pool": summary["whole_pool"]}
    has_temperature = is_calibrated and not brief
    rows = [
        [
            name,
            len(policy["views"]),
            *(number(policy["metrics"][metric]) for metric in names),
            *([f"{policy['temperature']:.3f}"] if has_temperature else []),
            *([] if brief else [number(policy["comparison"]["gain"], "+")]),
            bounds(policy["comparison"]["interval"], "+")
            if policy["views"] != ["identity"]
            else "",
        ]
        for name, policy in policies.items()
    ]
    header = ["policy", "views", *map(_short, names), *["temperature"] * has_temperature]
    header += ["gain's 95% interval"] if brief else ["gain", "95% interval"]
    title = f"Policies, on the {summary['held_out_examples']:,} images that chose none of them"
    return Table(header, rows, title, marked=marked)


def _curve(summary: Summary, metric: str) -> Plot:
    searched, recommended = summary["searched"], summary["recommended"]
    costs = [len(policy["views"]) for policy in searched]
    single = summary["calibrated_single_view"]["metrics"][metric]
    low = high = None
    if metric == summary["headline"]:
        sign = -1 if summary["lower_is_better"] else 1
        low, high = (
            [single + sign * policy["comparison"]["interval"][end] for policy in searched]
            for end in (0, 1)
        )
    ends = [1, max(costs[-1], 2)]
    pool = summary["whole_pool"]
    series = [
        Series("searched", costs, [policy["metrics"][metric] for policy in searched], low, high),
        Series(
            "recommended",
            [len(recommended["views"])],
            [recommended["metrics"][metric]],
            style="dots",
        ),
        Series(
            f"all {len(pool['views'])} views", ends, [pool["metrics"][metric]] * 2, style="level"
        ),
        Series("no TTA", ends, [single] * 2, style="guide"),
    ]
    title = f"Held-out {'calibrated ' * (metric == 'nll' and summary['is_calibrated'])}{metric}"
    title += ", with the gain's 95% interval" if low else ""
    return line_chart(title, series, x_label="model passes an image", y_label=_short(metric))
