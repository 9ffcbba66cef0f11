"""The random numbers of a Keras 2 model's layers.

Its dropout keeps their state inside an operation, from where no run could be repeated or resumed.
Its RandomCrop refers to a variable even when it is off, which stops a graph from being frozen.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpipe.models.keras2_models import is_keras2


class Keras2Draws:
    """Stands in for the layers' own generators. It does nothing for a Keras 3 model."""

    def __init__(self, model: Any, *, for_training: bool) -> None:
        """Training keeps the state in `variables`. Otherwise every call draws the same."""
        layers = model._flatten_layers() if is_keras2(model) else []
        self._layers = [layer for layer in layers if "_random_generator" in vars(layer)]
        kind = "stateful" if for_training else "stateless"
        self._generators = [_generator(place + 1, kind) for place in range(len(self._layers))]
        self.variables = [one._generator.state for one in self._generators if for_training]

    def afresh(self, seed: int) -> list[np.ndarray]:
        """Values for `variables`."""
        generator = np.random.default_rng(seed % 2**32)
        return [generator.integers(2**62, size=tuple(one.shape)) for one in self.variables]

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Only while a call is traced, since the model may be the caller's."""
        own = [layer._random_generator for layer in self._layers]
        self._give(self._generators)
        try:
            yield
        finally:
            self._give(own)

    def _give(self, generators: list[Any]) -> None:
        for layer, generator in zip(self._layers, generators, strict=True):
            vars(layer)["_random_generator"] = generator  # Past Keras's tracking of attributes.


def _generator(seed: int, kind: str) -> Any:
    generator = sys.modules["tf_keras.src.backend"].RandomGenerator(seed, rng_type=kind)
    generator._maybe_init()
    return generator
