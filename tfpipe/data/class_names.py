"""The list of a model's classes, and the spellings by which a label finds its place in it."""

import ast
import contextlib
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

from tfpipe import files
from tfpipe.errors import InputError

_NUMBER = re.compile(r"[-+]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_SYNSET = re.compile(r"(n[0-9]{8})[\s,;:]+(.*)")
_NUMBERED = re.compile(r"([0-9]{1,9})[\s,;:.]+(.+)")


class OwnNames(list[str]):
    """Names from a model's config. Unlike --class_names, nobody chose them to suit the data."""

    def __init__(self, names: Iterable[str], descriptions: Iterable[str] = ()) -> None:
        super().__init__(names)
        self.descriptions = list(descriptions)


def read_class_names(given: Any, outputs: int) -> list[str] | None:
    if given is None:
        return None
    if isinstance(given, str):
        with files.reading_text(given) as text:
            names = _in_file(given, list(text))
    elif isinstance(given, Mapping | Set):
        raise InputError("class_names must be a list, in the order of the model's outputs.")
    else:
        names = [str(name) for name in given]
    if len(names) != outputs:
        where = f"={given}" if isinstance(given, str) else ""
        raise InputError(
            f"--class_names{where} has {len(names)} names, but the model has {outputs} classes. "
            "It needs one name a line, and no header."
        )
    return names


def _in_file(path: str, lines: list[str]) -> list[str]:
    """A name a line; or JSON, or a list or dict as Python prints it."""
    text = "".join(lines).strip()
    for parse in (json.loads, ast.literal_eval) if text.startswith(("[", "{")) else ():
        try:
            parsed = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        with contextlib.suppress(TypeError):
            return _in_mapping(parsed) if isinstance(parsed, dict) else _in_list(parsed)
        break
    else:
        if not path.lower().endswith(".json"):
            return [name for line in lines if (name := line.strip())]
    raise InputError(
        f"--class_names={path} must be a list of names, or pair each name with a number, "
        "counting from 0 or 1 without gaps."
    )


def _in_mapping(pairs: dict[Any, Any]) -> list[str]:
    """Numbers to names, also under a config's `id2label`, or Keras's `class_indices`."""
    if isinstance(inner := pairs.get("id2label"), dict):
        return _in_mapping(inner)
    count = len(pairs)
    # A name may be a number too, but then it is the one in quotes.
    if all(type(value) is int for value in pairs.values()):
        pairs = {value: key for key, value in pairs.items()}
    numbered: dict[Any, Any] = {whole_number(str(key)): value for key, value in pairs.items()}
    first = 0 if 0 in numbered else 1
    names = _in_list([numbered.get(first + at) for at in range(count)])
    return [f"{at} {name}" for at, name in enumerate(names, 1)] if first else names


def _in_list(entries: Any) -> list[str]:
    """An entry may be a synset and its word, as in Keras's `imagenet_class_index.json`."""
    if not isinstance(entries, list):
        raise TypeError
    names = [" ".join(entry) if isinstance(entry, list | tuple) else entry for entry in entries]
    if not all(isinstance(name, str | int) for name in names):
        raise TypeError
    return list(map(str, names))


def short_names(names: list[str]) -> list[str]:
    """The synsets of ImageNet's `synset words` list; any other list as it is."""
    synsets = [match[1] for name in names if (match := _SYNSET.match(name))]
    return synsets if len(synsets) == len(names) else names


class Spellings:
    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._places: dict[str, set[int]] = {}
        for spellings in (names, *_parts(names)):
            for place, name in enumerate(spellings):
                self._places.setdefault(loose(name), set()).add(place)

    def places(self, label: str) -> list[int]:
        """The outputs that the label may name. An exact spelling rules out looser ones."""
        found = sorted(self._places.get(loose(label), ()))
        return [place for place in found if self._names[place] == label] or found


def _parts(names: list[str]) -> Iterator[list[str]]:
    """Of lines such as "n01440764 tench, Tinca tinca", or "0 cat" and "1 dog"."""
    if (synsets := short_names(names)) is not names:
        words = [_SYNSET.sub(r"\2", name) for name in names]
        yield from (synsets, words, [text.partition(",")[0] for text in words])
    if isinstance(names, OwnNames):
        for texts in (names, names.descriptions):
            yield from (texts, [text.partition(",")[0] for text in texts])
    if first_number(names) is not None:
        yield [_NUMBERED.sub(r"\2", name) for name in names]


def first_number(names: list[str]) -> int | None:
    """0 or 1, if the lines are numbered from there."""
    numbers = [int(match[1]) for name in names if (match := _NUMBERED.fullmatch(name))]
    return next((n for n in (0, 1) if numbers == list(range(n, n + len(names)))), None)


def loose(label: str) -> str:
    """The same for any letter case, Unicode form, spacing or way to write a whole number."""
    if (number := whole_number(label)) is not None:
        return str(number)
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", label).casefold().strip())


def plain_number(text: str) -> float | None:
    """With a decimal point or comma, and no mark between thousands."""
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").strip()
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def whole_number(text: str) -> int | None:
    number = None if may_be_thousands(text) else plain_number(text)
    return int(number) if number is not None and number.is_integer() and abs(number) < 1e9 else None


def may_be_thousands(text: str) -> bool:
    """Whether its comma, as in 1,250, could mark thousands as well as decimals."""
    return bool(_THOUSANDS.fullmatch(text))
