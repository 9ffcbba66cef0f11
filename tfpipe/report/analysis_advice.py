"""An analysis's recommendation in sentences, with its reasons."""

from typing import Any

from tfpipe.report import analysis_decisions, sections
from tfpipe.report.verdict import SIGNIFICANT, bounds, evidence, number

Summary = dict[str, Any]


def opening(summary: Summary) -> list[str]:
    found = [*_recommendation(summary), *analysis_decisions.sentences(summary)]
    if summary.get("units"):
        found.append(
            f"Splits, folds, intervals and tests keep each of the {summary['units']:,} units whole."
        )
    if summary.get("pooled"):
        found.append(
            "The views were searched on single images. The policies' scores, thresholds and sets "
            "are those of each unit's pooled answer, and hold only with --pool_units."
        )
    return found


def _recommendation(summary: Summary) -> list[str]:
    policy, metric = summary["recommended"], summary["headline"]
    score, comparison = {metric: policy["metrics"][metric]}, policy["comparison"]
    where = f"On {summary['held_out_examples']:,} held-out images"
    calibration = []
    if summary.get("is_calibrated", "nll" in policy["metrics"]):
        calibration = [f"The fitted temperature is {policy['temperature']:g}."]
    if policy["views"] == ["identity"]:
        return [
            f"{where} the single view scores {sections.answer(score, None, 1)[:-1]}: use no TTA, "
            "since the search found no clear gain.",
            *_why_no_tta(summary),
            *calibration,
        ]
    return [
        f"{where} the recommended policy scores "
        f"{sections.answer(score, comparison, len(policy['views']))}",
        " ".join([evidence(comparison), *calibration]),
        f"Its views: {', '.join(policy['views'])}.",
    ]


def _why_no_tta(summary: Summary) -> list[str]:
    """Where the table of policies shows a gain that the recommendation passes over."""
    rivals = {f"searched/{len(one['views'])}.flags": one for one in summary["searched"]}
    rivals |= {"weighted.flags": summary["learned_weights"], "pool.flags": summary["whole_pool"]}
    rivals = {name: one for name, one in rivals.items() if one["views"] != ["identity"]}
    name = max(rivals, key=lambda name: rivals[name]["comparison"]["gain"], default="")
    if not name or (seen := rivals[name]["comparison"])["gain"] <= 0:
        return []
    if not (tested := summary.get("cross_validation")):  # Results of an earlier release.
        return []
    outcome = "no TTA had the least loss"
    if tested["views"]:
        outcome = (
            f"the best number of views, {tested['views']}, changed {tested['metric']} by "
            f"{number(tested['gain'], '+')} (95% interval {bounds(tested['interval'], '+')}, "
            f"p = {tested['p_value']:.2g})"
        )
        if tested["gain"] > 0 and tested["p_value"] < SIGNIFICANT:
            outcome += ", but one view did about as well, and the best one is identity"
    verdict = "That held-out gain may well be luck. More images would tell."
    if seen["p_value"] * len(rivals) < SIGNIFICANT:  # Bonferroni, as it is the best of several.
        verdict = (
            "That held-out gain is unlikely to be luck, so the policy may be worth its cost. If "
            "you take it, its score here is a little too high, as these images then chose it."
        )
    return [
        f"Why no TTA, when {name} gains "
        f"{number(seen['gain'], '+')} on the held-out images (95% interval "
        f"{bounds(seen['interval'], '+')}), the most of {len(rivals)} policies? Those images only "
        "score: if they also chose, their score would flatter. The choice was cross-validated on "
        f"the {summary['search_examples']:,} search images, where {outcome}.",
        verdict,
    ]


def cautions(summary: Summary) -> list[str]:
    found, policy = [], summary["recommended"]
    comparison = policy["comparison"]
    is_confirmed = comparison["gain"] > 0 and comparison["p_value"] < SIGNIFICANT
    if policy["views"] != ["identity"] and not is_confirmed:
        found.append("The held-out images do not confirm a gain. More images would tell.")
    if summary["unreadable"]:
        found.append(f"{summary['unreadable']:,} unreadable image(s) are not scored.")
    return found + analysis_decisions.cautions(summary)
