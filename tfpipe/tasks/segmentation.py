"""One class a pixel. Views are warped back onto the canvas, and masks scored at their own size."""

import functools
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.config import mask_values
from tfpipe.data import masks
from tfpipe.data.canvas import Canvas
from tfpipe.data.image_sizes import ImageSizes
from tfpipe.data.mask_reader import MaskReader
from tfpipe.data.mask_shapes import check_none_is_sideways
from tfpipe.data.source import Source
from tfpipe.data.stored_masks import Mask, StoredMasks, colour_codes
from tfpipe.errors import InputError
from tfpipe.tasks import maps
from tfpipe.tasks.map_classes import classes_at
from tfpipe.tasks.mask_order import better_mask_order, check_run_order
from tfpipe.tasks.metrics.segmentation import count_pixels, image_iou
from tfpipe.tasks.presentation import Presentation, Rankings, by_error
from tfpipe.tasks.scoring import Scoring, Tensors
from tfpipe.tasks.statistics import ratio
from tfpipe.tasks.task import Rows, Task
from tfpipe.views.geometry import Matrix, Size
from tfpipe.views.inverses import check_inverses
from tfpipe.views.policy import Policy

_SKETCH_SIDE = 48
_MOST_KEPT_PIXELS = 2**23


class _Scoring(Scoring):
    has_decisions = False  # Every mask has pixels near a tie.
    stays_on_device = ("probabilities",)

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._last_batch = threading.local()

    def has_baseline(self, canvas: Canvas) -> bool:
        return not any(canvas.frame.margin)

    def align(
        self, values: tf.Tensor, matrices: Iterable[Matrix], window: Size, canvas: Size
    ) -> tuple[Any, Any]:
        return maps.align(values, matrices, window, canvas)

    def score(self, merged: tf.Tensor, label: tf.Tensor | None) -> Tensors:
        return {
            "probabilities": merged,
            "confidence": tf.reduce_mean(tf.reduce_max(merged, -1), [1, 2]),
        }

    def on_host(self, scores: Rows, shared: Rows, source: Source, *, with_file: bool) -> Rows:
        scored, contents, task = [], [], self.task
        for row, probabilities in enumerate(scores["probabilities"]):
            mask = self._mask(shared, row, source)
            own = mask.shape if mask is not None else self._size(shared["index"][row], source)
            size = own or tuple(probabilities.shape[:2])
            classes = classes_at(size, probabilities)
            if with_file:
                contents.append(masks.encode_mask(classes, task.outputs))
            counts = {} if mask is None else count_pixels(mask, classes, task.outputs)
            if mask is not None and task.mask_reader.may_be_transposed:
                other = mask.T if size[0] == size[1] else mask
                counts["right_by_rows"] = np.asarray(np.count_nonzero(other == classes))
            scored.append({**counts, "sketch": _sketch(classes)})
        rows = {name: np.array([one[name] for one in scored]) for name in scored[0]}
        rows |= {name: scores[name] for name in scores if name != "probabilities"}
        return rows | ({"file": np.array(contents, object)} if with_file else {})

    def _mask(self, shared: Rows, row: int, source: Source) -> np.ndarray | None:
        """A thread's last batch comes again for its baseline, and for each model."""
        last, indices = self._last_batch, shared["index"]
        if getattr(last, "indices", None) is not indices:
            last.indices, last.masks = indices, {}
        if (mask := last.masks.get(row)) is None:
            given = shared["label"][row] if "label" in shared else None
            mask = self.task.true_mask(source, indices[row], given)
            if mask is not None and mask.size * len(indices) <= _MOST_KEPT_PIXELS:
                last.masks[row] = mask
        return mask

    def _size(self, index: int, source: Source) -> tuple[int, ...] | None:
        """Arrays keep the size of the model's input."""
        if not source.is_encoded:
            return None
        return tuple(self.task.reader(ImageSizes, source)(np.array([index]))[0].tolist())


class _Presentation(Presentation):
    gallery_size = 3

    def predictions(self, rows: Rows) -> Rows:
        if "right" not in rows:
            return {"confidence": rows["confidence"]}
        return {
            "mean_iou": image_iou(rows),
            "pixel_accuracy": ratio(rows["right"].sum(1), rows["actual"].sum(1)),
            "confidence": rows["confidence"],
        }

    def has_image_files(self, *, labelled: bool) -> bool:
        return bool(self.options.save_masks or not labelled)

    def image_file(self, id_: str) -> str:
        return masks.mask_name(id_)

    def in_words(self, row: Rows) -> tuple[str | None, str]:
        if "right" not in row:
            return None, f"confidence ({row['confidence'][0]:.2f})"
        return None, f"IoU {image_iou(row)[0]:.4g}"

    def overlays(self, row: Rows, source: Source) -> dict[str, np.ndarray]:
        is_given = isinstance(labels := source.labels, np.ndarray)
        given = self.task.encode(np.asarray(labels)[row["index"]])[0] if is_given else None
        mask = self.task.true_mask(source, row["index"][0], given)
        known = {} if mask is None else {"true mask": mask}
        return known | {"predicted, coarsely": row["sketch"][0]}

    def mistakes(self, rows: Rows, baseline: Rows | None) -> Rankings:
        return by_error("Lowest IoU", lambda r: 1 - image_iou(r), rows, baseline)


class Segmentation(Task):
    PARTS = _Scoring, _Presentation
    has_maps = True

    def _count_outputs(self, shape: list[int]) -> int:
        if len(shape) != 3 and not (len(shape) == 2 and shape[0] > shape[1]):
            raise InputError(
                "Segmentation needs (height, width, classes) or (pixels, classes) from the model, "
                f"not {tuple(shape)}."
            )
        return max(shape[-1], 2)

    def check(self, policy: Policy, canvas: Canvas, *, has_manifest_labels: bool) -> None:
        if canvas.resize == "crop" or canvas.pre_crop:
            raise InputError("Segmentation scores whole masks: use --resize=stretch, with no crop.")
        if any(canvas.frame.margin) and not any(p.step.name == "crop" for p in policy.steps):
            raise InputError(
                "Only crop views see a mask's margin: drop --crop_fraction, or add some."
            )
        check_inverses(policy, "Segmentation")

    @functools.cached_property
    def mask_reader(self) -> MaskReader:
        return MaskReader(self.options, self.outputs, self.class_names)

    def read_labels(self, source: Source) -> np.ndarray | None:
        if isinstance(source.labels, np.ndarray):
            labels = self.encode(source.labels)
            self.mask_reader.survey(len(labels), lambda at: _given(source, at, labels[at]))
            check_none_is_sideways(source, labels)
            return labels
        stored = self.reader(StoredMasks, source)
        if not stored.may_exist:
            raise InputError(
                "Segmentation needs masks: a table with one column of their paths or run lengths, "
                "a folder of them as --mask_dir, or a pack that was made from either."
            )
        stored.check_none_is_missing()
        self.mask_reader.survey(len(source), lambda at: self.mask_reader.load(stored, at))
        check_none_is_sideways(source, stored)
        return None

    def encode(self, given: np.ndarray) -> np.ndarray:
        if given.ndim == 4 and given.shape[-1] == 3 and _is_picture(given, self.mask_reader):
            given = colour_codes(given)
        elif given.ndim == 4:
            given = given[..., 0] if given.shape[-1] == 1 else given.argmax(-1)
        if given.ndim != 3:
            raise InputError(f"Masks must have shape (count, height, width), not {given.shape}.")
        return given.astype(np.int32)

    def better_order(self, rows: Rows, source: Source) -> dict[str, Any] | None:
        if "right_by_rows" in rows:
            check_run_order(rows)
        return better_mask_order(self, rows) if "mistaken_for" in rows else None

    def label_files(self, source: Source) -> Iterator[str]:
        yield from filter(mask_values.is_file, [self.options.mask_values])
        yield from self.reader(StoredMasks, source).input_files()

    def true_mask(self, source: Source, index: int, given: np.ndarray | None) -> np.ndarray | None:
        """Each pixel's class, or -1 for void. `given` is its label, in data from Python."""
        if given is not None:
            return self.mask_reader.classes(_given(source, index, given))
        if not (stored := self.reader(StoredMasks, source)).may_exist:
            return None
        if (mask := self.mask_reader.load(stored, index)) is None:
            raise InputError(f"There is no mask for {source.name_of(index)}.")
        return self.mask_reader.classes(mask)


TASK = Segmentation


def _given(source: Source, index: int, label: np.ndarray) -> Mask:
    return Mask(label, f"of {source.name_of(index)}")


def _is_picture(given: np.ndarray, reader: MaskReader) -> bool:
    """Whether three channels are red, green and blue, rather than one-hot."""
    if reader.listed and reader.listed.has_colours:
        return True
    return bool(given.max() > 1 and (np.count_nonzero(given, -1) != 1).any())


def _sketch(classes: np.ndarray) -> np.ndarray:
    """A thumbnail of the prediction, so that the report needs no second model pass."""
    picks = (
        (2 * np.arange(_SKETCH_SIDE) + 1) * side // (2 * _SKETCH_SIDE) for side in classes.shape
    )
    return classes[np.ix_(*picks)].astype(np.uint8)
