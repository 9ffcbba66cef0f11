"""Whether an answer can be brought back from a view, and whether the view mirrors it."""

import itertools

import numpy as np

from tfpipe.errors import InputError
from tfpipe.views.policy import Policy
from tfpipe.views.steps import Builtin, Custom, Uniform, View


def check_inverses(policy: Policy, who: str) -> None:
    for step in (placed.step for placed in policy.steps):
        if isinstance(step, Custom) or _signs(step) == {0}:
            raise InputError(f"{who} cannot use {step}: it has no known inverse.")


def may_mirror(view: View) -> bool:
    signs = {1}
    for placed in (one for one in view.placed() if isinstance(one.step, Builtin)):
        own = _signs(placed.step) | ({1} if placed.gates else set())  # type: ignore[arg-type]
        signs = {before * sign for before in signs for sign in own}
    return -1 in signs


def _signs(step: Builtin) -> set[int]:
    """Those that its determinant can have. That is linear in each number, so the ends tell."""
    if step.name != "transform":
        return {-1 if step.name in ("hflip", "vflip", "transpose") else 1}
    ends = ((v.low, v.high) if isinstance(v, Uniform) else (v,) for v in step.values[:8])
    matrices = np.reshape([[*numbers, 1] for numbers in itertools.product(*ends)], (-1, 3, 3))
    return set(np.sign(np.linalg.det(matrices).round(9)).astype(int).tolist())
