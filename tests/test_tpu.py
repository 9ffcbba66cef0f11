"""`--tpu`, with a stand-in for the TPU: the real resolver would call a cloud's metadata server."""

from unittest import mock

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

import tfpipe
from tests import jobs, samples
from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine import devices
from tfpipe.engine.plan import make_plan
from tfpipe.engine.step import Step
from tfpipe.errors import InputError

# From `kTpuAllTypes` in TensorFlow's tpu_defs.h, less float64 and float16, which are emulated.
TPU_TYPES = {
    *(tf.bool, tf.int8, tf.uint8, tf.int32, tf.uint32, tf.int64, tf.uint64),
    *(tf.bfloat16, tf.float32, tf.resource),
}
# The compiler reads these itself, so they have no kernel.
STRUCTURE = {"Placeholder", "TPUReplicateMetadata", "TPUCompilationResult", "TPUReplicatedInput"}
STRUCTURE |= {"TPUReplicatedOutput"}


@pytest.fixture(autouse=True)
def connect(monkeypatch):
    resolver, connect = tf.distribute.cluster_resolver.TPUClusterResolver, mock.Mock()
    monkeypatch.setattr(resolver, "__init__", mock.Mock(side_effect=AssertionError))
    monkeypatch.setattr(resolver, "connect", connect)
    one_core = tf.distribute.MirroredStrategy(["CPU:0"])
    monkeypatch.setattr(tf.distribute, "TPUStrategy", lambda resolver: one_core)
    yield connect
    devices._tpu_strategy.cache_clear()


def operations(graph):
    """With those of every function that the graph calls."""
    called = (function.graph for function in graph._functions.values())
    return [operation for one in (graph, *called) for operation in one.get_operations()]


def test_a_run_goes_through_the_strategy_in_bfloat16(pets, connect):
    options = {**pets.options, "precision": "auto", "batch_size": 16}
    results = tfpipe.evaluate(**options, tpu="local")
    devices.find_devices("local", print)  # Connecting again would reset the TPU.
    connect.assert_called_once_with("local")
    assert results.precision == "bfloat16"
    confidence = [float(row["confidence"]) for row in samples.predictions(results)]
    assert confidence == pytest.approx(pets.flip_mean().max(1), abs=0.03)


def test_an_absent_tpu_is_one_line(pets, connect):
    connect.side_effect = ValueError("no such\nnode")
    with pytest.raises(InputError, match="Cannot reach the TPU v5: no such node"):
        tfpipe.evaluate(**pets.options, tpu="v5")


def test_each_tasks_step_has_only_what_xla_and_a_tpu_take(pets, tmp_path):
    tf.function(lambda x: x + 1, jit_compile=True)(tf.ones(1))  # Registers XLA's kernels.
    registered = kernels.get_all_registered_kernels().kernel
    in_xla = {kernel.op for kernel in registered if kernel.device_type == "XLA_GPU_JIT"}
    holder = devices.find_devices("local", print).holder
    for name, options in jobs.make_jobs(tmp_path, pets).items():
        if name == "adaptive":  # test_accelerator.py compiles its step.
            continue
        views = "identity, rotate(uniform(-9, 9)) * noise(0.1)"
        plan = make_plan(EvaluateOptions.of({**options, "views": views}), labelled=True)
        step = Step(
            plan.pipeline,
            [m.runtime.forward("bfloat16", holder) for m in plan.pipeline.models],
            jit=True,
        )
        batch = tf.nest.map_structure(tf.constant, next(plan.batches(plan.feed(), plan.indices, 4)))
        # What TPUStrategy.run calls. It needs no TPU until the graph runs.
        replicate = tf.function(tf.compat.v1.tpu.replicate, autograph=False)
        compiled = tf.function(lambda one, step=step: step(one), jit_compile=True, autograph=False)
        traced = replicate.get_concrete_function(compiled, [[batch], [batch]])
        found = operations(traced.graph)
        assert {"Conv2D", "TPUReplicateMetadata"} <= {operation.type for operation in found}
        assert {operation.type for operation in found} - in_xla - STRUCTURE == set(), name
        inside = (o for o in found if o.type != "TPUCompilationResult")
        assert {t.dtype for operation in inside for t in operation.outputs} <= TPU_TYPES, name
        assert all(t.shape.is_fully_defined() for t in tf.nest.flatten(traced.structured_outputs))
