"""Which views are one corruption at several strengths."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfpipe.views.steps import Builtin, Maybe, Step, View

# The first value at which a step changes nothing.
_NEUTRAL = {
    **dict.fromkeys(["noise", "salt_and_pepper", "blur", "cutout", "rotate"], 0.0),
    **dict.fromkeys(["brightness", "contrast", "saturation", "gamma", "pixelate", "zoom"], 1.0),
}


class Strength(NamedTuple):
    curve: str  # The view, with the parameter's name in the place of its value.
    parameter: str
    value: float
    neutral: float | None


def name_of(view: View) -> str:
    """Without the key that every random view has by default."""
    return str(View(view.steps) if view.key == (0,) else view)


def strengths(views: Sequence[View]) -> list[Strength | None]:
    """A view's strength is the number in which most others differ from it, and in nothing else."""
    candidates = [_numbers(view) for view in views]
    counts: dict[str, int] = defaultdict(int)
    for own in candidates:
        for one in own:
            counts[one.curve] += 1
    return [
        max(
            (one for one in own if counts[one.curve] > 1),
            key=lambda one: counts[one.curve],
            default=None,
        )
        for own in candidates
    ]


def _numbers(view: View) -> list[Strength]:
    found = []
    for at, step in enumerate(view.steps):
        for position, (name, value) in enumerate(_arguments(step).items()):
            if isinstance(value, float):
                name = "strength" if name.isdigit() else name
                steps = (*view.steps[:at], _blanked(step, position, name), *view.steps[at + 1 :])
                is_plain = len(steps) == 1 and not position and isinstance(step, Builtin)
                neutral = _NEUTRAL.get(getattr(step, "name", "")) if is_plain else None
                found.append(Strength(name_of(View(steps, view.key)), name, value, neutral))
    return found


def _arguments(step: Step) -> dict[str, Any]:
    return {} if isinstance(step, Maybe) else step.arguments


def _blanked(step: Any, position: int, name: str) -> Any:
    values = (*step.values[:position], name, *step.values[position + 1 :])
    return dataclasses.replace(step, values=values)
