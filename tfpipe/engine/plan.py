"""A pipeline and its images: all that a run will compute."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.config.commands import EvaluateOptions
from tfpipe.config.data import DataOptions
from tfpipe.data.feed import Batch, Feed
from tfpipe.data.host_views import Input, canvases_of
from tfpipe.data.image_files import file_stamps
from tfpipe.data.opening import open_source, sample
from tfpipe.data.source import Source, stamp
from tfpipe.engine import pooling
from tfpipe.engine.pipeline import Pipeline, make_pipeline, open_models
from tfpipe.errors import InputError
from tfpipe.store.cache import Cache
from tfpipe.store.canvases import CanvasCache
from tfpipe.store.fingerprint import Fingerprint, fingerprint
from tfpipe.store.run_folder import own_files
from tfpipe.store.scores import Scores
from tfpipe.tasks.task import Rows, Task


@dataclasses.dataclass
class Plan:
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
