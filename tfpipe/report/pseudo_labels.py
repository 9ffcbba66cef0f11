"""The results of `pseudo-label` as sentences, tables and a page."""

from typing import Any

import numpy as np

from tfpipe.data.class_words import words_for
from tfpipe.report.charts import Plot, bar_chart, line_chart
from tfpipe.report.page import MOST_ROWS, Section, Table, render_page
from tfpipe.report.training import run_section, shared_cautions, show_findings
from tfpipe.report.verdict import SIGNIFICANT, bounds, number
from tfpipe.store.results import Results
from tfpipe.tasks.figures import Series

Summary = dict[str, Any]


def show(results: Results) -> None:
    summary = results.summary
    show_findings(results, tables(summary), [*sentences(summary), *cautions(summary)])


def sentences(summary: Summary) -> list[str]:
    labels, retraining = summary["labels"], summary["retraining"]
    found = [] if not retraining else [*_effect(retraining), _kept(retraining)]
    if labels["cutoff"] is not None:
        found.append(
            f"{labels['kept']:,} of {summary['examples']['data']:,} images are model-labelled in "
            f"pseudo_labels.csv, at a confidence of {labels['cutoff']:.6g} or more."
        )
        return found
    return [
        *found,
        f"No image is labelled: no cut-off reaches a precision of {summary['target_precision']:g} "
        "on --validation_data.",
    ]


def cautions(summary: Summary) -> list[str]:
    found = shared_cautions(summary)
    labels, retraining = summary["labels"], summary["retraining"]
    if labels["kept"] and (missing := labels["per_class"].count(0)):
        found.append(f"{missing:,} of {len(labels['per_class']):,} classes got no label.")
    if summary["target_precision"] is not None and list(labels["quality"]) == ["validation_data"]:
        found.append(
            "The cut-off was chosen on the images that measure its precision, which flatters it. "
            "--test_data would check it."
        )
    if retraining and retraining["chosen_on"] == retraining["reported_on"]:
        found.append(
            "The model was chosen on the images that score it, which flatters it. Give both "
            "--validation_data and --test_data."
        )
    return found


def tables(summary: Summary) -> list[Table]:
    found = [_quality_table(summary), *_retraining_tables(summary)]
    return [table for table in found if table.rows]


def page(summary: Summary) -> str:
    counts = summary["labels"]["per_class"]
    names = list(
        map(words_for(summary["class_names"]), summary["class_names"] or range(len(counts)))
    )
    largest = np.sort(np.argsort(counts, kind="stable")[::-1][:MOST_ROWS])
    per_class = bar_chart(
        "Labels of each class" + f", for the {MOST_ROWS} with most" * (len(counts) > MOST_ROWS),
        [names[place] for place in largest],
        [counts[place] for place in largest],
        texts=[f"{counts[place]:,}" for place in largest],
    )
    quality = _quality_table(summary)
    sections = [
        Section("Retraining", [table for table in _retraining_tables(summary) if table.rows]),
        Section("The labels", [quality if quality.rows else None, _curves(summary), per_class]),
        run_section(summary),
    ]
    title = f"Pseudo-labels by {summary['model']}"
    return render_page(title, sentences(summary), sections, cautions=cautions(summary))


def _effect(retraining: Summary) -> list[str]:
    done = [run for run in retraining["seeds"] if run["after"]]
    if not done:
        return ["No pseudo-label was kept, so there was nothing to retrain on."]
    against = retraining["over_seeds"] or {
        n: done[0][f"against_{n}"] for n in ("before", "baseline")
    }
    over = f"{len(done)} seeds" if len(done) > 1 else "the images"

    def gain(name: str) -> str:
        one = against[name]
        return (
            f"{number(one['gain'], '+')} (95% interval over {over} {bounds(one['interval'], '+')})"
        )

    effect = against["baseline"]
    if effect["p_value"] < SIGNIFICANT:
        verdict = "help" if effect["gain"] > 0 else "hurt"
    else:
        verdict = "do not clearly help" if effect["gain"] >= 0 else "may hurt"
    return [
        f"The pseudo-labels {verdict}: top1 on --{retraining['reported_on']} changes by "
        f"{gain('baseline')} against a baseline that took as many steps without them.",
        f"Against the model before retraining, it changes by {gain('before')}.",
    ]


def _kept(retraining: Summary) -> str:
    kept = retraining["kept"]
    which = {"before": "the model before retraining", "baseline": "the baseline"}.get(
        kept["model"], f"the model after {kept['model']}"
    )
    return (
        f"{kept['path']} is {which} (seed {kept['seed']}, top1 {number(kept['top1'])}), "
        f"the best on --{retraining['chosen_on']}."
    )


def _quality_table(summary: Summary) -> Table:
    rows = []
    for flag, quality in summary["labels"]["quality"].items():
        cases = {f"--{flag}": quality}
        if quality["single_view"] and len(summary["views"]) > 1:
            for name, one in quality["single_view"].items():
                cases[f"--{flag}, one view, {name.replace('_', ' ')}"] = one
        rows += [
            [
                name,
                f"{q['kept']:,}",
                number(q["coverage"]),
                number(q["precision"]),
                bounds(q["interval"]),
            ]
            for name, q in cases.items()
        ]
    header = ["images", "kept", "coverage", "precision", "95% interval"]
    return Table(header, rows, "The kept answers against true labels")


def _retraining_tables(summary: Summary) -> list[Table]:
    if not (retraining := summary["retraining"]):
        return []
    models, gains = [], []
    for run in retraining["seeds"]:
        rounds = {f"round {one['round']}": one for one in run["rounds"]}
        for name, one in {"before": run["before"], **rounds, "baseline": run["baseline"]}.items():
            if one:
                scores = [number(one[key]) for key in ("top1", "nll", "entropy", "choice_top1")]
                models.append([f"seed {run['seed']}, {name}", *scores, *_trained_on(one)])
        gains += [
            [
                f"seed {run['seed']}, against {name}",
                number(one["gain"], "+"),
                bounds(one["interval"], "+"),
                f"{one['p_value']:.2g}",
            ]
            for name in ("baseline", "before")
            if (one := run[f"against_{name}"])
        ]
    header = ["model", "top1", "nll", "entropy", "choice", "labels", "precision"]
    return [
        Table(
            header,
            models,
            f"On --{retraining['reported_on']}; choice is top1 on --{retraining['chosen_on']}",
        ),
        Table(["last round", "top1 gain", "paired 95% interval", "p"], gains),
    ]


def _trained_on(scores: Summary) -> list[str]:
    if "labels" not in scores:
        return ["", ""]
    quality = scores["labels"]["quality"]
    precision = number(list(quality.values())[-1]["precision"])
    return [
        f"{scores['labels']['kept']:,}",
        precision if "data" in quality else f"about {precision}",
    ]


def _curves(summary: Summary) -> Plot | None:
    if not (curves := summary["curves"]):
        return None
    names = {"tta": "all views", "single_view": "one view"}
    series = [
        Series(names[name], one["coverage"], one["precision"])
        for name, one in curves.items()
        if name == "tta" or len(summary["views"]) > 1
    ]
    used = summary["labels"]["quality"]["validation_data"]
    if used["kept"]:
        series.append(Series("the cut-off", [used["coverage"]], [used["precision"]], style="dots"))
    if (wanted := summary["target_precision"]) is not None:
        series.append(Series("wanted", [0, 1], [wanted, wanted], style="guide"))
    title = "Precision against coverage, on the validation images"
    return line_chart(title, series, x_label="coverage", y_label="precision")
