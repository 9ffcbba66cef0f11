"""Made-up outputs of views, and readers of what `analyze` makes of them."""

from pathlib import Path

import numpy as np
from scipy import optimize, special

from tests import samples
from tfpipe import files
from tfpipe.config import flags
from tfpipe.config.commands import EvaluateOptions
from tfpipe.store.output_folder import OutputFolder
from tfpipe.store.view_outputs import write_outputs


def save(values, labels, task="classification", folder="run", views=None):
    """As `evaluate --save_outputs` would, with no model."""
    count, size = values.shape[:2]
    views = views or ["identity", *(f"rotate({n})" for n in range(1, size))]
    header = {"task": task, "views": views, "view_weights": [1 / size] * size, "class_names": None}
    rows = {"index": np.arange(count)} | ({} if labels is None else {"label": labels})
    with OutputFolder(files.absolute(str(folder)), "results").staging() as stage:
        write_outputs(stage, header, rows["index"].astype(str), rows, iter([values]))
    return folder


def noisy_views(noise, count=2000, classes=5, seed=0, sharpness=2.0):
    """Each view sees the same evidence through noise of its own."""
    random = np.random.default_rng(seed)
    evidence = random.normal(0, 2, (count, 1, classes))
    labels = (evidence[:, 0] + random.gumbel(size=(count, classes))).argmax(1).astype(np.int32)
    logits = evidence + random.normal(size=(count, len(noise), classes)) * np.c_[list(noise)]
    return special.log_softmax(sharpness * logits, -1).astype(np.float32), labels


def noisy_labels(count=900, rates=(0, -1.5, -6.5)):
    """Three views of labels from common to rare. Some labels are uncertain."""
    random = np.random.default_rng(0)
    evidence = random.normal(rates, 2, (count, len(rates)))
    labels = (evidence + random.logistic(size=evidence.shape) > 0).astype(np.int8)
    labels[random.random(labels.shape) < 0.1] = -1
    logits = 2 * (evidence[:, None] + random.normal(0, 2, (count, 3, len(rates))))
    return special.log_expit(np.stack([-logits, logits], -1)).astype(np.float32), labels


def calibrate(probabilities, labels):
    """SciPy's least log loss, and its temperature."""
    logs = np.log(probabilities.astype(np.float64))
    fit = optimize.minimize_scalar(
        lambda t: -special.log_softmax(logs / t, -1)[np.arange(len(labels)), labels].mean(),
        bounds=(0.1, 20),
    )
    return fit.fun, fit.x


def parts(results):
    return np.array(
        [row["part"] for row in samples.read_csv(Path(results.output_dir, "split.csv"))]
    )


def held_out(results):
    return parts(results) == "held_out"


def keywords(results, name="policy.flags", options=EvaluateOptions):
    found = flags.parse([f"--flagfile={results.output_dir}/{name}"], options)
    return {name: value for name, value in found.items() if name != "read_from"}


def merged(results, policy, logs):
    names = [entry["view"] for entry in results.per_view]
    used = np.exp(logs[:, [names.index(view) for view in policy["views"]]].astype(np.float64))
    mean = np.average(used, 1, policy["view_weights"])
    return special.softmax(np.log(mean) / policy["temperature"], -1)
