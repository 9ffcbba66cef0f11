"""`tfpipe compare`: two finished runs, paired by image. Nothing here may import TensorFlow."""

import contextlib
import hashlib
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.analysis import differences
from tfpipe.analysis.gate import judge
from tfpipe.analysis.paired_runs import SIDES, Note, PairedRuns, pair, taken
from tfpipe.analysis.run_settings import differing_settings
from tfpipe.config.comparison import CompareOptions, GateOptions
from tfpipe.errors import InputError, suggestion
from tfpipe.report import comparison, comparison_page, units
from tfpipe.store.output_folder import OutputFolder
from tfpipe.store.results import FORMAT_VERSION, RESULTS, Results
from tfpipe.store.saved_run import PREDICTIONS, SavedRun, open_run
from tfpipe.store.tables import write_table
from tfpipe.store.thumbnails import page_bytes
from tfpipe.tasks.task import Rows

_COMMAND = "compare"
_REPORT, _CHANGES = "report.html", "changes.csv"


def compare(baseline: Any = None, candidate: Any = None, **keywords: Any) -> Results:
    """Pairs two finished runs by image, and says what moved and whether the candidate may pass.

    Args:
        baseline, candidate: Each a run's folder, the folder of one of its models, or `Results`.
        **keywords: `metric`; the gate's `max_drop`, `each_group` and `require_proof`;
            `markdown`; `output_dir` and `overwrite`.

    Returns:
        The comparison. Its `passed` is None without a gate, and `markdown` is the text if asked.

    Raises:
        InputError: The options are wrong, or the runs cannot be compared as they ask.
    """
    options = CompareOptions.of({"baseline": baseline, "candidate": candidate, **keywords})
    if options.pair.baseline is None or options.pair.candidate is None:
        raise InputError("A comparison needs --baseline and --candidate.")
    runs = [open_run(options.pair.baseline), open_run(options.pair.candidate)]
    folder = _folder(options, runs)
    notes = _cautions(runs)
    paired = pair(runs, notes.append)
    changes = differences.of_images(paired)
    summary = {
        "format_version": FORMAT_VERSION,
        "command": _COMMAND,
        "task": paired.task.options.name,
        **{side: _identity(run) for side, run in zip(SIDES, runs, strict=True)},
        "examples": len(paired),
        "units": _units(paired),
        **changes.counts,
        **_figures(paired, options.gate, notes.append),
        "settings": differing_settings(runs),
        "notes": notes,
    }
    gate = judge(summary, options.gate, paired.losses)
    summary |= {"gate": gate, "passed": gate and gate["passed"]}
    summary["markdown"] = comparison.as_markdown(summary) if options.pair.markdown else None
    table = _table(paired, changes)
    page = comparison_page.page(summary, table, runs, paired.places[:, changes.rows])
    folder.remove([RESULTS, _REPORT, _CHANGES])
    with folder.staging(last=RESULTS) as stage:
        write_table(stage / _CHANGES, table)
        (stage / _REPORT).write_bytes(page_bytes(page, thumbnails=options.output.thumbnails))
        (stage / RESULTS).write_bytes(files.as_json(summary).encode())
    return Results(folder.path, summary)


def _folder(options: CompareOptions, runs: list[SavedRun]) -> OutputFolder:
    """Not even --overwrite gives up a run for a comparison."""
    paths = [run.folder for run in runs]
    digest = hashlib.sha256(repr((paths, options.gate)).encode()).hexdigest()
    path = options.output.output_dir or files.absolute(f"runs/compare-{digest[:10]}")
    folder = OutputFolder(path, "results", lambda: options.output.read_from)
    earlier = None
    with contextlib.suppress(InputError):
        earlier = Results.load(path).summary
    has_run = any(files.exists(folder.file(name)) for name in ("run.json", PREDICTIONS))
    if has_run or (earlier and earlier.get("command") != _COMMAND):
        raise InputError(
            f"{path} holds a run, which compare never replaces. Choose another --output_dir."
        )
    folder.check_writable([RESULTS, _REPORT, _CHANGES])
    if earlier and not options.output.overwrite and paths != [earlier[s]["run"] for s in SIDES]:
        raise InputError(
            f"{path} holds a comparison of other runs. Choose another --output_dir, or add "
            "--overwrite."
        )
    return folder


def _identity(run: SavedRun) -> dict[str, Any]:
    facts = {key: run.summary[key] for key in ("examples", "unreadable", "fingerprint")}
    return {"run": run.folder, "model": run.scores.header["model"], **facts}


def _units(paired: PairedRuns) -> dict[str, Any] | None:
    own = filter(None, (run.summary.get("units") for run in paired.runs))
    column = " and ".join(dict.fromkeys(one["column"] for one in own))
    return units.facts(column, paired.rows[0].get("unit"), pooled=paired.runs[0].is_pooled)


def _cautions(runs: list[SavedRun]) -> list[str]:
    is_same = files.identity(runs[0].folder) == files.identity(runs[1].folder)
    notes = ["The baseline and the candidate are the same folder."] * is_same
    for side, run in zip(SIDES, runs, strict=True):
        if limit := run.scores.header["options"].get("limit"):
            notes.append(f"The {side} was run with --limit={limit}.")
        if unreadable := run.summary["unreadable"]:
            notes.append(f"The {side} could not read {unreadable:,} image(s).")
        if not run.is_labelled:
            notes.append(f"The {side} has no labels, so only answers are compared.")
        if run.is_from_table and len(set(run.task.names)) < run.task.outputs:
            notes.append(f"Classes of the {side} that share a name count as one in {PREDICTIONS}.")
    return notes


def _figures(paired: PairedRuns, gate: GateOptions, note: Note) -> dict[str, Any]:
    if not paired.is_labelled:
        if gate.metric or gate.max_drop is not None:
            raise InputError("--metric and --max_drop need labels in both runs.")
        return {"metric": None, "metrics": {}, "class_metric": None, "per_class": [], "groups": {}}
    found = differences.of_metrics(paired)
    metrics = differences.of_whole_runs(paired) | found
    unpaired = [name for name in paired.runs[0].summary["metrics"] or metrics if name not in found]
    if paired.task.metrics.lacks("top5"):
        metrics.pop("top5", None)
        unpaired = [name for name in unpaired if name != "top5"]
    old = " and the ".join(s for s, r in zip(SIDES, paired.runs, strict=True) if r.is_from_table)
    lack = f"only {PREDICTIONS} was kept of the {old}, as in release 0.1.0"
    metric = gate.metric or paired.task.metrics.headline
    if metric not in metrics:
        if metric not in unpaired or not old:
            raise InputError(f"The runs share no metric {metric!r}.{suggestion(metric, metrics)}")
        if gate.metric or gate.max_drop is not None:
            raise InputError(f"{metric} is not known for the shared images: {lack}.")
        metric = next(iter(metrics))
    if unpaired and old:
        fate = "have the runs' own figures, and no interval" if paired.is_whole else "are left out"
        note(f"{', '.join(unpaired)} cannot be paired: {lack}. They {fate}.")
    groups = differences.of_groups(paired, metric, is_paired=metric not in unpaired)
    for name in {name for run in paired.runs for name in run.summary["groups"]} - groups.keys():
        if gate.each_group:
            raise InputError(f"--each_group cannot judge the groups by {name}: {lack}.")
        note(f"The groups by {name} are left out: {lack}.")
    for name in groups.keys() - paired.groups.keys():
        note(f"The groups by {name} have the runs' own figures, and no interval: {lack}.")
    return {
        "metric": metric,
        "metrics": metrics,
        "class_metric": paired.task.pairing.class_metric,
        "per_class": differences.of_classes(paired),
        "groups": groups,
    }


def _table(paired: PairedRuns, changes: differences.Changes) -> Rows:
    pairing, ids = paired.task.pairing, paired.runs[0].scores.ids
    old, new = (taken(rows, changes.rows) for rows in paired.rows)

    def words(rows: Rows, column: str) -> list[str]:
        return pairing.in_words(rows, column) if column in rows else [""] * len(changes.rows)

    columns = {
        "id": [ids[at] for at in paired.places[0, changes.rows].tolist()],
        "change": changes.kinds.tolist(),
        "label": words(old, pairing.label),
        "baseline": words(old, pairing.answer),
        "candidate": words(new, pairing.answer),
    }
    return {name: np.array(column, object) for name, column in columns.items()}
