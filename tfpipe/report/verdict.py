"""What a run's results mean, in sentences for the terminal and the report."""

import collections
import math
import re
from typing import Any

from tfpipe.data.class_words import words_for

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
    elif not round(comparison["gain"], 4):  # As `number` shows it.
        verdict = "TTA makes next to no difference"
    else:
        verdict = "TTA helps" if comparison["gain"] > 0 else "TTA hurts"
    return (
        f"{verdict}: the gain in {comparison['metric']} is {_gain(comparison)} "
        f"for {summary['mean_views']:.3g} model passes an image.{_changed(comparison)}"
    )


def evidence(comparison: dict[str, Any]) -> str:
    """For a page, whose headline has the gain itself."""
    return (
        f"TTA's gain in {comparison['metric']} has a 95% interval of "
        f"{bounds(comparison['interval'], '+')} (p = {comparison['p_value']:.2g})."
        f"{_changed(comparison)}"
    )


def _changed(comparison: dict[str, Any]) -> str:
    if "fixed" not in comparison:
        return ""
    fixed, broken = comparison["fixed"], comparison["broken"]
    return f" It fixed {fixed:,} answer{'s' * (fixed != 1)} and broke {broken:,}."


def _gain(comparison: dict[str, Any]) -> str:
    interval, p_value = bounds(comparison["interval"], "+"), comparison["p_value"]
    return f"{number(comparison['gain'], '+')} (95% interval {interval}, p = {p_value:.2g})"


def findings(summary: dict[str, Any]) -> list[str]:
    """What follows the gain."""
    found = []
    if len(summary["views"]) > 1 and (auc := (summary.get("comparison") or {}).get("auc")):
        found.append(f"The gain from TTA in auc is {_gain(auc)}.")
    if "positive_class" in summary:
        positive = words_for(summary.get("class_names"))(summary["positive_class"])
        found.append(
            f"The positive class is {positive}, the second. It is the answer "
            f"above a probability of {summary['threshold']:.4g}."
        )
    return found


def cautions(summary: dict[str, Any]) -> list[str]:
    """What a reader must know before quoting the score."""
    found = []
    if better := summary.get("better_order"):
        found.append(
            "The classes seem to be in another order than the model's: that one gets "
            f"{number(better['score'])} right, and this one {number(better['now'])}. "
            + _with_glossary(better["advice"], summary.get("class_names"))
        )
    elif "chance" in summary:
        found += filter(None, [_at_chance(summary), _no_better_than_commonest(summary)])
    found += unreadable_images(summary["unreadable"]) + unreadable_models(summary)
    if (adaptive := summary.get("adaptive")) and adaptive.get("strictness", True):
        found.append(
            f"Adaptive: of {adaptive['audited']:,} images audited with all views, "
            f"{adaptive['disagreed']} changed class (95% interval {bounds(adaptive['interval'])}). "
            "Probability metrics differ from those of full TTA."
        )
    return found


def unreadable_images(count: int) -> list[str]:
    return [f"{count:,} unreadable image(s) are not scored; see unreadable.csv."] * bool(count)


def unreadable_models(summary: dict[str, Any]) -> list[str]:
    failed = summary.get("unreadable_models", ())
    return [f"{one['model']} is not scored. {one['reason']}" for one in failed]


def _with_glossary(advice: str, class_names: list[str] | None) -> str:
    """The advice keeps its synsets, since a reader copies them into a file."""
    words = words_for(class_names)
    meanings = {name: words(name) for name in re.findall(r"\w+", advice)}
    glossary = ", ".join(f"{name} is {word}" for name, word in meanings.items() if word != name)
    return f"{advice} In words, {glossary}." if glossary else advice


def _at_chance(summary: dict[str, Any]) -> str | None:
    chance, (low, high) = summary["chance"], summary["interval"]["bounds"] or (0, 1)
    # With one class in the labels, any score equals chance, so only a poor one is suspect.
    has_one_class = summary.get("commonest", {}).get("top1") == 1
    if not low <= chance < (0.5 if has_one_class else 1):
        return None
    # Where two classes are ranked well, the threshold is at fault, and not the input.
    if "positive_class" in summary:
        auc = summary["intervals"]["auc"]  # A perfect ranking has none.
        if summary["metrics"]["auc"] == 1 or (auc and auc[0] > 0.5):
            return None
    where = (
        f"below chance ({number(chance)})"
        if high < chance
        else f"at chance ({number(chance)}), or too few images tell"
    )
    return f"This score is {where}. Check --normalize and the order of the classes."


def _no_better_than_commonest(summary: dict[str, Any]) -> str | None:
    rival = summary.get("commonest")
    if not rival or rival["top1"] == 1:
        return None
    is_clear = rival["p_value"] < SIGNIFICANT
    is_said = math.isclose(rival["top1"], summary["chance"]) and _at_chance(summary)
    if is_said or (is_clear and rival["gain"] > 0):
        return None
    verdict = "does worse" if is_clear else "is not clearly better"
    others = "balanced_accuracy and auc" if "auc" in summary["metrics"] else "balanced_accuracy"
    name = words_for(summary.get("class_names"))(rival["class"])
    return (
        f"Always answering {name}, the commonest class, would score top1 "
        f"{number(rival['top1'])}. The model {verdict}: its gain is {_gain(rival)}. See {others}."
    )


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


def versions(summary: dict[str, Any]) -> str:
    return ", ".join(f"{name} {version}" for name, version in summary["versions"].items())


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
