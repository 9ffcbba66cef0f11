"""The text of the options for points: how they are written, and which of them are pairs."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfpipe.errors import InputError, suggestion

NO_PAIRS = "none"
_SCALES = ("image", "box", "pixels")
# Each option's questions, and the words that answer them.
OF_LABELS = {
    "units": ("pixels", "fractions", "signed"),
    "order": ("xy", "yx"),
    "origin": ("corner", "centre"),
}
OF_MODELS = {
    **OF_LABELS,
    "origin": ("corner", "centre", "aligned", "scaled"),
    "layout": ("scores", "channels_last", "channels_first"),
}


def answers(flag: str, words: Sequence[str], known: Mapping[str, Sequence[str]]) -> dict[str, str]:
    questions = {word: question for question, own in known.items() for word in own}
    found: dict[str, str] = {}
    for word in (str(word).lower().replace("center", "centre") for word in words):
        if word not in questions:
            raise InputError(f"--{flag} has no word {word!r}.{suggestion(word, questions)}")
        if (other := found.setdefault(questions[word], word)) != word:
            raise InputError(f"--{flag} cannot be both {other} and {word}.")
    return found


def checked_scale(given: Any) -> str:
    if isinstance(given, str) and given.lower() in _SCALES:
        return given.lower()
    with contextlib.suppress(InputError):
        if (pair := checked_pairs(given if isinstance(given, str) else [given])).count(":") == 1:
            return pair
    raise InputError(f"--pck_scale is {', '.join(_SCALES)} or a pair such as 0:1, not {given!r}.")


def checked_pairs(given: Any) -> str:
    """As `0:1,2:3`, from that, `0-1 2-3`, `[[0, 1], [2, 3]]` or a list of pairs."""
    if not isinstance(given, str):
        try:
            given = ",".join(
                str(one) if isinstance(one, str | int) else ":".join(map(str, one)) for one in given
            )
        except TypeError:
            given = str(given)
    if given.strip("[]() ").lower() in ("", NO_PAIRS):
        return NO_PAIRS
    if re.fullmatch(r"[\d\W]+", given):
        pair = r"\d+\s*[:-]\s*\d+" if re.search("[:-]", given) else r"\d+\s*[, ]\s*\d+(?![, ]*\d)"
        parts = re.findall(pair, given) if not re.search(r"(?<![\d ])-|^-", given) else []
        pairs = [[str(int(one)) for one in re.findall(r"\d+", part)] for part in parts]
        pairs *= 2 * len(pairs) == len(re.findall(r"\d+", given))
    else:
        pairs = [[one.strip() for one in part.split(":")] for part in given.split(",")]
    if not pairs or any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise InputError(
            f"--flip_pairs takes pairs of names or numbers from 0, as 0:1,2:3; not {given!r}."
        )
    return ",".join(map(":".join, pairs))


def places(flag: str, text: str, count: int, names: Sequence[str] | None) -> list[list[int]]:
    """Of the points in `checked_pairs`. A number is always a place, from 0."""

    def place(point: str) -> int:
        if point.isdecimal() and int(point) < count:
            return int(point)
        if point.isdecimal() or not names:
            hint = " --class_names would name them." * (not point.isdecimal())
            raise InputError(f"--{flag} has {point!r}, but the points are 0 to {count - 1}.{hint}")
        if point not in names:
            raise InputError(f"--{flag}: there is no point {point!r}.{suggestion(point, names)}")
        return names.index(point)

    listed = [] if text == NO_PAIRS else text.split(",")
    found = [list(map(place, pair.split(":"))) for pair in listed]
    if len({at for pair in found for at in pair}) < 2 * len(found):
        raise InputError(f"--{flag} names a point twice.")
    return found
