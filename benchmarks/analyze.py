"""Measures analyze and the report. docs/analyze.md has the figures."""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import special

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))

TEN_VIEWS = "(identity, shift_pixels([-2, 2], [-2, 2])) * flip"


def tfpipe(command, folder, **flags):
    """The command's results, its wall time, and its peak memory in GB."""
    arguments = [f"--{name}={value}" for name, value in {**flags, "output_dir": folder}.items()]
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "tfpipe", command, "--quiet", *arguments],
        stdout=subprocess.DEVNULL,
        cwd=ROOT,
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        sys.exit(f"tfpipe {command} failed.")
    return json.loads((folder / "results.json").read_text()), seconds, usage.ru_maxrss * 1024 / 1e9


def read(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def hits(folder):
    return np.array([row["label"] == row["prediction"] for row in read(folder / "predictions.csv")])


def cifar(flags, scratch):
    from tfpipe.config.commands import POOL
    from tfpipe.tasks.statistics import compare_hits

    data = flags.data.resolve() / "cifar10"
    run = {"model": data / "resnet8.h5", "data": data / "test", "normalize": "none"}
    run["precision"] = "float32"
    pool, whole, _ = tfpipe("evaluate", scratch / "pool", **run, views=POOL, save_outputs=True)
    found, seconds, _ = tfpipe("analyze", scratch / "analysis", run=scratch / "pool")
    print(f"model pass: {pool['timing']['total_seconds']:.1f} s, the command {whole:.1f} s")
    print(f"analysis: {found['timing']['analysis_seconds']:.2f} s, the command {seconds:.1f} s")
    print("hflip:", next(one for one in found["per_view"] if one["view"] == "hflip"))
    policy = found["recommended"]
    print("recommended:", policy["views"], policy["comparison"])
    replay, *_ = tfpipe("evaluate", scratch / "replay", flagfile=scratch / "analysis/policy.flags")
    gap = max(abs(value - policy["all_images"][name]) for name, value in replay["metrics"].items())
    print(f"evaluate's metrics differ from the analysis's by at most {gap:.1e}")
    tfpipe("evaluate", scratch / "ten", **run, views=TEN_VIEWS)
    unseen = np.array([row["part"] == "held_out" for row in read(scratch / "analysis/split.csv")])
    searched, ten = (hits(scratch / name)[unseen] for name in ("replay", "ten"))
    print(f"held out: searched {searched.mean():.4f}, ten views {ten.mean():.4f}")
    print(compare_hits(searched, ten))


def memory(flags, scratch):
    """50,000 images, 30 views and 1,000 classes: 6 GB of made-up outputs."""
    from tfpipe.store.view_outputs import write_outputs

    random, index = np.random.default_rng(0), np.arange(50_000, dtype=np.int32)
    labels = index % 1000
    noise = random.standard_normal((400, 30, 1000), np.float32)

    def blocks():
        for part in np.split(labels, 250):
            logits = 2 * random.standard_normal((len(part), 1, 1000), np.float32)
            logits[np.arange(len(part)), 0, part] += 8
            yield special.log_softmax(logits + noise[random.integers(0, 400, len(part))], -1)

    views = ["identity", *(f"rotate({degrees})" for degrees in range(1, 30))]
    header = {"task": "classification", "views": views, "view_weights": [1 / 30] * 30}
    rows = {"index": index, "label": labels}
    write_outputs(scratch, header | {"class_names": None}, index.astype(str), rows, blocks())
    _, seconds, peak = tfpipe("analyze", scratch / "analysis", run=scratch)
    print(f"{seconds:.0f} s, peak memory {peak:.2f} GB")


def report(flags, scratch):
    """The report's share of an evaluation."""
    import keras

    from tfpipe import evaluate
    from tfpipe.report import evaluation

    def timed(*arguments, write=evaluation.page):
        began = time.perf_counter()
        page = write(*arguments)
        print(f"{time.perf_counter() - began:.2f} s, {len(page.encode()) / 1e6:.2f} MB")
        return page

    def model(side, classes):
        layers = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(classes)]
        return keras.Sequential([keras.Input((side, side, 3)), *layers])

    evaluation.page = timed
    data = flags.data.resolve()
    photos = {"data": data / "photos/images", "class_names": data / "photos/classes.txt"}
    pixels = np.random.default_rng(0).integers(0, 256, (10**6, 4, 4, 3), np.uint8)
    many = pixels, np.arange(10**6) % 1000
    cases = {
        "100 CIFAR-10 images, flip": {
            "model": data / "cifar10/resnet8.h5",
            "data": data / "cifar10/test",
            "limit": 100,
        },
        "200 photos, affine5": {"model": model(224, 1000), **photos, "views": "affine5"},
        "1,000,000 arrays in 1,000 classes": {"model": model(4, 1000), "data": many},
    }
    for number, (name, options) in enumerate(cases.items()):
        print(name, end=": ", flush=True)
        folder = scratch / str(number)
        evaluate(**options, normalize="none", resize="crop", quiet=True, output_dir=folder)


if __name__ == "__main__":
    suites = {suite.__name__: suite for suite in (cifar, memory, report)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--data", type=Path, help="The folder with cifar10/ and photos/.")
    flags = parser.parse_args()
    if flags.suite != "memory" and not flags.data:
        parser.error("This suite needs --data.")
    with tempfile.TemporaryDirectory() as scratch:
        suites[flags.suite](flags, Path(scratch))
