"""Every view's output for every image, in NumPy's format. docs/results.md has the layout."""

import contextlib
import dataclasses
import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.errors import InputError, brief
from tfpipe.store import version1

FORMAT_VERSION = 1
SHEET = "outputs/view_sheet.json"  # The report's pictures of the views, for an analysis's.
_NAMES = ("outputs.json", "values.npy", "index.npy", "ids.json", "labels.npy", "units.npy")
FILES = (*(f"outputs/{name}" for name in _NAMES), SHEET)


@dataclasses.dataclass(frozen=True)
class ViewOutputs:
    folder: str  # The run's, or that of one of its models.
    header: dict[str, Any]  # task, views, view_weights and class_names.
    run: dict[str, Any]  # model, options, preprocessing, unreadable and seconds.
    ids: list[str]
    index: np.ndarray
    labels: np.ndarray | None
    values: np.ndarray  # [images, views, ...], mapped from the disk and not read.
    units: np.ndarray | None = None  # Each image's code, if the run had --unit_column.

    @property
    def paths(self) -> list[str]:
        return [files.join(self.folder, name) for name in FILES]


def write_outputs(
    run: Path,
    header: Mapping[str, Any],
    ids: np.ndarray,
    rows: Mapping[str, np.ndarray],
    blocks: Iterator[np.ndarray],
) -> None:
    (folder := run / "outputs").mkdir(parents=True)
    first = next(blocks)
    layout = {"descr": "<f4", "fortran_order": False, "shape": (len(ids), *first.shape[1:])}
    with open(folder / "values.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, layout)
        for block in itertools.chain([first], blocks):
            file.write(block.astype("<f4", copy=False).tobytes())
    for name, column in (("index.npy", "index"), ("labels.npy", "label"), ("units.npy", "unit")):
        if column in rows:
            np.save(folder / name, rows[column])
    (folder / "ids.json").write_text(json.dumps(ids.tolist()))
    (folder / "outputs.json").write_text(
        files.as_json({"format_version": FORMAT_VERSION, **header})
    )


@contextlib.contextmanager
def open_outputs(run: str) -> Iterator[ViewOutputs]:
    if not files.is_folder(run):
        raise InputError(f"There is no folder {run}.")
    folder = files.join(run, "outputs")
    header = files.read_json(files.join(folder, "outputs.json"))
    if not isinstance(header, dict) or "format_version" not in header:
        for model, _ in files.entries(files.join(run, "models")):
            if files.exists(files.join(run, f"models/{model}/outputs")):
                raise InputError(
                    f"{run} has several models. Analyse one, as in --run={run}/models/{model}"
                )
        raise InputError(f"{run} has no saved outputs. Run evaluate with --save_outputs.")
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(f"A newer tfpipe wrote {folder}. Upgrade to read it.")

    def array(name: str) -> Any:
        with files.reading(files.join(folder, name)) as file:
            return np.load(file)

    with contextlib.ExitStack() as stack:
        try:
            local = stack.enter_context(files.as_local(files.join(folder, "values.npy")))
            ids = json.loads(files.read(files.join(folder, "ids.json")))
            labels, units = (
                array(name) if files.exists(files.join(folder, name)) else None
                for name in ("labels.npy", "units.npy")
            )
            arrays = array("index.npy"), labels, np.load(local, mmap_mode="r"), units
        except (ValueError, EOFError, FileNotFoundError) as error:
            raise InputError(f"The saved outputs in {run} are damaged: {brief(error)}") from error
        about = header.pop("run", None) or version1.run_of_outputs(run)
        yield ViewOutputs(run, header, about, ids, *arrays)
