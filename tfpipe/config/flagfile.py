"""Flagfiles, written from options and read as people write them.

absl's own reader takes a BOM, indentation, quotes, comments and `--flag value` for part of a value,
or for a positional argument.
"""

import numbers
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from tfpipe import files, imports
from tfpipe.config.model_names import expand, expand_weights, is_builder
from tfpipe.config.options import join_list
from tfpipe.errors import InputError

_FLAG = re.compile(r"--?([A-Za-z][\w-]*)(\s*=\s*|\s+|$)")
# Where an unquoted value ends: at a comment, or at another flag, even one with a word processor's
# dash.
_END = re.compile(r"(?:^|\s)(?=#|//\s|--[A-Za-z]|[-\u2013\u2014][A-Za-z][\w-]*=)")
_QUOTED = re.compile(r"""(?:'[^']*'|"[^"]*")+(?=[\s#]|$)""")
_CURLY = re.compile(r"[\u201c\u2018]([^\u201d\u2019]*)[\u201d\u2019](?=[\s#]|$)")
# As in Bash, for a value with a line break.
_ESCAPED = re.compile(r"\$'((?:[^'\\]|\\[nr'\\])*)'(?=[\s#]|$)")
_ESCAPES = {"\n": "n", "\r": "r", "'": "'", "\\": "\\"}
# What a flagfile could take for a comment, a quote, another flag or the end of the line.
_NEEDS_QUOTES = re.compile(r"""[#'"\\\u2018\u201c]|\s(//|[-\u2013\u2014]\D)|^\s|\s$""")


def read_flagfile(path: str) -> list[str]:
    """Its arguments, each as `--name=value` or `--name`."""
    arguments = []
    with files.reading_text(path) as text:
        for number, line in enumerate(text, 1):
            rest = line.strip().removesuffix(" \\").strip()
            while rest and not rest.startswith(("#", "//")):
                if not (flag := _FLAG.match(rest)):
                    raise InputError(
                        f"Line {number} of {path} is not a flag such as --name=value: {rest[:60]!r}"
                    )
                rest = rest[flag.end() :]
                if rest.startswith(("'", '"')) and rest[0] not in rest[1:]:
                    raise InputError(f"Line {number} of {path} has a quote that is not closed.")
                value, rest = _value(rest, after_equals=flag[2].endswith("="))
                arguments.append(f"--{flag[1]}" + f"={value}" * bool(value or "=" in flag[2]))
    return arguments


def _value(text: str, *, after_equals: bool) -> tuple[str, str]:
    """The value at the start of the text, and the rest."""
    if quoted := _QUOTED.match(text):
        pieces = re.findall(r"""'([^']*)'|"([^"]*)\"""", quoted[0])
        return "".join(a + b for a, b in pieces), text[quoted.end() :].strip()
    if escaped := _ESCAPED.match(text):
        meanings = {letter: character for character, letter in _ESCAPES.items()}
        value = re.sub(r"\\(.)", lambda escape: meanings[escape[1]], escaped[1])
        return value, text[escaped.end() :].strip()
    if curly := _CURLY.match(text):
        return curly[1], text[curly.end() :].strip()
    end = _END.search(text, 1 if after_equals else 0)
    return (text[: end.start()].strip(), text[end.end() :]) if end else (text, "")


def as_data(name: str, value: Any) -> Any:
    """An option as JSON, with absolute paths. None stands for a Python object."""
    if name.rpartition("_")[2] == "data" and not isinstance(value, str):
        return None
    items = list(value) if isinstance(value, list | tuple) else [value]
    if name == "normalize" and len(items) == 2:
        parts = (part if isinstance(part, Iterable) else [part] for part in items)
        return "/".join(join_list(map(float, part)) for part in parts)
    is_plain = all(isinstance(item, str | numbers.Real | os.PathLike) for item in items)
    if not is_plain or (name == "class_names" and not isinstance(value, str)):
        return None
    if name in ("model", "weights"):
        return list(map(_anchored, (expand if name == "model" else expand_weights)(items)))
    if name in ("views", "augment", "augmentations"):
        return " ".join(", ".join(items).split())
    if name == "custom_objects" and value.endswith(".py"):
        return files.absolute(value)
    return items if isinstance(value, list | tuple) else value


def _anchored(name: str) -> str:
    if not is_builder(name):
        return files.absolute(name)
    module, function = imports.split(name)
    return f"{files.absolute(module)}:{function}" if module.endswith(".py") else name


def of_one_model(options: Mapping[str, Any], number: int) -> dict[str, Any]:
    """From the options, as data, of a run that may have several models."""
    listed = {name: options.get(name) or [] for name in ("model", "weights")}
    chosen = {
        name: [items[number]] for name, items in listed.items() if len(items) > max(number, 1)
    }
    return {name: value for name, value in {**options, **chosen}.items() if name != "ensemble"}


def as_flagfile(options: Mapping[str, Any]) -> str:
    """From options that have been through `as_data`."""
    return "".join(f"{_line(name, value)}\n" for name, value in options.items())


def _line(name: str, value: Any) -> str:
    if value is None:
        return f"# --{name} was a Python object."
    text = join_list(value) if isinstance(value, list) else str(value)
    if re.search("[\r\n]", text):
        escaped = "".join(f"\\{_ESCAPES[c]}" if c in _ESCAPES else c for c in text)
        return f"--{name}=$'{escaped}'"
    return f"--{name}={shlex.quote(text) if _NEEDS_QUOTES.search(text) else text}"
