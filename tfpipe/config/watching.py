"""The options of `watch`."""

import dataclasses

from tfpipe.config.commands import EvaluateOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class WatchOptions(EvaluateOptions):
    pass
