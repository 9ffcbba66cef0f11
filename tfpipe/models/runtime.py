"""What the engine needs of a model, whatever runs it."""

from collections.abc import Callable
from typing import Any, Protocol

import tensorflow as tf

# From normalised float32 images, channels last, to the model's one float32 output.
Forward = Callable[[tf.Tensor], tf.Tensor]
# Takes a weight's value, and returns what stands for it in the graph.
Holder = Callable[[Any], Any]


class Runtime(Protocol):
    """One model, ready at each input size that a run needs. Its kinds are in `runtimes/`."""

    @property
    def output_shape(self) -> list[int]:
        """For one image."""

    @property
    def weight_bytes(self) -> int: ...

    def peak_values(self) -> int:
        """In the largest tensor that it makes of one image."""

    def is_opaque(self) -> bool:
        """Whether the model runs code that no digest can see."""

    def digest(self) -> str:
        """Changes with any weight; and with any operation, unless the model is opaque."""

    def evident_outputs(self) -> str | None:
        """Logits or probabilities, if the model itself shows which."""

    def forward(self, precision: str | None, hold: Holder | None) -> Forward:
        """`precision` None is the model as written. Without `hold`, weights are constants."""
