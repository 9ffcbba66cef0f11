"""Advice for masks whose values would score far better as other classes."""

import shlex
from typing import Any

import numpy as np

from tfpipe.errors import InputError
from tfpipe.tasks.class_order import better_order, offset_of
from tfpipe.tasks.task import Rows

# Pixels are not independent, so an image counts as this many answers however large it is.
_ANSWERS_AN_IMAGE = 32
_FAR_FEWER = 0.8  # Times the wrong pixels.


def check_run_order(rows: Rows) -> None:
    """On a square image, runs read the wrong way give whole shapes, so only a model can tell."""
    pixels, right, by_rows = (
        rows[name].sum(dtype=np.int64) for name in ("actual", "right", "right_by_rows")
    )
    if pixels - by_rows < _FAR_FEWER * (pixels - right):
        raise InputError(
            f"The model gets {pixels - right:,} pixels wrong if the run lengths go down the "
            f"columns, and {pixels - by_rows:,} if they go along the rows. Add --rle_order=rows; "
            "or --rle_order=columns, if they do go down the columns."
        )


def better_mask_order(task: Any, rows: Rows) -> dict[str, Any] | None:
    """Its `score` is a lower bound of the pixel accuracy, as the rows lack the rarer mistakes."""
    actual, right = (rows[name].sum(0, dtype=np.int64) for name in ("actual", "right"))
    if not (2 * right < actual).any():  # No class could double its recall.
        return None
    from scipy import sparse

    images, labels = np.nonzero(rows["mistaken"])
    mistakes = rows["mistaken"][images, labels].astype(np.int64)
    same = np.arange(task.outputs)
    cells = np.append(labels, same), np.append(rows["mistaken_for"][images, labels], same)
    counts = sparse.csr_array((np.append(mistakes, right), cells), (task.outputs, task.outputs))
    scale = min(1, _ANSWERS_AN_IMAGE * len(rows["actual"]) / actual.sum())
    if (order := better_order(counts * scale)) is None:
        return None
    hits, scored = counts[same, order], actual.copy()
    values, dropped = str(task.mask_reader.values_in_use().reordered(order.tolist())), ""
    is_from_one = offset_of(order) == -1 and task.outputs > 2 and not task.options.mask_values
    # Going round makes 0 the last class. Unless the model agrees, 0 is void, as in ADE20K.
    if is_from_one and 2 * hits[0] <= actual[0]:
        hits[0] = scored[0] = 0
        values = f"1..{task.outputs},void=0"
        dropped = " and without --void_label" * (task.options.void_label == task.outputs)
    score, now = hits.sum() / scored.sum(), right.sum() / actual.sum()
    advice = f"If that is so, run with --mask_values={shlex.quote(values)}{dropped} instead."
    return {"score": float(score), "now": float(now), "advice": advice} if score > now else None
