"""`scores.npz`: each image's scores, id and groups. docs/compare.md has the layout."""

import dataclasses
import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.errors import InputError, brief
from tfpipe.store.archives import DAMAGE, open_archive
from tfpipe.tasks.task import Rows

FORMAT_VERSION = 1
SCORES = "scores.npz"
_END = b"\xff"  # Of an id. UTF-8 never has this byte.


@dataclasses.dataclass(frozen=True)
class ImageScores:
    # fingerprint, model, outputs, options, preprocessing, and the image_dir if images are files.
    header: dict[str, Any]
    ids: Any  # Texts.
    rows: Rows
    groups: dict[str, tuple[list[str], np.ndarray]]  # The distinct values, and each image's.
    stamps: np.ndarray  # Empty if the source has none.
    units: np.ndarray | None = None  # Each image's code, if the run had --unit_column.


def write_scores(folder: Path, scores: ImageScores) -> None:
    values = {name: column[0] for name, column in scores.groups.items()}
    header = {"format_version": FORMAT_VERSION, **scores.header, "groups": values}
    ids = io.BytesIO()
    ids.writelines(id_.encode() + _END for id_ in scores.ids)
    arrays: Any = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "ids": np.frombuffer(ids.getbuffer(), np.uint8),
        "stamps": scores.stamps,
        **({} if scores.units is None else {"units": scores.units}),
        **{f"group_{at}": codes for at, (_, codes) in enumerate(scores.groups.values())},
        **{f"score_{name}": column for name, column in scores.rows.items()},
    }
    np.savez_compressed(folder / SCORES, **arrays)


def read_scores(folder: str) -> ImageScores:
    path = files.join(folder, SCORES)
    try:
        with open_archive(path) as stored:
            header = json.loads(stored["header"].tobytes())
            if header["format_version"] <= FORMAT_VERSION:
                groups = enumerate(header.pop("groups").items())
                return ImageScores(
                    header,
                    [id_.decode() for id_ in stored["ids"].tobytes().split(_END)[:-1]],
                    {n.removeprefix("score_"): stored[n] for n in stored if n.startswith("score_")},
                    {name: (values, stored[f"group_{at}"]) for at, (name, values) in groups},
                    stored["stamps"],
                    stored.get("units"),
                )
    except (TypeError, *DAMAGE) as error:
        raise InputError(f"{path} is damaged: {brief(error)}") from error
    raise InputError(f"A newer tfpipe wrote {path}. Upgrade to read it.")
