"""Scores a Keras model whose weights keep changing, with one compiled step."""

import dataclasses

import tensorflow as tf

from tfpipe.config.layers import RunOptions
from tfpipe.engine.devices import Devices, find_devices, true_float32
from tfpipe.engine.plan import Plan
from tfpipe.engine.scorer import Scorer
from tfpipe.engine.warmup import warm_up
from tfpipe.models.model import Model
from tfpipe.models.runtime import Forward, Runtime
from tfpipe.models.runtimes.tensorflow_graph import apply, in_batches
from tfpipe.store.run_folder import Note


def live_devices(note: Note) -> Devices:
    """The one that has the model's variables."""
    return dataclasses.replace(find_devices(None, note), strategy=None, is_staged=False)


def live_output(runtime: Runtime, model: Model, images: tf.Tensor) -> tf.Tensor:
    """With the weights of the moment, where the runtime has those from when it was made."""
    return tf.reshape(apply(model, images, runtime.output_name), [-1, *runtime.output_shape])


def live_forward(runtime: Runtime) -> Forward:
    model = runtime.model
    return lambda images: in_batches(
        lambda batch: live_output(runtime, model, batch), images, model.shape[0]
    )


def live_scorer(plan: Plan, run: RunOptions, devices: Devices, forward: Forward) -> Scorer:
    # For its checks and fallbacks. Its own model has frozen weights, so is of no use.
    exact = dataclasses.replace(run, precision="float32")
    with true_float32():
        frozen: Scorer = warm_up(plan, exact, devices, lambda note: None)[0]
    return frozen.with_models([forward], dataclasses.replace(frozen.devices, is_staged=False))
