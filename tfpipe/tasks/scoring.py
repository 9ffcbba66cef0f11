"""A task's part in the step: from a model's outputs to each image's scores."""

from __future__ import annotations

import abc
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tfpipe.data.source import Source
from tfpipe.errors import InputError
from tfpipe.lazy import tf
from tfpipe.tasks.arrays import library_of
from tfpipe.tasks.merge import TINY, merge_probabilities, weighted_mean
from tfpipe.tasks.task import Rows, TaskPart

if TYPE_CHECKING:
    from tfpipe.data.canvas import Canvas
    from tfpipe.views.geometry import Matrix, Size

Tensors = dict[str, "tf.Tensor"]  # Each with one row an image.


class Scoring(TaskPart, abc.ABC):
    """The defaults suit outputs that are probabilities over the last axis."""

    has_probabilities: ClassVar[bool] = True
    # Whether an image has a few answers, each of which a small error may change.
    has_decisions: ClassVar[bool] = True
    # Scores that are too large to copy. `on_host` gets them as tensors, an image at a time.
    stays_on_device: ClassVar[tuple[str, ...]] = ()

    def refuse_percentages(self, outputs: np.ndarray) -> None:
        """They would else pass for logits."""
        if _are_percentages(outputs):
            raise InputError(
                "The model seems to give percentages. Divide them by 100. Only if they are "
                "logits, add --outputs=logits."
            )

    def activate(self, outputs: tf.Tensor, kind: str) -> tf.Tensor:
        """Outputs as they are merged and stored: log-probabilities."""
        if outputs.shape[-1] == 1:
            return yes_or_no(outputs[..., 0], kind)
        return tf.nn.log_softmax(outputs if kind == "logits" else _log(outputs))

    def align(
        self, values: tf.Tensor, matrices: Iterable[Matrix], window: Size, canvas: Size
    ) -> tuple[Any, Any]:
        """Puts [views, images, ...] in the canvas's frame, with how much each view covers."""
        return values, None

    def merge(self, values: tf.Tensor, weights: Any) -> tf.Tensor:
        return merge_probabilities(values, weights, self.options.merge, self.options.temperature)

    def alone(self, values: tf.Tensor) -> tf.Tensor:
        """Values as they would be if merged with nothing."""
        return library_of(values).exp(values)

    def baseline(self, values: tf.Tensor) -> tf.Tensor:
        """One view's values, calibrated as the merge is, so that only the views differ."""
        if not self.has_probabilities or self.options.temperature == 1:
            return self.alone(values)
        return merge_probabilities(values[None], 1.0, "mean", self.options.temperature)

    def has_baseline(self, canvas: Canvas) -> bool:
        """Whether the identity view alone is a fair rival."""
        return True

    def disagreement(self, values: tf.Tensor, weights: Any) -> tf.Tensor:
        """The views' mean total-variation distance from their mean, 0 to 1, for each image."""
        probabilities = tf.exp(values)
        distance = tf.abs(probabilities - weighted_mean(probabilities, weights))
        halved = tf.reduce_sum(weighted_mean(distance, weights), -1) / 2
        return tf.reduce_mean(halved, list(range(1, halved.shape.rank)))

    def drift(self, merged: np.ndarray, reference: np.ndarray) -> float:
        """The mean total-variation distance."""
        return float(np.abs(merged - reference).sum(-1).mean() / 2)

    def lead(self, merged: tf.Tensor, label: tf.Tensor | None) -> tf.Tensor:
        """For each image, the least change in a log-ratio of classes that alters an answer."""
        logs, classes = _log(merged), merged.shape[-1]
        best = tf.math.top_k(logs, min(classes, 6)).values
        lead = best[:, 0] - best[:, 1]
        if label is None or classes <= 5:
            return lead
        is_label = tf.equal(label[:, None], np.arange(classes, dtype=np.int32))
        own = tf.reduce_sum(tf.where(is_label, logs, 0.0), -1)
        to_fifth = tf.where(own >= best[:, 4], own - best[:, 5], best[:, 4] - own)
        # Classes that were masked or clipped tie in any precision.
        return tf.minimum(lead, tf.where(best[:, 4] > np.log(TINY) + 1, to_fifth, np.inf))

    @abc.abstractmethod
    def score(self, merged: tf.Tensor, label: tf.Tensor | None) -> Tensors:
        """`label` is None when only predicting."""

    def score_each_view(self, values: tf.Tensor, label: tf.Tensor) -> tf.Tensor | None:
        """The per-image score of each view alone, [views, images], where one image decides it."""
        return None

    def on_host(self, scores: Rows, shared: Rows, source: Source, *, with_file: bool) -> Rows:
        """What static shapes cannot do. `shared` has the images' `index`, and any `label`.

        For an image that is in no source, it also has its `size`.
        `with_file` asks for a column `file`, with the bytes of each image's own result file.
        """
        return scores


def yes_or_no(outputs: tf.Tensor, kind: str) -> tf.Tensor:
    """A sigmoid's output as log-probabilities of no and yes, on a new last axis."""
    if kind == "logits":
        return tf.math.log_sigmoid(tf.stack([-outputs, outputs], -1))
    return _log(tf.stack([1 - outputs, outputs], -1))


def lead_over(yes: tf.Tensor, no: tf.Tensor, threshold: Any) -> tf.Tensor:
    """How far the log-odds of these probabilities are from the threshold's."""
    bar = np.log(np.maximum(threshold, TINY) / np.maximum(1 - np.asarray(threshold), 1e-7))
    return tf.abs(_log(yes) - _log(no) - bar.astype(np.float32))


def _are_percentages(outputs: np.ndarray) -> bool:
    if outputs.shape[-1] == 1:  # Logits with both answers would have both signs.
        return bool(0 <= outputs.min() < 5 and 50 < outputs.max() <= 100)
    return bool(outputs.min() >= 0 and np.allclose(outputs.sum(-1), 100, atol=2))


def _log(probabilities: tf.Tensor) -> tf.Tensor:
    return tf.math.log(tf.maximum(probabilities, TINY))
