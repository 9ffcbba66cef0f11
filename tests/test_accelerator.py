"""The path of a GPU or TPU, compiled for the CPU."""

import re

import keras
import numpy as np
import tensorflow as tf

import tfpipe
from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine import runner
from tfpipe.engine.devices import Devices
from tfpipe.engine.plan import make_plan
from tfpipe.engine.step import Step

DEVICES = Devices("CPU", whole_step_xla=True)
EVERY_KIND = (
    "affine5, ten_crop, random_crop * blur(uniform(0, 1)) * rotate(5, fill=reflect), "
    "maybe(0.5, noise(0.1) * contrast(2)) * cutout(0.3) * gamma(2)"
)


def test_the_whole_step_is_one_static_xla_program(pets):
    options = {"views": EVERY_KIND, "merge": "median", "resize": "crop", "crop_fraction": 0.8}
    plan = make_plan(EvaluateOptions.of(pets.options | options), labelled=True)
    forward = plan.pipeline.models[0].runtime.forward("bfloat16", DEVICES.holder)
    step = Step(plan.pipeline, [forward], jit=True)
    batch = tf.nest.map_structure(tf.constant, next(plan.batches(plan.feed(), plan.indices, 8)))
    assert [tensor.dtype for tensor in batch["inputs"]] == [tf.uint8]
    compiled = tf.function(step, jit_compile=True, autograph=False)
    program = compiled.experimental_get_compiler_ir(batch)(stage="hlo")
    assert program.count("ENTRY") == 1
    assert re.search(r"bf16\[[\d,]+\]\S* convolution", program)
    on_host_or_dynamic = r"custom-call|infeed|outfeed| send\(| recv\(| while\(|<=\d+[,\]]|f64\["
    assert re.findall(on_host_or_dynamic, program) == []


def test_a_model_that_xla_cannot_compile_runs_as_written(pets, monkeypatch):
    layers = [
        keras.Input((9, 13, 3)),
        keras.layers.Resizing(4, 4, "bicubic"),
        keras.layers.Flatten(),
    ]
    model = keras.Sequential([*layers, keras.layers.Dense(7)])
    monkeypatch.setattr(runner, "find_devices", lambda *_: DEVICES)
    results = tfpipe.evaluate(**{**pets.options, "model": model}, views="identity")
    assert "runs as written" in results.notes[0]
    assert results.metrics["top1"] == np.mean(np.argmax(model(pets.images / 255), 1) == pets.labels)
