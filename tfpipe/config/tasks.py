"""The table of tasks, with each one's own options. Its code is in `tfpipe/tasks/NAME.py`.

The options are here, and not beside that code, so that a wrong flag is answered before
TensorFlow loads.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from tfpipe.config import mask_values, points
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
    HAS_ONE_CLASS_AN_IMAGE: ClassVar[bool] = False
    # The names of its metrics; of those, the errors; and those that are not shares of 1.
    METRICS: ClassVar[tuple[str, ...]] = ()
    LOWER_IS_BETTER: ClassVar[tuple[str, ...]] = ()
    UNBOUNDED: ClassVar[tuple[str, ...]] = ()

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
        False, "bool", "Write each class's probability: in predictions.csv, and submission.csv."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.threshold, tuple) and len(self.threshold) == 1:
            object.__setattr__(self, "threshold", self.threshold[0])


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassificationOptions(_NumberedLabelOptions):
    REFUSES = ("mask_dir",)
    CAN_BE_ANALYSED = True
    HAS_ONE_CLASS_AN_IMAGE = True
    METRICS = (
        *("top1", "top5", "balanced_accuracy", "macro_f1", "kappa", "mcc"),
        *("nll", "brier", "ece", "auc", "quadratic_kappa", "coverage", "mean_size"),
        *("sensitivity", "specificity", "precision", "average_precision"),
    )
    LOWER_IS_BETTER = ("nll", "brier", "ece", "mean_size")
    UNBOUNDED = ("nll", "mean_size")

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
    CAN_BE_ANALYSED = True
    METRICS = ("mean_average_precision", "micro_f1", "macro_f1", "exact_match", "auc")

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
    METRICS = ("mae", "rmse", "r2", "within_tolerance")
    LOWER_IS_BETTER = ("mae", "rmse")
    UNBOUNDED = ("mae", "rmse", "r2")

    tolerance: float = option(5.0, "float", "Regression: the error that still counts.", least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SegmentationOptions(ProbabilityOptions):
    REFUSES = ("adaptive", "save_outputs", "pool_units")
    METRICS = ("mean_iou", "mean_dice", "pixel_accuracy")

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class KeypointsOptions(TaskOptions):
    MERGES = ("mean", "median")
    REFUSES = ("adaptive", "outputs", "save_outputs", "mask_dir", "pool_units")
    METRICS = ("mean_error", "pck", "normalised_error")
    LOWER_IS_BETTER = UNBOUNDED = ("mean_error", "normalised_error")

    flip_pairs: Any = option(
        None,
        "text",
        "Keypoints: those that trade places in a mirror, by name or from 0, as 0:1,2:3; or none.",
    )
    point_format: tuple[str, ...] = option(
        (),
        "texts",
        "Keypoints: what the model's numbers mean, such as fractions,xy,corner. Default: what the "
        "labels show.",
    )
    label_points: tuple[str, ...] = option(
        (),
        "texts",
        "Keypoints: what the labels mean: pixels, fractions or signed; xy or yx; corner or centre.",
    )
    pck_threshold: float = option(
        0.05, "float", "Keypoints: the error that still counts, in units of --pck_scale.", least=0
    )
    pck_scale: Any = option(
        "image",
        "text",
        "Keypoints: the length that errors are divided by: image (its longer side), box (around "
        "its points), pixels (none), or a pair of points such as 0:1.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        points.answers("point_format", self.point_format, points.OF_MODELS)
        points.answers("label_points", self.label_points, points.OF_LABELS)
        object.__setattr__(self, "pck_scale", points.checked_scale(self.pck_scale))
        if self.flip_pairs is not None:
            object.__setattr__(self, "flip_pairs", points.checked_pairs(self.flip_pairs))


TASKS: dict[str, type[TaskOptions]] = {
    "classification": ClassificationOptions,
    "multilabel": MultilabelOptions,
    "regression": RegressionOptions,
    "segmentation": SegmentationOptions,
    "keypoints": KeypointsOptions,
}
