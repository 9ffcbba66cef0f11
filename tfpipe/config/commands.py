"""The options of each command, made of the layers' own. Those for training are in training.py."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

from tfpipe import files, imports
from tfpipe.config import model_names
from tfpipe.config.data import DataOptions
from tfpipe.config.flagfile import as_data
from tfpipe.config.layers import (
    ClusterOptions,
    ModelOptions,
    OutputOptions,
    RunOptions,
    ViewOptions,
    by_content,
    operational,
)
from tfpipe.config.options import CommandOptions, Options, option
from tfpipe.config.preprocessing import PreprocessingOptions
from tfpipe.config.ranking import RankingOptions
from tfpipe.config.tasks import TASKS, TaskOptions
from tfpipe.errors import InputError
from tfpipe.views.steps import Custom

# A sixteenth is a whole number of pixels at the usual input sizes, so these shifts do not blur.
POOL = (
    "(identity, shift(x=[-0.0625, 0.0625]), shift(y=[-0.0625, 0.0625]), "
    "shift([-0.0625, 0.0625], [-0.0625, 0.0625]), rotate([-10, 10]), zoom([0.9, 1.1, 1.2]), "
    "shear(10)) * flip"
)

_OF_SCORES = (
    *("ranking", "group_by", "ordered_classes", "tolerance", "pck_threshold", "pck_scale"),
    *("mask_dir", "mask_values", "rle_order", "void_label", "save_masks"),
)
_OF_LABELS = (
    *("label_column", "label_key", "label_offset", "label_format", "no_label", "uncertain_label"),
    *("restrict_classes", *_OF_SCORES),
)
_OF_A_RUN = ("run", "cluster", "max_unreadable", "unit_column", "pool_units", "probabilities")
_SHEET = "preview.png"
_NOT_A_RUNS = "A flagfile's is passed over, as it is a run's."


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateOptions(CommandOptions):
    UNUSED: ClassVar[tuple[str, ...]] = ("top_k",)

    data: DataOptions
    model: ModelOptions
    task: TaskOptions
    preprocessing: PreprocessingOptions
    views: ViewOptions
    ranking: RankingOptions
    run: RunOptions
    cluster: ClusterOptions
    output: OutputOptions

    def __post_init__(self) -> None:
        for name in self.changed().keys() & self.task.REFUSES:
            raise InputError(f"--{name} does not apply to --task={self.task.name}.")
        if self.run.adaptive and self.task.merge != "mean":
            raise InputError("--adaptive stops on the running mean, so it needs --merge=mean.")
        self.ranking.check(self.task)
        true, output = self.data.mask_dir, self.output.output_dir
        is_inside = true and output and files.absolute(true) == files.absolute(f"{output}/masks")
        if is_inside and "save_masks" in self.changed():
            raise InputError("--save_masks would write into --mask_dir. Change --output_dir.")

    @property
    def custom_views(self) -> list[Custom]:
        return self.views.policy.customs

    @property
    def model_code(self) -> list[str]:
        """The user's modules that make the models, as `imports.load` takes them."""
        builders = filter(model_names.is_builder, model_names.expand(self.model.model))
        return [*builders, *filter(None, [self.model.custom_objects])]

    @property
    def code(self) -> list[str]:
        """Those, and the views' modules."""
        names = dict.fromkeys(step.name for step in self.custom_views if not step.function)
        return [*self.model_code, *names]

    @property
    def output_folders(self) -> list[str | None]:
        return [self.output.output_dir, self.run.cache_dir, self.run.profile_dir]

    def input_files(self) -> Iterator[str]:
        """All but the data's, which its source knows."""
        yield from self.output.read_from
        models = [
            *model_names.expand(self.model.model),
            *model_names.expand_weights(self.model.weights),
        ]
        for path in (*models, self.task.class_names):
            if isinstance(path, str):
                yield from (path, files.join(path, "saved_model.pb"))

    def recorded(self) -> dict[str, Any]:
        """The options that decide the results, as JSON that means the same from any folder."""
        values = self.changed("value", "content")
        if folders := imports.folders_of(self.code):
            values["import_dirs"] = folders
        return {name: as_data(name, value) for name, value in values.items()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictOptions(EvaluateOptions):
    UNUSED: ClassVar[tuple[str, ...]] = _OF_LABELS
    DEFAULTS: ClassVar = {"views": "identity"}  # With no labels, nothing shows that a view harms.
    HELP: ClassVar = {"views": "The policy, such as 'flip'. Measure it with evaluate first."}

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """Unless they are pooled, units serve only intervals, and new images may have none."""
        keywords = cls.with_flagfile(keywords)
        unused = {} if keywords.get("pool_units") else {"unit_column": None}
        return super().of(keywords | unused)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SheetOptions(Options):
    sheet: str = operational(_SHEET, "path", "The PNG file to write.")
    images: int = operational(4, "int", "How many images to draw.", least=1, most=64)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PreviewOptions(EvaluateOptions):
    UNUSED = (
        *(*_OF_LABELS, *_OF_A_RUN, "merge", "top_k", "set_threshold", "ensemble"),
        *("overwrite", "quiet", "thumbnails"),
    )
    NOT_FROM_FLAGFILES = ("output_dir",)
    HELP: ClassVar = {"output_dir": f"Without --sheet, the folder for {_SHEET}. {_NOT_A_RUNS}"}

    preview: SheetOptions

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        keywords = cls.with_flagfile(keywords)
        if (folder := keywords.get("output_dir")) and not keywords.get("sheet"):
            keywords["sheet"] = files.join(str(folder), _SHEET)
        return super().of(keywords)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SavedModelOptions(Options):
    export_dir: str = operational("exported", "path", "The SavedModel folder to write.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportOptions(PredictOptions):
    UNUSED = (*_OF_SCORES, *_OF_A_RUN, "runtime", "bit_depth", "limit", "thumbnails")
    NOT_FROM_FLAGFILES = ("output_dir",)
    HELP: ClassVar = {
        **PredictOptions.HELP,
        "data": "Labelled data, only to name the classes.",
        "output_dir": f"Without --export_dir, the folder to write. {_NOT_A_RUNS}",
        "overwrite": "Replace an earlier export in --export_dir.",
    }

    export: SavedModelOptions

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        keywords = cls.with_flagfile(keywords)
        keywords["export_dir"] = keywords.get("export_dir") or keywords.get("output_dir")
        return super().of(keywords)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShardOptions(Options):
    shard_images: int = option(
        2048, "int", "The most images in a shard. A shard also ends at 256 MB.", least=1
    )
    unlabelled: bool = option(False, "bool", "Pack images that have no labels, for predict.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PackOptions(CommandOptions):
    WITHOUT = ("limit", "ignore_exif", "pool_units", "thumbnails")
    HELP: ClassVar = {
        "output_dir": "The folder for the shards and their manifest.",
        "overwrite": "Replace the pack in --output_dir.",
        "max_unreadable": "More files than this that cannot be read end with exit status 3.",
    }

    data: DataOptions
    pack: ShardOptions
    output: OutputOptions


def _share(help: str) -> Any:
    return option(None, "float", help, least=0.01, most=0.9999)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchOptions(Options):
    run: str | None = by_content(
        None, "path", "The folder of a run with saved outputs, in place of --model and --data."
    )
    max_views: int = option(10, "int", "The most views that a policy may have.", least=1, most=64)
    held_out: float = option(
        0.5, "float", "The share of images that only score what others chose.", least=0.1, most=0.9
    )
    target_sensitivity: float | None = _share(
        "Pick the threshold that finds this share of positives."
    )
    target_specificity: float | None = _share(
        "Pick the threshold that clears this share of negatives."
    )
    coverage: float | None = _share(
        "Fit prediction sets that hold the label for this share of images."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target_sensitivity and self.target_specificity:
            raise InputError(
                "One threshold meets one target: give --target_sensitivity or --target_specificity."
            )

    @property
    def target(self) -> tuple[str, float] | None:
        """The metric that a threshold is picked for, and its value."""
        shares = {"sensitivity": self.target_sensitivity, "specificity": self.target_specificity}
        return next(((name, share) for name, share in shares.items() if share), None)

    def check(self, task: TaskOptions) -> None:
        if not task.CAN_BE_ANALYSED:
            served = ", ".join(name for name, options in TASKS.items() if options.CAN_BE_ANALYSED)
            raise InputError(f"analyze serves {served}, not {task.name}.")
        if self.target and "threshold" not in task.values():
            raise InputError(f"--target_{self.target[0]} does not apply to --task={task.name}.")
        if self.coverage and "set_threshold" not in task.values():
            raise InputError(f"--coverage does not apply to --task={task.name}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnalyzeOptions(EvaluateOptions):
    UNUSED = (
        "top_k",
        "ranking",
        "ensemble",
        "adaptive",
        "agreement",
        "audit_share",
        "save_outputs",
        "mask_dir",
    )
    DEFAULTS: ClassVar = {"views": POOL}
    HELP: ClassVar = {
        "views": "The pool to choose from. It must have identity.",
        "output_dir": "Where the analysis goes. Default: a folder inside the analysed run's.",
    }

    search: SearchOptions

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.search.run:
            own = {"seed", "worker_timeout", *SearchOptions.declared(), *OutputOptions.declared()}
            for name in self.changed().keys() - own:
                raise InputError(f"--run reads saved outputs, so --{name} does not apply.")
            return
        self.search.check(self.task)
        if len(model_names.expand_weights(self.model.weights)) > 1:
            raise InputError("analyze takes one model at a time.")
        if self.run.adaptive:
            raise InputError("analyze needs every view, and --adaptive skips some.")
        if self.views.policy.identity is None:
            raise InputError("Each view is compared with identity, so add that to --views.")

    def for_pool(self, output_dir: str | None) -> EvaluateOptions:
        """Of the evaluation that saves the pool's outputs."""
        layers = {name: getattr(self, name) for name in EvaluateOptions.layers()}
        layers["run"] = dataclasses.replace(self.run, save_outputs=True)
        if self.run.precision == "auto" and (self.search.target or self.search.coverage):
            # auto mends the near ties of a threshold that is known, and this one is not yet.
            layers["run"] = dataclasses.replace(layers["run"], precision="float32")
        layers["output"] = dataclasses.replace(self.output, output_dir=output_dir)
        return EvaluateOptions(**layers)
