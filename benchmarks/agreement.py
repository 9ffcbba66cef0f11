"""Default precision against float32, and hub models against their own libraries.

PYTHONPATH=. python benchmarks/agreement.py --data=DATA
"""

import argparse
import csv
import tempfile
from pathlib import Path

import timm
import torch
import transformers
from harness import altered
from PIL import Image

import tfpipe

NOT_IN_KERAS_HUB = (
    "microsoft/resnet-50",
    "timm/convnext_tiny.fb_in1k",
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "timm/mobilenetv2_100.ra_in1k",
)


def run(**options):
    with tempfile.TemporaryDirectory() as folder:
        results = tfpipe.evaluate(**options, output_dir=folder, quiet=True)
        with open(Path(folder, "predictions.csv")) as file:
            return results, {row["id"]: row["prediction"] for row in csv.DictReader(file)}


def against_float32(title, **options):
    (auto, answers), (exact, expected) = (run(**options, precision=p) for p in ("auto", "float32"))
    changed = sum(answers[id_] != expected[id_] for id_ in expected)
    moved = auto.metrics["nll"] / exact.metrics["nll"] - 1
    print(
        f"| {title}, {options['views']} | {auto.precision} | {auto.rechecked} | {changed} of "
        f"{len(expected):,} | {moved:+.2%} |",
        flush=True,
    )


def own_library(name):
    """From an image to its class."""
    if name.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return lambda image: int(model(prepare(image)[None]).argmax())
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    return lambda image: int(model(**processor(image, return_tensors="pt")).logits.argmax())


def against_own_library(name, photos):
    names = (photos / "classes.txt").read_text().split()
    options = {"data": photos / "images", "class_names": names, "ignore_exif": True}
    results, answers = run(model=f"hf://{name}", views="identity", **options)
    answer = own_library(name)
    with torch.no_grad():
        same = sum(
            names[answer(Image.open(photos / "images" / id_).convert("RGB"))] == found
            for id_, found in answers.items()
        )
    print(
        f"| {name} | {results.runtime}, {results.precision} | {same} of {len(answers)} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has cifar10/ and photos/")
    data = parser.parse_args().data
    for name in NOT_IN_KERAS_HUB:
        against_own_library(name, data / "photos")
    cifar = {"model": data / "cifar10/resnet8.h5", "data": data / "cifar10/test"}
    for views in ("identity", "flip", "affine5"):
        against_float32("ResNet-8", **cifar, normalize="none", views=views)
    photos = {"model": "hf://timm/resnet18.a1_in1k", "data": data / "photos/images"}
    against_float32("ResNet-18", **photos, views="flip")
    with tempfile.TemporaryDirectory() as folder:
        photos = {"data": altered(data / "photos/images", folder, range(1000)), "views": "flip"}
        against_float32("ResNet-50", model="hf://timm/resnet50.a1_in1k", **photos)


if __name__ == "__main__":
    main()
