"""What makes two runs the same, for every command."""

import dataclasses
import functools
import hashlib
import uuid
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

from tfpipe import __version__, imports
from tfpipe.errors import InputError
from tfpipe.views.steps import Custom

_LIBRARIES = (
    *("tensorflow", "keras", "keras-hub", "tf-keras", "torch", "timm", "transformers"),
    *("openvino", "onnxruntime", "ai-edge-litert", "pillow"),
)
_DIFFERENCES = {
    "data": "other data than the chief. Copies of a file differ in their times: read from one "
    "file system, or copy what `tfpipe pack` writes",
    "models": "another model than the chief",
    "settings": "other settings than the chief, or another version of tfpipe",
    "code": "other code for a custom view than the chief",
}


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """`parts` has a digest of the data, of the models and of the settings, for workers to compare.

    A finished run is shown again only if it `is_repeatable`: a user's function may depend on what
    no digest sees.
    """

    digest: str
    parts: dict[str, str]
    is_repeatable: bool
    is_opaque: bool


def fingerprint(
    command: str,
    settings: Mapping[str, Any],
    *,
    data: Any,
    models: Any = None,
    customs: Sequence[Custom] = (),
    is_opaque: bool = False,
) -> Fingerprint:
    """The facts are known by their `repr`.

    `is_opaque` says that an input cannot be looked into, as a live function cannot. Such a run is
    never taken for another.
    """
    named = [step.name for step in customs if not step.function]
    code = imports.source_digest(named, with_imports=False)
    parts = {
        "data": digest_of(data),
        "models": digest_of(models),
        "settings": digest_of(__version__, command, sorted(settings.items()), code),
    }
    is_opaque = is_opaque or len(named) < len(customs)
    digest = digest_of(parts, uuid.uuid4() if is_opaque else None)
    parts["code"] = imports.source_digest(named, with_imports=True)
    return Fingerprint(digest, parts, not customs, is_opaque)


def check_same_work(chief: Mapping[str, str], own: Mapping[str, str], who: str) -> None:
    for part in (part for part in chief if chief[part] != own.get(part)):
        raise InputError(f"{who} has {_DIFFERENCES[part]}.")


def digest_of(*facts: Any) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()


@functools.cache
def software() -> list[str | None]:
    """The versions of all that may change what a model gives."""
    found = (metadata.distributions(name=library) for library in _LIBRARIES)
    return [__version__, *(next((one.version for one in each), None) for each in found)]
