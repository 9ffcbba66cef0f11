"""Where to cut probabilities so that a share of new images stays on the right side.

The cut is split conformal prediction's: of n images, the one of rank ceil((n + 1) * share). A new
image is as likely to take any rank, so it is kept with at least that probability.
"""

import dataclasses
import math

import numpy as np
from scipy import special


@dataclasses.dataclass(frozen=True)
class Cut:
    threshold: float
    independent: int  # How many units, or else images, chose it.
    is_enough: bool  # If not, even keeping all of them promises less than the share.
    at_worst: float  # One choice of images in twenty gives a cut that keeps less than this.


def least_needed(share: float) -> int:
    return math.ceil(share / (1 - share) - 1e-9)


def cut(probabilities: np.ndarray, share: float, units: np.ndarray | None, *, above: bool) -> Cut:
    """Keeps that share `above` the threshold, or else below it.

    Only units are exchangeable, so they are the n. With each unit weighing the same, this is
    hierarchical conformal prediction (Lee, Barber and Willett 2023), which holds for a random image
    of a new unit. Scores count images, and large units may be the hard ones, so the cut with each
    image weighing the same is taken where it keeps more.
    """
    own = np.arange(len(probabilities)) if units is None else units
    _, members, sizes = np.unique(own, return_inverse=True, return_counts=True)
    order, count = np.argsort(-probabilities if above else probabilities), len(sizes)
    needed = min(share * (count + 1), count)
    by_unit = np.cumsum(1 / sizes[members[order]])
    by_image = np.arange(1, len(order) + 1) * count / len(order)
    last = np.searchsorted(np.minimum(by_unit, by_image)[:-1], needed * (1 - 1e-10))
    return Cut(
        _beside(float(probabilities[order[last]]), -1 if above else 1),
        count,
        count >= least_needed(share),
        float(special.betaincinv(needed, count + 1 - needed, 0.05)),
    )


def _beside(probability: float, side: int) -> float:
    """Past the image and those that tie with it, by more than float32 differs between two runs.

    So it does not matter whether a threshold is compared by > or by >=. Eight digits are what the
    flagfile says, and what is scored.
    """
    margin = probability * (2e-5 * (1 - probability) + 5e-7) + 1e-29
    return float(f"{np.clip(probability + side * margin, 0, 1):.8g}")
