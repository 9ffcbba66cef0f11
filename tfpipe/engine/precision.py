"""What a few real images show of a fast path's error, and whether that error is safe."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from tfpipe.engine.pipeline import Pipeline
from tfpipe.engine.plan import Plan
from tfpipe.engine.recall import Recall
from tfpipe.engine.scorer import Probed, Scorer
from tfpipe.store.scores import concatenate, take

MAX_DRIFT = 0.03  # Of a mixed precision.
MAX_CHANGE = 0.005  # Of the main metric, or of nll, under --precision=auto.

_RIVALS = 4  # Classes whose distance from the first is measured.
_LEAST_LOG = -46.0  # Smaller probabilities may have been clipped.
# Margins, in typical errors. On four trained models they let under 1 answer in 10,000 change. The
# mean of three views or more has fewer large errors.
_MARGIN, _MARGIN_OF_MANY = 3.5, 3.0
_MOST_RECHECKED = 0.5  # Beyond this share, float32 alone is faster.


def inexactness(
    found: Sequence[np.ndarray], expected: Sequence[np.ndarray], kind: str | None
) -> float:
    """Of one model's leading views, in units of what float32's rounding may explain."""
    ours, theirs = (
        np.concatenate([group[:, 0].ravel() for group in raw]).astype(np.float64)
        for raw in (found, expected)
    )
    if kind == "probabilities":  # A sure model's errors show only in its small ones.
        ours, theirs = (np.log(np.maximum(one, np.exp(_LEAST_LOG))) for one in (ours, theirs))
    allowed = 3e-4 * theirs.std() + 1e-5 * _size(theirs) + 1e-7
    return float(np.nan_to_num(_size(ours - theirs) / allowed, nan=np.inf))


def drift(pipeline: Pipeline, found: Probed, expected: Probed) -> float:
    if not found.sound.all():
        return np.inf
    return max(map(pipeline.task.scoring.drift, found.merged, expected.merged))


def least_probe_count(plan: Plan) -> int:
    passes = -(-12 // len(plan.pipeline.policy.views))
    return int(np.clip(max(2**18 // plan.pipeline.view_pixels, passes), 4, 32))


def probe_count(plan: Plan) -> int:
    """Images to measure the error on. They cost about 3% of a run, and narrow its margins."""
    least = least_probe_count(plan)
    return int(np.clip(len(plan.indices) // 100, least, 128 if least == 32 else 32))


def safe_margins(plan: Plan, found: Probed, expected: Probed) -> np.ndarray | None:
    """As `RecheckingScorer` takes them. None where float32 should do all the work."""
    pipeline, scoring = plan.pipeline, plan.pipeline.task.scoring
    errors, views = [], []
    for number in range(len(found.merged)):
        if number < len(pipeline.models):
            views.append(_error(*(_view_logs(pipeline, one, number) for one in (found, expected))))
        merged = _error(*(np.log(one.merged[number] + 1e-37) for one in (found, expected)))
        alone = views[number] if number < len(views) else max(views)
        errors.append([merged, alone])
    images = len(found.sound)
    # An error that was measured on few images may be larger than it seems.
    doubt = np.sqrt(2 * images / stats.chi2.ppf(0.1, 2 * images))
    are_many = max(pipeline.policy.weights) < 0.4 and scoring.options.merge in ("mean", "gmean")
    margins = doubt * np.array(errors) * [_MARGIN_OF_MANY if are_many else _MARGIN, _MARGIN]
    if not np.isfinite(margins).all():
        return None
    moved = max(
        _nll_change(error, merged, len(plan.indices) or images)
        for (error, _), merged in zip(errors, expected.merged, strict=True)
    )
    near = [
        np.mean(scoring.lead(one, None).numpy() < margin)
        for one, margin in zip(expected.merged, margins[:, 0], strict=False)
    ]
    is_slower = images >= 16 and min(near) > _MOST_RECHECKED
    return None if is_slower or (pipeline.is_labelled and moved > MAX_CHANGE) else margins


def _nll_change(error: float, probabilities: np.ndarray, images: int) -> float:
    """Two deviations of its share: a bias that stays, and a noise that the images average out.

    The constants are measured. The surer a model is, the fewer images make up its nll.
    """
    nll = stats.entropy(probabilities, axis=-1).mean() + 1 / len(probabilities)
    return float(2 * error * np.sqrt(0.02**2 + 0.125 / nll / images))


def _view_logs(pipeline: Pipeline, probed: Probed, number: int) -> np.ndarray:
    model, raw = pipeline.models[number], np.concatenate(probed.raw[number], 1)
    outputs = raw.reshape(-1, *model.runtime.output_shape)
    return pipeline.task.scoring.activate(outputs, model.outputs or "logits").numpy()


def _error(found: np.ndarray, expected: np.ndarray) -> float:
    """The typical error in the logarithm of one likely class's probability over another's."""
    order = np.argsort(-expected, -1)[..., : _RIVALS + 1]
    ours, theirs = (np.take_along_axis(one, order, -1) for one in (found, expected))
    errors = (ours - theirs)[..., 1:] - (ours - theirs)[..., :1]
    known = np.minimum(ours, theirs)[..., 1:] > _LEAST_LOG
    return _size(errors[known]) if known.sum() >= 4 else np.inf


def _size(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def keeps_the_metric(recall: Recall, fast: Scorer, exact: Scorer) -> bool:
    """Whether a sample shows, with room to spare, that the fast path leaves the main metric."""
    plan = recall.plan
    sample = plan.sample(int(np.clip(len(plan.indices) // 16, 32, 128)))
    batches = list(recall.batches(sample, fast.batch_size))
    if not batches:
        return False
    both = (concatenate(list(one.score(plan.source, iter(batches)))) for one in (fast, exact))
    ours, theirs = (take(one, np.argsort(one.indices)) for one in both)
    metrics = plan.pipeline.task.metrics
    for number in range(len(ours.models)):
        for pair in ((ours.tta, theirs.tta), (ours.baseline, theirs.baseline)):
            found, expected = (rows(number) for rows in pair)
            if found is None or expected is None:
                continue
            change = metrics.compare(found, expected)
            low, high = change["interval"] or (-np.inf, np.inf)
            allowed = MAX_CHANGE * abs(metrics(expected)[metrics.compared] or 0)
            if not abs(change["gain"]) + 0.75 * (high - low) <= allowed:
                return False
    return True
