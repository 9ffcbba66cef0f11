"""The settings in which two runs differ."""

from collections.abc import Sequence
from typing import Any

from tfpipe.config.options import join_list
from tfpipe.store.saved_run import SavedRun

_WITHOUT_EFFECT = ("save_outputs", "save_masks", "top_k", "probabilities", "import_dirs")


def differing_settings(runs: Sequence[SavedRun]) -> list[dict[str, str]]:
    """What really ran stands in for what was asked, where both runs say."""
    used = list(map(_used, runs))
    old, new = (
        {name: _text(value, "a Python object") for name, value in asked.items()}
        | {name: _text(own[name], "none") for name in used[0] if name in used[1]}
        for own, asked in zip(used, (run.scores.header["options"] for run in runs), strict=True)
    )
    return [
        {"name": name, "baseline": old.get(name, "default"), "candidate": new.get(name, "default")}
        for name in old | new
        if old.get(name) != new.get(name) and name not in _WITHOUT_EFFECT
    ]


def _used(run: SavedRun) -> dict[str, Any]:
    summary, weights = run.summary, run.summary["view_weights"]
    return {
        "views": ", ".join(summary["views"]),
        "view_weights": [f"{one:.4g}" for one in weights] if len(set(weights)) > 1 else "equal",
        "merge": summary["merge"],
        **run.scores.header["preprocessing"],
        "precision": summary["precision"],
        "runtime": summary.get("runtime", "tensorflow"),  # Release 0.1.0 had no other.
        "tfpipe": summary["versions"]["tfpipe"],
    }


def _text(value: Any, for_none: str) -> str:
    """As in a flagfile, which is all that release 0.1.0 kept."""
    if value is None:
        return for_none
    return join_list(value) if isinstance(value, list) else str(value)
