"""Sums over the images, or over bootstrap resamples of them. A metric is written once for both."""

import functools

import numpy as np

_RESAMPLES = 1000
_MOST_BLOCKS = 512


class Samples:
    """Just one: every image, once. Each result has a first axis with a place for each sample."""

    def __init__(self, images: int) -> None:
        self.sizes = np.array([images], np.float64)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return values.sum(0, dtype=np.float64)[None]

    def count(self, bins: np.ndarray, size: int, weights: np.ndarray | None = None) -> np.ndarray:
        """As `np.bincount`."""
        return np.bincount(bins, weights, size).astype(np.float64)[None]

    def mean(self, values: np.ndarray) -> np.ndarray:
        return (self.sum(values).T / self.sizes).T


class Resamples(Samples):
    """Every image once, and then the resamples, which depend only on the number and the units.

    Images, or whole units, are dealt at random into blocks, and it is blocks that are drawn. They
    are as independent, and all the resamples then cost one pass and a small matrix product.
    """

    def __init__(self, images: int, units: np.ndarray | None = None) -> None:
        codes = np.arange(images) if units is None else np.unique(units, return_inverse=True)[1]
        count = min(drawn := int(codes.max()) + 1, _MOST_BLOCKS)
        self._blocks = (np.random.default_rng(0).permutation(drawn) % count)[codes]
        self._order = np.argsort(self._blocks, kind="stable")
        self._starts = np.searchsorted(self._blocks[self._order], np.arange(count))
        self._draws = _draws(count)
        self.sizes = self._draws @ np.bincount(self._blocks)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return self._draws @ np.add.reduceat(values[self._order], self._starts, dtype=np.float64)

    def count(self, bins: np.ndarray, size: int, weights: np.ndarray | None = None) -> np.ndarray:
        cells = np.bincount(self._blocks * size + bins, weights, len(self._starts) * size)
        return self._draws @ cells.reshape(-1, size).astype(np.float64)


@functools.lru_cache(maxsize=8)
def _draws(blocks: int) -> np.ndarray:
    """How often each sample has each block."""
    drawn = np.random.default_rng(1).multinomial(blocks, np.full(blocks, 1 / blocks), _RESAMPLES)
    return np.vstack([np.ones(blocks), drawn])
