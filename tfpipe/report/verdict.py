"""What a run's results mean, in sentences for the terminal and the report."""

import collections
import math
from typing import Any

SIGNIFICANT = 0.05


def number(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None else f"{value:{sign}.4f}"


def bounds(interval: list[float] | None, sign: str = "") -> str:
    return " to ".join(number(value, sign) for value in interval) if interval else "n/a"


def gain_sentence(summary: dict[str, Any]) -> str | None:
    comparison = summary.get("comparison")
    if not comparison or len(summary["views"]) == 1:
        return None
    if comparison["p_value"] >= SIGNIFICANT:
        verdict = "TTA does not clearly help"
    else:
        verdict = "TTA helps" if comparison["gain"] > 0 else "TTA hurts"
    changed = ""
    if "fixed" in comparison:
        changed = f" It fixed {comparison['fixed']:,} answers and broke {comparison['broken']:,}."
    return (
        f"{verdict}: the gain in {comparison['metric']} is {number(comparison['gain'], '+')} "
        f"(95% interval {bounds(comparison['interval'], '+')}, p = {comparison['p_value']:.2g}) "
        f"for {summary['mean_views']:.3g} model passes an image.{changed}"
    )


def cautions(summary: dict[str, Any]) -> list[str]:
    """What a reader must know before quoting the score."""
    found = []
    if better := summary.get("better_order"):
        found.append(
            "The classes seem to be in another order than the model's: that one gets "
            f"{number(better['score'])} right, and this one {number(better['now'])}. "
            + better["advice"]
        )
    elif "chance" in summary and summary["interval"]["bounds"][0] <= summary["chance"] < 1:
        chance = number(summary["chance"])
        is_below = summary["interval"]["bounds"][1] < summary["chance"]
        where = (
            f"below chance ({chance})"
            if is_below
            else f"at chance ({chance}), or too few images tell"
        )
        found.append(f"This score is {where}. Check --normalize and the order of the classes.")
    if summary["unreadable"]:
        found.append(
            f"{summary['unreadable']:,} unreadable image(s) are not scored; see unreadable.csv."
        )
    if (adaptive := summary.get("adaptive")) and adaptive.get("strictness", True):
        found.append(
            f"Adaptive: of {adaptive['audited']:,} images audited with all views, "
            f"{adaptive['disagreed']} changed class (95% interval {bounds(adaptive['interval'])}). "
            "Probability metrics differ from those of full TTA."
        )
    return found


def preprocessing_sentence(summary: dict[str, Any]) -> str:
    used = summary["preprocessing"]
    canvas, window = ("x".join(map(str, used[key])) for key in ("canvas_size", "input_size"))
    steps = [f"centre crop {used['pre_crop'][0]}x{used['pre_crop'][1]}"] if used["pre_crop"] else []
    if used["resize"]:
        smoothing = ", antialiased" if used["antialias"] else ""
        steps.append(f"resize {used['resize']} to {canvas} ({used['interpolation']}{smoothing})")
    else:
        steps.append(f"no resize at {canvas}")
    if window != canvas:
        steps.append(f"input {window}")
    if used.get("bit_depth"):
        steps.append(f"bit depth {used['bit_depth']}")
    steps.append(f"normalize {used['normalize']}")
    if used.get("channel_order") == "bgr":
        steps.append("BGR")
    if used["outputs"]:
        steps.append(f"outputs are {used['outputs']}")
    return f"Preprocessing: {'; '.join(steps)}."


def speed_sentence(summary: dict[str, Any]) -> str:
    timing = summary["timing"]
    kinds = collections.Counter(name.partition(":")[0] for name in summary["devices"])
    devices = " and ".join(
        f"{count} {kind}s" if count > 1 else f"the {kind}" for kind, count in kinds.items()
    )
    sentence = f"{summary['precision']} (drift {summary['drift']:.4f})"
    if summary.get("runtime"):
        sentence += f" with {summary['runtime']}"
    if summary.get("rechecked"):
        sentence += f", {summary['rechecked']:,} near ties again in float32"
    if timing.get("model_passes", math.inf) < round(summary["examples"] * summary["mean_views"]):
        sentence += f", {timing['model_passes']:,} model passes that the cache lacked"
    elif timing["images_per_second"]:
        sentence += (
            f", {timing['images_per_second']:,.1f} images/s; "
            f"the {timing['bottleneck']} was the bottleneck"
        )
    return f"Ran on {devices} in {sentence}. {timing['total_seconds']:.1f} s in all."
