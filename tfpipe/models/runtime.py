"""The Runtime seam: what the engine needs of a model, whatever runs it."""

import abc
import contextlib
import importlib
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from tfpipe.errors import InputError, brief
from tfpipe.models.layout import from_own_layout, in_own_layout
from tfpipe.models.model import Model
from tfpipe.models.preprocessing import Normalization
from tfpipe.views.geometry import Size

# From normalised float32 images, channels last, to the model's one float32 output. They are
# tensors if the runtime joins the graph. Else they are arrays, and several threads call at once.
Forward = Callable[[Any], Any]
# Takes a weight's value, and returns what stands for it in the graph.
Holder = Callable[[Any], Any]
_NODE = re.compile(r" for '\{\{node .*?\)'")


class Runtime(abc.ABC):
    """One model, ready at each input size that a run needs. Its kinds are in `runtimes/`."""

    name: ClassVar[str]
    joins_graph: ClassVar[bool] = False
    is_converted: ClassVar[bool] = False  # From another runtime. It keeps what it compiles.
    precisions: tuple[str, ...] = ()  # The 16-bit ones that it can run in.
    is_on_gpu: bool = False  # Of its own choice, whichever device TensorFlow has.
    weight_bytes: int = 0  # That it adds to the graph.
    output_shape: list[int]  # For one image.
    normalization: Normalization | None = None
    has_finite_inputs = False

    def __init__(self, model: Model, sizes: list[Size], output_name: str | None) -> None:
        self.model, self.sizes, self.output_name = model, sizes, output_name

    @abc.abstractmethod
    def forward(
        self, precision: str | None, hold: Holder | None = None, streams: int = 1
    ) -> Forward:
        """`precision` None is the model as written. `streams` calls will share the cores.

        Without `hold`, the weights in a graph are constants.
        """

    def expect_pixels(self, normalization: Normalization, *, alone: bool) -> None:
        """Its inputs will be made of 8-bit pixels; `alone`, if by no function of the user's."""
        self.normalization, self.has_finite_inputs = normalization, alone

    def peak_values(self) -> int:
        """In the largest tensor that it makes of one image. This guess is ResNet-50's."""
        return 16 * max(height * width for height, width in self.sizes)

    def is_opaque(self) -> bool:
        """Whether the model runs code that no digest can see."""
        return self.model.is_opaque

    def digest(self) -> str:
        """Changes with any weight; and with any operation, unless the model is opaque."""
        return self.model.digest

    def evident_outputs(self) -> str | None:
        """Logits or probabilities, if the model itself shows which."""
        return self.model.outputs

    def own_scaling(self) -> str | None:
        """What it is seen to do to pixels of 0 to 255 itself: `divides` or `centres`."""
        return self.model.scaling


class HostRuntime(Runtime):
    """Runs outside TensorFlow, on arrays."""

    def __init__(self, model: Model, sizes: list[Size], output_name: str | None) -> None:
        super().__init__(model, sizes, output_name)
        forward, channels = self.forward(None), model.image_shape[2]
        # A batch of one could lose its axis to a squeeze.
        tried = [forward(np.zeros((2, *size, channels), np.float32)) for size in sizes]
        self.output_shape = list(tried[0].shape[1:])

    @abc.abstractmethod
    def call(self, precision: str | None, streams: int) -> Forward:
        """From images to the chosen output, both in the model's own layout."""

    def images_a_call(self) -> int | None:
        return self.model.shape[0]

    def forward(
        self, precision: str | None, hold: Holder | None = None, streams: int = 1
    ) -> Forward:
        call, model, size = self.call(precision, streams), self.model, self.images_a_call()

        def one_call(images: np.ndarray) -> np.ndarray:
            output = call(images)
            if output.shape[:1] == images.shape[:1]:
                return output
            if len(images) > 1:
                raise ShapeError(f"{model.name} gives {output.shape} for {len(images)} images.")
            return output[None]

        # All else is done once a batch, as a small model's call takes only microseconds.
        calls = in_calls_of(size, one_call) if size else one_call

        def run(images: np.ndarray) -> np.ndarray:
            with blaming(model.name, images.shape[1:3]):
                output = calls(np.ascontiguousarray(in_own_layout(model, images, np)))
            output = from_own_layout(model, output, np).astype(np.float32)
            return output[:, None] if output.ndim == 1 else output

        return run


def in_calls_of(size: int, forward: Forward) -> Forward:
    """The last call is filled up with copies, so that a runtime sees one shape."""

    def run(images: np.ndarray) -> np.ndarray:
        parts = [images[at : at + size] for at in range(0, len(images), size)]
        if len(parts[-1]) < size:
            parts[-1] = np.resize(parts[-1], (size, *images.shape[1:]))
        outputs = list(map(forward, parts))  # A single one may be too large to copy.
        return (np.concatenate(outputs) if outputs[1:] else outputs[0])[: len(images)]

    return run


class ShapeError(InputError):
    """The model fails on the images that it was given, most often for their shape."""


@contextlib.contextmanager
def blaming(name: str, size: tuple[int, ...]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # Keras puts the cause in bold, among a layer's arguments. TensorFlow adds a node's source.
        text = str(getattr(error, "message", error)).rpartition("\x1b[1m")[2].partition("\x1b")[0]
        cause = brief(ValueError(_NODE.sub("", text)) if text else error)
        raise ShapeError(f"{name} fails on images of {size[0]}x{size[1]}: {cause}") from error


@contextlib.contextmanager
def while_loading(name: str) -> Iterator[None]:
    """A library may raise anything for a file that is damaged."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot load {name}: {brief(error)}") from error


def from_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the `{extra}` extra. In tfpipe's folder, run: "
            f"{sys.executable} -m pip install '.[{extra}]' ({brief(error)})"
        ) from error
