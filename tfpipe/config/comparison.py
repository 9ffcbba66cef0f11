"""The options of `compare`."""

import dataclasses

from tfpipe.config.options import CommandOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareOptions(CommandOptions):
    pass
