"""Charts, laid out here and drawn as SVG and CSS by `templates/page.html`.

Importing a plotting library takes longer than a small evaluation, and these few forms need none.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tfpipe.tasks.figures import Numbers, Series

Point = tuple[float, float]

_WIDTH, _HEIGHT = 420, 290
_LEFT, _RIGHT, _TOP, _BOTTOM = 68, 406, 12, 246
# Viridis, which keeps its order in grey and for colour-blind readers.
_RAMP = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])


@dataclasses.dataclass(frozen=True)
class Axis:
    label: str
    ticks: list[float]
    start: float
    end: float

    @classmethod
    def around(
        cls, label: str, values: Numbers, start: float, end: float, most_steps: int = 6
    ) -> "Axis":
        """With round ticks that enclose the values."""
        finite = np.asarray(values, np.float64)
        finite = finite[np.isfinite(finite)]
        low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
        if high - low <= 1e-6 * max(abs(low), abs(high), 1e-6):
            margin = abs(low) / 20 or 1.0
            low, high = low - margin, high + margin
        power = 10.0 ** math.floor(math.log10((high - low) / most_steps))
        step = next(power * n for n in (1, 2, 5, 10) if (high - low) / (power * n) <= most_steps)
        if high - low >= 1 and (finite == finite.round()).all():
            step = max(step, 1.0) if high > 1 else step
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls(label, [n * step for n in range(first, last + 1)], start, end)

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(float(self.start + share * (self.end - self.start)), 1)


@dataclasses.dataclass(frozen=True)
class Dot:
    at: Point
    hint: str
    colour: str | None = None


@dataclasses.dataclass(frozen=True)
class Trace:
    name: str
    style: str
    dots: list[Dot]
    band: list[Point] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Plot:
    kind: ClassVar[str] = "plot"
    size: ClassVar[Point] = (_WIDTH, _HEIGHT)
    title: str
    x: Axis
    y: Axis
    traces: list[Trace]
    key: tuple[str, float, float, list[str]] | None = None  # Label, least, most and colours.


@dataclasses.dataclass(frozen=True)
class Bar:
    """`span` and `whisker` are a start and a length, in percent of the chart's width."""

    label: str
    text: str
    span: Point
    whisker: Point | None
    is_negative: bool


@dataclasses.dataclass(frozen=True)
class Bars:
    kind: ClassVar[str] = "bars"
    title: str
    zero: float
    bars: list[Bar]


def line_chart(title: str, series: Sequence[Series], *, x_label: str, y_label: str) -> Plot:
    heights = [part for one in series for part in (one.y, one.low, one.high) if part is not None]
    x, y = _axes(x_label, [one.x for one in series], y_label, heights)
    traces = []
    for one in series:
        dots = [Dot((x.at(a), y.at(b)), f"{a:.4g}, {b:.4g}") for a, b in _finite(one.x, one.y)]
        edge = []
        if one.low is not None and one.high is not None:
            edge = _finite(one.x, one.low) + _finite(one.x, one.high)[::-1]
        traces.append(Trace(one.name, one.style, dots, [(x.at(a), y.at(b)) for a, b in edge]))
    return Plot(title, x, y, traces)


def scatter_chart(
    title: str,
    points: Sequence[tuple[str, float, float, float]],
    *,
    x_label: str,
    y_label: str,
    value_label: str,
) -> Plot:
    """A point is a name, x, y, and the value that colours it. Its name shows under the pointer."""
    known = [point for point in points if np.isfinite(np.array(point[1:], np.float64)).all()]
    across, up, values = np.array([point[1:] for point in known]).reshape(-1, 3).T
    x, y = _axes(x_label, [across], y_label, [up])
    least, most = float(min(values, default=0)), float(max(values, default=0))
    dots = [
        Dot(
            (x.at(a), y.at(b)),
            f"{name}: {x_label} {a:.4g}, {y_label} {b:.4g}, {value_label} {value:.4g}",
            _colour((value - least) / (most - least) if most > least else 0.5),
        )
        for name, a, b, value in known
    ]
    key = (value_label, least, most, [_colour(share) for share in np.linspace(0, 1, len(_RAMP))])
    return Plot(title, x, y, [Trace("", "dots", dots)], key)


def bar_chart(
    title: str,
    labels: Sequence[str],
    values: Numbers,
    *,
    intervals: Sequence[Sequence[float] | None] | None = None,
    texts: Sequence[str] | None = None,
) -> Bars:
    """Bars from zero, one a row, so that a long label has room. `texts` stand beside them."""
    intervals = intervals or [None] * len(labels)
    ends = [0.0, *values, *(end for interval in intervals for end in interval or ())]
    low, width = min(ends), (max(ends) - min(ends)) or 1.0

    def span(a: float, b: float) -> Point:
        return round(100 * (min(a, b) - low) / width, 2), round(100 * abs(b - a) / width, 2)

    texts = texts or [f"{value:.4g}" for value in values]
    bars = [
        Bar(label, text, span(0, value), span(*interval) if interval else None, value < 0)
        for label, text, value, interval in zip(labels, texts, values, intervals, strict=True)
    ]
    return Bars(title, span(0, 0)[0], bars)


def _axes(
    x_label: str, across: Sequence[Numbers], y_label: str, up: Sequence[Numbers]
) -> tuple[Axis, Axis]:
    return (
        Axis.around(x_label, np.concatenate(across), _LEFT, _RIGHT),
        Axis.around(y_label, np.concatenate(up), _BOTTOM, _TOP),
    )


def _finite(x: Numbers, y: Numbers) -> list[Point]:
    pairs = np.array([x, y], np.float64).T
    return [(a, b) for a, b in pairs[np.isfinite(pairs).all(1)].tolist()]


def _colour(share: float) -> str:
    stops = np.linspace(0, 1, len(_RAMP))
    return "#" + "".join(f"{round(np.interp(share, stops, channel)):02x}" for channel in _RAMP.T)
