"""Times EvaluationCallback against its bare model passes, and watch for each further checkpoint.

python benchmarks/following.py --model=resnet8.h5 --data=cifar10/test --normalize=none
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import harness
import keras
import numpy as np
import tensorflow as tf

sys.path.insert(0, str(harness.ROOT))
import tfpipe


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def bare_passes(model, count, size):
    """The model alone, compiled, on a batch that is ready."""
    call = tf.function(lambda images: model(images, training=False))
    batch = tf.random.uniform([size, *model.input_shape[1:]])
    call(batch)
    return lambda: [call(batch).numpy() for _ in range(round(count / size))]


def time_callback(model, options, rounds):
    with tempfile.TemporaryDirectory() as folder:
        found = tfpipe.evaluate(model, **options, output_dir=folder, quiet=True)
    count = found.examples * len(found.views)
    callback = tfpipe.EvaluationCallback(**options, quiet=True)
    callback.set_model(model)
    first = seconds(lambda: callback.on_epoch_end(0, {}))
    bare = {size: bare_passes(model, count, size) for size in (8, 32, 128) if size <= count}
    size = min(bare, key=lambda size: seconds(bare[size]))
    pairs = [
        (seconds(lambda: callback.on_epoch_end(1, {})), seconds(bare[size])) for _ in range(rounds)
    ]
    own, passes = map(statistics.median, zip(*pairs, strict=True))
    ratios = [a / b for a, b in pairs]
    print(
        f"Callback: {first:.2f} s with its set-up, then {own:.2f} s an epoch. {count:,} passes "
        f"in batches of {size}: {passes:.2f} s. Ratio {statistics.median(ratios):.2f} "
        f"({min(ratios):.2f}-{max(ratios):.2f})."
    )


def time_watch(model, options, count):
    with tempfile.TemporaryDirectory() as folder:
        weights, random = model.get_weights(), np.random.default_rng(0)
        for epoch in range(1, count + 1):
            model.set_weights([one * random.uniform(0.99, 1.01, one.shape) for one in weights])
            model.save(f"{folder}/epoch-{epoch}.keras")
        one = options | {"model": f"{folder}/epoch-1.keras"}
        alone = harness.measure(harness.tfpipe("evaluate", one))
        print(f"evaluate: {alone['seconds']:.1f} s and {alone['megabytes']:.0f} MB for one.")
        for most in (2, count):
            place = Path(folder, f"watch{most}")
            own = options | {"model": folder, "max_checkpoints": most, "output_dir": place}
            whole = harness.measure(harness.tfpipe("watch", own, "watch"))
            entries = json.loads((place / "results.json").read_text())["checkpoints"]
            each = statistics.median(np.diff([entry["time"] for entry in entries]))
            print(
                f"watch: {whole['seconds']:.1f} s and {whole['megabytes']:.0f} MB for {most}; "
                f"{each:.2f} s for each further checkpoint, on {entries[-1]['runtime']}."
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="A file that Keras 3 loads.")
    parser.add_argument("--data", required=True, type=lambda path: Path(path).resolve())
    parser.add_argument("--normalize", required=True)
    parser.add_argument("--views", default="flip")
    parser.add_argument("--resize")
    parser.add_argument("--limit")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--checkpoints", type=int, default=10)
    options = {name: value for name, value in vars(parser.parse_args()).items() if value}
    model = keras.saving.load_model(options.pop("model"), compile=False)
    rounds, count = options.pop("rounds"), options.pop("checkpoints")
    time_watch(model, options, count)  # First, as a child's peak memory starts at its parent's.
    time_callback(model, options, rounds)


if __name__ == "__main__":
    main()
