"""Points on an image, from coordinates or heat maps. They are scored in the image's own pixels."""

import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfpipe.config import points
from tfpipe.data import point_labels
from tfpipe.data.canvas import Canvas
from tfpipe.data.image_sizes import ImageSizes
from tfpipe.data.source import Source
from tfpipe.errors import InputError
from tfpipe.tasks import point_checks, point_outputs
from tfpipe.tasks.figures import Curves, Figure, Histogram, Marks, Series
from tfpipe.tasks.metrics import keypoints as metrics
from tfpipe.tasks.point_outputs import are_heat_maps
from tfpipe.tasks.point_scoring import PointScoring, in_view
from tfpipe.tasks.presentation import Presentation, Rankings, by_error
from tfpipe.tasks.scoring import Tensors
from tfpipe.tasks.task import Rows, Task, Trial
from tfpipe.views.inverses import check_inverses, may_mirror
from tfpipe.views.policy import Policy


class _Presentation(Presentation):
    def predictions(self, rows: Rows) -> Rows:
        columns, both = {}, {"prediction": rows["prediction"]}
        if "label" in rows:
            visible = metrics.is_visible(rows)
            both = {"label": np.where(visible[..., None], rows["label"], np.nan), **both}
            errors = np.where(visible.any(1), metrics.image_errors(rows), np.nan)
            columns["mean_error"] = errors.astype(np.float32)
        for at, name in enumerate(self.task.names):
            for kind, own in both.items():
                columns |= {f"{kind}_{name}_{axis}": own[:, at, n] for n, axis in enumerate("xy")}
            columns |= {f"score_{name}": rows["score"][:, at]} if "score" in rows else {}
        return columns

    def served(self, scores: Tensors) -> Tensors:
        on_canvas, size = (tf.cast(scores[name], tf.float64) for name in ("prediction", "size"))
        found = tf.cast(self.task.scoring.in_image(on_canvas, size, tf), tf.float32)
        return {"prediction": found, "output": found}

    def caption(self, merged: np.ndarray) -> str:
        return f"mean score {merged[:, 2].mean():.2f}" if self.task.has_scores else ""

    def in_words(self, row: Rows) -> tuple[str | None, str]:
        if "label" not in row:
            return None, f"views differ by {row['disagreement'][0]:.1%}"
        return None, f"{metrics.image_errors(row)[0]:.3g} px"

    def marks(self, row: Rows) -> Marks:
        def shares(name: str) -> np.ndarray:
            half = (self.task.label_origin == "centre") / 2
            return np.asarray((row[name][0] + half) / row["size"][0, ::-1])

        if "label" not in row:
            return Marks(shares("prediction"))
        visible = metrics.is_visible(row)[0]
        return Marks(shares("prediction")[visible], shares("label")[visible])

    def marks_in_view(self, merged: np.ndarray) -> Marks:
        return Marks(in_view(merged))

    def errors(self, rows: Rows, baseline: Rows | None) -> list[Figure]:
        limits, series = np.linspace(0, 2 * self.options.pck_threshold, 41), []
        named = {"single view": baseline, "TTA": rows} if baseline else {"": rows}
        for name, own in named.items():
            shares = metrics.normalised(self.task, own)
            if len(shares := np.sort(shares[np.isfinite(shares)])):
                reached = np.searchsorted(shares, limits, "right") / len(shares)
                series.append(Series(name, limits, reached, style="curve"))
        title = f"PCK by threshold. pck counts points {metrics.pck_in_words(self.task)}"
        errors = metrics.distances(rows)[metrics.is_visible(rows)]
        figures: list[Figure] = [Curves(title, series, "threshold", "pck")] * bool(series)
        return figures + [Histogram("Points by error, in pixels", errors)] * bool(len(errors))

    def mistakes(self, rows: Rows, baseline: Rows | None) -> Rankings:
        found = by_error("Largest errors", metrics.image_errors, rows, baseline)
        return {f"{title} (rings are labels, dots answers)": own for title, own in found.items()}

    def answers(self, rows: Rows) -> list[Figure]:
        return [Histogram("Points by score", rows["score"].ravel())] if "score" in rows else []

    def extremes(self, rows: Rows) -> Rankings:
        if "score" not in rows:
            return {"The first images": np.ones(len(rows["index"]))}
        score = rows["score"].mean(1, dtype=np.float64)
        return {"Highest scores": score - score.min() + 1, "Lowest scores": score.max() - score + 1}


class Keypoints(Task):
    PARTS = PointScoring, _Presentation
    trial_images = 32
    _has_read_labels = False
    # `settle` finds these.
    canvas: Canvas
    partners: np.ndarray
    label_origin = "centre"
    reading_digest = 0  # Of what the labels showed, which each scored row keeps.

    def _count_outputs(self, shape: list[int]) -> int:
        self.form = points.answers("point_format", self.options.point_format, points.OF_MODELS)
        self.of_labels = points.answers("label_points", self.options.label_points, points.OF_LABELS)
        count = point_outputs.count_points(shape, self.input_size, self.form.get("layout"))
        self.has_scores = math.prod(shape) > 2 * count
        return count

    def check(self, policy: Policy, canvas: Canvas, *, has_manifest_labels: bool) -> None:
        check_inverses(policy, "Keypoints")
        self.mirror = next(filter(may_mirror, policy.views), None)

    def can_keep(self, output_shape: list[int]) -> bool:
        return not are_heat_maps(output_shape) and math.prod(output_shape) <= 4096

    def read_labels(self, source: Source) -> np.ndarray:
        found = point_labels.read_points(source, self.outputs, self.class_names, self.of_labels)
        (labels, self.class_names), self._has_read_labels = found, True
        return labels

    def encode(self, given: np.ndarray) -> np.ndarray:
        return point_labels.point_rows(given, self.outputs, self.of_labels)

    def in_pixels(self, labels: np.ndarray, size: np.ndarray) -> np.ndarray:
        are_pixels = self.of_labels.get("units", "pixels") == "pixels"
        return labels if are_pixels else labels * size[:, None, ::-1].astype(np.float32)

    def settle(
        self,
        trials: Sequence[Trial],
        sample: Rows,
        source: Source | None,
        note: Callable[[str], None],
    ) -> list[str]:
        self.canvas, self.partners = trials[0].canvas, np.arange(self.outputs)
        shapes = [np.divide(*trial.canvas.frame.canvas) for trial in trials]
        if self.canvas.resize != "stretch" and np.ptp(np.log(shapes)) > 0.005:
            raise InputError("The models see different parts of an image. Use --resize=stretch.")
        if source and "label" in sample and not self._has_read_labels:
            self.read_labels(source)  # For the points' names.
        for pair in self._places("flip_pairs", self.options.flip_pairs or points.NO_PAIRS):
            self.partners[pair] = pair[::-1]
        if source is None or "label" not in sample or np.isnan(sample["label"]).all():
            found, self.label_origin = point_checks.as_told(self, trials)
            return list(map(str, found))
        if ":" in self.options.pck_scale:
            self._places("pck_scale", self.options.pck_scale)
        size = self.reader(ImageSizes, source)(sample["index"])
        labels = self.in_pixels(sample["label"], size)
        point_checks.check_not_sideways(source, sample["index"], labels, size)
        found, self.label_origin = point_checks.by_labels(self, trials, labels, size, note)
        self.reading_digest = zlib.crc32(" ".join([*map(str, found), self.label_origin]).encode())
        note(f"Errors are in the images' pixels. pck counts points {metrics.pck_in_words(self)}.")
        return list(map(str, found))

    def _places(self, flag: str, pairs: str) -> list[list[int]]:
        return points.places(flag, pairs, self.outputs, self.class_names)


TASK = Keypoints
