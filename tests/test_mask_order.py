"""Advice for masks whose values, or runs, the model fits far better in another order."""

import numpy as np
import pytest

import tfpipe
from tests.masks import (
    COLOURS,
    HEX,
    THREE,
    advised,
    host_scores,
    opened,
    read,
    regions,
    table,
)


def better_order(data, answers, outputs, **options):
    task, source, _ = opened(data, outputs, **options)
    return task.better_order(host_scores(task, source, answers), source)


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        ([2, 0, 1], {}),
        ([1, 2, 0], {}),
        ([0, 2, 1], {}),
        ([1, 2, 3], {"void_label": 3}),
        ([255, 0], {}),
        ([250, 0], {}),
        (COLOURS[[1, 2, 0]], {"mask_values": HEX}),
    ],
)
def test_following_the_better_order_gives_the_right_classes(stored, options):
    truth = regions(len(stored))
    data = table([np.array(stored, np.uint8)[mask] for mask in truth])
    better = better_order(data, truth, len(stored), **options)
    assert better["score"] == 1 > better["now"]
    assert ("without --void_label" in better["advice"]) == ("void_label" in options)
    values = advised(better["advice"])
    assert (read(data, len(stored), mask_values=values) == truth).all()
    assert better_order(data, truth, len(stored), mask_values=values) is None


def test_zero_is_void_in_an_offset_and_luck_is_no_order():
    stored = regions(4, 6)
    answers = [
        np.where(mask, mask - 1, other % 3)
        for mask, other in zip(stored, stored[::-1], strict=True)
    ]
    assert advised(better_order(table(stored), answers, 5)["advice"]) == "1..5,void=0"
    assert better_order("t.csv", stored[::-1], 4) is None
    assert better_order("t.csv", [mask * 0 + 1 for mask in stored], 4) is None


def test_a_run_on_a_pack_says_the_order():
    data = table([COLOURS[mask] for mask in THREE], truth=THREE)
    tfpipe.pack(data, "packed", quiet=True)
    run = tfpipe.evaluate(
        lambda images: -np.abs(images - [0, 20, 40]),
        "packed",
        task="segmentation",
        image_size=(24, 32),
        normalize="none",
        views="identity",
        mask_values=COLOURS[[1, 2, 0]],
    )
    assert run.metrics["mean_iou"] == 0
    values = advised(run.summary["better_order"]["advice"])
    assert (read("packed", 3, mask_values=values) == THREE).all()
