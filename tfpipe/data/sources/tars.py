"""Tar files: WebDataset shards, or class folders.

In WebDataset, the members whose names agree up to their first dot are one sample: `7.jpg`, `7.cls`.
"""

import contextlib
import functools
import itertools
import json
import os
import shlex
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from tfpipe.data import shards
from tfpipe.data.cells import as_stored_cell
from tfpipe.data.containers import Container, distinct
from tfpipe.data.header import IMAGE_NAME
from tfpipe.data.source import ColumnBuilder, Request, Source, compact
from tfpipe.data.sources.archive import (
    ABSENT,
    ArchiveSource,
    Member,
    chosen_folder,
    open_folders,
    read_member,
)
from tfpipe.data.splits import are_several, named_for_splits
from tfpipe.data.tar_headers import members_of
from tfpipe.errors import InputError, suggestion

_LABEL_KEYS = ("cls", "label", "labels", "class", "target", "txt")
_TEXTS = ("cls", "txt", "json")
_BY_FOLDER = "folder"  # As --label_key.
_MOST_LABEL_BYTES = 2**24

# The name before the dot, and the members by what follows it.
Parts = tuple[str, dict[str, Member]]


def takes(request: Request) -> bool:
    return shards.has(request, shards.TAR + shards.COMPRESSED_TAR)


def open_source(request: Request) -> Source:
    paths, notes = shards.choose(request, shards.TAR + shards.COMPRESSED_TAR)
    containers = list(map(Container.at, paths))
    first = members_of(0, containers[0])
    others = (members_of(number, one) for number, one in enumerate(containers) if number)
    listings = itertools.chain([first], others)
    inside = chosen_folder(request)
    if _is_webdataset(request, containers, _samples(first, inside) or _samples(first, "")):
        source = _webdataset(request, containers, (_samples(one, inside) for one in listings))
    else:
        source = open_folders(request, containers, itertools.chain.from_iterable(listings))
    source.notes += notes
    return source


class _Sample:
    """A key names a member by its ending, or a field of the JSON, such as `meta.site`."""

    def __init__(self, container: Container, file: IO[bytes], parts: Parts) -> None:
        self._container, self._file = container, file
        self.name, self.members = parts

    def __str__(self) -> str:
        return f"{self.name} in {self._container.path}"

    def image_key(self, given: str | None) -> str | None:
        if given:
            return next((key for key in self.members if key.lower() == given.lower()), None)
        if len(keys := list(filter(_is_image, self.members))) > 1:
            raise InputError(f"{self} has the images {', '.join(keys)}. Choose with --image_key.")
        return keys[0] if keys else None

    def label_key(self) -> str | None:
        return next((key for key in _LABEL_KEYS if self.get(key) is not None), None)

    def keys(self) -> list[str]:
        fields = self._json if isinstance(self._json, dict) else {}
        return [*(key for key in self.members if key.endswith(_TEXTS[:2])), *fields]

    def get(self, key: str) -> Any:
        if key in self.members and key != "json":
            return self._text(key)
        value = self._json
        if isinstance(value, dict) and key in value:
            return value[key]
        for step in key.removeprefix("json.").split(".") if key != "json" else ():
            value = value.get(step) if isinstance(value, dict) else None
        return value

    def lacks(self, key: str, flag: str) -> InputError:
        valid = list(self.members) if flag == "image_key" else self.keys()
        return InputError(f"{self} has no {key!r}; see --{flag}.{suggestion(key, valid)}")

    @functools.cached_property
    def _json(self) -> Any:
        text = self._text("json") if "json" in self.members else "null"
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise InputError(f"The JSON of {self} is damaged.") from None

    def _text(self, key: str) -> str:
        if self.members[key].size <= _MOST_LABEL_BYTES:
            with contextlib.suppress(ValueError):
                return read_member(self._file, self.members[key]).decode("utf-8-sig")
        raise InputError(f"The {key} of {self} is not UTF-8 text of at most 16 MB.")


@functools.lru_cache(64)
def _is_image(ending: str) -> bool:
    return bool(IMAGE_NAME.fullmatch(f"a.{ending}"))


def _samples(members: list[tuple[str, Member]], inside: str) -> list[Parts]:
    """Their members need not be neighbours, as `tar` takes a folder's files in any order."""
    samples: list[Parts] = []
    latest: dict[str, dict[str, Member]] = {}
    for path, member in members:
        folder, slash, name = path.rpartition("/")
        stem, _, ending = name.partition(".")
        is_chosen = not inside or path.startswith(f"{inside}/")
        if stem and ending and is_chosen and not path.startswith("__"):  # Those describe the shard.
            key, ending = folder + slash + stem, ending if _is_image(ending) else ending.lower()
            if key not in latest or ending in latest[key]:
                latest[key] = {}
                samples.append((key, latest[key]))
            latest[key][ending] = member
    return samples


def _is_webdataset(request: Request, containers: list[Container], samples: list[Parts]) -> bool:
    """Class folders can have captions or boxes beside their images too."""
    options = request.options
    if options.label_key == _BY_FOLDER:
        return False
    if options.label_key or options.label_column or options.image_key or options.columns:
        return True
    samples = [parts for parts in samples if any(map(_is_image, parts[1]))]
    folders = {name.rpartition("/")[0] for name, _ in samples}
    described = next((one for one in samples if not one[1].keys().isdisjoint(_TEXTS)), None)
    if not described:
        return len(containers) > 1 and folders == {""}
    if len(folders) == 1:
        return True
    with containers[0].open() as file:
        key = _Sample(containers[0], file, described).label_key()
    if key == "txt" and request.labelled:
        raise InputError(
            f"Are the labels of {containers[0].path} its folders or its .txt files? "
            f"Add --label_key={_BY_FOLDER} or --label_key=txt."
        )
    return key is not None


def _webdataset(
    request: Request, containers: list[Container], by_shard: Iterator[list[Parts]]
) -> Source:
    options, labelled = request.options, request.labelled
    labels: dict[str, str] = {}  # The key of each column.
    groups: list[str] = []
    builders: dict[str, ColumnBuilder] = {}
    ids: list[np.ndarray] = []
    members, strays, folders = [], [], set()
    for container, samples in zip(containers, by_shard, strict=True):
        names: list[str] = []
        images = []
        with container.open() as file:
            for parts in samples:
                sample = _Sample(container, file, parts)
                if not (ending := sample.image_key(options.image_key)):
                    if "cls" not in sample.members:
                        strays.append(sample.name)
                        continue
                    if options.image_key and not (names or ids):
                        raise sample.lacks(options.image_key, "image_key")
                if not (names or ids):
                    labels = _label_keys(request, sample) if labelled else {}
                    groups = sample.keys() if request.all_columns else list(options.columns)
                    builders = {key: ColumnBuilder() for key in [*labels.values(), *groups]}
                for key, builder in builders.items():
                    if (value := sample.get(key)) is None and key in labels.values():
                        raise sample.lacks(key, "label_key")
                    builder.add(as_stored_cell(value))
                names.append(f"{sample.name}.{ending or 'cls'}")
                folders.add(sample.name[: sample.name.rfind("/") + 1])
                images.append(sample.members[ending or "cls"])
                if not ending:
                    images[-1] = images[-1]._replace(kind=ABSENT)
        if names:
            ids.append(compact(names))
            members.append(np.array(images))
    if not ids:
        raise InputError(f"{request.data} has no images; --image_key names their ending.")
    if labelled:
        _refuse_splits(request, sorted(folders))
    columns = {key: builder.build() for key, builder in builders.items()}
    for key, flag in options.columns.items():
        if key not in columns or columns[key].values == [""]:
            raise sample.lacks(key, flag)
    table = np.concatenate(members)
    source = ArchiveSource.of(
        containers,
        table,
        ids=distinct(np.concatenate(ids), containers, table[:, 0]),
        labels={name: columns[key] for name, key in labels.items()} or None,
        groups={key: columns[key] for key in groups},
    )
    if strays:
        source.notes.append(
            f"{len(strays)} sample(s), such as {strays[0]}, have no image and are left out."
        )
    return source


def _refuse_splits(request: Request, folders: list[str]) -> None:
    """Each ends in a slash. A few of many may be classes, such as test_tube and bullet_train."""
    start = os.path.join(shards.folder_of(folders), "")
    tops = dict.fromkeys(folder.removeprefix(start).partition("/")[0] for folder in folders)
    splits = named_for_splits(tops)
    if are_several(splits) and 2 * len(splits) >= len(tops):
        choices = (shlex.quote(shards.as_data(request, start + name)) for name in splits[:8])
        raise InputError(
            f"{request.data} holds several splits. Choose: --data={' or --data='.join(choices)}"
        )


def _label_keys(request: Request, first: _Sample) -> dict[str, str]:
    if request.options.label_column:
        return {key: key for key in request.options.label_column}
    if not (key := request.options.label_key or first.label_key()):
        keys = ", ".join(first.keys())
        advice = f"Name one with --label_key: {keys}." if keys else "Use `predict`."
        raise InputError(f"{first} has no .cls or other usual label. {advice}")
    return {"label": key}
