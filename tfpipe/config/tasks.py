"""The table of tasks, with each one's own options. Its code is in `tfpipe/tasks/NAME.py`.

The options are here, and not beside that code, so that a wrong flag is answered before
TensorFlow loads.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from tfpipe.config import mask_values
from tfpipe.config.layers import by_content
from tfpipe.config.options import Option, Options, option
from tfpipe.errors import InputError

MERGES = ("mean", "gmean", "logits", "max", "median", "vote", "sharpen")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    """What every task takes. As a command's layer, it stands for the task that `--task` names."""

    MERGES: ClassVar[tuple[str, ...]] = MERGES
    # Other layers' options that the task cannot honour.
    REFUSES: ClassVar[tuple[str, ...]] = ("adaptive", "mask_dir")
    CAN_BE_ANALYSED: ClassVar[bool] = False

    class_names: Any = by_content(
        None, "path", "The class names in the order of the model's outputs: one a line, or as JSON."
    )
    merge: str = option("mean", "text", "How the views' outputs combine.", choices=MERGES)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.merge not in self.MERGES:
            raise InputError(
                f"--merge={self.merge} needs probabilities. Use one of: {', '.join(self.MERGES)}."
            )

    @property
    def name(self) -> str:
        return next(name for name, options in TASKS.items() if options is type(self))

    @classmethod
    def declared(cls) -> dict[str, Option]:
        choice = Option("classification", "text", "What the model does.", choices=tuple(TASKS))
        fields = (field for options in TASKS.values() for field in dataclasses.fields(options))
        return {"task": choice} | {field.name: field.metadata["option"] for field in fields}

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "TaskOptions":
        given = {
            name: one.convert(name, keywords.get(name)) for name, one in cls.declared().items()
        }
        task = given.pop("task")
        own = {field.name: given.pop(field.name) for field in dataclasses.fields(TASKS[task])}
        for name, value in given.items():
            if not cls.declared()[name].is_default(value):
                raise InputError(f"--{name} does not apply to --task={task}.")
        return TASKS[task](**own)

    def values(self) -> dict[str, Any]:
        return {"task": self.name, **super().values()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbabilityOptions(TaskOptions):
    temperature: float = option(
        1.0, "float", "Calibrates the merged probabilities; above 1 softens.", least=0.01, most=100
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _NumberedLabelOptions(ProbabilityOptions):
    label_offset: int = option(0, "int", "Added to numeric labels: -1 if they count from 1.")
    threshold: float | tuple[float, ...] | None = option(
        None,
        "floats",
        "The probability above which the second of two classes is the answer, or a label is set. "
        "Multi-label also takes one for each label. Default: 0.5.",
        least=0,
        most=1,
    )
    probabilities: bool = option(
        False, "bool", "Give predictions.csv a column p_NAME with each class's probability."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.threshold, tuple) and len(self.threshold) == 1:
            object.__setattr__(self, "threshold", self.threshold[0])


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassificationOptions(_NumberedLabelOptions):
    REFUSES = ("mask_dir",)
    CAN_BE_ANALYSED = True

    restrict_classes: bool = option(False, "bool", "Mask the outputs that the data lacks.")
    ordered_classes: bool = option(False, "bool", "Add quadratic kappa, for graded classes.")
    top_k: int = option(5, "int", "predict: how many classes to list.", least=1, most=1000)
    set_threshold: float | None = option(
        None,
        "float",
        "The prediction set has each class whose probability is at least this; "
        "analyze --coverage gives it.",
        least=0,
        most=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.threshold, tuple):
            raise InputError("--threshold is one number, except under --task=multilabel.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultilabelOptions(_NumberedLabelOptions):
    label_format: str = option(
        "auto",
        "text",
        "Multi-label: whether a cell is a list of classes, or a vector with a 0 or 1 for each.",
        choices=("auto", "list", "vector"),
    )
    no_label: str | None = option(
        None, "text", "Multi-label: the word for an image without labels, such as No Finding."
    )
    uncertain_label: int | None = option(
        None, "int", "Multi-label: the number for a label not to score. Default: -1, if beside 0."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegressionOptions(TaskOptions):
    MERGES = ("mean", "max", "median")
    REFUSES = ("adaptive", "outputs", "mask_dir")
    CAN_BE_ANALYSED = True

    tolerance: float = option(5.0, "float", "Regression: the error that still counts.", least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SegmentationOptions(ProbabilityOptions):
    REFUSES = ("adaptive", "save_outputs")

    void_label: int | None = option(
        None, "int", "Segmentation: the mask value not to score. Default: 255, unless two classes."
    )
    mask_values: Any = option(
        None,
        "text",
        "Segmentation: each class's value in the masks, in order, as 0,128,255 or 1..150 or "
        "000000,ff0000; or a file of names and colours.",
    )
    rle_order: str | None = option(
        None,
        "text",
        "Segmentation: which way run lengths go. Default: columns.",
        choices=("columns", "rows"),
    )
    save_masks: bool = option(False, "bool", "Segmentation: write the predicted masks.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mask_values is not None:
            object.__setattr__(self, "mask_values", mask_values.checked(self.mask_values))


TASKS: dict[str, type[TaskOptions]] = {
    "classification": ClassificationOptions,
    "multilabel": MultilabelOptions,
    "regression": RegressionOptions,
    "segmentation": SegmentationOptions,
}
