"""Writes the accelerator's step as StableHLO, with inputs and float32 answers to check it by.

`run_step.py` then runs it under JAX, on a host that needs no TensorFlow.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine.plan import make_plan
from tfpipe.engine.step import Step, plain_step


def stablehlo(function, *arguments):
    compiled = tf.function(function, jit_compile=True, autograph=False)
    return compiled.experimental_get_compiler_ir(*arguments)(stage="stablehlo")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has photos/")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="resnet50.a1_in1k", help="a timm ResNet")
    parser.add_argument("--views", default="ten_crop", choices=["ten_crop", "affine5"])
    parser.add_argument("--batch_size", type=int, default=48)
    parser.add_argument("--precision", default="bfloat16")
    flags = parser.parse_args()
    keywords = {
        "model": f"hf://timm/{flags.model}",
        "data": flags.data / "photos/images",
        "class_names": flags.data / "photos/classes.txt",
        "views": flags.views,
    }
    plan = make_plan(EvaluateOptions.of(keywords), labelled=True)
    model = plan.pipeline.models[0]
    batch = next(plan.batches(plan.feed(), plan.indices, flags.batch_size))
    weights = []
    model.runtime.forward(flags.precision, weights.append)

    def step(canvases, index, label, *arguments):
        remaining = iter(arguments)
        forward = model.runtime.forward(flags.precision, lambda _: next(remaining))
        inputs = {"inputs": (canvases,), "index": index, "label": label}
        result = Step(plan.pipeline, [forward], jit=True)(inputs)
        return result.merged[0], *tf.nest.flatten((result.sound, result.models))

    def views(canvases, index):
        inputs = {"inputs": (canvases,), "index": index}
        viewer = Step(plan.pipeline, [], jit=True).viewer
        images = viewer(inputs, plan.pipeline.policy.views, model.canvas, model.normalization)
        return tf.cast(images, flags.precision)

    arguments = [batch["inputs"][0], batch["index"], batch["label"], *weights]
    tensors = [tf.constant(argument) for argument in arguments]
    flags.out.mkdir(parents=True, exist_ok=True)
    (flags.out / "step.mlir").write_text(stablehlo(step, *tensors))
    (flags.out / "views.mlir").write_text(stablehlo(views, *tensors[:2]))
    few = tf.nest.map_structure(lambda array: array[:16], batch)
    expected = tf.function(plain_step(plan.pipeline), autograph=False)(few).merged[0]
    # NumPy cannot name bfloat16 in a file, so arguments are stored as bytes.
    raw = [np.frombuffer(argument.tobytes(), np.uint8) for argument in arguments]
    np.savez(flags.out / "arguments.npz", *raw, expected=expected)
    layout = [(argument.dtype.name, argument.shape) for argument in arguments]
    about = {"model": flags.model, "views": flags.views, "arguments": layout}
    (flags.out / "about.json").write_text(json.dumps(about))


if __name__ == "__main__":
    main()
