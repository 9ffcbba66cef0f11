"""The run that saved a pool's outputs: which of its models is meant, and its images."""

from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.config.data import DataOptions
from tfpipe.data.opening import open_source
from tfpipe.data.source import Source
from tfpipe.errors import InputError
from tfpipe.store.run_folder import own_files
from tfpipe.store.view_outputs import ViewOutputs


def ensemble_of(run: str) -> str | None:
    """The folder of its ensemble, if it saved one's outputs. A model may have that name too."""
    for name, _ in files.entries(files.join(run, "models")):
        folder = files.join(run, f"models/{name}")
        header = files.read_json(files.join(folder, "outputs/outputs.json")) or {}
        if header.get("run", {}).get("options", {}).get("ensemble"):
            return folder
    return None


def reopen_source(saved: ViewOutputs, data: Any) -> Source | None:
    """The images, if they are still where they were. `data` is for those with no path."""
    stored = {name: value for name, value in saved.run["options"].items() if value is not None}
    try:
        options = DataOptions.of({"data": data, **stored})
        source = open_source(options, labelled=True, own_files=own_files)
    except (InputError, OSError):
        return None
    is_same = saved.index.max() < len(source) and np.array_equal(
        source.ids[saved.index], np.array(saved.ids, source.ids.dtype)
    )
    return source if is_same else None
