"""An analysis's flagfiles and tables."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.config.flagfile import as_data, as_flagfile
from tfpipe.data.source import TEXT
from tfpipe.report.verdict import number
from tfpipe.store.tables import write_table
from tfpipe.store.view_outputs import ViewOutputs
from tfpipe.views.policy import is_readable

# A policy replaces the first row. With the second, `predict` would skip or refuse new images.
_NOT_CARRIED = (
    *("views", "view_weights", "merge", "temperature", "set_threshold", "save_outputs"),
    *("limit", "group_by"),
)
_CLASS_NAMES = "policy_classes.json"


def run_options(saved: ViewOutputs, folder: str) -> dict[str, Any]:
    """Class names from the data or from Python get a file in `folder`, as other data lacks them."""
    own = {"class_names": files.absolute(files.join(folder, _CLASS_NAMES))}
    return dict(saved.run["options"]) | (own if _unlisted_names(saved) else {})


def _unlisted_names(saved: ViewOutputs) -> Any:
    return None if saved.run["options"].get("class_names") else saved.header["class_names"]


def names(max_views: int) -> list[str]:
    searched = (f"searched/{size + 1}.flags" for size in range(max_views))
    flagfiles = ["policy.flags", "weighted.flags", "pool.flags", *searched]
    return [*flagfiles, "views.csv", "split.csv", _CLASS_NAMES]


def write(
    folder: Path,
    summary: dict[str, Any],
    saved: ViewOutputs,
    parts: np.ndarray,
    run: dict[str, Any],
) -> None:
    if listed := _unlisted_names(saved):
        (folder / _CLASS_NAMES).write_text(json.dumps(listed))
    write_table(folder / "split.csv", {"id": np.array(saved.ids, TEXT), "part": parts.astype(TEXT)})
    rows = [_view_row(entry, summary["view_metric"]) for entry in summary["per_view"]]
    write_table(
        folder / "views.csv", {key: np.array([row[key] for row in rows]) for key in rows[0]}
    )
    policies = {
        "policy.flags": summary["recommended"],
        "weighted.flags": summary["learned_weights"],
        "pool.flags": summary["whole_pool"],
        **{f"searched/{len(one['views'])}.flags": one for one in summary["searched"]},
    }
    (folder / "searched").mkdir()
    for name, policy in policies.items():
        (folder / name).write_bytes(flagfile(policy, summary, run).encode())


def _view_row(entry: dict[str, Any], metric: str) -> dict[str, Any]:
    found = entry["affinity"]
    row = {"view": entry["view"], metric: entry["score"]}
    row |= {name: found[name] for name in ("fixed", "broken") if name in found}
    for name, value, interval in (
        ("affinity", found["difference"], found["interval"]),
        ("ratio", found["ratio"], found["ratio_interval"]),
    ):
        values = [value, *interval] if interval else [np.nan] * 3
        row |= dict(zip([name, f"{name}_low", f"{name}_high"], values, strict=True))
    return row


def flagfile(policy: dict[str, Any], summary: dict[str, Any], run: dict[str, Any]) -> str:
    """The policy, with the model, data and preprocessing from the `run`'s options."""
    metric = summary["headline"]
    flags = {k: v for k, v in run.items() if k not in _NOT_CARRIED and v is not None}
    comments = [
        f"From tfpipe analyze: {metric} is {number(policy['metrics'][metric])} on "
        f"{summary['held_out_examples']:,} held-out images.",
        f"evaluate gives {number(policy['all_images'][metric])} on all {summary['examples']:,}, "
        "which include those that chose the views.",
    ]
    if not all(map(is_readable, policy["views"])):
        comments.append("A view below was a Python function. Name it as module:function.")
    if "limit" in run:
        comments.append(f"Those images were a sample: add --limit={run['limit']} for it.")
    if "unit_column" in flags and not flags.get("pool_units"):
        comments.append("To evaluate data without the column of units, add --unit_column=")
    if missing := [f"--{name}" for name in ("model", "data") if name not in flags]:
        comments.append(f"Add {' and '.join(missing)}: the run does not name a single path.")
    flags |= {"task": summary["task"], "views": ", ".join(policy["views"])}
    if len(set(policy["view_weights"])) > 1:
        flags["view_weights"] = ",".join(f"{weight:g}" for weight in policy["view_weights"])
    if policy["temperature"] != 1:
        flags["temperature"] = policy["temperature"]
    for name in ("threshold", "set_threshold"):
        if name in policy:
            flags[name] = as_data(name, policy[name])
    if policy.keys() & {"threshold", "set_threshold"}:
        comments.append(
            "The thresholds hold for this model, these views and this temperature only."
        )
    return "".join(f"# {comment}\n" for comment in comments) + as_flagfile(flags)
