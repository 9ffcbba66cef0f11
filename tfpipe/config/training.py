"""The options of `pseudo-label` and `study`."""

import dataclasses
import functools
from typing import Any, ClassVar

from tfpipe.config.commands import EvaluateOptions, PredictOptions
from tfpipe.config.layers import by_content
from tfpipe.config.options import Options, option
from tfpipe.config.tasks import TaskOptions
from tfpipe.errors import InputError
from tfpipe.views.augmentations import Augmentation, parse_augmentation, parse_augmentations
from tfpipe.views.steps import Custom

_OF_A_CLASSIFIER = {"class_names", "merge", "label_offset", "temperature"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeldOutOptions(Options):
    validation_data: Any = by_content(None, "path", "Labelled images on which choices are made.")
    test_data: Any = by_content(None, "path", "Labelled images on which the results are reported.")
    transductive: bool = option(
        False, "bool", "Allow held-out images among those trained on. The results then say so."
    )

    @property
    def splits(self) -> dict[str, Any]:
        return {"validation_data": self.validation_data, "test_data": self.test_data}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    steps: int = option(1000, "int", "Optimiser steps in each training.", least=1, most=10**8)
    batch_size: int | None = option(
        None, "int", "Labelled images a step. Default: 64.", least=1, most=65536
    )
    optimizer: str = option("adam", "text", "sgd has momentum 0.9.", choices=("adam", "sgd"))
    learning_rate: float = option(
        0.001, "float", "At the first step; it falls to zero along a cosine.", least=0, most=100
    )
    weight_decay: float = option(0.0, "float", "Decoupled, as in AdamW.", least=0, most=100)
    seeds: int = option(1, "int", "How many seeds to repeat the training over.", least=1, most=100)

    @property
    def images_a_step(self) -> int:
        """Without retraining, `batch_size` is the labelling's, whose default is the device's."""
        return self.batch_size or 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingCommandOptions(EvaluateOptions):
    UNUSED = ("mask_dir",)
    WITHOUT = (
        *(name for name in TaskOptions.declared() if name not in _OF_A_CLASSIFIER),
        *("group_by", "ensemble", "adaptive", "agreement", "audit_share", "save_outputs"),
        *("tpu", "shard", "dask", "profile_dir", "metric", "pool_units"),
    )
    HELP: ClassVar = {
        "seed": "Seeds weights, order, augmentations and views.",
        "limit": "Use a sample of this many of --data.",
    }

    held_out: HeldOutOptions
    training: TrainingOptions

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.augmentations

    @functools.cached_property
    def augmentations(self) -> list[Augmentation]:
        raise NotImplementedError

    @property
    def custom_views(self) -> list[Custom]:
        policies = [self.views.policy, *(one.policy for one in self.augmentations)]
        return [step for policy in policies for step in policy.customs]

    @property
    def all_seeds(self) -> range:
        return range(self.views.seed, self.views.seed + self.training.seeds)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabellingOptions(Options):
    min_confidence: float | None = option(
        None, "float", "Keep labels at least this confident. Default: 0.95.", least=0, most=1
    )
    target_precision: float | None = option(
        None,
        "float",
        "Choose the cut-off on --validation_data, so that this share of kept labels is right.",
        least=0,
        most=1,
    )
    max_disagreement: float | None = option(
        None, "float", "Drop images whose views disagree more than this, 0 to 1.", least=0, most=1
    )
    max_per_class: int | None = option(
        None, "int", "Keep at most this many of a class, the most confident.", least=1
    )
    audit: bool = option(
        False, "bool", "--data has true labels: use them only to measure the pseudo-labels."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target_precision is not None and self.min_confidence is not None:
            raise InputError("--target_precision chooses the cut-off, so drop --min_confidence.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RetrainingOptions(Options):
    train_data: Any = by_content(
        None, "path", "Labelled images. With them, the model is retrained."
    )
    rounds: int = option(1, "int", "Times to label and retrain.", least=1, most=100)
    augment: Any = by_content(
        "identity", "text", "The training augmentation, such as 'flip * cutout(0.3)'."
    )
    pseudo_batch_size: int | None = option(
        None, "int", "Pseudo-labelled images a step. Default: --batch_size.", least=1, most=65536
    )
    pseudo_weight: float = option(
        1.0, "float", "The pseudo-labelled loss's final weight.", least=0, most=100
    )
    ramp: tuple[float, ...] = option(
        (0.0, 0.5),
        "floats",
        "START,END: the shares of all rounds' steps between which that weight rises from zero.",
        least=0,
        most=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.ramp) != 2 or self.ramp[0] > self.ramp[1]:
            raise InputError("--ramp is START,END with START first, such as 0.1,0.6.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PseudoLabelOptions(TrainingCommandOptions):
    DEFAULTS: ClassVar = PredictOptions.DEFAULTS
    HELP: ClassVar = {
        **TrainingCommandOptions.HELP,
        **PredictOptions.HELP,
        "model": "The model that labels. A module:function without --weights is first trained on "
        "--train_data. Retraining needs a Keras model, and never changes its file.",
        "weights": "A .weights.h5 or a checkpoint for --model.",
        "data": "The unlabelled images: a folder, CSV or TFRecords.",
        "precision": "For labelling alone. A model that is retrained runs as it was written.",
    }

    labelling: LabellingOptions
    retraining: RetrainingOptions

    def __post_init__(self) -> None:
        super().__post_init__()
        validation, precision = self.held_out.validation_data, self.run.precision
        if self.labelling.target_precision is not None and validation is None:
            raise InputError("--target_precision needs labelled images as --validation_data.")
        if self.labelling.max_disagreement is not None and len(self.views.policy.views) == 1:
            raise InputError("--max_disagreement needs several --views.")
        if self.retraining.train_data is None:
            only_for_it = {*TrainingOptions.declared(), *RetrainingOptions.declared()}
            for name in self.changed().keys() & only_for_it - {"batch_size"}:
                raise InputError(f"--{name} is for retraining, which needs --train_data.")
        elif validation is None and self.held_out.test_data is None:
            raise InputError("Retraining needs held-out images: give --validation_data.")
        elif precision not in ("auto", "float32"):
            raise InputError(f"--precision={precision} is for labelling without retraining.")

    @functools.cached_property
    def augmentations(self) -> list[Augmentation]:
        return [parse_augmentation(self.retraining.augment, self.views.functions)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AugmentationOptions(Options):
    augmentations: Any = by_content(
        None,
        "text",
        "A comma-separated list, such as 'flip, rotate(uniform(-20, 20)), mixup(0.2), cutmix'. "
        "An entry with several views gives each image one of them at random.",
    )
    switch_off: bool = option(True, "bool", "Also end each augmentation early.")
    switch_steps: tuple[int, ...] = option(
        (), "ints", "The steps to try ending it at. Default: 60% and 85% of --steps.", least=1
    )
    static: bool = option(True, "bool", "Also train with each augmentation drawn once an image.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudyOptions(TrainingCommandOptions):
    WITHOUT = (*TrainingCommandOptions.WITHOUT, "weights", "temperature", "precision", "save_every")
    DEFAULTS: ClassVar = {"views": "identity", "seeds": 3}
    HELP: ClassVar = {
        **TrainingCommandOptions.HELP,
        "model": "module:function that builds the model, or a .keras or .h5 file whose trainable "
        "layers are initialised afresh.",
        "data": "The labelled training images.",
        "views": "The policy for test accuracy.",
    }

    study: AugmentationOptions

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.study.switch_steps and not self.study.switch_off:
            raise InputError("--switch_steps has no use with --noswitch_off.")
        if max(self.study.switch_steps, default=0) >= self.training.steps:
            raise InputError(f"--switch_steps must be below --steps={self.training.steps}.")

    @functools.cached_property
    def augmentations(self) -> list[Augmentation]:
        given = self.study.augmentations
        return [] if given is None else parse_augmentations(given, self.views.functions)

    @property
    def switches(self) -> list[int]:
        total = self.training.steps
        steps = self.study.switch_steps or (total * 60 // 100, total * 85 // 100)
        return sorted(set(steps) - {0}) if self.study.switch_off else []
