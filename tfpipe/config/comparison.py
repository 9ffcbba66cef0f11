"""The options of `compare`."""

import dataclasses
from typing import Any, ClassVar

from tfpipe.config.layers import OutputOptions, by_content, operational
from tfpipe.config.options import CommandOptions, Options, option
from tfpipe.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class PairOptions(Options):
    baseline: Any = by_content(
        None, "path", "The folder of a finished run, or RUN/models/NAME for one of its models."
    )
    candidate: Any = by_content(None, "path", "Likewise, for the run that is judged against it.")
    markdown: bool = operational(False, "bool", "Print Markdown, for a pull request.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class GateOptions(Options):
    metric: str | None = option(
        None,
        "text",
        "The metric of the verdict, the groups and the gate. Default: the task's first.",
    )
    max_drop: float | None = option(
        None, "float", "End with exit status 4 if --metric is worse by more than this.", least=0
    )
    each_group: bool = option(False, "bool", "Hold each group of the runs to --max_drop too.")
    require_proof: bool = option(
        False, "bool", "Fail unless the 95% interval rules out a drop of more than --max_drop."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("each_group", "require_proof"):
            if getattr(self, name) and self.max_drop is None:
                raise InputError(f"--{name} is part of the gate, so it needs --max_drop.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareOptions(CommandOptions):
    WITHOUT = ("max_unreadable",)
    HELP: ClassVar = {
        "output_dir": "Where the comparison goes. Default: a folder under runs/.",
        "overwrite": "Replace a comparison of other runs in --output_dir.",
        "quiet": "Print only the verdict.",
    }

    pair: PairOptions
    gate: GateOptions
    output: OutputOptions
