"""`--pool_units`: one answer for each unit, from the mean of its images' merged outputs.

It works on finished scores, so resumes, shards and workers need know nothing of it.
"""

import dataclasses
from typing import Any

import numpy as np

from tfpipe.config.commands import EvaluateOptions
from tfpipe.config.tasks import TaskOptions
from tfpipe.data.source import TEXT, Source
from tfpipe.errors import InputError
from tfpipe.store.scores import Columns, ModelScores, Scores
from tfpipe.tasks.task import Task


def task_options(options: EvaluateOptions) -> TaskOptions:
    """With which each image's row keeps what is pooled."""
    if options.run.adaptive:
        raise InputError("--pool_units needs every view, and --adaptive skips some.")
    kept: Any = dict.fromkeys(options.task.values().keys() & {"probabilities"}, True)
    return dataclasses.replace(options.task, **kept)


def check_alike(source: Source, labels: np.ndarray | None, indices: np.ndarray) -> None:
    """A unit has one answer, so it needs one label, and one place in each grouping."""
    assert source.units is not None
    _, first, codes = np.unique(source.units[indices], return_index=True, return_inverse=True)
    leaders = indices[first[codes]]
    columns = [(name, column.codes, "--group_by") for name, column in source.groups.items()]
    for name, values, flag in [("label", labels, "--pool_units"), *columns]:
        if values is None:
            continue
        differs = (values[indices] != values[leaders]).reshape(len(indices), -1).any(1)
        if differs.any():
            one, other = leaders[at := differs.argmax()], indices[at]
            raise InputError(
                f"--pool_units gives a unit one answer, but the {name} differs within "
                f"{len(np.unique(codes[differs])):,} unit(s), such as "
                f"{source.unit_names[source.units[one]]!r}: see {source.ids[one]} and "
                f"{source.ids[other]}. Name a finer --unit_column, or leave out {flag}."
            )


def pooled(task: Task, scores: Scores) -> Scores:
    """A row for each `unit` of the rows, with the `index` of its first image and its `images`."""
    _, first, codes = np.unique(scores.shared["unit"], return_index=True, return_inverse=True)
    leaders, codes, sizes = np.unique(first[codes], return_inverse=True, return_counts=True)
    names = scores.shared.keys() & {"index", "label", "unit"}
    shared = {name: scores.shared[name][leaders] for name in names} | {"images": sizes}

    def mean(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(leaders), *values.shape[1:]))
        np.add.at(sums, codes, values)
        return (sums.T / sizes).T.astype(np.float32)

    def scored(own: Columns) -> Columns:
        if not own:
            return {}
        merged = mean(own["probability" if task.scoring.has_probabilities else "prediction"])
        if own["prediction"].dtype == bool:  # Of each choice between no and yes, a row keeps yes.
            merged = np.stack([1 - merged, merged], -1)
        found = task.scoring.score(merged, shared.get("label"))
        more = {"disagreement": mean(own["disagreement"])} if "disagreement" in own else {}
        return {name: np.asarray(values) for name, values in found.items()} | more

    models = (ModelScores(scored(one.tta), scored(one.baseline), {}) for one in scores.models)
    return Scores(shared, tuple(models))


def names_of(source: Source, indices: np.ndarray) -> np.ndarray:
    """Of these images' units. One without a name has its image's."""
    assert source.units is not None
    names = np.array(source.unit_names, TEXT)[source.units[indices]]
    return np.where(names == "", source.ids[indices], names)
