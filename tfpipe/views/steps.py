"""Views as values: an ordered list of steps. No TensorFlow here, so policy errors come fast."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

FILLS = ("edge", "reflect", "mirror", "wrap")
UNCHECKED = "unchecked"  # Starts the digest of a custom view that draws its own random numbers.


@dataclasses.dataclass(frozen=True)
class Uniform:
    """A number drawn afresh for each image."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"uniform({_text(self.low)}, {_text(self.high)})"


Value = float | Uniform | str


class Parameter(NamedTuple):
    default: Value | None  # None: required.
    least: float = -1e6
    most: float = 1e6


_ANYWHERE = Parameter(Uniform(0.0, 1.0), 0, 1)
_FACTOR = Parameter(None, 0, 100)
_FILL = {"fill": Parameter("edge")}
_ADDONS_NAMES = ("a0", "a1", "a2", "b0", "b1", "b2", "c0", "c1")

GEOMETRY: dict[str, dict[str, Parameter]] = {
    "hflip": {},
    "vflip": {},
    "transpose": _FILL,
    "rot90": {"turns": Parameter(1.0, -4, 4), **_FILL},
    "rotate": {"degrees": Parameter(None), **_FILL},
    "shear": {"x": Parameter(0.0, -80, 80), "y": Parameter(0.0, -80, 80), **_FILL},
    "zoom": {"factor": Parameter(None, 0.01, 100), **_FILL},
    "shift": {"x": Parameter(0.0, -1, 1), "y": Parameter(0.0, -1, 1), **_FILL},
    "shift_pixels": {"x": Parameter(0.0), "y": Parameter(0.0), **_FILL},
    "crop": {"x": Parameter(None, 0, 1), "y": Parameter(None, 0, 1)},
    "transform": {**dict.fromkeys(_ADDONS_NAMES, Parameter(None)), **_FILL},
}
COLOUR: dict[str, dict[str, Parameter]] = {
    "brightness": {"factor": _FACTOR},
    "contrast": {"factor": _FACTOR},
    "log_contrast": {"gain": _FACTOR},
    "gamma": {"exponent": Parameter(None, 0.01, 100)},
    "saturation": {"factor": _FACTOR},
    "grey": {},
    "blur": {"sigma": Parameter(None, 0, 10)},
    "noise": {"sigma": Parameter(None, 0, 1)},
    "salt_and_pepper": {"share": Parameter(None, 0, 1)},
    "pixelate": {"block": Parameter(None, 1, 1024)},
    "jpeg": {"quality": Parameter(None, 1, 100)},
    "cutout": {
        "size": Parameter(None, 0, 1),
        "x": _ANYWHERE,
        "y": _ANYWHERE,
        "value": Parameter(128.0, 0, 255),
    },
}
NOISES = ("noise", "salt_and_pepper")  # They draw numbers for each pixel.
PARAMETERS = {
    **GEOMETRY,
    **COLOUR,
    "size": {"height": Parameter(None, 1, 8192), "width": Parameter(0.0, 0, 8192)},
}


@dataclasses.dataclass(frozen=True)
class Builtin:
    name: str
    values: tuple[Value, ...] = ()

    @property
    def arguments(self) -> dict[str, Value]:
        return dict(zip(PARAMETERS[self.name], self.values, strict=True))

    def __str__(self) -> str:
        parameters = PARAMETERS[self.name]
        shown = [
            _text(value) if parameters[name].default is None else f"{name}={_text(value)}"
            for name, value in self.arguments.items()
            if value != parameters[name].default
        ]
        return f"{self.name}({', '.join(shown)})" if shown else self.name


@dataclasses.dataclass(frozen=True)
class Custom:
    """A user's function. Without `function`, `name` is the `module:function` to import."""

    name: str
    function: Callable[..., Any] | None = dataclasses.field(default=None, compare=False)
    values: tuple[Value, ...] = ()
    keywords: tuple[str, ...] = ()  # The names of the last values.

    @property
    def arguments(self) -> dict[str, Value]:
        """One without a name goes by its position."""
        positions = map(str, range(len(self.values) - len(self.keywords)))
        return dict(zip([*positions, *self.keywords], self.values, strict=True))

    def __str__(self) -> str:
        shown = [
            f"{name}={_text(value)}" if name in self.keywords else _text(value)
            for name, value in self.arguments.items()
        ]
        return f"{self.name}({', '.join(shown)})" if shown else self.name


@dataclasses.dataclass(frozen=True)
class Maybe:
    probability: float
    steps: tuple["Step", ...]

    def __str__(self) -> str:
        return f"maybe({_text(self.probability)}, {_product(self.steps)})"


Step = Builtin | Custom | Maybe


@dataclasses.dataclass(frozen=True)
class Placed:
    """A step with its `maybe`s unwrapped. Its random numbers depend on `place` and `key`."""

    step: Builtin | Custom
    place: tuple[int, ...]
    gates: tuple[tuple[float, tuple[int, ...]], ...]
    key: tuple[int, ...]

    @property
    def is_geometry(self) -> bool:
        return isinstance(self.step, Builtin) and self.step.name in GEOMETRY

    @property
    def is_size(self) -> bool:
        return isinstance(self.step, Builtin) and self.step.name == "size"

    @property
    def is_random(self) -> bool:
        return (
            bool(self.gates)
            or isinstance(self.step, Custom)
            or self.step.name in NOISES
            or any(isinstance(value, Uniform) for value in self.step.values)
        )


@dataclasses.dataclass(frozen=True)
class View:
    steps: tuple[Step, ...] = ()
    key: tuple[int, ...] = ()

    def __mul__(self, then: "View") -> "View":
        return View(self.steps + then.steps, self.key + then.key)

    def __str__(self) -> str:
        return _product(self.steps) + "".join(f" * key({number})" for number in self.key)

    @property
    def is_random(self) -> bool:
        return any(placed.is_random for placed in self.placed())

    def placed(self) -> tuple[Placed, ...]:
        return tuple(self._unwrap(self.steps, (), ()))

    def _unwrap(self, steps: tuple[Step, ...], at: tuple[int, ...], gates: Any) -> Iterator[Placed]:
        for position, step in enumerate(steps):
            place = (*at, position)
            if isinstance(step, Maybe):
                yield from self._unwrap(step.steps, place, (*gates, (step.probability, place)))
            else:
                yield Placed(step, place, gates, self.key)

    def input_size(self, default: tuple[int, int]) -> tuple[int, int]:
        """`size(288)` sets the height, and keeps the model's aspect ratio."""
        for placed in reversed(self.placed()):
            if placed.is_size:
                height, width = placed.step.values
                return int(height), int(width or round(height * default[1] / default[0]) or 1)  # type: ignore[arg-type, operator]
        return default


IDENTITY = View()


def _product(steps: tuple[Step, ...]) -> str:
    return " * ".join(map(str, steps)) or "identity"


def _text(value: Value) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
