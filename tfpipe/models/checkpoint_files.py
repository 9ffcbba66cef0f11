"""The checkpoints that a training has written so far, and safe copies of them."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from tfpipe import files
from tfpipe.config.model_names import CHECKPOINT_PART

_KERAS = r"\.(keras|h5|hdf5)"
_SUFFIXES = {
    "model": re.compile(rf"((?<!\.weights){_KERAS}|\.onnx|\.tflite)$", re.I),
    "weights": re.compile(rf"((\.weights)?{_KERAS}|\.pt|\.pth|\.safetensors)$", re.I),
}
# A folder with one of these is a SavedModel, or a hub's model.
_MODEL_FOLDERS = (
    {"saved_model.pb"},
    *({"config.json", name} for name in ("model.safetensors", "model.weights.h5")),
)
_NAMED_STEP = re.compile(r"(?:epoch|step|iter(?:ation)?|ckpt|checkpoint)[-_=. ]?(\d{1,18})", re.I)
_WHOLE_NUMBER = re.compile(r"(?<!\d)(?<!\d\.)\d{1,18}(?!\.?\d)")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """As it was at one moment. A file that is written again is another checkpoint."""

    path: str  # As `--model` or `--weights` takes it.
    name: str  # From the watched folder.
    parts: tuple[str, ...]  # Its files.
    versions: tuple[tuple[int, ...], ...]

    @functools.cached_property
    def stamp(self) -> str:
        return hashlib.sha256(repr((self.parts, self.versions)).encode()).hexdigest()

    @property
    def order(self) -> tuple[bool, int, int]:
        """By the numbers in the names, and then by age."""
        number = number_in(self.name)
        return number is None, number or 0, max(version[1] for version in self.versions)

    def is_unchanged(self) -> bool:
        return self.versions == tuple(map(files.version, self.parts))

    @contextlib.contextmanager
    def copied(self) -> Iterator[tuple[str, str]]:
        """The copy's path, and a digest of its content.

        The training may replace or delete its files at any time. HDF5 also locks a file that it
        reads, which would make the training's next save fail.
        """
        folder, name = os.path.split(self.path)
        with tempfile.TemporaryDirectory() as scratch:
            digest = hashlib.sha256()
            for part in self.parts:
                copy = Path(scratch, part.removeprefix(folder).lstrip("/"))
                copy.parent.mkdir(parents=True, exist_ok=True)
                with open(copy, "wb") as file:
                    for chunk in files.chunks(part):
                        digest.update(chunk)
                        file.write(chunk)
            yield os.path.join(scratch, name), digest.hexdigest()


def find_checkpoints(pattern: str, kind: str) -> list[Checkpoint]:
    """In a folder, or that match a glob. `kind` is model or weights."""
    listing = functools.cache(files.entries)
    pattern = pattern.rstrip("/")
    paths = files.glob(pattern) or files.glob(f"{pattern}.index")
    root = os.path.dirname(pattern)
    while re.search(r"[*?[]", root) and not files.is_folder(root):
        root = os.path.dirname(root)
    if files.is_folder(pattern) and not _parts(pattern, kind, listing):
        root = pattern
        paths = [files.join(root, name) for name, _ in listing(root) if name[0] != "."]
    found = []
    for path in dict.fromkeys(CHECKPOINT_PART.sub("", path) for path in paths):
        parts = tuple(_parts(path, kind, listing))
        if parts and all(versions := tuple(map(files.version, parts))):
            found.append(Checkpoint(path, path.removeprefix(root).lstrip("/"), parts, versions))
    return sorted(found, key=lambda one: one.order)


def _parts(path: str, kind: str, listing: Callable[[str], list[tuple[str, bool]]]) -> list[str]:
    """Empty for anything else, such as a log."""
    folder, name = os.path.split(path)
    beside = [files.join(folder, one) for one, _ in listing(folder) if one.startswith(name)]
    if kind == "weights" and f"{path}.index" in beside:  # TensorFlow writes the index last.
        return [one for one in beside if CHECKPOINT_PART.sub("", one) == path != one]
    if (name, False) in listing(folder) and _SUFFIXES[kind].search(name):
        return beside if name.endswith(".onnx") else [path]  # Its weights may be apart.
    is_folder = kind == "model" and files.is_folder(path)
    names = {one for one, _ in listing(path)} if is_folder else set()
    return list(_files_under(path)) if any(map(names.issuperset, _MODEL_FOLDERS)) else []


def _files_under(folder: str) -> Iterator[str]:
    for name, is_folder in files.entries(folder):
        path = files.join(folder, name)
        yield from _files_under(path) if is_folder else [path]


def named_step(name: str) -> int | None:
    """The number after a word such as `epoch`."""
    return int(found[-1]) if (found := _NAMED_STEP.findall(name)) else None


def number_in(name: str) -> int | None:
    """That one, or else the last that is no part of a decimal, as a loss in the name would be."""
    if (step := named_step(name)) is not None:
        return step
    found = _WHOLE_NUMBER.findall(_SUFFIXES["weights"].sub("", name))
    return int(found[-1]) if found else None
