"""The options of `watch` and of `EvaluationCallback`."""

import dataclasses
import os
from typing import Any, ClassVar

from tfpipe import files
from tfpipe.config.commands import EvaluateOptions
from tfpipe.config.layers import ClusterOptions, operational
from tfpipe.config.options import Options
from tfpipe.errors import InputError

_OF_ONE_RUN = ("ensemble", "save_outputs", "save_masks", "save_every", "profile_dir", "top_k")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TensorBoardOptions(Options):
    tensorboard_dir: str | None = operational(
        None, "path", "Also write the metrics here, by step, for TensorBoard."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class WaitingOptions(Options):
    max_checkpoints: int | None = operational(
        None, "int", "Stop once the table has this many checkpoints.", least=1
    )
    idle_seconds: float | None = operational(
        None, "float", "Stop after this long with no new checkpoint. Default: never.", least=0
    )
    poll_seconds: float = operational(
        5.0, "float", "Seconds between looks for new checkpoints.", least=0.01, most=86400
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class WatchOptions(EvaluateOptions):
    WITHOUT = (*_OF_ONE_RUN, *ClusterOptions.declared())
    HELP: ClassVar = {
        "model": "A folder or a glob of checkpoints, which may match nothing yet. With --weights, "
        "the one model that they are loaded into.",
        "weights": "A folder or a glob of weights files or TensorFlow checkpoints.",
        "metric": "The metric that names the best checkpoint. Default: the task's first.",
        "cache_dir": "A local folder that keeps the decoded images for a restart.",
        "overwrite": "Forget the table in --output_dir, and begin again.",
    }

    tensorboard: TensorBoardOptions
    waiting: WaitingOptions

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(getattr(self.model, self.watched), str | None):
            raise InputError(f"watch takes one folder or glob as {self.watched}.")

    @property
    def watched(self) -> str:
        """The option that names the checkpoints."""
        return "model" if self.model.weights is None else "weights"

    @property
    def pattern(self) -> str:
        if not (given := getattr(self.model, self.watched)):
            raise InputError("--model is missing: give a folder or a glob of checkpoints.")
        return files.absolute(os.fspath(given))

    @property
    def output_folders(self) -> list[str | None]:
        return [*super().output_folders, self.tensorboard.tensorboard_dir]

    def for_checkpoint(self, path: str | None) -> "WatchOptions":
        model = dataclasses.replace(self.model, **{self.watched: path})  # type: ignore[arg-type]
        return dataclasses.replace(self, model=model)

    def recorded(self) -> dict[str, Any]:
        """With the pattern, and not what it matches today."""
        return super().recorded() | {self.watched: self.pattern}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CallbackOptions(EvaluateOptions):
    WITHOUT = (
        *WatchOptions.WITHOUT,
        *("model", "weights", "custom_objects", "runtime", "precision", "tpu", "metric"),
        *("adaptive", "agreement", "audit_share", "group_by"),
        *("output_dir", "overwrite", "max_unreadable", "thumbnails"),
    )

    tensorboard: TensorBoardOptions
