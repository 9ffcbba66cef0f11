"""Settles how each model's points are read, or says what is missing or wrong in the options."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfpipe.data.image_sizes import are_turned, other_exif_setting
from tfpipe.data.source import Source
from tfpipe.errors import InputError
from tfpipe.tasks import point_fit
from tfpipe.tasks.point_fit import Fit
from tfpipe.tasks.point_outputs import Reading, are_heat_maps, decode, entries
from tfpipe.tasks.task import Trial


def as_told(task: Any, trials: Sequence[Trial]) -> tuple[list[Reading], str]:
    """Each model's reading, and the origin of the answers, with no labels to check them on."""
    _check_has_pairs(task, None)
    found = []
    for trial in trials:
        first, *others = point_fit.readings(task.form, of_heat_maps=are_heat_maps(trial.shape))
        if others:
            raise InputError(
                f"Without labels, nothing shows how the points of {trial.model} are meant. "
                f"{point_fit.FORMAT_ADVICE} `evaluate` finds them from labels, and prints them."
            )
        found.append(first)
    return found, task.of_labels.get("origin") or point_fit.usual_origin(found[0])


def check_not_sideways(source: Source, index: np.ndarray, labels: Any, size: np.ndarray) -> None:
    """Refuses a sample's labels that fit its EXIF-turned images only the other way up."""
    outside, outside_if_turned = (
        (labels > sides[:, None] + 1).any(-1).sum(-1) for sides in (size[:, ::-1], size)
    )
    if not outside.any():
        return
    turned = are_turned(source, index)
    visible, stray = np.isfinite(labels[turned, :, 0]).sum(), outside[turned].sum()
    # A few points may lie past an edge by right.
    if stray >= max(3, 0.05 * visible) and not outside_if_turned[turned].any():
        advice, drawn_on = other_exif_setting(source)
        raise InputError(
            f"{stray} labelled points in a sample lie outside images with an EXIF orientation, but "
            f"inside their {drawn_on} pixels. {advice} if they were marked on those."
        )


def by_labels(
    task: Any,
    trials: Sequence[Trial],
    labels: np.ndarray,
    size: np.ndarray,
    note: Callable[[str], None],
) -> tuple[list[Reading], str]:
    """As `as_told`, from a sample's labels in pixels, and its images' heights and widths."""
    visible = np.isfinite(labels[..., 0]).sum()
    scale, shift = (one[:, None, ::-1] for one in task.canvas.to_image(size.astype(np.float64)))
    fits = [_fit(task, trial, scale, shift, labels) for trial in trials]
    origin, found = task.of_labels.get("origin"), {}
    for fit in fits if "order" not in task.of_labels else ():
        fit.check_label_order()
    if (outside := (labels > size[:, None, ::-1] + 1).any(-1).sum()) > 0.25 * visible:
        raise InputError(
            f"{outside} of {visible} labelled points in a sample lie outside their images. Labels "
            "are x and y in each image's own pixels, unless --label_points says otherwise."
        )
    # The best model tells the most about the labels, and about the pairs.
    for at in sorted(range(len(fits)), key=lambda at: fits[at].least_error()):
        fit = fits[at]
        form = fit.units_and_order(task.form)
        if (order := fit.better_order(form, mirrored=False)) is not None:
            raise InputError(
                f"The points of {fit.model} fit the labels far better in the order "
                f"{', '.join(map(str, task.names[order]))}. Give the labels in the model's order."
            )
        _check_has_pairs(task, fit.better_order(form, mirrored=True))
        found[at], origin = fit.origins(form, origin)
    for at, fit in enumerate(fits):
        is_open = len(point_fit.readings(task.form, of_heat_maps=fit.cells is not None)) > 1
        if is_open or origin != task.of_labels.get("origin", point_fit.usual_origin(found[at])):
            words = ",".join([found[at].flag, *filter(None, [task.form.get("layout")])])
            of_labels = ",".join({**task.of_labels, "origin": origin}.values())
            note(
                f"By the labels of {len(labels)} images, {fit.model} is read as "
                f"--point_format={words} --label_points={of_labels}."
            )
    middle = np.array(task.canvas.frame.canvas[::-1]) / 2
    if cut := (np.abs((labels - shift) / scale + 0.5 - middle) > middle + 1).any(-1).sum():
        note(
            f"{cut} of {visible} labelled points in a sample lie outside what is kept of their "
            "images, and still count. --resize=stretch keeps the whole image."
        )
    return [found[at] for at in range(len(fits))], origin


def _fit(task: Any, trial: Trial, scale: np.ndarray, shift: np.ndarray, labels: np.ndarray) -> Fit:
    decoded = [decode(one, task.outputs, task.form.get("layout")) for one in trial.outputs]
    numbers, cells = np.stack([one[0] for one in decoded], 1), decoded[0][2]
    matrices, window = entries(trial.matrices, len(labels)).numpy(), np.array(trial.window[::-1])
    return Fit(trial.model, numbers, cells, matrices, window, scale, shift, labels, task.partners)


def _check_has_pairs(task: Any, better: np.ndarray | None) -> None:
    """`better` has the partners that the labels show, if they are not those that were given."""
    shown = better is not None and point_fit.as_pairs(better)
    advice = f" The labels of a sample fit --flip_pairs={shown}." if shown else ""
    if task.mirror and task.outputs > 1 and task.options.flip_pairs is None:
        raise InputError(
            f"The view {task.mirror} mirrors the image, so left and right points trade places. "
            "Name them, as in --flip_pairs=0:1,2:3; or say --flip_pairs=none; or use views that do "
            f"not mirror, such as --views=identity.{advice}"
        )
    if better is not None:
        raise InputError(
            f"In a mirror, the model's points do not trade places as --flip_pairs="
            f"{task.options.flip_pairs} says.{advice or ' Use views that do not mirror.'}"
        )
