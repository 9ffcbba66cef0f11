"""Finished runs that are made from given outputs, for `compare`."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from scipy import special

from tfpipe import files
from tfpipe.config.tasks import TASKS
from tfpipe.data.source import TEXT
from tfpipe.store.image_scores import ImageScores, write_scores
from tfpipe.store.tables import write_table
from tfpipe.tasks.task import make_task


def run(folder, merged, label, task="classification", *, old=False, **changes):
    """A finished run with these outputs; for masks, these counts. `old` is as in release 0.1.0."""
    count, is_mask = len(label), isinstance(merged, dict)
    given = {"ids": [f"{n}.png" for n in range(count)], "groups": {}, "names": None} | changes
    outputs = (label if is_mask else merged).shape[1]
    shape = [2, 2, outputs] if is_mask else [outputs]
    made = make_task(TASKS[task](class_names=given["names"]), shape)
    if is_mask:
        rows = merged | {"actual": label, "confidence": np.ones(count)}
    else:
        scores = made.scoring.score(tf.constant(merged, tf.float32), tf.constant(label))
        rows = {"label": label, **{name: column.numpy() for name, column in scores.items()}}
    Path(folder).mkdir()
    files.write_json(
        f"{folder}/results.json",
        {"format_version": 1, "task": task, "model": folder, "examples": count, "unreadable": 0}
        | {"fingerprint": folder, "metrics": made.metrics(rows), "class_names": given["names"]}
        | {"views": ["identity"], "view_weights": [1], "merge": "mean", "precision": "float32"}
        | {"preprocessing": {}, "versions": {"tfpipe": "0"}, "groups": {}}
        | given.get("summary", {}),
    )
    table = {"id": np.array(given["ids"], TEXT), **made.presentation.predictions(rows)}
    write_table(Path(folder, "predictions.csv"), table)
    if not old:
        header = {"fingerprint": folder, "model": folder, "outputs": outputs}
        header |= {"options": {}, "preprocessing": {}, "image_dir": given.get("image_dir")}
        found = {name: np.unique(one, return_inverse=True) for name, one in given["groups"].items()}
        groups = {name: (values.tolist(), codes) for name, (values, codes) in found.items()}
        kept = ImageScores(header, given["ids"], made.pairing.kept(rows), groups, np.empty(0))
        write_scores(Path(folder), kept)
    return folder


def guesses(count=300, classes=4):
    """A baseline's probabilities, a worse candidate's, and the labels."""
    generator = np.random.default_rng(0)
    label = generator.integers(0, classes, count).astype(np.int32)
    logits = generator.normal(size=(count, classes)) + 2 * np.eye(classes)[label]
    worse = logits + generator.normal(size=logits.shape)
    return special.softmax(logits, 1), special.softmax(worse, 1), label


def says(results, text):
    return any(text in note for note in results.notes)
