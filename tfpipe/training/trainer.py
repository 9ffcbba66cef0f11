"""The one training routine. A job's trainings share one model, so its step is traced once."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpipe.config import model_names
from tfpipe.config.training import TrainingCommandOptions, TrainingOptions
from tfpipe.engine.failures import failure_kind, is_out_of_memory, with_xla_fallback
from tfpipe.engine.pipeline import Pipeline
from tfpipe.errors import InputError, brief
from tfpipe.models.graph_digests import trace_digest
from tfpipe.models.keras2_draws import Keras2Draws
from tfpipe.models.keras2_models import clone, is_keras2, keras_of, seeds_from_python
from tfpipe.models.keras_models import is_keras_model, load_keras
from tfpipe.models.model import Model
from tfpipe.models.runtimes.tensorflow_graph import apply
from tfpipe.store.fingerprint import digest_of
from tfpipe.training.batches import Stream
from tfpipe.training.live import live_output
from tfpipe.views.draws import seeded

# The values of the model's variables, and then those of the optimiser's.
State = list[np.ndarray]
# A stream of batches, and the weight of its mean loss at each step.
Term = tuple[Stream, Callable[[int], float]]


def is_builder(given: Any) -> bool:
    if isinstance(given, str):
        return model_names.is_builder(given)
    return callable(given) and not is_keras_model(given)


def unweighted(stream: Stream) -> Term:
    return stream, lambda step: 1.0


class Trainer:
    """Minimises cross-entropy. Use it in a `with`, which gives the model its own weights back."""

    def __init__(
        self, model: Model, pipeline: Pipeline, options: TrainingCommandOptions, *, jit: bool
    ) -> None:
        self.keras_model = model.keras_model
        if self.keras_model is None:
            raise InputError(f"Training needs a Keras model, and {model.name} is not one.")
        if not self.keras_model.trainable_variables:
            raise InputError(f"{model.name} has no trainable weights.")
        self._model, self._options = model, options.model
        self._prepared, self._scoring = pipeline.models[0], pipeline.task.scoring
        self._optimizer = _optimizer(options.training)
        if any(layer.compute_dtype == "float16" for layer in self.keras_model._flatten_layers()):
            # As `compile` does, or small gradients would round to zero.
            self._optimizer = keras.optimizers.LossScaleOptimizer(self._optimizer)
        self._optimizer.build(self.keras_model.trainable_variables)
        self._draws = Keras2Draws(self.keras_model, for_training=True)
        self._model_variables = [*self.keras_model.variables, *self._draws.variables]
        self._variables = [*self._model_variables, *self._optimizer.variables]
        self._jit = jit
        # XLA has no kernel for some layers that act only in training, such as RandomRotation.
        self._step = with_xla_fallback(
            lambda jit: tf.function(self._descend, jit_compile=jit, autograph=False), jit=jit
        )
        self.log_probabilities = tf.function(
            self._log_probabilities, autograph=False, reduce_retracing=True
        )
        self.given = self.state()

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(self, *error: object) -> None:
        self.restore(self.given)

    def state(self) -> State:
        return [np.array(variable.numpy()) for variable in self._variables]

    def restore(self, state: State) -> None:
        for variable, value in zip(self._variables, state, strict=True):
            variable.assign(value)

    def restarted(self, state: State) -> State:
        """The same weights, with the optimiser and its schedule at their beginning."""
        count = len(self._model_variables)
        return [*state[:count], *self.given[count:]]

    def digest(self) -> str:
        """Of all that shapes a training and is not in the graph that scores.

        That is what the model does in training mode, such as dropout and random layers, with its
        penalties, gradients and constraints; which weights train; and how a new model's begin.
        """
        model = self.keras_model

        def in_training(images: tf.Tensor) -> Any:
            constrained = [
                v.constraint(tf.convert_to_tensor(v))
                for v in model.trainable_variables
                if v.constraint
            ]
            with tf.GradientTape() as tape:
                losses = [self.forward(images, training=True), *model.losses]
            return tape.gradient(losses, model.trainable_variables), constrained

        canvas = self._prepared.canvas
        spec = tf.TensorSpec([self._model.shape[0], *canvas.input_size, canvas.channels])
        try:
            traced = tf.function(in_training, autograph=False).get_concrete_function(spec)
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"Cannot train {self._model.name}: {brief(error)}") from error
        initialisers = [
            (type(one).__name__, one.get_config())
            for layer in model._flatten_layers()
            for one in vars(layer).values()
            if isinstance(one, keras_of(model).initializers.Initializer)
        ]
        values = [hashlib.sha256(value.tobytes()).digest() for value in self.given]
        trains = [variable.trainable for variable in model.variables]
        return digest_of(trace_digest(traced), values, trains, initialisers)

    def afresh(self, seed: int) -> State:
        """A builder's new weights. A ready model keeps those that do not train."""
        own, builds = self.keras_model, is_builder(self._options.model)
        fixed = set(map(id, own.non_trainable_weights))
        for layer in own._flatten_layers():  # Their statistics are learnt, though not by descent.
            if isinstance(layer, keras_of(own).layers.BatchNormalization) and layer.trainable:
                fixed -= set(map(id, layer.weights))
        values = self.given[: len(own.variables)]
        try:
            with seeded(seed), seeds_from_python(own):
                new = self._new_model()
            for place, (old, fresh) in enumerate(zip(own.variables, new.variables, strict=True)):
                if builds or id(old) not in fixed:
                    values[place] = fresh.numpy()
        except (TypeError, ValueError, NotImplementedError) as error:
            raise InputError(
                f"Cannot make {self._model.name} afresh; give a function that builds it. "
                f"{brief(error)}"
            ) from error
        return self.restarted([*values, *self._draws.afresh(seed)])

    def train(self, terms: Sequence[Term], steps: range, advance: Callable[[int], None]) -> None:
        """Goes on from the present state, on the weighted sum of the terms' mean losses."""
        for step in steps:
            batches = [
                (*stream(step), np.array(weight(step), np.float32)) for stream, weight in terms
            ]
            try:
                loss = self._step(batches).numpy()
            except (ValueError, LookupError, tf.errors.OpError) as error:
                if isinstance(error, tf.errors.OpError) and is_out_of_memory(error):
                    raise InputError(
                        "A batch does not fit in memory. Lower --batch_size."
                    ) from error
                kind = failure_kind(error, on_a_cpu=not self._jit)
                raise kind(f"Cannot train {self._model.name}: {brief(error)}") from error
            if not np.isfinite(loss):
                raise InputError(
                    f"The loss is not finite at step {step + 1}. Lower --learning_rate, and check "
                    "--normalize."
                )
            advance(1)

    def forward(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        """The model's output, with its weights of the moment."""
        call = functools.partial(self._model.call, training=training)
        model = dataclasses.replace(self._model, call=call)
        with self._draws.in_use():
            return live_output(self._prepared.runtime, model, images)

    def _new_model(self) -> keras.Model:
        if is_builder(self._options.model):
            new = load_keras(self._options.model, self._options.custom_objects)
        elif is_keras2(self.keras_model):
            new = clone(self.keras_model)
        else:
            new = keras.models.clone_model(self.keras_model)
        if not new.built:
            canvas = self._prepared.canvas
            images = tf.zeros([1, *canvas.input_size, canvas.channels])
            apply(dataclasses.replace(self._model, call=new), images, self._options.output_name)
        return new

    def _log_probabilities(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        outputs = self.forward(images, training)
        return self._scoring.activate(outputs, self._prepared.outputs or "logits")

    def _descend(self, batches: Sequence[tuple[Any, Any, Any]]) -> tf.Tensor:
        # One pass over all terms, so that batch normalisation sees them together.
        images = tf.concat([images for images, _, _ in batches], 0)
        targets = tf.concat([t * weight / t.shape[0] for _, t, weight in batches], 0)
        with tf.GradientTape() as tape:
            loss = -tf.reduce_sum(targets * self._log_probabilities(images, training=True))
            loss += sum(tf.cast(penalty, tf.float32) for penalty in self.keras_model.losses)
            scaled = self._optimizer.scale_loss(loss)
        variables = self.keras_model.trainable_variables
        self._optimizer.apply(tape.gradient(scaled, variables), variables)
        return loss


def _optimizer(options: TrainingOptions) -> keras.Optimizer:
    rate = keras.optimizers.schedules.CosineDecay(options.learning_rate, options.steps)
    decay = options.weight_decay or None
    if options.optimizer == "sgd":
        return keras.optimizers.SGD(rate, momentum=0.9, weight_decay=decay)
    return keras.optimizers.Adam(rate, weight_decay=decay)
