"""Options resolved against the models and the data: all that a run will compute."""

import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe import files, imports
from tfpipe.config.commands import EvaluateOptions
from tfpipe.config.data import DataOptions
from tfpipe.data.feed import Batch, Feed
from tfpipe.data.host_views import Input, canvases_of
from tfpipe.data.image_files import file_stamps
from tfpipe.data.opening import open_source, sample
from tfpipe.data.source import Source, stamp
from tfpipe.engine import pooling
from tfpipe.engine.prepared_model import PreparedModel, input_for, prepare_model
from tfpipe.errors import InputError
from tfpipe.host import nvidia_gpus
from tfpipe.models.loading import load_models
from tfpipe.models.model import Model
from tfpipe.store.cache import Cache, open_cache
from tfpipe.store.canvases import CanvasCache
from tfpipe.store.converted_models import ConvertedModels
from tfpipe.store.fingerprint import Fingerprint, fingerprint
from tfpipe.store.run_folder import own_files
from tfpipe.store.scores import Scores
from tfpipe.tasks.task import Rows, Task, make_task, shared_task
from tfpipe.views.policy import Policy

ENSEMBLE = "ensemble"


@dataclasses.dataclass
class Pipeline:
    """The models, views and task: what a step is made of, for any data."""

    models: list[PreparedModel]
    task: Task
    policy: Policy
    seed: int
    is_labelled: bool
    has_ensemble: bool = False
    keeps_outputs: bool = False
    pools_units: bool = False
    measures_doubt: bool = False  # The views' disagreement and the answer's entropy.
    wants_numbers: bool = False  # The probabilities themselves, and not just the decisions.
    metric: str | None = None  # That ranks the models, in place of the task's own.
    # The files of a sweep that are left out, and why.
    unreadable_models: dict[str, str] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def inputs(self) -> list[Input]:
        views = self.policy.views
        return list(dict.fromkeys(input_for(v, m.canvas) for m in self.models for v in views))

    @property
    def names(self) -> list[str]:
        """In the order of their scores."""
        return [model.name for model in self.models] + [ENSEMBLE] * self.has_ensemble

    @property
    def has_baseline(self) -> bool:
        is_fair = all(self.task.scoring.has_baseline(model.canvas) for model in self.models)
        return self.is_labelled and self.policy.identity is not None and is_fair

    @property
    def has_image_files(self) -> bool:
        return self.task.presentation.has_image_files(labelled=self.is_labelled)

    @property
    def view_pixels(self) -> int:
        """In the largest input of a model."""
        return max(int(np.prod(one.canvas.input_size)) for one in self.inputs)

    @property
    def has_maps(self) -> bool:
        """Whether the models answer for each pixel."""
        return self.task.has_maps

    @property
    def map_values(self) -> int:
        """In one view's answer for one image. A map is brought to the canvas's size."""
        places = max(math.prod(model.canvas.frame.canvas) for model in self.models)
        return (places if self.has_maps else 1) * self.task.outputs

    def peak_values(self) -> int:
        """In the largest tensor that one view of one image makes, in a model or after it."""
        in_models = (model.runtime.peak_values() for model in self.models)
        return max(self.map_values * len(self.models), *in_models)  # An ensemble has them all.

    def model_at(self, number: int) -> PreparedModel:
        """The first one stands for the ensemble."""
        return self.models[number % len(self.models)]


@dataclasses.dataclass
class Plan:
    """A pipeline, and the images for it."""

    pipeline: Pipeline
    source: Source
    labels: np.ndarray | None
    indices: np.ndarray  # The examples to score, sorted.

    def feed(self, cache: Cache | None = None, inputs: Sequence[Input] = ()) -> Feed:
        feed = Feed(self.source, inputs or self.pipeline.inputs, self.pipeline.seed)
        if cache and self.source.is_encoded:
            feed.cache = CanvasCache(cache, self.source, canvases_of(feed.inputs))
        return feed

    def sample(self, count: int, seed: int = 0) -> np.ndarray:
        """Sorted indices. Names choose them, so most stay when images come, go or move."""
        if len(self.indices) <= count or self.source.is_stream:
            return self.indices[:count]
        ids = self.source.ids_of(self.indices)
        names = (id_.rpartition("/")[2] for id_ in ids)
        ranks = np.fromiter((stamp(seed, name) for name in names), np.uint64, len(ids))
        _, kind, counts = np.unique(ranks, return_inverse=True, return_counts=True)
        repeats = counts[kind] > 1  # Files of one name may be all of one kind.
        ranks[repeats] = np.fromiter((stamp(seed, id_) for id_ in ids[repeats]), np.uint64)
        return np.sort(self.indices[np.argpartition(ranks, count)[:count]])

    def batches(self, feed: Feed, indices: np.ndarray, size: int) -> Iterator[Batch]:
        """{"index", "inputs", "label"}, each label looked up by its own image's index."""
        for batch in feed.batches(indices, size):
            ready = {"index": batch["index"], "inputs": batch["inputs"]}
            if "label" in batch:
                ready["label"] = self.pipeline.task.encode(batch["label"])
            elif self.labels is not None:
                ready["label"] = self.labels[batch["index"]]
            yield ready

    def units_of(self, indices: np.ndarray) -> Rows:
        """The column that scored rows gain with --unit_column."""
        return {} if self.source.units is None else {"unit": self.source.units[indices]}

    def with_units(self, scores: Scores) -> Scores:
        return Scores(scores.shared | self.units_of(scores.indices), scores.models)

    def answers(self, scores: Scores) -> Scores:
        """The rows that the metrics count: the images', or with --pool_units the units'."""
        scores = self.with_units(scores)
        return pooling.pooled(self.pipeline.task, scores) if self.pipeline.pools_units else scores

    def input_files(self) -> Iterator[str]:
        return itertools.chain(
            self.source.input_files(), self.pipeline.task.label_files(self.source)
        )

    def digest(self) -> str:
        return data_digest(self.source, self.pipeline.task)


def data_digest(source: Source, task: Task) -> str:
    """Of the images and their labels."""
    stamps = file_stamps("", list(task.label_files(source)))
    return source.digest() + hashlib.sha256(stamps.tobytes()).hexdigest()


def open_data(
    options: DataOptions,
    *,
    labelled: bool,
    all_columns: bool = False,
    outputs: Sequence[str | None] = (),
) -> Source:
    """Without the files that tfpipe wrote. An empty folder in `outputs` is no class."""
    places = {files.identity(path) for path in outputs if path} - {None}

    def own(folder: str, names: Iterable[str]) -> set[str]:
        return own_files(folder, names) | (
            {"."} if places and files.identity(folder) in places else set()
        )

    return open_source(options, labelled=labelled, own_files=own, all_columns=all_columns)


def import_code(options: EvaluateOptions) -> None:
    """From then on a module is found by its name alone."""
    imports.load_fresh(options.code, options.model.import_dirs)


def open_models(
    options: EvaluateOptions, *, from_cache: bool = False, unreadable: dict[str, str] | None = None
) -> list[Model]:
    """A model `from_cache` can only be scored. `unreadable` is as in `load_models`."""
    import_code(options)
    run, size = options.run, options.preprocessing.image_size
    is_usual = options.model.runtime in ("auto", "openvino") and run.precision in (
        "auto",
        "float32",
    )
    has_accelerator = run.tpu or nvidia_gpus() or tf.config.get_visible_devices("GPU")
    # The run's own cache says if it cannot be written.
    if (
        from_cache
        and is_usual
        and not has_accelerator
        and (cache := open_cache(run, lambda _: None))
    ):
        return load_models(options.model, size, ConvertedModels(options, cache).open, unreadable)
    return load_models(options.model, size, unreadable=unreadable)


def make_pipeline(
    options: EvaluateOptions, loaded: list[Model], source: Source | None, *, labelled: bool
) -> Pipeline:
    if options.model.ensemble and len(loaded) == 1:
        raise InputError("--ensemble needs several models.")
    pools_units = options.data.pool_units and source is not None
    asked = pooling.task_options(options) if pools_units else options.task
    policy = options.views.policy
    models = [
        prepare_model(m, options.model, options.preprocessing, policy, source) for m in loaded
    ]
    task = shared_task(
        {
            m.name: make_task(
                asked,
                m.runtime.output_shape,
                m.runtime.model.class_names,
                m.canvas.input_size,
            )
            for m in models
        }
    )
    if (metric := options.ranking.metric) and (needed := task.metrics.lacks(metric)):
        raise InputError(f"--metric={metric} needs {needed}.")
    has_labels = labelled and source is not None and not source.is_stream
    for model in models:
        task.check(policy, model.canvas, has_manifest_labels=has_labels)
        model.outputs = model.outputs if task.scoring.has_probabilities else None
    return Pipeline(
        models,
        task,
        policy,
        options.views.seed,
        labelled,
        has_ensemble=options.model.ensemble,
        keeps_outputs=options.run.save_outputs,
        pools_units=pools_units,
        wants_numbers=bool(asked.values().get("probabilities")),
        metric=options.ranking.metric,
    )


def make_plan(options: EvaluateOptions, *, labelled: bool, is_for_scoring: bool = True) -> Plan:
    source = open_data(options.data, labelled=labelled, outputs=options.output_folders)
    if options.run.cache_dir and source.is_stream:
        raise InputError("cache_dir needs files or arrays, as a tf.data.Dataset has no manifest.")
    # Only a ranking can do without one of its models. An ensemble would be another model.
    is_sweep = labelled and is_for_scoring and not options.model.ensemble
    failed: dict[str, str] = {}
    loaded = open_models(
        options, from_cache=is_for_scoring, unreadable=failed if is_sweep else None
    )
    pipeline = make_pipeline(options, loaded, source, labelled=labelled)
    pipeline.unreadable_models = failed
    source.notes += [f"{path} is not scored. {reason}" for path, reason in failed.items()]
    if not labelled and len(loaded) > 1 and not options.model.ensemble:
        source.notes.append(
            f"Each model's answers are under models/, and those at the top are {loaded[0].name}'s "
            "alone. --ensemble would merge them."
        )
    return plan_for(options, pipeline, source)


def plan_for(options: EvaluateOptions, pipeline: Pipeline, source: Source) -> Plan:
    if pipeline.pools_units and pipeline.has_maps:
        raise InputError("--pool_units cannot pool answers for pixels, as images do not line up.")
    has_labels = pipeline.is_labelled and not source.is_stream
    labels = pipeline.task.read_labels(source) if has_labels else None
    strata = None if labels is None else pipeline.task.strata(labels)
    indices = sample(len(source), options.data.limit, strata, pipeline.seed, source.units)
    if pipeline.pools_units:
        pooling.check_alike(source, labels, indices)
    return Plan(pipeline, source, labels, indices)


def fingerprint_of(
    command: str, options: EvaluateOptions, plans: dict[str, Plan], **more_settings: Any
) -> Fingerprint:
    """`plans` has the data sets, by their flags. They share one pipeline."""
    pipeline = next(iter(plans.values())).pipeline
    runtimes = [model.runtime for model in pipeline.models]
    has_stream = any(plan.source.is_stream for plan in plans.values())
    settings = {
        **options.changed("value"),
        "views": (pipeline.policy.names, pipeline.policy.weights),
        "class_names": pipeline.task.class_names,
        "preprocessing": [(model.canvas, model.normalization) for model in pipeline.models],
        "runtime": options.model.runtime,
        "names": pipeline.names if len(pipeline.models) > 1 else None,
        **more_settings,
    }
    if pipeline.unreadable_models:
        settings["unreadable"] = list(map(files.absolute, pipeline.unreadable_models))
    return fingerprint(
        command,
        settings,
        data={flag: plan.digest() for flag, plan in plans.items()},
        models=[model.digest for model in pipeline.models],
        customs=options.custom_views,
        is_opaque=has_stream or any(runtime.is_opaque() for runtime in runtimes),
    )
