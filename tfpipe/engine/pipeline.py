"""The models, views and task of a run, resolved from its options."""

import dataclasses
import functools
import math

import tensorflow as tf

from tfpipe import imports
from tfpipe.config.commands import EvaluateOptions
from tfpipe.data.host_views import Input
from tfpipe.data.source import Source
from tfpipe.engine import pooling
from tfpipe.engine.prepared_model import PreparedModel, input_for, prepare_model
from tfpipe.errors import InputError
from tfpipe.host import nvidia_gpus
from tfpipe.models.loading import load_models
from tfpipe.models.model import Model
from tfpipe.store.cache import open_cache
from tfpipe.store.converted_models import ConvertedModels
from tfpipe.tasks.task import Task, make_task, shared_task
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
    def needs_float32(self) -> bool:
        """Whether scoring each image's near ties again cannot stand in for float32."""
        # A vote is a decision in each view, and a unit's near tie shows only after its last image.
        hides_ties = self.task.options.merge == "vote" or self.pools_units
        # Rechecking 15 to 30% of a policy's corrupted copies was no faster than float32 for all.
        has_many_ties = not self.policy.is_merged
        return (
            self.wants_numbers or has_many_ties or (self.task.scoring.has_decisions and hides_ties)
        )

    @property
    def has_image_files(self) -> bool:
        return self.task.presentation.has_image_files(labelled=self.is_labelled)

    @property
    def view_pixels(self) -> int:
        """In the largest input of a model."""
        return max(math.prod(one.canvas.input_size) for one in self.inputs)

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


def import_code(options: EvaluateOptions) -> None:
    """From then on a module is found by its name alone."""
    imports.load_fresh(options.code, options.model.import_dirs)


def open_models(
    options: EvaluateOptions, *, from_cache: bool = False, unreadable: dict[str, str] | None = None
) -> list[Model]:
    """A model `from_cache` can only be scored. `unreadable` is as in `load_models`."""
    import_code(options)
    run, size = options.run, options.preprocessing.image_size
    # The run's own cache says if it cannot be written.
    if from_cache and _may_run_converted(options) and (cache := open_cache(run, lambda _: None)):
        return load_models(options.model, size, ConvertedModels(options, cache).open, unreadable)
    return load_models(options.model, size, unreadable=unreadable)


def _may_run_converted(options: EvaluateOptions) -> bool:
    run = options.run
    if run.tpu or nvidia_gpus() or tf.config.get_visible_devices("GPU"):
        return False
    return options.model.runtime in ("auto", "openvino") and run.precision in ("auto", "float32")


def make_pipeline(
    options: EvaluateOptions, loaded: list[Model], source: Source | None, *, labelled: bool
) -> Pipeline:
    if options.model.ensemble and len(loaded) == 1:
        raise InputError("--ensemble needs several models.")
    if options.task.HAS_ONE_CLASS_AN_IMAGE and options.model.outputs == "auto":
        # Transformers also marks a model so if it was trained on soft labels, as with mixup.
        for name in (model.name for model in loaded if model.preset.get("is_multilabel")):
            raise InputError(
                f"{name} was trained for several labels an image: add --task=multilabel. "
                "Only if one class is to win, by a softmax, add --outputs=logits instead."
            )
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
