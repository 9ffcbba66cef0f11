"""Whether adaptive views keep their stated agreement, over many calibration samples.

    PYTHONPATH=. python benchmarks/stopping.py --data=DATA --work=FOLDER

Each model runs once with all views. Each sample's rule is then replayed on the other images.
"""

import argparse
from pathlib import Path

import numpy as np
from harness import altered
from scipy.special import log_softmax

import tfpipe
from tfpipe.engine.stopping import calibrated, running_order, sample_size

TEN_SHIFTS = "(identity, shift_pixels([-2, 2], [-2, 2])) * flip"
UNSEEN = {
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k": "affine5",
    "mobilenetv2_100.ra_in1k": "(identity, rotate([-20, 20]), zoom(1.3)) * flip",
}
AGREEMENT, SAMPLES = 0.997, 30


def cases(data, work):
    """Each one's log-probabilities: [images, views, models, classes]."""

    def outputs(name, **options):
        run = tfpipe.evaluate(**options, save_outputs=True, output_dir=work / name, quiet=True)
        values, first = np.load(work / name / "outputs/values.npy"), run.views.index("identity")
        return values[:, running_order(run.view_weights, first), None]

    cifar = {"model": data / "cifar10/resnet8.h5", "data": data / "cifar10/test"}
    for name, views in {"ten shifts": TEN_SHIFTS, "affine5": "affine5", "d4": "d4"}.items():
        yield f"ResNet-8, {name}", (logs := outputs(name, **cifar, normalize="none", views=views))
        for factor in (4, 0.25) if views == TEN_SHIFTS else ():
            yield f"the same, logits times {factor}", log_softmax(logs * factor, -1)
    if not (folder := work / "photos").exists():
        altered(data / "photos/images", folder, range(1000))
    photos, both = {"data": folder, "class_names": data / "photos/classes.txt"}, []
    for name in ("resnet18.a1_in1k", "mobilenetv3_large_100.ra_in1k"):
        both.append(outputs(name, model=f"hf://timm/{name}", **photos, views="ten_crop"))
        yield f"{name}, ten_crop", both[-1]
    yield "their ensemble", np.concatenate(both, 2)
    # The method's constants were not set on these.
    for name, views in UNSEEN.items():
        yield f"{name}, {views}", outputs(name, model=f"hf://timm/{name}", **photos, views=views)


def course(logs):
    """After each view: the least strictness that goes on, and whose answer is the last one's."""
    views = logs.shape[1]
    totals, seen = np.exp(logs).cumsum(1), np.arange(1, views + 1)
    totals = np.concatenate([totals, totals.mean(2, keepdims=True)], 2)
    second, first = np.moveaxis(np.log(np.partition(totals, -2)[..., -2:] + 1e-30), -1, 0)
    shape = np.sqrt((views - seen) / seen / (views - 1))[:-1]
    leads = np.c_[(first - second).min(2)[:, :-1] / shape, np.full(len(logs), np.inf)]
    return leads, totals.argmax(-1) == totals[:, -1:].argmax(-1)


def replay(logs):
    """For each sample: the strictness, the share of answers kept, and the mean views."""
    (leads, is_same), (images, views, models, _), found = course(logs), logs.shape, []
    for seed in range(SAMPLES):
        sample, rest = np.split(
            np.random.default_rng(seed).permutation(images), [sample_size(AGREEMENT)]
        )
        weights = np.full(views, 1 / views)
        strictness = calibrated(logs[sample], weights, AGREEMENT, has_ensemble=models > 1)
        stop = (leads[rest] > (strictness or 1e30)).argmax(1)
        found.append([strictness or np.inf, is_same[rest, stop].mean(0).min(), stop.mean() + 1])
    return np.transpose(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has cifar10/ and photos/")
    parser.add_argument("--work", type=Path, required=True, help="keeps the models' outputs")
    flags = parser.parse_args()
    print("| | Strictness | Kept, mean | Kept, worst | Views |\n" + "|---" * 5 + "|")
    for name, logs in cases(flags.data, flags.work):
        strictness, kept, views = replay(logs)
        print(
            f"| {name} | {np.median(strictness):.1f} | {kept.mean():.2%} | {kept.min():.2%} "
            f"| {views.mean():.1f} of {logs.shape[1]} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
