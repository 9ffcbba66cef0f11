"""Masks as run lengths in a table."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import tifffile

import tfpipe
from tests.masks import (
    THREE,
    TWO,
    host_scores,
    opened,
    read,
    refusal,
    save,
    table,
)
from tfpipe.errors import InputError


def runs(is_set, order="F"):
    start, found = 1, []
    for value, group in itertools.groupby(is_set.ravel(order)):
        length = len(list(group))
        found += [start, length] * bool(value)
        start += length
    return " ".join(map(str, found))


def run_table(header, rows):
    table(TWO)
    Path("t.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return "t.csv"


def test_run_lengths():
    truth = [TWO[0], TWO[1] * 0, TWO[2]]
    data = run_table("ImageId,EncodedPixels", [(f"i{n}.png", runs(m)) for n, m in enumerate(truth)])
    assert (read(data, 2) == truth).all()
    assert "--label_column=EncodedPixels,ClassId" in refusal(data, 3)
    disc = np.hypot(*(np.indices(TWO[0].shape) - 11)) < 6
    data = run_table("img,rle_mask", [("i0.png", runs(disc, "C"))])
    assert "--rle_order=rows" in refusal(data, 2)
    assert (read(data, 2, rle_order="rows") == disc).all()
    for cell, cause in [
        ("0 4", "from 1"),
        ("1 4 9", "odd"),
        ("9 4 2 1", "back"),
        ("768 2", "past"),
    ]:
        assert cause in refusal(run_table("img,rle", [("i0.png", cell)]), 2)


@pytest.mark.parametrize("layout", ["contig", None])
def test_masks_have_the_size_of_an_image_of_many_bands(layout):
    bands = np.ones((24, 32, 5), np.float32)
    tifffile.imwrite("bands.tif", bands, photometric="minisblack", planarconfig=layout)
    data = run_table("img,rle", [("bands.tif", runs(TWO[0]))])
    assert (read(data, 2) == TWO[0]).all()


def test_several_rows_of_runs_for_one_image():
    rows = [(f"i{n}.png", k, runs(THREE[n] == k)) for k in (1, 2) for n in range(3)]
    data, both = run_table("ImageId,ClassId,EncodedPixels", rows), "EncodedPixels,ClassId"
    assert (read(data, 3, label_column=both) == THREE).all()
    assert (read(data, 2, label_column="EncodedPixels") == np.minimum(THREE, 1)).all()
    tfpipe.pack(data, "packed", label_column=both, quiet=True)
    assert (read("packed", 3, label_column=both) == THREE).all()
    run_table("ImageId,ClassId,EncodedPixels", [(id_, "_ab"[k], cell) for id_, k, cell in rows])
    named = read(data, 3, label_column=both, class_names=["none", "b", "a"])
    assert (named == np.array([0, 2, 1])[THREE]).all()
    run_table("ImageId,ClassId,EncodedPixels", [*rows, ("i0.png", 2, "1 768")])
    assert "two classes on one pixel" in refusal(data, 3, label_column=both)


def test_a_model_shows_the_order_of_runs_on_square_images():
    truth = TWO[0][:, :24]

    def check(order, **options):
        data = run_table("img,rle", [("square.png", runs(truth, order))])
        task, source, _ = opened(data, 2, **options)
        rows = host_scores(task, source, [truth])
        task.better_order(rows, source)
        return task.metrics(rows)["mean_iou"]

    save("square.png", truth)
    assert check("F") == check("C", rle_order="rows") == 1 > check("C", rle_order="columns")
    with pytest.raises(InputError, match=r"and 0 if they go along the rows\. Add --rle_order=rows"):
        check("C")
