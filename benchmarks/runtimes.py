"""Times each runtime through each interface, on a small input and on one ten times larger.

It needs the `torch`, `onnx` and `litert` extras. Each model runs in float32 with `flip`, and must
score alike on all its runtimes.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import tensorflow as tf
from features import in_python
from harness import ROOT, measure, resampled
from harness import tfpipe as command_line

import tfpipe

HUB_MODEL = "hf://timm/regnety_002.pycls_in1k"


def cases(data, scratch):
    """Each case's model's name, runtime, options, and small and large data."""
    small = {"model": data / "cifar10/resnet8.h5", "normalize": "none"}
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.models.load_model(small["model"]))
    (scratch / "model.tflite").write_bytes(converter.convert())
    folders = [resampled(data / "cifar10/test", scratch / f"c{n}", n) for n in (500, 5000)]
    yield "ResNet-8", "openvino", small, folders
    yield "ResNet-8", "tensorflow", small, folders
    yield "ResNet-8", "litert", small | {"model": scratch / "model.tflite"}, folders

    maker = [sys.executable, ROOT / "benchmarks/make_models.py"]
    subprocess.run([*maker, HUB_MODEL, scratch / "model.onnx"], check=True, capture_output=True)
    hub = {"model": HUB_MODEL, "class_names": data / "photos/classes.txt"}
    preprocessing = {"normalize": "imagenet", "resize": "crop", "interpolation": "bicubic"}
    converted = hub | preprocessing | {"model": scratch / "model.onnx", "crop_fraction": 0.875}
    folders = [resampled(data / "photos/images", scratch / f"p{n}", n) for n in (100, 1000)]
    yield "RegNetY-200MF", "openvino", hub, folders
    yield "RegNetY-200MF", "torch", hub, folders
    yield "RegNetY-200MF", "onnxruntime", converted, folders


def rate(call, batches):
    call(batches[0])
    began = time.perf_counter()
    for batch in batches:
        call(batch)
    return len(batches) / (time.perf_counter() - began)


def served(options, images):
    """Images a second from `Predictor`, and from the export in batches of 1 and of 10."""
    rates = [rate(tfpipe.Predictor(**options, quiet=True), images)]
    if options["runtime"] == "tensorflow":
        with tempfile.TemporaryDirectory() as folder:
            model = tf.saved_model.load(tfpipe.export(**options, export_dir=folder))
        for size in (1, 10):
            rates.append(size * rate(model.serve, tf.unstack(tf.reshape(images, [-1, size]))))
    return [f"{one:,.0f}" for one in rates]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has cifar10/ and photos/")
    data, scores = parser.parse_args().data.resolve(), {}
    titles = "command, s | 10x | Python, s | 10x | images/s | Predictor | exported, by 1; by 10"
    lines = [f"| | | {titles} |", "|---" * 9 + "|"]
    with tempfile.TemporaryDirectory() as scratch:
        for name, runtime, own, sizes in cases(data, Path(scratch)):
            options = own | {"runtime": runtime, "views": "flip", "precision": "float32"}
            both = [options | {"data": size} for size in sizes]
            whole = [measure(command_line(name, one)) for one in both]
            if scores.setdefault(name, whole[1]["top1"]) != whole[1]["top1"]:
                sys.exit(f"{name} scores {whole[1]['top1']} on {runtime}, not {scores[name]}.")
            seconds = [one["seconds"] for one in whole]
            seconds += [in_python("evaluate", one) for one in both]
            images = [path.read_bytes() for path in Path(sizes[0]).glob("*/*")]
            predictor, *exported = served(options, images)
            cells = [name, f"`{runtime}`", *(f"{one:.1f}" for one in seconds)]
            cells += [f"{whole[1]['rate']:,.0f}", predictor, "; ".join(exported)]
            lines.append(f"| {' | '.join(cells)} |")
            print(lines[-1], file=sys.stderr)
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
