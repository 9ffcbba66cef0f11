"""Affinity (Gontijo-Lopes et al. 2020): how far a view shifts the images, as a model sees it.

The definition assumes a model trained without augmentation: one that was trained on a view has
learnt not to mind it.
"""

from typing import Any

import numpy as np

from tfpipe.tasks import statistics


def affinity(
    scores: np.ndarray, clean: np.ndarray, units: np.ndarray | None = None
) -> dict[str, Any]:
    """From each image's score under a view and as it is: boolean hits, or negative errors.

    `difference` is the first paper's definition: the view's accuracy less the clean accuracy.
    `ratio` is the later version's: the one over the other. For errors they are the clean error
    less, and over, the view's, so lower is always worse. The intervals are paired, at 95%.
    Hits also give `fixed` and `broken`.
    """
    has_hits = scores.dtype == bool
    compared = statistics.compare(scores, clean, units)
    top, bottom = (scores, clean) if has_hits else (clean, scores)
    ratio = interval = None
    if bottom.any():
        terms = statistics.ratio_shares(*(x.astype(np.float64)[:, None] for x in (top, bottom)))
        ratio, interval = float(terms.mean()), statistics.mean_interval(terms, units)
    difference = compared.pop("gain")
    return {"difference": difference, **compared, "ratio": ratio, "ratio_interval": interval}
