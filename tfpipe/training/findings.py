"""From a study's trainings to its measures, and to a verdict on each of the paper's findings.

Trainings with one seed start alike and see the images in the same order, so every comparison is
paired by seed. Its interval is Student's, over the seeds.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfpipe.tasks.statistics import mean_interval

Record = dict[str, Any]


def summarize(records: Sequence[Record]) -> dict[str, Any]:
    clean = [record for record in records if record["mode"] == "clean"]
    others = [record for record in records if record["mode"] != "clean"]
    entries = [
        _entry(name, [record for record in others if record["augmentation"] == name], clean)
        for name in dict.fromkeys(record["augmentation"] for record in others)
    ]
    return {
        "clean": {key: _over_seeds(_column(clean, key)) for key in ("test_top1", "training_loss")},
        "augmentations": entries,
        "findings": {
            "both_high": _both_high(entries),
            "switch_off": _gains([e["switch_off"]["lift"] for e in entries if e["switch_off"]]),
            "dynamic": _gains([e["static"]["dynamic_lead"] for e in entries if e["static"]]),
        },
    }


def _entry(name: str, own: Sequence[Record], clean: Sequence[Record]) -> dict[str, Any]:
    def trained(mode: str, step: int = 0) -> list[Record]:
        return [record for record in own if (record["mode"], record["switch_step"]) == (mode, step)]

    top1, loss = (_column(trained("dynamic"), key) for key in ("test_top1", "training_loss"))
    affinities = [record["affinity"][name] for record in clean]
    clean_loss = _column(clean, "training_loss").mean()
    ratios = [one["ratio"] for one in affinities]
    entry: dict[str, Any] = {
        "name": name,
        "affinity": _over_seeds(_column(affinities, "difference")),
        "affinity_ratio": None if None in ratios else float(np.mean(ratios)),
        "diversity": _over_seeds(loss),
        "diversity_ratio": float(loss.mean() / clean_loss) if clean_loss > 0 else None,
        "test_top1": _over_seeds(top1),
        "gain": _over_seeds(top1 - _column(clean, "test_top1")),
        "switch_off": None,
        "static": None,
    }
    if steps := sorted({record["switch_step"] for record in own} - {0}, reverse=True):
        scores = {s: _column(trained("switch_off", s), "validation_top1").mean() for s in steps}
        step = max(steps, key=scores.__getitem__)  # Of equals, the latest.
        switched = _column(trained("switch_off", step), "test_top1")
        entry["switch_off"] = {
            "step": step,
            "test_top1": _over_seeds(switched),
            "lift": _over_seeds(switched - top1),
        }
    if static := trained("static"):
        entry["static"] = {
            "test_top1": _over_seeds(_column(static, "test_top1")),
            "diversity": _over_seeds(_column(static, "training_loss")),
            "dynamic_lead": _over_seeds(top1 - _column(static, "test_top1")),
        }
    return entry


def _both_high(entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The lead in accuracy of each augmentation over each one that it exceeds in both measures."""
    measures = ("affinity", "diversity")
    pairs = [
        (a, b)
        for a in entries
        for b in entries
        if all(a[m]["mean"] > b[m]["mean"] for m in measures)
    ]
    leads = [np.subtract(a["test_top1"]["by_seed"], b["test_top1"]["by_seed"]) for a, b in pairs]
    found = _gains([_over_seeds(lead) for lead in leads])
    best = max(entries, key=lambda entry: entry["test_top1"]["mean"])
    above = [a["name"] for a, b in pairs if b is best]
    if above and found["verdict"] == "held":
        found["verdict"] = "unclear"
    ranks = {m: 1 + sum(e[m]["mean"] > best[m]["mean"] for e in entries) for m in measures}
    return {**found, "best": best["name"], "best_ranks": ranks, "above_best": above}


def _gains(gains: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A finding holds if the mean of its gains is above zero by more than the seeds vary."""
    if not gains:
        return {"verdict": "untested", "cases": 0, "agreeing": 0, "gain": None}
    gain = _over_seeds(np.mean([one["by_seed"] for one in gains], 0))
    low, high = gain["interval"] or (0.0, 0.0)
    return {
        "verdict": "held" if low > 0 else "reversed" if high < 0 else "unclear",
        "cases": len(gains),
        "agreeing": sum(one["mean"] > 0 for one in gains),
        "gain": gain,
    }


def _column(records: Sequence[Record], key: str) -> np.ndarray:
    return np.array([record[key] for record in records], np.float64)


def _over_seeds(values: np.ndarray) -> dict[str, Any]:
    return {
        "mean": float(values.mean()),
        "interval": mean_interval(values),
        "by_seed": values.tolist(),
    }
