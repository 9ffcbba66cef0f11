"""Whole processes with `--cache_dir`, after edits to the data, against the cold run.

python benchmarks/repeats.py --data=DATA
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from harness import altered, measure, tfpipe
from PIL import Image


def timed(name, options, cold=None):
    found = measure(tfpipe(name, options))
    print(
        f"| {name} | {found['seconds']:.1f} | {(cold or found)['seconds'] / found['seconds']:.1f} "
        f"| {found['passes']:,} | {found['megabytes']:,.0f} | {found['note']} |",
        flush=True,
    )
    return found


def photos(data, scratch, model):
    source, folder = data / "photos/images", scratch / "images"
    options = {
        "model": model,
        "data": altered(source, folder, range(1000)),
        "class_names": data / "photos/classes.txt",
        "views": "ten_crop",
    }
    cold = timed("no cache", options)
    options["cache_dir"] = scratch / "cache"
    timed("an empty cache", options, cold)
    paths = sorted(folder.glob("*/*"))
    for path in paths[::50]:
        path.rename(paths[-1].with_name(path.name))
    timed("20 labels changed", options, cold)
    rows = (f"{path},{path.parent.name},{path.stat().st_size % 3}\n" for path in folder.glob("*/*"))
    (scratch / "groups.csv").write_text("".join(["path,label,site\n", *rows]))
    timed("new groups", options | {"data": scratch / "groups.csv", "group_by": "site"}, cold)
    timed("another merge", options | {"merge": "gmean"}, cold)
    altered(source, folder, range(1000, 1050))
    timed("5% more images", options, cold)


def many(scratch):
    """A tiny model, so that the cache is most of the work."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import keras

    layers = [keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(1000)]
    keras.Sequential(layers).save(scratch / "tiny.keras")
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (50000, 8, 8, 3))):
        (folder := scratch / f"many/{number % 1000:03}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    options = {"model": scratch / "tiny.keras", "data": scratch / "many", "normalize": "unit"}
    options |= {"views": "affine5 * flip", "precision": "float32"}
    cold = timed("50,000 x 10 x 1,000, no cache", options)
    for name in ("an empty cache", "a full cache"):
        timed(name, options | {"cache_dir": scratch / "large"}, cold)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has photos/")
    parser.add_argument("--model", default="hf://timm/resnet50.a1_in1k")
    parser.add_argument("--suites", nargs="+", default=["photos", "many"])
    flags = parser.parse_args()
    print("| | seconds | faster | model passes | MB | |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        if "photos" in flags.suites:
            photos(flags.data.resolve(), Path(scratch), flags.model)
        if "many" in flags.suites:
            many(Path(scratch))


if __name__ == "__main__":
    main()
