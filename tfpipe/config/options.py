"""Options declared once, as dataclass fields, for Python keywords and command-line flags.

Each layer of tfpipe has a group of options, and a command has a few groups. Flags stay flat.
"""

import csv
import dataclasses
import io
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, Self

from tfpipe import files
from tfpipe.errors import InputError, check_utf8, suggestion

_TRUTH = {
    **dict.fromkeys(["true", "yes", "on", "1", "t", "y"], True),
    **dict.fromkeys(["false", "no", "off", "0", "f", "n"], False),
}


@dataclasses.dataclass(frozen=True)
class Option:
    """`kind` is text, path, int, float or bool; a plural of the first four; or python (no flag).

    `affects` says how the option bears on results: by its "value"; by the "content" that it leads
    to, such as a file's, whatever its spelling; or by "nothing", so that it may change on a resume.
    """

    default: Any
    kind: str
    help: str
    choices: tuple[str, ...] = ()
    least: float | None = None
    most: float | None = None
    affects: Literal["value", "content", "nothing"] = "value"

    def convert(self, name: str, value: Any) -> Any:
        """The checked value, from a flag's text or a Python value."""
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if _is_unset(value):
            return self.default
        if self.kind in ("ints", "floats", "texts", "paths"):
            if isinstance(value, str) and self.kind in ("texts", "paths"):
                value = split_list(value)
            elif isinstance(value, str):
                value = re.split(r"\s*[,xX\u00d7]\s*|\s+", value.strip("()[], "))
            items = value if isinstance(value, Iterable) else [value]
            single = dataclasses.replace(self, kind=self.kind[:-1])
            return tuple(single._single(name, item) for item in items)
        return self._single(name, value)

    def _single(self, name: str, value: Any) -> Any:
        if self.kind in ("int", "float"):
            return self._number(name, value)
        if self.kind == "bool":
            if (truth := as_truth(value)) is None:
                raise InputError(f"--{name} is true or false, not {value!r}.")
            return truth
        if self.choices:
            if (choice := str(value).strip().lower()) not in self.choices:
                raise InputError(f"--{name} cannot be {value!r}.{suggestion(choice, self.choices)}")
            return choice
        if isinstance(value, str | os.PathLike):
            text = os.fspath(value)
            return files.absolute(text) if self.kind == "path" else check_utf8(text.strip())
        return value

    def _number(self, name: str, value: Any) -> float:
        try:
            number = int(str(value)) if self.kind == "int" else float(value)
        except (TypeError, ValueError):
            whole = "whole " if self.kind == "int" else ""
            raise InputError(f"--{name} needs a {whole}number, not {value!r}.") from None
        least = -1e18 if self.least is None else self.least
        most = 1e18 if self.most is None else self.most
        if not least <= number <= most:
            bound = f"at most {most:.10g}" if number > most else f"at least {least:.10g}"
            raise InputError(f"--{name} must be {bound}, not {value}.")
        return number

    def is_default(self, value: Any) -> bool:
        is_plain = isinstance(value, str | int | float | tuple)
        return value is self.default or (is_plain and value == self.default)


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value)


def split_list(text: str) -> list[str]:
    """Items between commas. As in CSV, double quotes keep an item with a comma whole."""
    rows = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
    return [item.strip() for row in rows for item in row if item.strip()]


def join_list(items: Iterable[Any]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(items)
    return text.getvalue().removesuffix("\r\n")


def as_truth(value: Any) -> bool | None:
    return _TRUTH.get(str(value).strip().lower())


def option(default: Any, kind: str, help: str, **details: Any) -> Any:
    declared = Option(default, kind, help, **details)
    return dataclasses.field(default=default, metadata={"option": declared})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """One layer's options. Its fields are made by `option`, and checked when it is built."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = field.metadata["option"].convert(field.name, getattr(self, field.name))
            object.__setattr__(self, field.name, value)

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {field.name: field.metadata["option"] for field in dataclasses.fields(cls)}

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """From those of the keywords that are its own."""
        return cls(**{name: keywords[name] for name in cls.declared() if name in keywords})

    def values(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CommandOptions:
    """A command's options: each field is a layer's. If two declare a name, the later takes it."""

    # The layers' options that this command lacks, and its own defaults and help for others.
    WITHOUT: ClassVar[tuple[str, ...]] = ()
    DEFAULTS: ClassVar[Mapping[str, Any]] = {}
    HELP: ClassVar[Mapping[str, str]] = {}
    # Options, or layers by their names, that it takes only for the sake of shared flagfiles.
    UNUSED: ClassVar[tuple[str, ...]] = ()
    # Options that it passes over in a flagfile, where they are meant for another command.
    NOT_FROM_FLAGFILES: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        """Checks what involves several layers."""

    @classmethod
    def layers(cls) -> dict[str, Any]:
        return {field.name: field.type for field in dataclasses.fields(cls)}

    @classmethod
    def uses(cls, option: str) -> bool:
        own = (name for name, layer in cls.layers().items() if option in layer.declared())
        return option not in cls.UNUSED and not set(own) <= set(cls.UNUSED)

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {
            name: dataclasses.replace(
                one, default=cls.DEFAULTS.get(name, one.default), help=cls.HELP.get(name, one.help)
            )
            for layer in cls.layers().values()
            for name, one in layer.declared().items()
            if name not in cls.WITHOUT
        }

    @classmethod
    def with_flagfile(cls, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """A keyword replaces the same flag of a `flagfile`."""
        if not (path := keywords.get("flagfile")):
            return dict(keywords)
        from tfpipe.config.flags import keywords_of  # It reads these declarations.

        # None is a function's default, and "" takes a flag back.
        named = {k: v for k, v in keywords.items() if v is not None and k != "flagfile"}
        return keywords_of([f"--flagfile={path}"], cls) | named

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        declared = [*cls.declared(), "flagfile"]
        for name in keywords.keys() - set(declared):
            raise InputError(f"There is no option {name!r}.{suggestion(name, declared)}")
        keywords = cls.with_flagfile(keywords)
        left = {**cls.DEFAULTS, **{k: v for k, v in keywords.items() if not _is_unset(v)}}
        layers = {}
        for name, layer in reversed(cls.layers().items()):
            layers[name] = layer.of(left)
            left = {key: left[key] for key in left.keys() - layer.declared().keys()}
        return cls(**layers)

    def changed(self, *affecting: str) -> dict[str, Any]:
        """The options that differ from their defaults; if given, only those with such `affects`."""
        values = {k: v for name in self.layers() for k, v in getattr(self, name).values().items()}
        return {
            name: values[name]
            for name, one in self.declared().items()
            if name in values
            and not one.is_default(values[name])
            and (not affecting or one.affects in affecting)
        }
