"""How many wrong labels `suspects.csv` finds, beside sorting by confidence and cleanlab.

    PYTHONPATH=. python benchmarks/suspects.py --data=DATA --work=FOLDER [--cleanlab=PYTHON]

The model runs once. Each seed draws 2,000 CIFAR-10 images and makes 20 of their labels wrong: at
random, or as the class that is most often confused with the true one. `PYTHON` has cleanlab.
"""

import argparse
import subprocess
from pathlib import Path

import numpy as np

import tfpipe
from tfpipe.config.tasks import TaskOptions
from tfpipe.tasks.task import make_task

IMAGES, WRONG, DEPTHS = 2000, 20, (20, 40, 100)
CLEANLAB = """
import sys, numpy as np
from cleanlab import filter, rank
found = []
cases = np.load(sys.argv[1])
for labels, shares in zip(cases["labels"], cases["probabilities"]):
    issues = filter.find_label_issues(
        labels, shares, return_indices_ranked_by="self_confidence", n_jobs=1
    )
    quality = np.argsort(rank.get_label_quality_scores(labels, shares), kind="stable")
    found.append([np.r_[issues, np.full(len(labels) - len(issues), -1)], quality])
np.save(sys.argv[2], np.swapaxes(found, 0, 1))
"""


def spoilt(probabilities, truth, seed, noise):
    """The first `WRONG` images have wrong labels."""
    rng, classes = np.random.default_rng(seed), probabilities.shape[1]
    chosen = rng.choice(len(truth), IMAGES, replace=False)
    labels = truth[chosen].astype(np.int32)
    confusion = np.eye(classes)[truth].T @ probabilities * (1 - np.eye(classes))
    at_random = (labels[:WRONG] + rng.integers(1, classes, WRONG)) % classes
    labels[:WRONG] = at_random if noise == "random" else confusion.argmax(1)[labels[:WRONG]]
    return probabilities[chosen], labels


def by_tfpipe(probabilities, labels):
    task = make_task(TaskOptions.of({}), [probabilities.shape[1]])
    rows = {name: np.array(one) for name, one in task.scoring.score(probabilities, labels).items()}
    tables = task.presentation.tables(rows | {"label": labels})
    return tables[task.presentation.table_names.index("suspects")]["row"]


def by_confidence(probabilities, labels):
    return np.argsort(-probabilities.max(1) * (probabilities.argmax(1) != labels), kind="stable")


def by_cleanlab(cases, python, work):
    probabilities, labels = zip(*cases, strict=True)
    np.savez(work / "cases.npz", probabilities=probabilities, labels=labels)
    subprocess.run([python, "-c", CLEANLAB, work / "cases.npz", work / "found.npy"], check=True)
    names = ("cleanlab, find_label_issues", "cleanlab, get_label_quality_scores")
    return dict(zip(names, np.load(work / "found.npy"), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--cleanlab")
    parser.add_argument("--seeds", type=int, default=10)
    flags = parser.parse_args()
    cifar, run = flags.data / "cifar10", flags.work / "run"
    options = {"normalize": "none", "views": "identity", "save_outputs": True, "quiet": True}
    tfpipe.evaluate(cifar / "resnet8.h5", cifar / "test", **options, output_dir=run)
    probabilities = np.exp(np.load(run / "outputs/values.npy")[:, 0])
    truth = np.load(run / "outputs/labels.npy")
    for noise in ("random", "confusable"):
        cases = [spoilt(probabilities, truth, seed, noise) for seed in range(flags.seeds)]
        orders = {
            "suspects.csv": [by_tfpipe(*case) for case in cases],
            "sorted by confidence": [by_confidence(*case) for case in cases],
            **(by_cleanlab(cases, flags.cleanlab, flags.work) if flags.cleanlab else {}),
        }
        print(f"Of {WRONG} {noise} labels, the mean number among the first {DEPTHS}:")
        for name, own in orders.items():
            found = ([np.isin(range(WRONG), one[:depth]).sum() for one in own] for depth in DEPTHS)
            print(f"  {name:36}", *(f"{np.mean(counts):6.2f}" for counts in found))


if __name__ == "__main__":
    main()
