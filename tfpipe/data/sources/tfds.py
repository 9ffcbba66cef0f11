"""A folder that TensorFlow Datasets prepared, or one split's shards in it."""

import dataclasses
import glob
import os
import re
import shlex
from typing import Any

from tfpipe import files
from tfpipe.data.source import Request, Source
from tfpipe.data.sources import records
from tfpipe.data.sources.folders import TFDS_INFO
from tfpipe.errors import InputError

_SHARD = re.compile(
    r"(?P<stem>\w+-(?P<split>[\w.-]+))\.(?P<format>tfrecord|array_record|riegeli)"
    r"-[0-9]+-of-(?P<count>[0-9]+)"
)


def takes(request: Request) -> bool:
    return bool(_shards(request))


def open_source(request: Request) -> Source:
    shards, folder = _shards(request), _folder(request)
    is_whole = folder == request.data
    if (kind := shards[0]["format"]) != "tfrecord":
        raise InputError(f"{folder} has {kind} files. Prepare it with file_format='tfrecord'.")
    splits = {shard["split"]: shard for shard in shards}
    if is_whole and len(splits) > 1:
        example = splits.get("test") or splits.get("validation") or shards[0]
        pattern = files.join(folder, f"{glob.escape(example['stem'])}.tfrecord-*")
        raise InputError(
            f"{folder} has the splits {', '.join(splits)}. Choose one by its shards, as in "
            f"--data={shlex.quote(pattern)}."
        )
    expected = sum(int(shard["count"]) for shard in splits.values())
    shortfall = f"--data has {len(shards)} of the {expected} shards of {', '.join(splits)}."
    if is_whole and len(shards) < expected:
        raise InputError(f"{shortfall} Copy or prepare the data set again.")
    features = files.read_json(files.join(folder, "features.json"))
    paths = [files.join(folder, shard[0]) for shard in shards]
    source = records.open_shards(
        request,
        paths,
        _supervised_keys(files.read_json(files.join(folder, TFDS_INFO))),
        lambda key: _raw_shape(_first(features, key)),
    )
    if isinstance(source.labels, dict):
        names = _class_names(folder, source.label_key)
        source.labels = {"label": dataclasses.replace(source.labels["label"], names=names)}
    source.notes += [shortfall] * (len(shards) < expected)
    return source


def _folder(request: Request) -> str:
    return request.data if files.is_folder(request.data) else os.path.dirname(request.paths[0])


def _shards(request: Request) -> list[re.Match[str]]:
    folder = _folder(request)
    if not files.exists(files.join(folder, TFDS_INFO)):
        return []
    if folder == request.data:
        return list(filter(None, (_SHARD.fullmatch(name) for name, _ in files.entries(folder))))
    start = os.path.join(folder, "")
    found = list(filter(None, (_SHARD.fullmatch(p.removeprefix(start)) for p in request.paths)))
    return found if len(found) == len(request.paths) else []


def _supervised_keys(info: Any) -> tuple[str, ...]:
    """The input's and the target's, which older releases write by those names."""
    keys = _first(info, "supervisedKeys")
    items = _first(keys, "items")
    found = (
        [_first(item, "featureKey") for item in items]
        if isinstance(items, list)
        else [_first(keys, "input"), _first(keys, "output")]
    )
    return tuple(found) if len(found) == 2 and all(isinstance(key, str) for key in found) else ()


def _raw_shape(feature: Any) -> tuple[int, ...]:
    """Of a `Tensor` feature. An `Image` is encoded, and has none."""
    kind = str(_first(feature, "pythonClassName") or _first(feature, "type"))
    if kind.endswith(".Image") and _first(feature, "dtype") == "float32":
        raise InputError(
            "TFDS keeps a float image's bytes as the colours of a PNG, which cannot be scored. "
            "Load it with tfds.load, and pass that data set from Python."
        )
    shape = _first(feature, "dimensions") or _first(feature, "shape")
    if not (kind.endswith(".Tensor") and isinstance(shape, list) and len(shape) in (2, 3)):
        return ()
    return tuple(map(int, shape)) if all(str(size).isdecimal() for size in shape) else ()


def _class_names(folder: str, key: str) -> list[str] | None:
    """The file's name has a hyphen for a level of nesting, and a dot for a slash in a name."""
    for mark in "-.":
        if files.exists(path := files.join(folder, f"{key.replace('/', mark)}.labels.txt")):
            with files.reading_text(path) as text:
                return [name for line in text if (name := line.strip())] or None
    return None


def _first(tree: Any, key: str) -> Any:
    """The value nearest to the top. Releases nest the same facts in different ways."""
    level = [tree]
    while level := [one for one in level if isinstance(one, dict)]:
        for one in level:
            if key in one:
                return one[key]
        level = [value for one in level for value in one.values()]
    return None
