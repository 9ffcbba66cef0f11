"""What a Keras file says of its model, read without Keras."""

import dataclasses
import json
import zipfile
from collections.abc import Iterator
from typing import Any

import h5py

from tfpipe.errors import InputError, brief
from tfpipe.models.hdf5_checks import refuse_zeroed_heap

HOLDS_CODE = (
    "it holds Python code, such as a Lambda layer's, which tfpipe does not run. Build the model "
    "with --model=module:function, and give this file as --weights."
)


@dataclasses.dataclass(frozen=True)
class SavedConfig:
    config: dict[str, Any]
    is_keras2: bool
    is_hdf5: bool


def read_config(local: str, path: str) -> SavedConfig:
    """`path` is the file as the user named it."""
    try:
        if is_hdf5 := h5py.is_hdf5(local):
            refuse_zeroed_heap(local)
            with h5py.File(local) as file:
                text, version = file.attrs.get("model_config"), file.attrs.get("keras_version", "")
            if text is None:
                raise InputError(
                    f"{path} holds weights alone. Give it as --weights, with a --model."
                )
        else:
            with zipfile.ZipFile(local) as archive:
                version = json.loads(archive.read("metadata.json"))["keras_version"]
                text = archive.read("config.json")
        config = dict(json.loads(text))
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged, or is no Keras file: {brief(error)}") from error
    suffix = ".h5" if is_hdf5 else ".keras"
    if not path.replace(".hdf5", ".h5").endswith(suffix):
        raise InputError(f"{path} is in Keras's {suffix} format. Rename it to end in {suffix}.")
    config.pop("compile_config", None)  # It is never loaded.
    version = version.decode() if isinstance(version, bytes) else str(version)
    return SavedConfig(config, version.startswith(("1.", "2.")), is_hdf5)


def values_in(config: Any) -> Iterator[Any]:
    """The config and all that it holds, at any depth."""
    yield config
    if isinstance(config, dict | list):
        for value in config.values() if isinstance(config, dict) else config:
            yield from values_in(value)


def objects_in(config: Any) -> Iterator[dict[str, Any]]:
    """All that Keras could make an object of."""
    return (one for one in values_in(config) if isinstance(one, dict) and "class_name" in one)


def unknown(name: Any) -> str:
    return (
        f"Keras does not know {name!r}. If it is your own, name the module that defines it with "
        "--custom_objects."
    )
