"""What release 0.1.0 left unsaid in its folders: which files it wrote, and a run's options.

What needs TensorFlow is imported late, since `compare` reads these folders without it.
"""

import contextlib
import csv
import re
import shlex
from collections.abc import Iterator
from typing import Any

from tfpipe import files
from tfpipe.config.flagfile import of_one_model
from tfpipe.config.options import split_list
from tfpipe.data.spreadsheet import from_text
from tfpipe.errors import InputError

_OUTPUTS = ("outputs.json", "values.npy", "index.npy", "ids.json")
_SAVED_MODEL = (
    "fingerprint.pb",
    "variables/variables.index",
    "variables/variables.data-00000-of-00001",
)
# A folder that was copied, or checked out, has its files' times in any order.
_SLACK_NANOSECONDS = 10**9


def written_files(folder: str, kind: str | None) -> list[str]:
    """Told by the file that was written last. One that is newer than that has been edited."""
    found = []
    for own_kind, last, names in (
        ("results", "results.json", _of_a_run),
        ("pack", "pack.json", _of_a_pack),
        ("export", "saved_model.pb", _of_an_export),
    ):
        if kind in (None, own_kind) and (end := files.version(files.join(folder, last))):
            # Another tool's file of the same name may hold anything.
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError, csv.Error):
                found += [
                    name
                    for name in list(names(folder))
                    if (own := files.version(files.join(folder, name)))
                    and own[1] <= end[1] + _SLACK_NANOSECONDS
                ]
    return found


def command_of(results: dict[str, Any]) -> str:
    if "command" in results:
        return str(results["command"])
    return "analyze" if "recommended" in results else "evaluate"


def _of_a_run(folder: str) -> Iterator[str]:
    claim, results = (files.read_json(files.join(folder, n)) for n in ("run.json", "results.json"))
    if claim["format_version"] != 1 or claim["fingerprint"] != results["fingerprint"]:
        return
    yield from ("results.json", "report.html")
    if (command := command_of(results)) == "analyze":
        yield from ("policy.flags", "weighted.flags", "views.csv", "split.csv")
        yield from (f"searched/{len(one['views'])}.flags" for one in results["searched"])
        return
    yield from ("run.flags", "unreadable.csv")
    if command == "study":
        yield "trainings.csv"
    elif command == "pseudo-label":
        yield "pseudo_labels.csv"
        yield from ["class_names.txt"] * bool(results["class_names"])
        yield from ["models/best.keras"] * bool(results["retraining"])
        paths = _first_column(files.join(folder, "pseudo_labels.csv"))
        yield from (path for path in paths if re.fullmatch(r"outputs/[0-9]{8}(\.\w+)?", path))
    else:
        yield from _of_an_evaluation(folder, results)


def _of_an_evaluation(folder: str, results: dict[str, Any]) -> Iterator[str]:
    options, is_labelled = read_options(folder), results["metrics"] is not None
    tables = ["predictions.csv", *["confusion.csv"] * ("chance" in results)]
    own = [*_OUTPUTS, *["labels.npy"] * is_labelled] if "save_outputs" in options else []
    own = [f"outputs/{name}" for name in own]
    if results["task"] == "segmentation" and ("save_masks" in options or not is_labelled):
        from tfpipe.data.masks import mask_name

        own += map(mask_name, _first_column(files.join(folder, "predictions.csv")))
    yield from tables
    # Each of several models has a folder, whose table lists the same images as the run's.
    ids = _first_column(files.join(folder, "predictions.csv"))
    models = [
        f"models/{name}/"
        for name, _ in files.entries(files.join(folder, "models"))
        if re.fullmatch(r"([0-9]+|ensemble)-.+", name)
        and not files.exists(files.join(folder, f"models/{name}/results.json"))
        and ids
        and _first_column(files.join(folder, f"models/{name}/predictions.csv")) == ids
    ]
    yield from (model + name for model in models for name in tables)
    yield from (model + name for model in models or [""] for name in own)


def _first_column(path: str) -> list[str]:
    with contextlib.suppress(InputError), files.reading_text(path) as text:
        return [from_text(row[0]) for row in csv.reader(text) if row][1:]
    return []


def _of_a_pack(folder: str) -> Iterator[str]:
    manifest = files.read_json(files.join(folder, "pack.json"))
    names = [manifest["index"], *(shard["name"] for shard in manifest["shards"])]
    if all(re.fullmatch(r"\w+-[0-9a-f]{16}\.(tfrecord|npz)", name) for name in names):
        yield from ("pack.json", *names)


def _of_an_export(folder: str) -> Iterator[str]:
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    try:
        (graph,) = SavedModel.FromString(files.read(f"{folder}/saved_model.pb")).meta_graphs
    except Exception:  # Protobuf's own.
        return
    if {"output", "disagreement", "sound"} <= set(graph.signature_def["indexed"].outputs):
        yield from ("saved_model.pb", *_SAVED_MODEL)


def read_options(folder: str) -> dict[str, Any]:
    """From `run.flags`, which has one flag a line, quoted only where needed."""
    path = files.join(folder, "run.flags")
    lines = files.read(path).decode().split("\n") if files.exists(path) else []
    options: dict[str, Any] = {}
    for name, _, value in (line[2:].partition("=") for line in lines if line.startswith("--")):
        text = "".join(shlex.split(value)) if value.startswith("'") else value
        options[name] = split_list(text) if name in ("model", "weights") else text
    return options


def run_of_outputs(folder: str) -> dict[str, Any]:
    """What `outputs.json` now has under `run`. `folder` may be one of a run's several models'."""
    model = re.fullmatch(r"(.+)/models/([0-9]+)-([^/]+)/?", folder)
    if not model or files.exists(files.join(folder, "run.flags")):
        model, results, options = None, _results(folder), read_options(folder)
    else:
        results, options = _results(model[1]), read_options(model[1])
        options = of_one_model(options, int(model[2]))
    return {
        "model": model[3] if model else results.get("model", "The model"),
        "options": options,
        # The run's is that of its best model.
        "preprocessing": None if model else results.get("preprocessing"),
        "unreadable": results.get("unreadable", 0),
        "seconds": results.get("timing", {}).get("total_seconds"),
    }


def _results(folder: str) -> dict[str, Any]:
    found = files.read_json(files.join(folder, "results.json"))
    return found if isinstance(found, dict) else {}
