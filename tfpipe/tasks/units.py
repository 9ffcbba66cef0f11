"""How much less images say when only their units, such as patients, are independent.

`units` has a code for each image. The codes need not be consecutive, so any subset of rows will do.
"""

import numpy as np
from scipy import special

Z = 1.959963984540054


class Units:
    def __init__(self, codes: np.ndarray) -> None:
        _, self.codes, self.sizes = np.unique(codes, return_inverse=True, return_counts=True)
        self.weights = self.sizes / len(codes)

    def __len__(self) -> int:
        return len(self.sizes)

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes, values)

    def variance(self, values: np.ndarray) -> float:
        """Of the mean, by the jackknife. The usual sandwich is too small beside a large unit."""
        moves = self.sums(values - values.mean()) / (len(values) - self.sizes)
        return float(moves @ moves) * (len(self) - 1) / len(self)

    @property
    def freedom(self) -> float:
        """Satterthwaite's, for `variance` if a unit's images are copies. Less for unequal units."""
        factors = (self.weights / (1 - self.weights)) ** 2
        # Two units' residuals covary by the sum of their offsets.
        offsets = self.weights @ self.weights / 2 - self.weights
        spread = factors**2 @ (1 + 4 * offsets)
        spread += 2 * factors.sum() * (factors @ offsets**2) + 2 * (factors @ offsets) ** 2
        return float(np.clip((factors @ (1 + 2 * offsets)) ** 2 / spread, 1, len(self) - 1))

    @property
    def widening(self) -> float:
        """Of a normal interval, for a variance that is estimated from these units."""
        return float(special.stdtrit(self.freedom, 0.975)) / Z

    def design_effect(self, outcomes: np.ndarray) -> float:
        """How many images count as one. `outcomes` are zero for the usual one, such as a hit.

        As Korn and Graubard's. But only units with other outcomes show how those bunch, so with few
        of them it leans towards that of copies.
        """
        of_copies = float(self.sizes @ self.weights)
        if len(self) < 2 or not np.ptp(outcomes):
            return of_copies
        correction = len(self) / (len(self) - 1)
        found = max(self.variance(outcomes) / correction / (outcomes.var() / len(outcomes)), 1)
        lean = 1 / (1 + np.count_nonzero(self.sums(outcomes != 0)))
        widened = found * self.widening**2 * correction
        # Copies are the worst case, and need no allowance for an estimate's error.
        return float(min(widened ** (1 - lean) * of_copies**lean, max(found, of_copies)))


def shared(units: np.ndarray | None) -> Units | None:
    """None unless some images share a unit."""
    found = None if units is None else Units(units)
    return found if found and len(found) < len(found.codes) else None


def count_among(among: np.ndarray, units: np.ndarray | None) -> int:
    """How many independent images, or units, a mask holds."""
    return int(np.count_nonzero(among)) if units is None else len(np.unique(units[among]))
