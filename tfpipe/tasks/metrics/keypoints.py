"""The metrics of points, in the images' own pixels. Each is a mean over all visible points."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpipe.config import points
from tfpipe.errors import InputError
from tfpipe.tasks import statistics
from tfpipe.tasks.metrics import Metrics, plain
from tfpipe.tasks.pairing import Cells, Pairing
from tfpipe.tasks.samples import Samples
from tfpipe.tasks.task import Rows, TaskSpec

HIDDEN = -1.0  # A label's x and y. NaN would differ from itself when runs are paired.


def is_visible(rows: Rows) -> np.ndarray:
    return np.asarray(rows["label"][..., 0] != HIDDEN)


def distances(rows: Rows) -> np.ndarray:
    """[images, points], and NaN for a hidden one."""
    found = np.linalg.norm(rows["prediction"] - rows["label"].astype(np.float64), axis=-1)
    return np.where(is_visible(rows), found, np.nan)


def image_errors(rows: Rows) -> np.ndarray:
    """Zero for an image with no visible point."""
    return statistics.ratio(*_sums(distances(rows)))


def normalised(task: TaskSpec, rows: Rows) -> np.ndarray:
    """`distances` over `--pck_scale`, and NaN too where an image lacks that length."""
    scale = task.options.pck_scale
    labels = np.where(is_visible(rows)[..., None], rows["label"], np.nan)
    if scale == "image":
        length = rows["size"].max(1)
    elif scale == "box":
        length = (np.fmax.reduce(labels, 1) - np.fmin.reduce(labels, 1)).max(1)
    elif scale == "pixels":
        length = np.ones(len(labels))
    else:
        one, other = points.places("pck_scale", scale, task.outputs, task.class_names)[0]
        length = np.linalg.norm(labels[:, one] - labels[:, other], axis=-1)
    return np.asarray(distances(rows) / np.where(length > 0, length, np.nan)[:, None])


def pck_in_words(task: TaskSpec) -> str:
    scale, threshold = task.options.pck_scale, task.options.pck_threshold
    length = {
        "image": "of the image's longer side",
        "box": "of the longer side of the box around the image's labelled points",
        "pixels": "pixels",
    }.get(scale, f"of the distance between the labelled points {scale.replace(':', ' and ')}")
    return f"within {threshold:g} {length}"


def _values(task: TaskSpec, rows: Rows) -> Rows:
    """Each metric's, for each point of each image. NaN does not count."""
    shares = normalised(task, rows)
    hits = np.where(np.isnan(shares), np.nan, shares <= task.options.pck_threshold)
    return {"mean_error": distances(rows), "pck": hits, "normalised_error": shares}


def _sums(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.nansum(values, 1), np.isfinite(values).sum(1)


def _terms(values: np.ndarray) -> np.ndarray:
    """One an image, as its points are not independent."""
    return statistics.ratio_shares(*(one[:, None] for one in _sums(values)))


def _mean(values: np.ndarray, samples: Samples) -> np.ndarray:
    total, count = map(samples.sum, _sums(values))
    return np.asarray(total / np.where(count > 0, count, np.nan))


def _no_narrower_than_wilson(bounds: list[float], hits: np.ndarray) -> list[float]:
    """Student's has no width if all points are hits."""
    low, high = statistics.share_interval(int(np.nansum(hits)), int(np.isfinite(hits).sum()))
    return [max(min(bounds[0], low), 0.0), min(max(bounds[1], high), 1.0)]


class _Metrics(Metrics):
    headline = compared = "mean_error"
    lower_is_better = True

    def of_samples(self, rows: Rows, samples: Samples) -> Rows:
        return {name: _mean(own, samples) for name, own in _values(self.task, rows).items()}

    def per_image_score(self, rows: Rows) -> np.ndarray:
        return -_terms(distances(rows))

    def details(self, rows: Rows) -> dict[str, Any]:
        if "reading" in rows and np.ptp(rows["reading"]):
            raise InputError(
                "Parts of this run read the model's points in different ways, as the labels hardly "
                "tell them apart. Run it again with --point_format, --label_points and --overwrite."
            )
        values, visible = _values(self.task, rows), is_visible(rows)
        everyone = Samples(len(visible))
        per_point = [
            {
                "class": name,
                "examples": int(visible[:, at].sum()),
                **{
                    metric: plain(_mean(values[metric][:, at, None], everyone)[0])
                    for metric in ("mean_error", "pck")
                },
            }
            for at, name in enumerate(self.task.names.tolist())
        ]
        intervals = {
            name: statistics.interval(terms, rows.get("unit"))
            for name, terms in self.task.pairing.terms(rows).items()
        }
        if bounds := intervals.get("pck"):
            intervals["pck"] = _no_narrower_than_wilson(bounds, values["pck"])
        return {
            "pck_counts": pck_in_words(self.task),
            "intervals": intervals,
            "per_class": per_point,
        }


class _Pairing(Pairing):
    columns = ("label", "prediction", "size")
    class_metric = "mean_error"

    def from_table(self, cells: Cells) -> tuple[Rows, int]:
        raise ValueError("it has no scores.npz")

    def terms(self, rows: Rows) -> Rows:
        values = _values(self.task, rows).items()
        return {name: _terms(own) for name, own in values if np.isfinite(own).any()}

    def class_terms(self, rows: Rows) -> Iterator[tuple[int, np.ndarray]]:
        visible = (own[np.isfinite(own)] for own in distances(rows).T)
        return ((len(own), own) for own in visible)

    def class_units(self, rows: Rows) -> Iterator[np.ndarray | None]:
        return (rows["unit"][own] if "unit" in rows else None for own in is_visible(rows).T)

    def errors(self, rows: Rows) -> np.ndarray:
        return image_errors(rows)

    def is_right(self, rows: Rows) -> np.ndarray:
        return np.asarray((_values(self.task, rows)["pck"] != 0).all(1))

    def in_words(self, rows: Rows, column: str) -> list[str]:
        def point(x: float, y: float) -> str:
            return "hidden" if x == y == HIDDEN else f"({x:.1f}, {y:.1f})"

        return [" ".join(point(*one) for one in row) for row in rows[column].tolist()]

    def same_classes(self, rows: Rows, others: Rows) -> list[tuple[int, int]]:
        both = (
            {name: own[name][..., 0] for name in own.keys() & {"label"}} for own in (rows, others)
        )
        return super().same_classes(*both)

    def renumbered(self, rows: Rows, order: np.ndarray) -> Rows:
        return {name: one[:, order] if one.ndim == 3 else one for name, one in rows.items()}


PARTS = _Metrics, _Pairing
