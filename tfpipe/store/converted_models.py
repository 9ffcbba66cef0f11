"""Models that OpenVINO has converted and that passed the check, kept in the cache's folder.

A later run then loads neither Keras's model nor PyTorch. An entry is one zip file, whose own
checksums guard it, and whose name covers all that changes the conversion.
"""

import contextlib
import dataclasses
import functools
import json
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfpipe import files
from tfpipe.config.commands import EvaluateOptions
from tfpipe.config.model_names import is_address, is_builder
from tfpipe.data.class_names import OwnNames
from tfpipe.models.hub.repository import open_repository
from tfpipe.models.model import Model
from tfpipe.models.preprocessing import Normalization
from tfpipe.models.runtime import Runtime
from tfpipe.models.runtimes import openvino
from tfpipe.store.archives import DAMAGE
from tfpipe.store.cache import Cache
from tfpipe.store.fingerprint import digest_of, software

_FORMAT_VERSION = 2  # Raise it with any change to how models are loaded or converted.


@dataclasses.dataclass
class ConvertedModels:
    options: EvaluateOptions
    cache: Cache

    @property
    def _folder(self) -> Path:
        return self.cache.path / f"models-v{_FORMAT_VERSION}"

    def open(self, given: Any, weights: str | None, load: Callable[[], Model]) -> Model:
        """The stored model; or else the one that `load` gives, which can then be stored."""
        if not (name := self._name(given, weights)):
            return load()
        with contextlib.suppress(OSError, *DAMAGE):
            self.cache.mark_used(self._folder / name)
            return _read(self._folder / name, weights or given)
        model = load()
        if is_address(given) or name == self._name(given, weights):
            model.keep = functools.partial(self._write, name)
        return model

    def _name(self, given: Any, weights: str | None) -> str | None:
        """None for a model that the user's code makes, or that is in no files."""
        options = self.options
        if not isinstance(given, str) or is_builder(given) or options.model.custom_objects:
            return None
        if given.startswith("hf://"):
            with open_repository(given) as repository:
                stamps: list[Any] = [repository.folder]  # It is named after the commit.
        else:
            stamps = [_stamps(given)]
        stamps += [_stamps(weights)] if weights else []
        each = (tuple(p.step for p in v.placed() if p.is_size) for v in options.views.policy.views)
        sizes = list(dict.fromkeys(each))
        asked = options.model.output_name, options.model.runtime, options.preprocessing.image_size
        key = digest_of(software(), stamps, asked, sizes)
        return f"{key[:32]}.zip" if all(stamps) else None

    def _write(self, name: str, source: Runtime, converted: Any) -> None:
        model = source.model
        if source.is_opaque() or not self._knows_size(model):
            return
        preset = {
            key: vars(value) if isinstance(value, Normalization) else value
            for key, value in model.preset.items()
        }
        names: Any = model.class_names
        facts = {
            "shape": [model.shape[0], *model.image_shape],
            "dtype": model.dtype.name,
            "digest": source.digest(),
            "outputs": source.evident_outputs(),
            "scaling": source.own_scaling(),
            "preset": preset,
            "class_names": names and [names, getattr(names, "descriptions", [])],
            "notes": model.notes,
            "sizes": source.sizes,
            "output_shape": source.output_shape,
        }

        def fill(path: Path) -> None:
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("facts.json", json.dumps(facts))
                for number, size in enumerate(source.sizes):
                    for suffix, content in zip(("xml", "bin"), converted.saved(size), strict=True):
                        archive.writestr(f"{number}.{suffix}", content)

        self.cache.write(self._folder / name, fill)

    def _knows_size(self, model: Model) -> bool:
        """Else it is the data's."""
        given = self.options.preprocessing.image_size or model.preset.get("image_size")
        return bool(given) or None not in model.image_shape[:2]


def _read(path: Path, name: str) -> Model:
    with zipfile.ZipFile(path) as archive:
        facts = json.loads(archive.read("facts.json"), object_hook=_with_tuples)
        by_size = {
            tuple(size): openvino.restored(*(archive.read(f"{at}.{s}") for s in ("xml", "bin")))
            for at, size in enumerate(facts["sizes"])
        }
    preset = facts["preset"]
    if isinstance(preset.get("normalize"), dict):
        preset["normalize"] = Normalization(**preset["normalize"])
    return Model(
        name,
        openvino.Converted(by_size, list(facts["output_shape"])),
        facts["shape"],
        tf.as_dtype(facts["dtype"]),
        openvino.OpenVino.name,
        digest=facts["digest"],
        scaling=facts["scaling"],
        preset=preset,
        class_names=facts["class_names"] and OwnNames(*facts["class_names"]),
        outputs=facts["outputs"],
        notes=list(facts["notes"]),
    )


def _with_tuples(found: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(one) if isinstance(one, list) else one for key, one in found.items()}


def _stamps(path: str) -> list[Any]:
    """Of a local file, or of all in a folder. An .onnx file's weights may be anywhere beside it."""
    if files.is_remote(path) or path.lower().endswith(".onnx"):
        return []
    found = sorted(Path(path).rglob("*")) if os.path.isdir(path) else [Path(path)]
    return [(os.path.abspath(one), files.version(str(one))) for one in found if one.is_file()]
