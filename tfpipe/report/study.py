"""The results of `study` as sentences, tables and a page."""

import math
from typing import Any

from tfpipe.report.charts import bar_chart, scatter_chart
from tfpipe.report.page import Section, Table, render_page
from tfpipe.report.training import run_section, shared_cautions, show_findings
from tfpipe.report.verdict import bounds, number
from tfpipe.store.results import Results

Summary = dict[str, Any]

# Each finding's claim, what its gain is, and what its cases are.
_FINDINGS = {
    "both_high": (
        "Accuracy is best where Affinity and Diversity are both high",
        "of two augmentations, the one that is higher in both leads by",
        "such pairs",
    ),
    "switch_off": ("Switching an augmentation off helps", "the mean lift is", "augmentations"),
    "dynamic": ("Dynamic beats static", "its mean lead is", "augmentations"),
}
_VERDICTS = {
    "held": "held",
    "reversed": "did not hold, and the opposite did",
    "unclear": "did not clearly hold",
}


def show(results: Results) -> None:
    summary = results.summary
    show_findings(results, tables(summary), [*sentences(summary), *cautions(summary)])


def sentences(summary: Summary) -> list[str]:
    both = summary["findings"]["both_high"]
    best = next(entry for entry in summary["augmentations"] if entry["name"] == both["best"])
    ranks = both["best_ranks"]
    found = [
        f"The most accurate augmentation is {best['name']}: top1 "
        f"{number(best['test_top1']['mean'])}, {_with_interval(best['gain'])} "
        "against clean training.",
        f"Of {len(summary['augmentations'])}, it ranks {ranks['affinity']} in Affinity and "
        f"{ranks['diversity']} in Diversity.",
    ]
    for name, (claim, gain, cases) in _FINDINGS.items():
        finding = summary["findings"][name]
        if finding["verdict"] == "untested":
            found.append(f'"{claim}" was not tested: the study has no case of it.')
            continue
        above = ", ".join(finding.get("above_best", ()))
        found.append(
            f'"{claim}" {_VERDICTS[finding["verdict"]]}: {gain} {_with_interval(finding["gain"])}, '
            f"and is above zero for {finding['agreeing']} of {finding['cases']} {cases}."
            + (f" The most accurate one is exceeded in both by {above}." if above else "")
        )
    return found


def cautions(summary: Summary) -> list[str]:
    alone = ["One seed gives no interval, so no finding can hold. Use --seeds=3 or more."]
    return shared_cautions(summary) + (alone if len(summary["seeds"]) == 1 else [])


def tables(summary: Summary) -> list[Table]:
    return [table for table in (_measures(summary), _switched(summary), _static(summary)) if table]


def page(summary: Summary) -> str:
    entries, clean = summary["augmentations"], summary["clean"]
    points = [("clean", 0.0, clean["training_loss"]["mean"], clean["test_top1"]["mean"])] + [
        (e["name"], e["affinity"]["mean"], e["diversity"]["mean"], e["test_top1"]["mean"])
        for e in entries
    ]
    plane = scatter_chart(
        "Affinity and Diversity, coloured by accuracy",
        [(name, x, math.log10(max(loss, 1e-9)), top1) for name, x, loss, top1 in points],
        x_label="Affinity",
        y_label="log10 of Diversity",
        value_label="test top1",
    )
    gains = bar_chart(
        "Test top1 against clean training",
        [entry["name"] for entry in entries],
        [entry["gain"]["mean"] for entry in entries],
        intervals=[entry["gain"]["interval"] for entry in entries],
        texts=[number(entry["gain"]["mean"], "+") for entry in entries],
    )
    meaning = (
        "Affinity is the change in the clean model's accuracy when the validation images are "
        "augmented. Diversity is the loss of the model that was trained with the augmentation, on "
        f"augmented training images. Figures are means over {len(summary['seeds'])} seed(s) of "
        f"{summary['steps']:,} steps each. A dot shows its name under the pointer."
    )
    sections = [
        Section("Affinity and Diversity", [meaning, _measures(summary), plane, gains]),
        Section("Switching off", [_switched(summary)]),
        Section("Static and dynamic", [_static(summary)]),
        run_section(summary),
    ]
    title = f"Augmentations for {summary['model']}"
    return render_page(title, sentences(summary), sections, cautions=cautions(summary))


def _with_interval(value: Summary) -> str:
    interval = f" (95% interval {bounds(value['interval'], '+')})" if value["interval"] else ""
    return number(value["mean"], "+") + interval


def _gain_cells(value: Summary) -> list[str]:
    half = value["interval"][1] - value["mean"] if value["interval"] else None
    return [number(value["mean"], "+"), number(half)]


def _measures(summary: Summary) -> Table:
    loss, top1 = (number(summary["clean"][key]["mean"]) for key in ("training_loss", "test_top1"))
    rows = [["clean", "", loss, "", top1, "", ""]] + [
        [
            entry["name"],
            number(entry["affinity"]["mean"], "+"),
            number(entry["diversity"]["mean"]),
            "n/a" if entry["diversity_ratio"] is None else f"{entry['diversity_ratio']:,.2f}",
            number(entry["test_top1"]["mean"]),
            *_gain_cells(entry["gain"]),
        ]
        for entry in summary["augmentations"]
    ]
    return Table(
        ["augmentation", "Affinity", "Diversity", "ratio", "top1", "gain", "+/-"],
        rows,
        "Means over the seeds; +/- is half of a 95% interval",
    )


def _switched(summary: Summary) -> Table | None:
    rows = [
        [
            entry["name"],
            f"{one['step']:,}",
            number(one["test_top1"]["mean"]),
            *_gain_cells(one["lift"]),
        ]
        for entry in summary["augmentations"]
        if (one := entry["switch_off"])
    ]
    header = ["augmentation", "off at step", "top1", "lift", "+/-"]
    return (
        Table(header, rows, "Switched off at the step that is best on validation images")
        if rows
        else None
    )


def _static(summary: Summary) -> Table | None:
    rows = [
        [
            entry["name"],
            *(number(one[key]["mean"]) for key in ("diversity", "test_top1")),
            *_gain_cells(one["dynamic_lead"]),
        ]
        for entry in summary["augmentations"]
        if (one := entry["static"])
    ]
    header = ["augmentation", "Diversity", "top1", "dynamic's lead", "+/-"]
    return Table(header, rows, "Static: drawn once an image") if rows else None
