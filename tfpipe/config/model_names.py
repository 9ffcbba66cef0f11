"""What `--model` and `--weights` name: files, globs, lists, presets and functions."""

import os
import re
from typing import Any

from tfpipe import files
from tfpipe.config.options import split_list
from tfpipe.errors import check_utf8

_BUILDER = re.compile(r"(?:[\w.]+|.+\.py):[\w.]+")
CHECKPOINT_PART = re.compile(r"\.(index|data-\d+-of-\d+)$")


def is_address(text: str) -> bool:
    """Of a preset on a hub."""
    return text.startswith(("hf://", "kaggle://", "modelscope://"))


def is_builder(given: Any) -> bool:
    """Whether it is a text that names a function."""
    return isinstance(given, str) and bool(_BUILDER.fullmatch(given)) and not os.path.exists(given)


def expand(given: Any) -> list[Any]:
    """A list, a comma-separated text or a glob, as single items."""
    if isinstance(given, list | tuple):
        return [item for part in given for item in expand(part)]
    if not isinstance(given, str | os.PathLike):
        return [given]
    text = check_utf8(os.fspath(given).strip())
    if not files.is_remote(text) and (found := _matches(text)):  # Its name may have a comma.
        return found
    return [item for part in split_list(text) for item in _matches(part) or [part]]


def expand_weights(given: Any) -> list[Any]:
    """As `expand`, with the `.weights.h5` files of a folder that lists no TensorFlow checkpoint."""
    return [item for one in expand(given) for item in _weights_files(one) or [one]]


def _weights_files(given: Any) -> list[str]:
    is_folder = isinstance(given, str) and not is_address(given) and files.is_folder(given)
    names = [name for name, _ in files.entries(given)] if is_folder else []
    found = [name for name in names if name.endswith(".weights.h5") and name[0] != "."]
    return [] if "checkpoint" in names else [files.join(given, check_utf8(name)) for name in found]


def _matches(pattern: str) -> list[str]:
    if is_address(pattern) or pattern.startswith("demo://"):
        return []
    pattern = os.path.expanduser(pattern)
    found = files.glob(pattern) or files.glob(f"{pattern}.index")
    # A checkpoint is several files named by their common start, and a list of the checkpoints.
    if any(map(CHECKPOINT_PART.search, found)):
        found = [path for path in found if os.path.basename(path) != "checkpoint"]
    return list(dict.fromkeys(CHECKPOINT_PART.sub("", check_utf8(path)) for path in found))
