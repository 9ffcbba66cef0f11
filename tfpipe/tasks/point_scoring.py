"""Points in the step: from each view to the canvas, and after the merge to the image's pixels."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.data.image_sizes import ImageSizes
from tfpipe.data.source import Source
from tfpipe.tasks.merge import OF_VALUES, weighted_mean, weighted_median
from tfpipe.tasks.metrics.keypoints import HIDDEN
from tfpipe.tasks.point_outputs import Reading, decode, entries, is_mirrored, moved
from tfpipe.tasks.scoring import Scoring, Tensors
from tfpipe.tasks.task import Rows
from tfpipe.views import geometry
from tfpipe.views.geometry import Matrix, Size

# The last axis of a view's values: x and y on the canvas, the score, the share of the canvas that
# the view shows, and the matrix from the canvas to shares of the view's sides.
_PLACE, _SCORE, _AREA, _TO_VIEW = slice(0, 2), slice(2, 3), slice(3, 4), slice(4, 13)
_TRACE = 1e-6  # Of a weight, for a point that no view shows.


class PointScoring(Scoring):
    has_probabilities = has_decisions = False

    def activate(self, outputs: tf.Tensor, kind: str) -> tf.Tensor:
        numbers, score, cells = decode(outputs, self.task.outputs, self.task.form.get("layout"))
        return tf.concat([*Reading(*kind.split(",")).place(numbers, cells), score], -1)

    def align(
        self, values: tf.Tensor, matrices: Iterable[Matrix], window: Size, canvas: Size
    ) -> tuple[Any, Any]:
        matrices, images = list(matrices), tf.shape(values)[1]
        to_canvas, shares = entries(matrices, images), geometry.rescaling((1, 1), window)
        shares = geometry.product(geometry.translation(0.5, 0.5), shares)
        to_view = entries([geometry.product(shares, geometry.inverse(m)) for m in matrices], images)
        place = moved(values[..., :2] * window[::-1] + values[..., 2:4], to_canvas)
        own = tf.concat([place, values[..., 4:]], -1)
        swapped = tf.gather(own, self.task.partners, axis=2)
        own = tf.where(is_mirrored(to_canvas)[..., None], swapped, own)
        grid = np.meshgrid(*(np.linspace(0, side - 1, 9, dtype="f") for side in canvas[::-1]))
        area = tf.reduce_mean(_shows(np.stack(grid, -1).reshape(-1, 2), to_view), 2, keepdims=True)
        of_view = tf.tile(tf.concat([area, to_view], -1), [1, 1, self.task.outputs, 1])
        return tf.concat([own, of_view], -1), None

    def merge(self, values: tf.Tensor, weights: Any) -> tf.Tensor:
        return OF_VALUES[self.options.merge](values[..., :3], _where_shown(values, weights))

    def alone(self, values: tf.Tensor) -> tf.Tensor:
        return values

    def disagreement(self, values: tf.Tensor, weights: Any) -> tf.Tensor:
        """The views' mean distance from their mean, as a share of the model's input."""
        place, weights = values[..., _PLACE], _where_shown(values, weights)
        apart = tf.norm(place - weighted_mean(place, weights), axis=-1, keepdims=True)
        return tf.reduce_mean(weighted_mean(apart, weights), [1, 2]) / max(self.task.input_size)

    def drift(self, merged: np.ndarray, reference: np.ndarray) -> float:
        """The mean distance, as a share of a quarter of the model's input."""
        apart = np.linalg.norm((merged - reference)[..., _PLACE], axis=-1)
        return float(4 * apart.mean() / max(self.task.input_size))

    def score(self, merged: tf.Tensor, label: tf.Tensor | None) -> Tensors:
        score = {"score": merged[..., 2]} if self.task.has_scores else {}
        return {"prediction": merged[..., _PLACE], **score}

    def on_host(self, scores: Rows, shared: Rows, source: Source, *, with_file: bool) -> Rows:
        size = shared.get("size")
        size = self.task.reader(ImageSizes, source)(shared["index"]) if size is None else size
        points = self.in_image(scores["prediction"], size.astype(np.float64), np).astype("f")
        rows = {**scores, "size": size, "prediction": points}
        if "label" in shared:
            rows["label"] = np.nan_to_num(self.task.in_pixels(shared["label"], size), nan=HIDDEN)
            rows["reading"] = np.full(len(size), self.task.reading_digest, np.uint32)
        return rows | ({"output": points} if "output" in scores else {})

    def in_image(self, points: Any, size: Any, library: Any) -> Any:
        """From the canvas, as the labels count pixels."""
        scale, shift = (one[:, None, ::-1] for one in self.task.canvas.to_image(size, library))
        return points * scale + shift + (self.task.label_origin == "corner") / 2


def in_view(values: np.ndarray) -> np.ndarray:
    """One view's points, as shares of its sides."""
    return np.asarray(moved(values[..., _PLACE], values[..., _TO_VIEW]))


def _shows(points: Any, to_view: tf.Tensor) -> tf.Tensor:
    is_inside = tf.abs(moved(points, to_view) - 0.5) <= 0.5
    return tf.cast(tf.reduce_all(is_inside, -1, keepdims=True), tf.float32)


def _where_shown(values: tf.Tensor, weights: Any) -> tf.Tensor:
    """A model also answers for a point that it cannot see, so other views must tell where it is.

    They are those that show the most of the canvas, and of them the surest. The labels have no say.
    """
    area, score = values[..., _AREA], values[..., _SCORE]
    is_wide = area >= tf.reduce_max(area, 0) - 1e-3
    is_sure = is_wide & (score >= tf.reduce_max(tf.where(is_wide, score, -np.inf), 0))
    say = tf.cast(is_sure, tf.float32)
    likely = weighted_median(values[..., _PLACE], say / tf.reduce_sum(say, 0))
    weights *= _shows(likely, values[..., _TO_VIEW]) + _TRACE
    return weights / tf.reduce_sum(weights, 0)
