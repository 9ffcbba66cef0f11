"""Labels the images of `--data` with a model's confident answers."""

import dataclasses
from typing import Any

import numpy as np

from tfpipe.config.training import LabellingOptions
from tfpipe.store.scores import Scores
from tfpipe.tasks.task import Rows
from tfpipe.training import selection
from tfpipe.training.job import ScoreSplit, TrainingJob


@dataclasses.dataclass
class Labels:
    kept: Rows
    facts: dict[str, Any]
    curves: dict[str, Any] | None


def score_held_out(job: TrainingJob, score: ScoreSplit) -> dict[str, Scores]:
    return {f: score(job.splits[f]) for f in job.options.held_out.splits if f in job.splits}


def label(
    job: TrainingJob, options: LabellingOptions, score: ScoreSplit, held_out: dict[str, Scores]
) -> Labels:
    """`held_out` has the same model's answers on those splits."""
    scores = score(job.splits["data"])
    rows, validation = scores.tta(0), held_out.get("validation_data")
    cutoff = selection.DEFAULT_CUTOFF if options.min_confidence is None else options.min_confidence
    rule = selection.Rule(cutoff, options.max_disagreement, options.max_per_class)
    if validation and (wanted := options.target_precision) is not None:
        chosen = selection.cutoff_for(wanted, validation.tta(0), rule.max_disagreement)
        rule = dataclasses.replace(rule, cutoff=chosen)
    places = np.sort(rule.kept(rows))
    quality = {flag: selection.quality(own, rule.uncapped()) for flag, own in held_out.items()}
    if options.audit:
        quality["data"] = selection.quality(scores, rule)
    counts = np.bincount(rows["prediction"][places], minlength=job.pipeline.task.outputs)
    facts = {
        **dataclasses.asdict(rule),
        "labelled_by": "model",
        "kept": len(places),
        "coverage": len(places) / len(rows["index"]),
        "per_class": counts.tolist(),
        "quality": quality,
    }
    # The true labels of an audit go no further than here.
    kept = {key: rows[key][places] for key in ("index", "prediction", "confidence", "disagreement")}
    curves = selection.curves(validation, rule.max_disagreement) if validation else None
    return Labels(kept, facts, curves)
