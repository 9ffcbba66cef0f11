"""Says which flag gives the labels a better order. Each is tried first, so the advice holds."""

import contextlib
from typing import Any

import numpy as np
from scipy import sparse

from tfpipe.data import labels
from tfpipe.data.source import Source
from tfpipe.errors import InputError
from tfpipe.tasks.class_order import better_order, offset_of
from tfpipe.tasks.task import Rows, Task

_MOST_SHOWN = 12


def order_advice(task: Task, rows: Rows, source: Source) -> dict[str, Any] | None:
    label, prediction, count = rows["label"], rows["prediction"], task.outputs
    order = better_order(sparse.coo_array((np.ones(len(label)), (label, prediction)), (count,) * 2))
    if order is None:
        return None

    def applies(names: list[str] | None, offset: int) -> bool:
        with contextlib.suppress(InputError):
            found = labels.classes(source, count, names, offset)[0]
            return bool((found[rows["index"]] == order[label]).all())
        return False

    moved = [at for at in np.unique(label) if order[at] != at]
    moves = ", ".join(f"{task.names[at]} is output {order[at]}" for at in moved[:_MOST_SHOWN])
    moves += f", and {len(moved) - _MOST_SHOWN:,} more move" * (len(moved) > _MOST_SHOWN)
    found: dict[str, Any] = {
        "score": float(np.mean(order[label] == prediction)),
        "now": float(np.mean(label == prediction)),
        "order": order.tolist(),
        "advice": f"There, {moves}. Renumber the labels so.",
    }
    if source.is_stream:
        return found
    before = task.options.label_offset
    if (step := offset_of(order)) and applies(task.class_names, before + step):
        return found | {"advice": f"Add --label_offset={before + step}."}
    numbers = [str(at - before) for at in range(count)]
    for names in filter(None, (task.class_names, numbers)):
        if applies(listed := [names[at] for at in np.argsort(order)], 0):
            shown = ", ".join(listed)
            if count > _MOST_SHOWN:
                shown = f"better_order.class_names in results.json, where {moves}"
            drop = ", without --label_offset" * bool(before)
            advice = f"List the classes in that order as --class_names{drop}: {shown}."
            return found | {"advice": advice, "class_names": listed}
    return found
