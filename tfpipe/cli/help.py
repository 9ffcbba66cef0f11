"""A command's --help: an example, the usual flags, and then the others by subject."""

import contextlib
import dataclasses
import textwrap
from collections.abc import Iterator

from tfpipe.cli.commands import Command
from tfpipe.config.flags import flags_of
from tfpipe.config.options import CommandOptions, Option
from tfpipe.config.tasks import TASKS
from tfpipe.errors import InputError

_FLAGFILE = Option(None, "path", "Read flags from a file, one a line. A later flag wins.")
_USUAL = ("model", "data", "normalize", "resize", "views", "class_names", "output_dir")
# By the name of the layer. A command's own layers go under its own name.
_SUBJECTS = {
    "data": "Data",
    "model": "Model",
    "ranking": "Model",
    "preprocessing": "Preprocessing",
    "views": "Views",
    "task": "Task",
    "run": "Speed and precision",
    "cluster": "Clusters",
    "output": "Output",
}


def describe(name: str, command: Command) -> str:
    options = command.options
    left = {flag: one for flag, one in flags_of(options).items() if options.uses(flag)}
    left["flagfile"] = _FLAGFILE
    in_example = [word[2:].partition("=")[0] for word in command.example.split()]
    usual = [*in_example, *(_USUAL if "views" in options.layers() else ()), "flagfile"]
    subjects = {"Usual flags": usual, f"More of {name}": []}
    for layer, kind in options.layers().items():
        subjects.setdefault(_SUBJECTS.get(layer, f"More of {name}"), []).extend(kind.declared())
        if layer == "task" and "task" in left:
            subjects |= _by_task(options)
    parts = [f"tfpipe {name}: {command.purpose}", f"    tfpipe {name} {command.example}"]
    for subject, flags in subjects.items():
        entries = [_entry(flag, left.pop(flag)) for flag in dict.fromkeys(flags) if flag in left]
        parts += ["\n".join([f"{subject}:", *entries])] if entries else []
    return "\n\n".join(parts)


def _by_task(options: type[CommandOptions]) -> dict[str, list[str]]:
    """The flags that several tasks share, and then each one's own."""
    own = {
        name: [field.name for field in dataclasses.fields(TASKS[name])] for name in _served(options)
    }
    everyones = [flag for flags in own.values() for flag in flags]
    shared = ["task", *(flag for flag in everyones if everyones.count(flag) > 1)]
    return {"Task": shared} | {f"With --task={name}": flags for name, flags in own.items()}


def _served(options: type[CommandOptions]) -> Iterator[str]:
    for name in TASKS:
        with contextlib.suppress(InputError):
            options.of({"task": name})
            yield name


def _entry(flag: str, option: Option) -> str:
    default = "" if option.default in (None, (), False) else f"={option.default}"
    choices = f" One of: {', '.join(option.choices)}." if option.choices else ""
    return f"  --{flag}{default}\n" + textwrap.indent(
        textwrap.fill(option.help + choices, 90), " " * 6
    )
