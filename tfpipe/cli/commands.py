"""The table of commands. Each is the function of the same name in `tfpipe`."""

import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

from tfpipe.cluster.spec import is_chief, read_cluster_spec
from tfpipe.config.commands import (
    AnalyzeOptions,
    EvaluateOptions,
    ExportOptions,
    PackOptions,
    PredictOptions,
    PreviewOptions,
)
from tfpipe.config.comparison import CompareOptions
from tfpipe.config.options import CommandOptions
from tfpipe.config.robustness import RobustnessOptions
from tfpipe.config.training import PseudoLabelOptions, StudyOptions
from tfpipe.config.watching import WatchOptions
from tfpipe.report.progress import say
from tfpipe.store.results import Results

_UNREADABLE, _GATE_FAILED = 3, 4


@dataclasses.dataclass(frozen=True)
class Command:
    purpose: str
    example: str
    options: type[CommandOptions]
    required: tuple[str, ...]
    # Prints what the function returned, given these flags, and gives the exit status.
    conclude: Callable[[Any, dict[str, Any]], int]
    # Whether, given these flags, it is mostly the engine's loop, which runs a step on each core.
    is_scoring: Callable[[dict[str, Any]], bool] = lambda keywords: False
    needs_tensorflow: Callable[[dict[str, Any]], bool] = lambda keywords: True
    stands_in: str | None = None  # A flag that takes the place of the required ones.


def _results(report: str) -> Callable[[Results | None, dict[str, Any]], int]:
    """`report` names the module that shows them. It is imported late, to keep --help quick."""

    def conclude(results: Results | None, keywords: dict[str, Any]) -> int:
        if not results:  # A shard, which has said what is left.
            return 0
        if keywords.get("shard") or is_chief():
            importlib.import_module(f"tfpipe.report.{report}").show(results)
        if results.summary.get("unreadable_models"):  # No --max_unreadable excuses one.
            return _UNREADABLE
        return _status(results.unreadable, keywords)

    return conclude


def _status(unreadable: int, keywords: dict[str, Any]) -> int:
    return _UNREADABLE if unreadable > keywords.get("max_unreadable", 0) else 0


def _comparison(results: Results, keywords: dict[str, Any]) -> int:
    from tfpipe.report.comparison import show

    show(results, only_verdict=keywords.get("quiet", False))
    return _GATE_FAILED if results.passed is False else 0


def _path(what: str) -> Callable[[str, Any], int]:
    def conclude(path: str, _: Any) -> int:
        say(f"{what} is in {path}")
        return 0

    return conclude


def _packed(packed: Any, keywords: dict[str, Any]) -> int:
    say(f"Packed {packed.images:,} images in {len(packed.shards):,} shard(s).")
    if packed.unreadable:
        say(
            f"{len(packed.unreadable):,} file(s), such as {next(iter(packed.unreadable))}, could "
            "not be read. Every run on this pack will list them as unreadable."
        )
    say(f"Give it as --data={packed.output_dir}")
    return _status(len(packed.unreadable), keywords)


COMMANDS = {
    "evaluate": Command(
        "Score a model on labelled images, with test-time augmentation.",
        "--model=model.keras --normalize=unit --data=test --views=flip",
        EvaluateOptions,
        ("model", "data"),
        _results("terminal"),
        lambda keywords: True,
    ),
    "predict": Command(
        "Predict images that have no labels.",
        "--model=model.keras --normalize=unit --data=photos",
        PredictOptions,
        ("model", "data"),
        _results("terminal"),
        lambda keywords: True,
    ),
    "compare": Command(
        "Pair two finished runs by image, and gate on the difference.",
        "--baseline=runs/old --candidate=runs/new --max_drop=0.005",
        CompareOptions,
        ("baseline", "candidate"),
        _comparison,
        needs_tensorflow=lambda keywords: False,
    ),
    "robustness": Command(
        "Score corruptions at several strengths, each against the clean images.",
        "--model=model.keras --normalize=unit --data=test --corruptions='jpeg([50,20,10])'",
        RobustnessOptions,
        ("model", "data"),
        _results("robustness"),
        lambda keywords: True,
    ),
    "watch": Command(
        "Score each new checkpoint of a training.",
        "--model=checkpoints --normalize=unit --data=validation",
        WatchOptions,
        ("model", "data"),
        _results("watching"),
        lambda keywords: True,
    ),
    "preview": Command(
        "Draw each view of a few images, as the model gets them.",
        "--model=model.keras --normalize=unit --data=test --views=affine5 --sheet=views.png",
        PreviewOptions,
        ("data",),
        _path("The sheet"),
    ),
    "export": Command(
        "Write one SavedModel with the preprocessing, views and merge inside.",
        "--model=model.keras --normalize=unit --export_dir=exported",
        ExportOptions,
        ("model",),
        _path("The float32 SavedModel"),
    ),
    "pack": Command(
        "Write a data set as sharded TFRecords.",
        "--data=test --output_dir=packed",
        PackOptions,
        ("data", "output_dir"),
        _packed,
    ),
    "analyze": Command(
        "Find which views are worth their cost.",
        "--model=model.keras --normalize=unit --data=test --max_views=5",
        AnalyzeOptions,
        ("model", "data"),
        _results("analysis"),
        lambda keywords: not keywords.get("run"),
        needs_tensorflow=lambda keywords: not keywords.get("run") or bool(read_cluster_spec()),
        stands_in="run",
    ),
    "pseudo-label": Command(
        "Label images with a model, and retrain on them.",
        "--model=model.keras --normalize=unit --data=unlabelled --min_confidence=0.95",
        PseudoLabelOptions,
        ("model", "data"),
        _results("pseudo_labels"),
        lambda keywords: not keywords.get("train_data"),
    ),
    "study": Command(
        "Measure augmentations for training.",
        "--model=my:net --data=train --validation_data=val --test_data=test --augmentations=flip",
        StudyOptions,
        ("model", "data", "validation_data", "test_data", "augmentations"),
        _results("study"),
    ),
}
