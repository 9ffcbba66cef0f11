"""A model of any kind, opened but not yet prepared for a run."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfpipe.errors import InputError

Shape = tuple[int | None, ...]


@dataclasses.dataclass
class Model:
    name: str
    # What its runtime needs. Most are functions of images; a Keras model's also takes `training`.
    call: Any
    shape: Shape  # Of the input, batch first.
    dtype: tf.DType
    runtime: str = "tensorflow"  # The one that runs it as written.
    is_live: bool = False
    place: int = 0  # In the list of models or weights, of which some may be left out.
    keras_model: Any = None
    # Of its files or weights, for a runtime that cannot look into it.
    digest: str = ""
    is_opaque: bool = False  # It runs code that the digest does not cover.
    input_range: tuple[float, float] | None = None  # What a quantised input can hold.
    # What its authors say of it: defaults for the preprocessing options, and its outputs' names.
    preset: dict[str, Any] = dataclasses.field(default_factory=dict)
    class_names: list[str] | None = None
    outputs: str | None = None  # Logits or probabilities.
    scaling: str | None = None  # As `Runtime.own_scaling`.
    # Stores it for later runs, given its own runtime and OpenVINO's, once that has passed.
    keep: Callable[[Any, Any], None] | None = None
    notes: list[str] = dataclasses.field(default_factory=list)

    @property
    def channels_first(self) -> bool:
        if self.runtime == "torch" or len(self.shape) != 4:
            return self.runtime == "torch"
        first, last = self.shape[1], self.shape[3]
        if first in (1, 3) or last in (1, 3):
            return last not in (1, 3)
        return self.runtime != "tensorflow" and first is not None and first < (last or first + 1)

    @property
    def image_shape(self) -> tuple[int | None, int | None, int]:
        """Height, width and channels."""
        sides = (*self.shape[2:], self.shape[1]) if self.channels_first else self.shape[1:]
        return sides[0], sides[1], (sides[2] or 3) if len(sides) == 3 else 1


def image_input(name: str, shapes: Sequence[Any]) -> Shape:
    """The shape of a model's only input."""
    known = list(map(tf.TensorShape, shapes))
    if len(known) != 1 or known[0].rank not in (3, 4):
        raise InputError(
            f"{name} must take one batch of images, but takes {', '.join(map(str, known))}."
        )
    return tuple(known[0].as_list())
