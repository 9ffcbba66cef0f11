"""Writes the accelerator's step as StableHLO, in a small folder that runs without TensorFlow.

`python FOLDER/run_step.py` then checks and times it under JAX, beside tuned PyTorch.
"""

import argparse
import json
import lzma
import shutil
from pathlib import Path

import keras
import numpy as np
import seeded
import tensorflow as tf
from keras import layers

from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine.pipeline import make_pipeline, open_models
from tfpipe.engine.step import Step, plain_step

PRECISIONS = ("bfloat16", "float16")
CHECKED_IMAGES = 8


class SeededLayers:
    """Makes layers in the order of their PyTorch twins, and notes each kernel's recipe."""

    def __init__(self):
        self.recipes, self.biases = [], []

    def weights(self, shape, gain):
        seed = len(self.recipes)
        self.recipes.append((seed, shape, gain))
        self.biases.append(np.random.RandomState(seed).uniform(-0.1, 0.1, shape[-1]).astype("f"))
        return seeded.kernel(seed, shape, gain), self.biases[-1]

    def convolution(self, x, width, size, stride=1, gain=1.0):
        kernel, bias = self.weights((size, size, x.shape[-1], width), gain)
        convolve = layers.Conv2D(width, size, stride, use_bias=False)
        normalize = layers.BatchNormalization(epsilon=2**-16)
        x = normalize(convolve(layers.ZeroPadding2D(size // 2)(x) if size > 1 else x))
        convolve.set_weights([kernel])
        # A scale of exactly 1, so that tfpipe's folding leaves the kernel as it was seeded.
        ones = np.ones(width)
        normalize.set_weights([ones, bias, 0 * ones, ones - normalize.epsilon])
        return x

    def model(self, images, features, head, gain):
        """Ends in `head`, with its logits centred: one class would otherwise win everywhere."""
        model = keras.Model(images, head(features))
        kernel, bias = self.weights(tuple(head.kernel.shape), gain)
        head.set_weights([kernel, 0 * bias])
        logits = model((seeded.canvases(CHECKED_IMAGES, images.shape[1]) - 114.0) / 58).numpy()
        bias -= logits.reshape(-1, len(bias)).mean(0)
        head.set_weights([kernel, bias])
        return model


def resnet50(make):
    images = keras.Input((224, 224, 3))
    x = layers.ReLU()(make.convolution(images, 64, 7, 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            branch = layers.ReLU()(make.convolution(x, width, 1))
            branch = layers.ReLU()(make.convolution(branch, width, 3, stride))
            # At a gain of 1 the sixteen sums would each double the variance.
            branch = make.convolution(branch, 4 * width, 1, gain=0.3)
            shortcut = x if block else make.convolution(x, 4 * width, 1, stride, gain=0.8)
            x = layers.ReLU()(branch + shortcut)
    return make.model(images, layers.GlobalAveragePooling2D()(x), layers.Dense(1000), gain=3.0)


def unet(make):
    def block(x, width):
        for _ in range(2):
            x = layers.ReLU()(make.convolution(x, width, 3))
        return x

    x = images = keras.Input((256, 256, 3))
    skips = []
    for width in seeded.UNET_WIDTHS:
        x = block(layers.MaxPooling2D()(x) if skips else x, width)
        skips.append(x)
    for skip in reversed(skips[:-1]):
        x = block(layers.Concatenate()([layers.UpSampling2D()(x), skip]), skip.shape[-1])
    return make.model(images, x, layers.Conv2D(21, 1), gain=2.0)


TASKS = {
    "classification": (resnet50, {"views": "ten_crop", "resize": "crop", "crop_fraction": 0.875}),
    "segmentation": (unet, {"views": "flip", "resize": "stretch"}),
}


def stablehlo(function, *arguments):
    """Compressed, as the warp's positions are megabytes of constants."""
    compiled = tf.function(function, jit_compile=True, autograph=False)
    tensors = tf.nest.map_structure(tf.constant, arguments)
    text = compiled.experimental_get_compiler_ir(*tensors)(stage="stablehlo")
    return lzma.compress(text.encode())


def programs(pipeline, batch, precision):
    """The step, its views alone, and the weights that the step takes after the batch."""
    model, weights = pipeline.models[0], []
    model.runtime.forward(precision, weights.append)

    def step(batch, weights):
        remaining = iter(weights)
        forward = model.runtime.forward(precision, lambda _: next(remaining))
        result = Step(pipeline, [forward], jit=True)(batch)
        # `merged[0]` comes first. The rest is returned too, or XLA would not compute it.
        return tf.nest.flatten((result.merged, result._replace(merged=(), raw=())))

    def views(batch):
        viewer = Step(pipeline, [], jit=True).viewer
        images = viewer(batch, pipeline.policy.views, model.canvas, model.normalization)
        return tf.cast(images, precision)

    return stablehlo(step, batch, weights), stablehlo(views, batch), weights


def places(weights, originals):
    """Where each weight is among `originals`, and its type. The rewrites reorder and cast them."""

    def place(weight):
        for number, original in enumerate(originals):
            if original.shape == weight.shape and (original.astype(weight.dtype) == weight).all():
                return number
        raise ValueError(f"The step takes a weight of shape {weight.shape} that was not seeded.")

    return [(place(weight), weight.dtype.name) for weight in weights]


def export(task, batch_size, folder):
    build, keywords = TASKS[task]
    make = SeededLayers()
    keywords = {"model": build(make), "task": task, "normalize": "imagenet", **keywords}
    options = EvaluateOptions.of(keywords)
    pipeline = make_pipeline(options, open_models(options), None, labelled=True)
    side = pipeline.models[0].canvas.shape[0]
    index = np.arange(batch_size, dtype=np.int32)
    batch = {"index": index, "inputs": (seeded.canvases(batch_size, side),)}
    if task == "classification":  # Masks are scored on the host.
        batch["label"] = index
    originals = [seeded.kernel(*recipe) for recipe in make.recipes] + make.biases
    about = {"batch_size": batch_size, "side": side, "kernels": make.recipes, "weights": {}}
    for precision in PRECISIONS:
        step, views, weights = programs(pipeline, batch, precision)
        (folder / f"{task}-{precision}-step.mlir.xz").write_bytes(step)
        (folder / f"{task}-{precision}-views.mlir.xz").write_bytes(views)
        about["weights"][precision] = places(weights, originals)
    checked = np.linspace(0, batch_size - 1, min(batch_size, CHECKED_IMAGES)).astype(int)
    few = tf.nest.map_structure(lambda array: array[checked], batch)
    expected = tf.function(plain_step(pipeline), autograph=False)(few).merged[0].numpy()
    answers = {"checked": checked, "expected": seeded.sampled(expected)}
    np.savez(folder / f"{task}.npz", *make.biases, **answers)
    (folder / f"{task}.json").write_text(json.dumps(about))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--batch_size", type=int, default=48)
    flags = parser.parse_args()
    if flags.batch_size < 2:
        parser.error("--batch_size must be at least 2, for the check to see images mixed up.")
    flags.out.mkdir(parents=True, exist_ok=True)
    for task in TASKS:
        export(task, flags.batch_size, flags.out)
    for script in ("run_step.py", "seeded.py", "contenders/common.py"):
        shutil.copy(Path(__file__).parent / script, flags.out)
    print(f"Now run: python {flags.out / 'run_step.py'}")


if __name__ == "__main__":
    main()
