"""Scores one checkpoint after another on images that are decoded once.

What it keeps compiled depends on the runtime. On TensorFlow that is the whole step, and only the
weights change. Any other compiles the weights into the model, and keeps the views and the scoring.
"""

import dataclasses
from typing import Any

import tensorflow as tf

from tfpipe.config.commands import EvaluateOptions
from tfpipe.data.source import Source
from tfpipe.engine.devices import true_float32
from tfpipe.engine.fast_path import FastPath
from tfpipe.engine.pipeline import Pipeline, make_pipeline
from tfpipe.engine.plan import Plan, plan_for
from tfpipe.engine.precision import probe_count
from tfpipe.engine.recall import Recall
from tfpipe.engine.runner import Runner, score_in_memory
from tfpipe.engine.scorer import Scorer
from tfpipe.engine.warmup import probe_of, settle_outputs
from tfpipe.engine.ways import Scorers
from tfpipe.models.graph_digests import trace_digest
from tfpipe.models.model import Model
from tfpipe.models.runtime import Runtime
from tfpipe.report.progress import Reporter
from tfpipe.store.cache import open_cache
from tfpipe.store.scores import Scores
from tfpipe.training.live import live_devices, live_forward, live_scorer
from tfpipe.training.splits import Split


class CheckpointScorer:
    """`split`, `runtime` and `precision` are those of the last checkpoint."""

    split: Split
    runtime: str
    precision: str

    def __init__(self, options: EvaluateOptions, source: Source, reporter: Reporter) -> None:
        self._options, self._source, self._reporter = options, source, reporter
        # The cache's outputs are filed under one model, and each checkpoint is scored only once.
        self._run = dataclasses.replace(options.run, cache_dir=None)
        self._held_for: Any = None
        self._scorer: Any = None
        self._live_trace: str | None = None

    def score(self, model: Model) -> Scores:
        pipeline = make_pipeline(self._options, [model], self._source, labelled=True)
        with true_float32():
            if self._held_for != _preprocessing(pipeline):
                self._hold(plan_for(self._options, pipeline, self._source))
            settle_outputs(pipeline, self._probe, self._note, self._source)
            if not (self._scorer and self._reload(pipeline)):
                self._compile(pipeline)
            batches = self.split.batches(self._scorer.batch_size)
            return score_in_memory(self.split.plan, self._scorer, batches)

    def _note(self, text: str) -> None:
        if text not in self._reporter.notes:
            self._reporter.note(text)

    def _hold(self, plan: Plan) -> None:
        split = Split("data", plan)
        split.hold(open_cache(self._options.run, self._note), self._reporter)
        self._probe = probe_of(plan, count=plan.pipeline.task.trial_images or probe_count(plan))
        self.split, self._held_for, self._scorer = split, _preprocessing(plan.pipeline), None

    def _compile(self, pipeline: Pipeline) -> None:
        self._scorer = self._live_trace = None
        plan = self.split.plan = plan_for(self._options, pipeline, self._source)
        runtime = pipeline.models[0].runtime
        for text in runtime.model.notes:
            self._note(text)
        if self._can_be_live(runtime.model):
            devices = live_devices(self._note)
            if devices.kind != "CPU" or self._options.model.runtime == runtime.name:
                self._scorer = live_scorer(plan, self._run, devices, live_forward(runtime))
                self._live_trace = _trace(runtime)
                self.runtime, self.precision = runtime.name, "float32"
                return
        runner = Runner(plan, self._run, self._note)
        found = runner.warm_up()
        fast, exact = runner.scorer.fast, runner.scorer.exact
        self._scorers = _Compiled(
            Recall(None, plan), self._run, fast.devices, fast.size, True, exact
        )
        self._use(runner.scorer, found.precision, found.runtime)

    def _can_be_live(self, model: Model) -> bool:
        """Whether, as it is written, it gives what `evaluate` would."""
        run, own = self._run, model.keras_model
        if own is None or run.tpu or run.adaptive or self._options.model.runtime == "openvino":
            return False
        is_float32 = all(layer.compute_dtype == "float32" for layer in own._flatten_layers())
        return is_float32 and run.precision in ("auto", "float32")

    def _reload(self, pipeline: Pipeline) -> bool:
        """Puts the new model into the compiled step, if it fits there."""
        models, (new,) = self.split.plan.pipeline.models, pipeline.models
        old = models[0].runtime
        if (models[0].outputs, type(old)) != (new.outputs, type(new.runtime)):
            return False
        if self._live_trace:
            source = new.runtime.model.keras_model
            if fits := source is not None and _trace(new.runtime) == self._live_trace:
                old.model.keras_model.set_weights(source.get_weights())
            return fits
        models[0] = new
        choice = FastPath(self._scorers, self._probe, self._note).choose(None)
        self._use(choice.scorer, choice.precision, choice.runtimes[0])
        return True

    def _use(self, scorer: Any, precision: str, runtime: str) -> None:
        self._scorer, self.precision, self.runtime = scorer, precision, runtime
        if self._run.adaptive:
            runner = Runner(self.split.plan, self._run, self._note)
            runner.scorer = scorer
            runner.use(runner.calibrate())


@dataclasses.dataclass
class _Compiled(Scorers):
    """They share the step of an earlier scorer."""

    earlier: Scorer

    def __post_init__(self) -> None:
        self.pipeline, self._blank = self.plan.pipeline, self.earlier


def _preprocessing(pipeline: Pipeline) -> Any:
    """With all else of the model that the images and their labels depend on."""
    (model,) = pipeline.models
    return model.canvas, model.normalization, model.runtime.output_shape, pipeline.task.own_names


def _trace(runtime: Runtime) -> str:
    """Covers the operations, and constants such as a Normalization layer's; not the weights."""
    model = runtime.model
    spec = tf.TensorSpec([model.shape[0], *runtime.sizes[0], model.image_shape[2]])
    traced = tf.function(live_forward(runtime), autograph=False).get_concrete_function(spec)
    shapes = [tuple(weight.shape) for weight in model.keras_model.weights]
    return f"{trace_digest(traced)} {shapes}"
