"""Which images choose, which calibrate the prediction sets, and which only score."""

import numpy as np

from tfpipe.analysis.pool import Pool
from tfpipe.config.commands import SearchOptions
from tfpipe.data.opening import sample
from tfpipe.errors import InputError

SEARCH, CALIBRATION, HELD_OUT = "search", "calibration", "held_out"
_LEAST_UNITS = 3  # In a part. The search has as many folds.


def split(pool: Pool, options: SearchOptions, seed: int) -> np.ndarray:
    """Each image's part. The held-out images are the same with and without `coverage`."""
    count, units = len(pool.labels), pool.units
    parts = np.full(count, SEARCH, object)
    size = round(options.held_out * count)
    strata = _rarest_labels(pool.labels) if pool.has_labels_apart else pool.task.strata(pool.labels)
    parts[sample(count, size, strata, seed, units)] = HELD_OUT
    own = np.arange(count) if units is None else units
    if options.coverage:
        # Blind to classes and to units' sizes, as new images are.
        rest = np.random.default_rng([seed, 1]).permutation(np.unique(own[parts == SEARCH]))
        parts[np.isin(own, rest[: len(rest) // 2])] = CALIBRATION
    for part in (SEARCH, HELD_OUT, *[CALIBRATION] * bool(options.coverage)):
        if (found := len(np.unique(own[parts == part]))) < _LEAST_UNITS:
            kind = "image" if units is None else "unit"
            raise InputError(
                f"The {part.replace('_', '-')} part would have {found} {kind}(s) of "
                f"{len(np.unique(own)):,}, and needs {_LEAST_UNITS}. "
                f"Add {kind}s, or change --held_out."
            )
    return parts


def _rarest_labels(labels: np.ndarray) -> np.ndarray:
    """Each image's, from 1, as that is the one that a part could most easily lack. 0 for none."""
    is_set = labels > 0
    rarest_first = np.argsort(is_set.sum(0), kind="stable")
    return np.asarray((is_set[:, rarest_first].argmax(1) + 1) * is_set.any(1))
