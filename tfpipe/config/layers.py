"""The options of the smaller layers. A flag has the same name as its keyword."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from tfpipe.config.options import Options, option
from tfpipe.errors import InputError
from tfpipe.views.policy import Policy, parse_policy

by_content = functools.partial(option, affects="content")
operational = functools.partial(option, affects="nothing")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    model: Any = by_content(
        None,
        "text",
        "A .keras, .h5, .onnx or .tflite file, a SavedModel, hf://OWNER/NAME[@REVISION] or "
        "module:function. Several, as a comma-separated list or a glob, are ranked.",
    )
    weights: Any = by_content(
        None, "text", "A .weights.h5 or a checkpoint to load into --model; or a list or a glob."
    )
    custom_objects: str | None = by_content(None, "text", "A module that defines custom layers.")
    import_dirs: tuple[str, ...] = by_content(
        (), "paths", "Folders in which to look for your own modules, before the current one."
    )
    output_name: str | None = option(None, "text", "Which of a model's several outputs to score.")
    outputs: str = option(
        "auto", "text", "What the model returns.", choices=("auto", "logits", "probabilities")
    )
    runtime: str = option(
        "auto",
        "text",
        "What runs the model. auto is OpenVINO on a CPU where it gives the same answers, and "
        "otherwise the model's own; .onnx and .tflite files always get their own.",
        choices=("auto", "tensorflow", "openvino", "onnxruntime", "litert", "torch"),
    )
    ensemble: bool = option(False, "bool", "With several models, score their mean too.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ViewOptions(Options):
    # None, so that run.flags has a `flip` that was asked for, and `predict` then takes it.
    views: Any = by_content(
        None, "text", "The policy, such as 'identity, hflip, rotate([-10, 10])'. Default: flip."
    )
    functions: Mapping[str, Callable[..., Any]] | None = by_content(
        None, "python", "Custom views, under the names that the policy calls them by."
    )
    view_weights: tuple[float, ...] = by_content((), "floats", "A weight for each view.", least=0)
    seed: int = option(0, "int", "Seeds random views and samples.", least=0, most=2**32 - 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.policy  # A misspelt view is refused now, before TensorFlow loads.

    @functools.cached_property
    def policy(self) -> Policy:
        views = "flip" if self.views is None else self.views
        return parse_policy(views, weights=self.view_weights, functions=self.functions)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    adaptive: bool = option(False, "bool", "Stop adding views once an image's class is settled.")
    agreement: float = option(
        0.997,
        "float",
        "The share of answers that --adaptive must leave as they are with all views.",
        least=0.9,
        most=0.999,
    )
    audit_share: float = option(
        0.02, "float", "The share of images that --adaptive checks with all views.", least=0, most=1
    )
    precision: str = option(
        "auto",
        "text",
        "auto gives float32's decisions, and is mixed where the hardware gains from that.",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    save_outputs: bool = option(False, "bool", "Store every view's output, for analyze.")
    batch_size: int | None = operational(
        None, "int", "Images a step on each device. Default: chosen for it.", least=1, most=65536
    )
    cache_dir: str | None = operational(
        None, "path", "A local folder that keeps the models' outputs and decoded images."
    )
    cache_limit: float = operational(50.0, "float", "The most GB in --cache_dir.", least=0)
    tpu: str | None = operational(None, "text", "A TPU's name or address; 'local' on a TPU VM.")
    save_every: float = operational(30.0, "float", "Seconds between saves of progress.", least=0)
    profile_dir: str | None = operational(None, "path", "Write a TensorFlow profiler trace here.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.adaptive and self.save_outputs:
            raise InputError("--save_outputs needs every view, and --adaptive skips some.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClusterOptions(Options):
    shard: Any = operational(
        None,
        "text",
        "I/N: score only share I of N, from 0. The shard that completes the run publishes it.",
    )
    dask: Any = operational(
        None, "text", "Score on the Dask cluster whose scheduler has this address."
    )
    worker_timeout: float = operational(
        300.0, "float", "Seconds to wait for a worker that is absent, silent or stuck.", least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shard is None:
            return
        text = "/".join(map(str, self.shard)) if isinstance(self.shard, tuple) else str(self.shard)
        found = re.fullmatch(r"([0-9]{1,6}) */ *([0-9]{1,6})", text)
        if not found or int(found[1]) >= int(found[2]):
            raise InputError(f"--shard is I/N, with I from 0 to N - 1, such as 0/4; not {text!r}.")
        object.__setattr__(self, "shard", (int(found[1]), int(found[2])))


@dataclasses.dataclass(frozen=True, kw_only=True)
class OutputOptions(Options):
    output_dir: str | None = operational(
        None, "path", "Where results go. Default: a folder under runs/ named after the run."
    )
    overwrite: bool = operational(False, "bool", "Replace the results in --output_dir.")
    max_unreadable: int = operational(
        0, "int", "More unreadable images than this end with exit status 3.", least=0
    )
    quiet: bool = operational(False, "bool", "Show no progress and no notes.")
    thumbnails: bool = operational(
        True, "bool", "Show some of the images in the report. --nothumbnails leaves them out."
    )
    read_from: tuple[str, ...] = operational(
        (), "python", "The files that these options came from, which are inputs of the command."
    )
