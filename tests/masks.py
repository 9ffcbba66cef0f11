"""Small masks, and how the segmentation task reads them."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tfpipe.config.data import DataOptions
from tfpipe.config.tasks import SegmentationOptions
from tfpipe.data.opening import open_source
from tfpipe.errors import InputError
from tfpipe.tasks.task import make_task

COLOURS = np.array([[0, 0, 0], [200, 30, 10], [20, 190, 30]], np.uint8)
HEX = "000000,#C81E0A,14be1e"


def regions(classes, count=3):
    blocks = (np.random.default_rng(seed).permutation(12).reshape(3, 4) for seed in range(count))
    return [np.kron(one % classes, np.ones((8, 8))).astype(np.uint8) for one in blocks]


TWO, THREE = regions(2), regions(3)


def save(path, picture):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(path)


def table(stored, ending="png", truth=None):
    for n, mask in enumerate(stored):
        save(f"i{n}.png", (truth[n] if truth else TWO[0]) * 20)
        save(f"m{n}.{ending}", mask)
    rows = "".join(f"i{n}.png,m{n}.{ending}\n" for n in range(len(stored)))
    Path("t.csv").write_text(f"image,mask\n{rows}")
    return "t.csv"


def opened(data, outputs, **options):
    source = open_source(DataOptions.of({"data": data, **options}), labelled=True)
    own = {k: v for k, v in options.items() if k not in DataOptions.declared()}
    task = make_task(SegmentationOptions(**own), [8, 8, outputs])
    return task, source, task.read_labels(source)


def read(data, outputs, **options):
    task, source, labels = opened(data, outputs, **options)
    given = [None] * len(source) if labels is None else labels
    return np.array([task.true_mask(source, at, one) for at, one in enumerate(given)])


def refusal(data, outputs, **options):
    """At the start, before any image is scored."""
    with pytest.raises(InputError) as caught:
        opened(data, outputs, **options)
    return str(caught.value)


def advised(text):
    return shlex.split(re.search(r"--mask_values=(\S+?)\.?(\s|$)", text)[1])[0]


def host_scores(task, source, answers, **more):
    """The rows of a model that gives these classes."""
    scores = {"probabilities": np.eye(task.outputs, dtype=np.float32)[np.array(answers)]}
    shared = {"index": np.arange(len(answers))}
    return task.scoring.on_host(scores, shared, source, **{"with_file": False, **more})
