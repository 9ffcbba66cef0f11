"""The Task seam. A task reads labels, and has four parts: scoring, metrics, pairing, presentation.

The device scores each image on its own. The host adds those scores up in source order, so neither
batch size, device count nor a resume can change a total.
"""

from __future__ import annotations

import abc
import copy
import dataclasses
import functools
import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from tfpipe.config.tasks import TaskOptions
from tfpipe.data import imagenet
from tfpipe.data.class_names import OwnNames, loose, read_class_names, short_names
from tfpipe.errors import InputError
from tfpipe.views.policy import Policy

if TYPE_CHECKING:
    from tfpipe.data.canvas import Canvas
    from tfpipe.data.source import Source
    from tfpipe.tasks.metrics import Metrics
    from tfpipe.tasks.pairing import Pairing
    from tfpipe.tasks.presentation import Presentation
    from tfpipe.tasks.scoring import Scoring
    from tfpipe.views.geometry import Matrix, Size

Rows = dict[str, np.ndarray]  # Columns, each with one row an image.
_Reader = TypeVar("_Reader")


class Trial(NamedTuple):
    """One model on a few views of a sample. It runs only as far as `outputs` is read."""

    model: str
    shape: list[int]
    outputs: Iterator[Any]  # For each image, [views, ...].
    matrices: list[Matrix]  # From each view's pixels to the first model's canvas.
    window: Size
    canvas: Canvas


class TaskSpec:
    """As much of a task as finished scores need. It does not import TensorFlow."""

    def __init__(self, options: TaskOptions, outputs: int, class_names: list[str] | None) -> None:
        self.options: Any = options
        self.outputs = outputs
        self.class_names = class_names
        metrics, pairing = importlib.import_module(f"tfpipe.tasks.metrics.{options.name}").PARTS
        self.metrics: Metrics = metrics(self)
        self.pairing: Pairing = pairing(self)

    def named(self, classes: np.ndarray) -> np.ndarray:
        return classes if self.class_names is None else _shown(tuple(self.class_names))[classes]

    @property
    def names(self) -> np.ndarray:
        return self.named(np.arange(self.outputs))


class Task(TaskSpec, abc.ABC):
    PARTS: ClassVar[tuple[type[Scoring], type[Presentation]]]
    has_maps: ClassVar[bool] = False  # Whether it answers for each pixel.
    trial_images: ClassVar[int] = 0  # How many `settle` wants. With none, it is not called.

    def __init__(
        self,
        options: TaskOptions,
        output_shape: list[int],
        own_names: list[str] | None = None,
        input_size: Size = (1, 1),
    ) -> None:
        super().__init__(options, 0, None)
        self.input_size = input_size
        self._readers: dict[Any, Any] = {}
        self.outputs = self._count_outputs(output_shape)
        scoring, presentation = self.PARTS
        self.own_names: OwnNames | None = None
        if own_names and len(own_names) == self.outputs and scoring.has_probabilities:
            self.own_names = own_names if isinstance(own_names, OwnNames) else OwnNames(own_names)
        self.class_names = read_class_names(options.class_names, self.outputs) or self.own_names
        self.scoring, self.presentation = scoring(self), presentation(self)

    def as_shown(self, model: str) -> Task:
        """For a report: with words beside the class numbers, if the model's name tells them."""
        if self.class_names or not (names := imagenet.numbered_words(model, self.outputs)):
            return self
        shown = copy.copy(self)
        shown.class_names, shown.presentation = names, self.PARTS[1](shown)
        return shown

    def reader(self, kind: Callable[[Source], _Reader], source: Source) -> _Reader:
        """`kind(source)`, which is kept until another source is asked for."""
        known = self._readers.get(kind)
        if known is None or known[0] is not source:
            known = self._readers[kind] = source, kind(source)
        found: _Reader = known[1]
        return found

    def _count_outputs(self, shape: list[int]) -> int:
        if math.prod(shape) != max(shape):
            raise InputError(
                f"The model gives {tuple(shape)} values an image, which does not suit "
                f"--task={self.options.name}. Is it --task=segmentation?"
            )
        return max(shape)

    def check(self, policy: Policy, canvas: Canvas, *, has_manifest_labels: bool) -> None:
        """Refuses views, preprocessing or data that the task cannot score."""

    def settle(
        self,
        trials: Sequence[Trial],
        sample: Rows,
        source: Source | None,
        note: Callable[[str], None],
    ) -> list[str]:
        """What each model's outputs are, for `activate`. `sample` has `index`, and any `label`."""
        raise NotImplementedError

    def can_keep(self, output_shape: list[int]) -> bool:
        """Whether the cache may hold such an output for each view of each image."""
        return not self.has_maps and (self.scoring.has_decisions or self.outputs <= 4096)

    @abc.abstractmethod
    def read_labels(self, source: Source) -> np.ndarray | None:
        """One row an example, to go to the device. May learn `class_names`."""

    @abc.abstractmethod
    def encode(self, given: np.ndarray) -> np.ndarray:
        """As `read_labels`, for a batch of labels from a `tf.data.Dataset`."""

    def label_files(self, source: Source) -> Iterator[str]:
        """Any files that hold labels, which are inputs of the run too."""
        return iter(())

    def better_order(self, rows: Rows, source: Source) -> dict[str, Any] | None:
        """If another order of the labels would score far better: `score`, `now` and `advice`.

        It raises if the labels' order was only assumed, and the scores speak against it.
        """
        return None

    def strata(self, encoded: np.ndarray) -> np.ndarray | None:
        """Classes that a sample should keep in proportion."""
        return None


@dataclasses.dataclass(eq=False)
class TaskPart:
    task: Any

    @property
    def options(self) -> Any:
        return self.task.options


def make_task(
    options: TaskOptions,
    output_shape: list[int],
    own_names: list[str] | None = None,
    input_size: Size = (1, 1),
) -> Task:
    """`tfpipe/config/tasks.py` has the table of their names."""
    kind = importlib.import_module(f"tfpipe.tasks.{options.name}").TASK
    return kind(options, output_shape, own_names, input_size)


def shared_task(tasks: dict[str, Task]) -> Task:
    """The task that scores all the models, from each one's own, by the model's name."""
    first, task = max(tasks.items(), key=lambda item: item[1].own_names is not None)
    for name, other in tasks.items():
        if other.outputs != task.outputs:
            raise InputError("The models differ in their number of outputs.")
        if not task.own_names:
            continue
        ours, theirs = ([loose(name) for name in one.own_names or ()] for one in (task, other))
        if ours == theirs:
            continue
        if sorted(ours) == sorted(theirs):
            raise InputError(
                f"{first} and {name} have their classes in different orders. "
                "Score each in a run of its own."
            )
        # A model without names is taken to have its classes in text order.
        is_usual = task.own_names == sorted(task.own_names) and not theirs
        are_imagenet = all(imagenet.has_order(n) for n in (task.own_names, other.own_names) if n)
        if not (is_usual or are_imagenet or task.options.class_names is not None):
            raise InputError(
                f"{first} names its classes, and {name} has {'other' if theirs else 'no'} names, "
                "so their orders may differ. Score each in a run of its own, or give the order "
                "that they share as --class_names."
            )
    return task


@functools.lru_cache(maxsize=4)
def _shown(names: tuple[str, ...]) -> np.ndarray:
    return np.array(short_names(list(names)), object)
