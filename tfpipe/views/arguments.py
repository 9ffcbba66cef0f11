"""Reads a step's arguments, and checks those of a built-in step against its parameters.

arguments = ["(" [name "="] values ("," [name "="] values)* ")"]
values    = value | "[" value ("," value)* "]"
value     = number | "uniform(" number "," number ")" | a word, such as a fill mode
"""

import math
from typing import Any

from tfpipe.errors import InputError, suggestion
from tfpipe.views.steps import FILLS, PARAMETERS, Uniform, Value
from tfpipe.views.tokens import NAME, Tokens

# Each argument's name, if it is given one, and its values.
Arguments = list[tuple[str | None, list[Value]]]

_MOST_ARGUMENTS = 64
_FILLS_OF_KERAS: dict[Value, Value] = {"nearest": "edge", "constant": 0.0}


def read_arguments(tokens: Tokens, step: str) -> Arguments:
    found: Arguments = []
    has_brackets = tokens.accept("(")
    while has_brackets and not tokens.accept(")"):
        if found:
            tokens.expect(",")
        key = None
        if tokens.peek(1) == "=":
            key = tokens.take(NAME, "a parameter's name")
            tokens.expect("=")
        found.append((key, _values(tokens)))
        if len(found) > _MOST_ARGUMENTS:
            raise InputError(f"{step} may have at most {_MOST_ARGUMENTS} arguments.")
    return found


def _values(tokens: Tokens) -> list[Value]:
    if not tokens.accept("["):
        return [_value(tokens)]
    values = [_value(tokens)]
    while tokens.accept(","):
        values.append(_value(tokens))
    tokens.expect("]")
    return values


def _value(tokens: Tokens) -> Value:
    if tokens.accept("uniform"):
        tokens.expect("(")
        first = tokens.number()
        tokens.expect(",")
        second = tokens.number()
        tokens.expect(")")
        return Uniform(min(first, second), max(first, second))
    return tokens.take(NAME, "a value") if NAME.fullmatch(tokens.peek()) else tokens.number()


def custom_keywords(step: str, arguments: Arguments) -> tuple[str, ...]:
    """The names of a user's function's last arguments."""
    keywords: list[str] = []
    for key, values in arguments:
        if key in keywords:
            raise _given_twice(step, key)
        if key:
            keywords.append(key)
        elif keywords:
            raise _needs_a_name(step)
        if any(isinstance(end, float) and math.isinf(end) for v in values for end in _ends(v)):
            raise InputError("A number in the policy is too large.")
    return tuple(keywords)


def builtin_choices(step: str, arguments: Arguments) -> list[list[Value]]:
    """The checked values of each of its parameters, in their order."""
    parameters = PARAMETERS[step]
    # `rotate(-10, 10)` must not pass for one angle and a fill.
    positional = [key for key in parameters if key != "fill"]
    given: dict[str, list[Any]] = {}
    for keyword, values in arguments:
        if not keyword and list(given) != list(parameters)[: len(given)]:
            raise _needs_a_name(step)
        if not keyword and len(given) >= len(positional):
            raise InputError(
                f"{step} takes {len(positional)} value(s) without a name. Several views are "
                "a list, as in rotate([-10, 10]), and a fill is written fill=reflect."
            )
        if (key := keyword or positional[len(given)]) not in parameters:
            raise InputError(f"{step} has no parameter {key!r}.{suggestion(key, parameters)}")
        if key in given:
            raise _given_twice(step, key)
        given[key] = values
    for key, parameter in parameters.items():
        if given.setdefault(key, [parameter.default]) == [None]:
            raise InputError(f"{step} needs its {key}: {step}({', '.join(positional)}).")
    return [[_checked(step, key, value) for value in given[key]] for key in parameters]


def whole(name: str, number: Value, *, least: int) -> int:
    if not isinstance(number, float) or not number.is_integer() or not least <= number < 2**31:
        raise InputError(f"{name} needs a whole number, {least} or more, not {number}.")
    return int(number)


def _checked(step: str, key: str, value: Value) -> Value:
    _, least, most = PARAMETERS[step][key]
    value = value.lower() if isinstance(value, str) else value
    if key == "fill":
        if (value := _FILLS_OF_KERAS.get(value, value)) in FILLS:
            return value
        if not isinstance(value, float):
            raise InputError(f"fill is a pixel value or a mode.{suggestion(str(value), FILLS)}")
    if isinstance(value, str):
        raise InputError(f"{step} needs a number for its {key}, not {value!r}.")
    if step == "size" or (key == "turns" and isinstance(value, float)):
        whole(step, value, least=int(least))
    if not all(least <= end <= most for end in _ends(value)):
        raise InputError(f"{step}'s {key} must be from {least:g} to {most:g}, not {value}.")
    return value


def _ends(value: Value) -> tuple[Any, ...]:
    return (value.low, value.high) if isinstance(value, Uniform) else (value,)


def _given_twice(step: str, key: str | None) -> InputError:
    return InputError(f"{step} is given its {key} twice.")


def _needs_a_name(step: str) -> InputError:
    return InputError(f"In {step}, an argument after a named one needs its name too.")
