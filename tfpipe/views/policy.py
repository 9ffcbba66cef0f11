"""A policy: the distinct views of a run, and the weight of each."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfpipe.errors import InputError
from tfpipe.views import language
from tfpipe.views.steps import IDENTITY, Custom, Placed, View


@dataclasses.dataclass(frozen=True)
class Policy:
    views: tuple[View, ...]
    weights: tuple[float, ...]  # They add up to 1.
    is_merged: bool = True  # Else each view is scored on its own, as corruptions are.

    @property
    def names(self) -> list[str]:
        return [str(view) for view in self.views]

    @property
    def identity(self) -> int | None:
        return self.views.index(IDENTITY) if IDENTITY in self.views else None

    @property
    def customs(self) -> list[Custom]:
        """Each once, however often it is repeated."""
        return list(dict.fromkeys(p.step for p in self.steps if isinstance(p.step, Custom)))

    @property
    def steps(self) -> list[Placed]:
        return [placed for view in self.views for placed in view.placed()]


def parse_policy(
    views: Any,
    *,
    weights: Sequence[float] = (),
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Policy:
    """`views` is a text in the policy language, a function, or a list of these."""
    listed: list[View] = []
    for position, item in enumerate(views if isinstance(views, list | tuple) else [views]):
        if isinstance(item, str):
            listed += language.parse(item, functions or {})
        elif callable(item):
            name = getattr(item, "__name__", type(item).__name__).strip("<>")
            listed.append(View((Custom(f"{name}_{position}", item),)))
        else:
            raise InputError(f"A view is a text or a function, not a {type(item).__name__}.")
        language.check_count(len(listed))
    if weights and len(weights) != len(listed):
        raise InputError(f"--view_weights has {len(weights)} weights for {len(listed)} views.")
    totals: dict[View, float] = {}
    for view, weight in zip(map(_keyed, listed), weights or [1.0] * len(listed), strict=True):
        if weight:
            totals[view] = totals.get(view, 0.0) + weight
    if not totals:
        raise InputError("The policy needs a view with a weight above zero.")
    return Policy(tuple(totals), tuple(w / sum(totals.values()) for w in totals.values()))


def _keyed(view: View) -> View:
    """A random view always shows its key. On any other a key would only hide a repeat."""
    return View(view.steps, (view.key or (0,)) if view.is_random else ())


def is_readable(view: str) -> bool:
    """Whether a flagfile could name it. A function that was passed from Python has no such name."""
    try:
        parse_policy(view)
    except InputError:
        return False
    return True
