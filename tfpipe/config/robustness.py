"""The options of `tfpipe robustness`."""

import dataclasses
import functools
from typing import Any, ClassVar

from tfpipe.config import tasks
from tfpipe.config.commands import EvaluateOptions
from tfpipe.config.layers import ViewOptions, by_content
from tfpipe.errors import InputError
from tfpipe.views.policy import Policy, parse_policy
from tfpipe.views.steps import IDENTITY

CORRUPTIONS = (
    "noise([0.02, 0.05, 0.1]), salt_and_pepper([0.01, 0.03, 0.1]), blur([0.5, 1, 2]), "
    "pixelate([2, 3, 4]), jpeg([50, 25, 10]), brightness([0.25, 0.5, 1.5, 2]), "
    "contrast([0.6, 0.4, 0.2])"
)
_SERVED = (tasks.ClassificationOptions, tasks.MultilabelOptions, tasks.RegressionOptions)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorruptionOptions(ViewOptions):
    corruptions: Any = by_content(
        CORRUPTIONS,
        "text",
        "Views to score each on its own, such as 'jpeg([50, 20]), mine:fog(2)'.",
    )

    def __post_init__(self) -> None:
        given = self.corruptions
        if isinstance(given, list | tuple) and all(isinstance(one, str) for one in given):
            object.__setattr__(self, "corruptions", ", ".join(given))  # As a flagfile has them.
        super().__post_init__()
        if self.view_weights or parse_policy(
            self.views or "identity", functions=self.functions
        ).views != (IDENTITY,):
            raise InputError(
                "robustness scores each of --corruptions in a single view, and merges no --views. "
                "To drop a flagfile's, add --views= --view_weights="
            )

    @functools.cached_property
    def policy(self) -> Policy:
        """The clean images come first."""
        listed = parse_policy(self.corruptions, functions=self.functions).views
        if len(views := tuple(dict.fromkeys([IDENTITY, *listed]))) == 1:
            raise InputError("--corruptions needs a view other than identity.")
        return Policy(views, (1 / len(views),) * len(views), is_merged=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RobustnessOptions(EvaluateOptions):
    UNUSED = ("top_k", "mask_dir")
    WITHOUT = ("adaptive", "agreement", "audit_share", "save_outputs")
    HELP: ClassVar = {
        "views": "Only identity: what to score goes in --corruptions.",
        "view_weights": "Does not apply.",
        "precision": "auto is float32 here. bfloat16 and float16 may change answers.",
        "merge": "How the models of an --ensemble combine.",
        "metric": "The metric of the table and the curves. Default: top1, micro_f1 or mae.",
    }

    views: CorruptionOptions

    def __post_init__(self) -> None:
        if not isinstance(self.task, _SERVED):
            served = ", ".join(name for name, one in tasks.TASKS.items() if one in _SERVED)
            raise InputError(
                f"robustness serves {served}; not {self.task.name}. Run evaluate with one "
                "corruption as --views, and compare that run with one of --views=identity."
            )
        super().__post_init__()
