"""Keeps the random state of a Keras 2 model's layers in variables, as Keras 3 does itself.

Keras 2's dropout keeps it inside an operation, from where no training could be repeated or resumed.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpipe.models.keras2_models import is_keras2


class Keras2Draws:
    """It is empty for a Keras 3 model."""

    def __init__(self, model: Any) -> None:
        layers = model._flatten_layers() if is_keras2(model) else []
        self._layers = [layer for layer in layers if "_random_generator" in vars(layer)]
        self._generators = [_generator(seed) for seed in range(1, len(self._layers) + 1)]
        self.variables = [one._generator.state for one in self._generators]

    def afresh(self, seed: int) -> list[np.ndarray]:
        """Values for `variables`."""
        generator = np.random.default_rng(seed % 2**32)
        return [generator.integers(2**62, size=tuple(one.shape)) for one in self.variables]

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Only while a step is traced, since the model may be the caller's."""
        own = [layer._random_generator for layer in self._layers]
        self._give(self._generators)
        try:
            yield
        finally:
            self._give(own)

    def _give(self, generators: list[Any]) -> None:
        for layer, generator in zip(self._layers, generators, strict=True):
            vars(layer)["_random_generator"] = generator  # Past Keras's tracking of attributes.


def _generator(seed: int) -> Any:
    generator = sys.modules["tf_keras.src.backend"].RandomGenerator(seed, rng_type="stateful")
    generator._maybe_init()
    return generator
