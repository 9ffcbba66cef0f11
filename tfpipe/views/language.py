"""Reads the policy language. Nothing in it is evaluated as Python.

policy  = product ("," product)*
product = atom ("*" atom)*
atom    = "(" policy ")" | "repeat(" number "," policy ")" | "maybe(" number "," policy ")"
        | name ["(" [name "="] values ("," [name "="] values)* ")"]
values  = value | "[" value ("," value)* "]"
value   = number | "uniform(" number "," number ")" | a word, such as a fill mode
"""

import itertools
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from tfpipe.errors import InputError, suggestion
from tfpipe.views.steps import FILLS, PARAMETERS, Builtin, Custom, Maybe, Step, Uniform, Value, View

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

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_NAME = re.compile(r"[^\W\d][\w.]*(?::[\w.]+)?")
_TOKEN = re.compile(rf"{_NUMBER.pattern}|{_NAME.pattern}|\S")


def parse(text: str, functions: Mapping[str, Callable[..., Any]]) -> list[View]:
    """The views as listed, repeats included."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"A policy may have at most {MAX_LENGTH:,} characters.")
    parser = _Parser(text, functions)
    views = parser.policy()
    parser.expect("")
    return views


def check_count(count: float) -> None:
    if count > MAX_VIEWS:
        raise InputError(f"A policy may list at most {MAX_VIEWS} views; this one lists more.")


class _Parser:
    def __init__(self, text: str, functions: Mapping[str, Callable[..., Any]]) -> None:
        self._tokens = [(match[0], match.start()) for match in _TOKEN.finditer(text)]
        self._tokens += [("", len(text))] * 2
        self._at = 0
        self._depth = 0
        self._functions = functions

    def policy(self) -> list[View]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise InputError(f"A policy may nest at most {MAX_NESTING} deep.")
        views = self._product()
        while self._accept(","):
            views += self._product()
            check_count(len(views))
        self._depth -= 1
        return views

    def _product(self) -> list[View]:
        views = self._atom()
        while self._accept("*"):
            views = _times(views, self._atom())
        return views

    def _atom(self) -> list[View]:
        if self._accept("("):
            return self._closed_policy()
        name = self._take(_NAME, "a view")
        if name in self._functions or ":" in name:
            return self._custom(name)
        name = name.lower()
        if name == "identity":
            return [View()]
        if name in PRESETS:
            return parse(PRESETS[name], {})
        if name in PARAMETERS:
            return self._builtin(name)
        if name not in ("key", "repeat", "maybe"):
            known = ["identity", *PARAMETERS, *PRESETS, "repeat", "maybe", *self._functions]
            raise InputError(f"There is no view {name!r}.{suggestion(name, known)}")
        self.expect("(")
        number = self._number()
        if name == "key":
            self.expect(")")
            return [View(key=(_whole("key", number, least=0),))]
        self.expect(",")
        views = self._closed_policy()
        if name == "maybe":
            return [_maybe(number, view) for view in views]
        check_count(number)
        return _times([View(key=(i,)) for i in range(_whole(name, number, least=1))], views)

    def _closed_policy(self) -> list[View]:
        views = self.policy()
        self.expect(")")
        return views

    def _custom(self, name: str) -> list[View]:
        choices: list[list[Value]] = []
        keywords: list[str] = []
        has_arguments = self._accept("(")
        while has_arguments and not self._accept(")"):
            if choices:
                self.expect(",")
            if key := self._keyword():
                if key in keywords:
                    raise InputError(f"{name} is given its {key} twice.")
                keywords.append(key)
            elif keywords:
                raise InputError(f"In {name}, an argument after a named one needs its name too.")
            choices.append(list(map(_finite, self._values())))
            check_count(math.prod(map(len, choices)))
            if len(choices) > MAX_STEPS:
                raise InputError(f"{name} may have at most {MAX_STEPS} arguments.")
        function = self._functions.get(name)
        return [
            View((Custom(name, function, values, tuple(keywords)),))
            for values in itertools.product(*choices)
        ]

    def _keyword(self) -> str | None:
        if self._tokens[self._at + 1][0] != "=":
            return None
        key = self._take(_NAME, "a parameter's name")
        self.expect("=")
        return key

    def _builtin(self, name: str) -> list[View]:
        parameters = PARAMETERS[name]
        given = self._arguments(name) if self._accept("(") else {}
        choices = []
        for key, parameter in parameters.items():
            if key not in given and parameter.default is None:
                raise InputError(f"{name} needs its {key}: {_signature(name)}.")
            values: list[Any] = given.get(key, [parameter.default])
            choices.append([_checked(name, key, value) for value in values])
        check_count(math.prod(map(len, choices)))
        return [View((Builtin(name, values),)) for values in itertools.product(*choices)]

    def _arguments(self, name: str) -> dict[str, list[Value]]:
        parameters = list(PARAMETERS[name])
        # `rotate(-10, 10)` must not pass for one angle and a fill.
        positional = [key for key in parameters if key != "fill"]
        given: dict[str, list[Value]] = {}
        while not self._accept(")"):
            if given:
                self.expect(",")
            if keyword := self._keyword():
                key = keyword
            elif list(given) != parameters[: len(given)]:
                raise InputError(f"In {name}, an argument after a named one needs its name too.")
            elif len(given) < len(positional):
                key = positional[len(given)]
            else:
                raise InputError(
                    f"{name} takes {len(positional)} value(s) without a name. Several views are "
                    "a list, as in rotate([-10, 10]), and a fill is written fill=reflect."
                )
            if key not in parameters:
                raise InputError(f"{name} has no parameter {key!r}.{suggestion(key, parameters)}")
            if key in given:
                raise InputError(f"{name} is given its {key} twice.")
            given[key] = self._values()
        return given

    def _values(self) -> list[Value]:
        if not self._accept("["):
            return [self._value()]
        values = [self._value()]
        while self._accept(","):
            values.append(self._value())
        self.expect("]")
        return values

    def _value(self) -> Value:
        if self._accept("uniform"):
            self.expect("(")
            first = self._number()
            self.expect(",")
            second = self._number()
            self.expect(")")
            return Uniform(min(first, second), max(first, second))
        if _NAME.fullmatch(self._tokens[self._at][0]):
            return self._take(_NAME, "a value")
        return self._number()

    def _number(self) -> float:
        return float(self._take(_NUMBER, "a number"))

    def _take(self, pattern: re.Pattern[str], wanted: str) -> str:
        token = self._tokens[self._at][0]
        if not pattern.fullmatch(token):
            raise self._unexpected(wanted)
        self._at += 1
        return token

    def _accept(self, token: str) -> bool:
        found = self._tokens[self._at][0] == token
        self._at += found
        return found

    def expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._unexpected(repr(token) if token else "',' or '*'")

    def _unexpected(self, wanted: str) -> InputError:
        token, column = self._tokens[self._at]
        found = repr(token[:40]) if token else "its end"
        return InputError(f"The policy needs {wanted} at character {column + 1}, but has {found}.")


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


def _signature(name: str) -> str:
    return f"{name}({', '.join(key for key in PARAMETERS[name] if key != 'fill')})"


def _maybe(probability: float, view: View) -> View:
    if not 0 <= probability <= 1:
        raise InputError(f"maybe needs a probability from 0 to 1, not {probability:g}.")
    if any(placed.is_size for placed in view.placed()):
        raise InputError("size cannot be inside maybe: a view has one input size.")
    return View((Maybe(probability, view.steps),), view.key) if view.steps else view


def _whole(name: str, number: Value, *, least: int) -> int:
    if not isinstance(number, float) or not number.is_integer() or not least <= number < 2**31:
        raise InputError(f"{name} needs a whole number, {least} or more, not {number}.")
    return int(number)


def _finite(value: Value) -> Value:
    for end in (value.low, value.high) if isinstance(value, Uniform) else (value,):
        if isinstance(end, float) and math.isinf(end):
            raise InputError("A number in the policy is too large.")
    return value


def _checked(name: str, key: str, value: Value) -> Value:
    _, least, most = PARAMETERS[name][key]
    value = value.lower() if isinstance(value, str) else value
    if key == "fill":
        # The names of Keras and Addons.
        value = {"nearest": "edge", "constant": 0.0}.get(str(value), value)  # type: ignore[assignment]
        if value in FILLS:
            return value
        if not isinstance(value, float):
            raise InputError(f"fill is a pixel value or a mode.{suggestion(str(value), FILLS)}")
    if isinstance(value, str):
        raise InputError(f"{name} needs a number for its {key}, not {value!r}.")
    if name == "size" or (key == "turns" and isinstance(value, float)):
        _whole(name, value, least=int(least))
    low, high = (value.low, value.high) if isinstance(value, Uniform) else (value, value)
    if not least <= low <= high <= most:
        raise InputError(f"{name}'s {key} must be from {least:g} to {most:g}, not {value}.")
    return value
