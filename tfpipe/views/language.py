"""Reads the policy language. Nothing in it is evaluated as Python.

policy  = product ("," product)*
product = atom ("*" atom)*
atom    = "(" policy ")" | "repeat(" number "," policy ")" | "maybe(" number "," policy ")"
        | name arguments
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfpipe.errors import InputError, suggestion
from tfpipe.views.arguments import builtin_choices, custom_keywords, read_arguments, whole
from tfpipe.views.steps import PARAMETERS, Builtin, Custom, Maybe, Step, Value, View
from tfpipe.views.tokens import END, NAME, Tokens

MAX_VIEWS = 1024
MAX_STEPS = 64
MAX_NESTING = 16
MAX_LENGTH = 200_000

PRESETS = {
    "flip": "identity, hflip",
    "five_crop": "identity, crop([0, 1], [0, 1])",
    "ten_crop": "five_crop * flip",
    "d4": "(identity, rot90([1, 2, 3])) * flip",
    "affine5": "identity, rotate(10), shear(10), zoom(1.1), shift(y=0.05)",
    "random_crop": "crop(uniform(0, 1), uniform(0, 1))",
    "gray": "grey",
}


def parse(text: str, functions: Mapping[str, Callable[..., Any]]) -> list[View]:
    """The views as listed, repeats included."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"A policy may have at most {MAX_LENGTH:,} characters.")
    tokens = Tokens(text)
    views = _Parser(tokens, functions).policy()
    tokens.expect(END)
    return views


def check_count(count: float) -> None:
    if count > MAX_VIEWS:
        raise InputError(f"A policy may list at most {MAX_VIEWS} views; this one lists more.")


class _Parser:
    def __init__(self, tokens: Tokens, functions: Mapping[str, Callable[..., Any]]) -> None:
        self._tokens = tokens
        self._depth = 0
        self._functions = functions

    def policy(self) -> list[View]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise InputError(f"A policy may nest at most {MAX_NESTING} deep.")
        views = self._product()
        while self._tokens.accept(","):
            views += self._product()
            check_count(len(views))
        self._depth -= 1
        return views

    def _product(self) -> list[View]:
        views = self._atom()
        while self._tokens.accept("*"):
            views = _times(views, self._atom())
        return views

    def _atom(self) -> list[View]:
        if self._tokens.accept("("):
            return self._closed_policy()
        name = self._tokens.take(NAME, "a view")
        if name in self._functions or ":" in name:
            return self._custom(name)
        name = name.lower()
        if name == "identity":
            return [View()]
        if name in PRESETS:
            return parse(PRESETS[name], {})
        if name in PARAMETERS:
            choices = builtin_choices(name, read_arguments(self._tokens, name))
            return [View((Builtin(name, values),)) for values in _combinations(choices)]
        if name not in ("key", "repeat", "maybe"):
            known = ["identity", *PARAMETERS, *PRESETS, "repeat", "maybe", *self._functions]
            raise InputError(f"There is no view {name!r}.{suggestion(name, known)}")
        self._tokens.expect("(")
        number = self._tokens.number()
        if name == "key":
            self._tokens.expect(")")
            return [View(key=(whole("key", number, least=0),))]
        self._tokens.expect(",")
        views = self._closed_policy()
        if name == "maybe":
            return [_maybe(number, view) for view in views]
        check_count(number)
        return _times([View(key=(i,)) for i in range(whole(name, number, least=1))], views)

    def _closed_policy(self) -> list[View]:
        views = self.policy()
        self._tokens.expect(")")
        return views

    def _custom(self, name: str) -> list[View]:
        arguments = read_arguments(self._tokens, name)
        keywords, function = custom_keywords(name, arguments), self._functions.get(name)
        return [
            View((Custom(name, function, values, keywords),))
            for values in _combinations([values for _, values in arguments])
        ]


def _combinations(choices: list[list[Value]]) -> Iterator[tuple[Value, ...]]:
    check_count(math.prod(map(len, choices)))
    return itertools.product(*choices)


def _times(first: list[View], then: list[View]) -> list[View]:
    if then == [View()]:  # The one factor that no limit would stop.
        return first
    check_count(len(first) * len(then))
    steps = sum(max(_count_steps(view.steps) for view in views) for views in (first, then))
    keys = sum(max(len(view.key) for view in views) for views in (first, then))
    if max(steps, keys) > MAX_STEPS:
        raise InputError(f"A view may have at most {MAX_STEPS} steps.")
    return [a * b for a in first for b in then]


def _count_steps(steps: tuple[Step, ...]) -> int:
    return sum(_count_steps(step.steps) if isinstance(step, Maybe) else 1 for step in steps)


def _maybe(probability: float, view: View) -> View:
    if not 0 <= probability <= 1:
        raise InputError(f"maybe needs a probability from 0 to 1, not {probability:g}.")
    if any(placed.is_size for placed in view.placed()):
        raise InputError("size cannot be inside maybe: a view has one input size.")
    return View((Maybe(probability, view.steps),), view.key) if view.steps else view
