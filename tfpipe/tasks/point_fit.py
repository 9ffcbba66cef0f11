"""What a few labelled images show of how a model's points are meant, and of mistakes in that."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import optimize

from tfpipe.config.points import NO_PAIRS, OF_LABELS, OF_MODELS
from tfpipe.errors import InputError
from tfpipe.tasks import statistics
from tfpipe.tasks.point_outputs import HEAT_MAPS, Reading, is_mirrored, moved

_CLEARLY = 0.5  # Of another's error.
_BEYOND_BIAS = 0.7  # Likewise. A model's own bias may favour a wrong origin by less.
_GOOD = 0.5  # Of the error of always answering the labels' mean.
FORMAT_ADVICE = (
    "Give --point_format with the units (fractions, signed or pixels), the order (xy or yx) and "
    "the origin (corner, centre or aligned), such as fractions,xy,corner; for heat maps, only the "
    "origin, which may also be scaled."
)


def readings(form: Mapping[str, str], *, of_heat_maps: bool) -> list[Reading]:
    """Those that agree with the answers in `form`, the most usual origin first."""
    known = {"units": [HEAT_MAPS], "order": ["xy"]} if of_heat_maps else {}
    if not of_heat_maps and "origin" not in form:
        known["origin"] = [one for one in OF_MODELS["origin"] if one != "scaled"]
    choices = (
        known.get(name) or ([form[name]] if name in form else OF_MODELS[name])
        for name in Reading._fields
    )
    return list(itertools.starmap(Reading, itertools.product(*choices)))


def usual_origin(reading: Reading) -> str:
    """Of labels. With it a model's coordinates only need scaling, as in most training code."""
    is_corner = reading.origin == "corner" and reading.units != HEAT_MAPS
    return "corner" if is_corner or reading.origin == "scaled" else "centre"


@dataclasses.dataclass(frozen=True)
class Fit:
    """One model on a sample. Arrays are [views, images, points, ...], or broadcast to that."""

    model: str
    numbers: np.ndarray
    cells: np.ndarray | None
    matrices: np.ndarray  # From the views to the canvas.
    window: np.ndarray  # Width and height.
    scale: np.ndarray  # With `shift`, from the canvas to the images' own pixels.
    shift: np.ndarray
    labels: np.ndarray
    partners: np.ndarray  # Each point's, in a mirror.

    @property
    def _mirrored(self) -> np.ndarray:
        return np.broadcast_to(is_mirrored(self.matrices), self.numbers.shape[:3])

    def _points(self, reading: Reading, origin: str) -> np.ndarray:
        share, pixels = reading.place(self.numbers, self.cells)
        on_canvas = moved(share * self.window + pixels, self.matrices)
        return np.asarray(on_canvas * self.scale + self.shift + (origin == "corner") / 2)

    def _errors(self, reading: Reading, origin: str = "centre") -> np.ndarray:
        points = self._points(reading, origin)
        points = np.where(self._mirrored[..., None], points[:, :, self.partners], points)
        return np.asarray(np.linalg.norm(points - self.labels, axis=-1))

    def least_error(self, views: int = 1) -> float:
        """In the worst of the first views, by the reading that suits them best."""
        return min(max(map(_typical, self._errors(one)[:views])) for one in self._readings({}))

    def _readings(self, form: Mapping[str, str]) -> list[Reading]:
        return readings(form, of_heat_maps=self.cells is not None)

    def _is_clearly_less(self, error: float, other: float) -> bool:
        """A model that has learnt nothing must not seem to show a mistake."""
        known = np.ma.masked_invalid(self.labels)
        spread = np.linalg.norm((known - known.mean(0)).filled(np.nan), axis=-1)
        # Origins differ by up to half a cell, and are told apart later.
        cell = np.mean(self.scale) * (1 if self.cells is None else max(self.window / self.cells))
        return bool(error < min(_CLEARLY * other, _GOOD * _typical(spread)) and other > 2 * cell)

    def check_label_order(self) -> None:
        swapped = dataclasses.replace(self, labels=self.labels[..., ::-1])
        if any(self._is_clearly_less(swapped.least_error(n), self.least_error(n)) for n in (1, 2)):
            raise InputError(
                f"{self.model} fits the labels far better with their x and y exchanged. Give their "
                "order: --label_points=yx, or xy if they are right as they are."
            )

    def units_and_order(self, form: Mapping[str, str]) -> dict[str, str]:
        """`form`, with both. The nearest label serves if the points are in another order."""
        for measure in (self._errors, lambda one: np.fmin.reduce(self._distances(one), 2)):
            errors: dict[tuple[str, str], float] = {}
            for one in self._readings({}):
                errors[one[:2]] = min(errors.get(one[:2], np.inf), _typical(measure(one)[0]))
            first, *others = sorted(
                {one[:2] for one in self._readings(form)}, key=errors.__getitem__
            )
            best = min(errors, key=errors.__getitem__)
            if self._is_clearly_less(errors[best], _CLEARLY * errors[first]):
                raise InputError(
                    f"{self.model} misses the labels by {errors[first]:.3g} pixels as "
                    f"--point_format={','.join(first)}, and by {errors[best]:.3g} as "
                    f"{','.join(best)}. Check --point_format and --label_points."
                )
            if not others or errors[first] < _CLEARLY * errors[others[0]]:
                return {**form, "units": first[0], "order": first[1]}
        raise InputError(
            f"The labels do not show how the points of {self.model} are meant. {FORMAT_ADVICE}"
        )

    def _distances(self, reading: Reading) -> np.ndarray:
        """[views, images, points, labels]."""
        points = self._points(reading, "centre")[:, :, :, None]
        return np.asarray(np.linalg.norm(points - self.labels[:, None], axis=-1))

    def better_order(self, form: Mapping[str, str], *, mirrored: bool) -> np.ndarray | None:
        """Each point's label, if for some point that is clearly another than it is taken for."""
        chosen = self._mirrored[..., 0] == mirrored
        if not (views := np.flatnonzero(chosen.any(1))).size:
            return None
        distances = self._distances(self._readings(form)[0])[views[0], chosen[views[0]]]
        known = np.ma.masked_invalid(distances)
        costs, seen = np.ma.median(known, 0).filled(1e9), known.count(0)[0]
        points, labels = optimize.linear_sum_assignment(costs)
        now = self.partners if mirrored else points
        moves = (labels != now) & (np.minimum(seen[labels], seen[now]) >= min(5, len(self.labels)))
        found, before = costs[points, labels][moves], _CLEARLY * costs[points, now][moves]
        return labels if any(map(self._is_clearly_less, found, before)) else None

    def origins(self, form: Mapping[str, str], label_origin: str | None) -> tuple[Reading, str]:
        """Of the model and the labels: the usual ones, unless others fit clearly better."""
        pairs = [
            (one, origin)
            for one in self._readings(form)
            for origin in dict.fromkeys([usual_origin(one), *OF_LABELS["origin"]])
            if label_origin in (None, origin)
        ]
        errors = np.array([self._errors(*pair) for pair in pairs])
        # A point that a view misses altogether says nothing about half a pixel.
        limit = 3 * _typical(errors) + np.nanmax(np.ptp(errors, axis=0), initial=0)
        each = np.where(errors[0] <= limit, errors, 0).sum((1, 3)).round(3)
        totals = each.sum(1)

        def beats(one: int, other: int) -> bool:
            chance = statistics.compare_means(each[other], each[one])["p_value"]
            share = totals[one] / (totals[other] + 1e-9)
            return bool(share < _CLEARLY or (chance < 0.05 and share < 0.95))

        def with_labels(reading: Reading) -> int:
            """Coordinates were fitted to such labels, so a small gain is the model's own bias."""
            usual, *others = (at for at, pair in enumerate(pairs) if pair[0] == reading)
            most = totals[usual] * (_BEYOND_BIAS if self.cells is None else 1)
            return next((at for at in others if totals[at] < most and beats(at, usual)), usual)

        found = list(map(with_labels, self._readings(form)))
        if not beats(best := min(found, key=totals.item), own := found[0]):
            return pairs[own]
        if totals[best] > _BEYOND_BIAS * totals[own]:
            raise InputError(
                f"{self.model} fits the labels {1 - totals[best] / totals[own]:.0%} better as "
                f"--point_format={pairs[best][0].flag} than as {pairs[own][0].flag}, which may be "
                "its own bias. Give the one that it was trained with, as in docs/keypoints.md. For "
                "labels that were just scaled to the output's range, the origin is "
                f"{'corner' if self.cells is None else 'scaled'}."
            )
        return pairs[best]


def as_pairs(partners: Sequence[int] | np.ndarray) -> str | None:
    """None unless each point's partner has it for its own."""
    if any(partners[other] != at for at, other in enumerate(partners)):
        return None
    return ",".join(f"{at}:{other}" for at, other in enumerate(partners) if at < other) or NO_PAIRS


def _typical(errors: np.ndarray) -> float:
    """The median, since a view may not show some points. Hidden ones are NaN."""
    known = errors[np.isfinite(errors)]
    return float(np.median(known)) if len(known) else np.inf
