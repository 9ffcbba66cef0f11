"""From a command line to a command's keywords, through absl's flags."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from absl import flags

from tfpipe import files
from tfpipe.config.flagfile import read_flagfile
from tfpipe.config.options import CommandOptions, Option, as_truth
from tfpipe.errors import InputError, suggestion


def parse(arguments: Sequence[str], options: type[CommandOptions]) -> dict[str, Any]:
    """The flags that were given, checked. A later flag replaces an earlier one."""
    keywords = keywords_of(arguments, options)
    options.of(keywords)
    return keywords


def keywords_of(arguments: Sequence[str], options: type[CommandOptions]) -> dict[str, Any]:
    declared = flags_of(options)
    values = flags.FlagValues()
    for name, option in declared.items():
        values[name] = flags.Flag(
            flags.ArgumentParser(), None, name, None, option.help, boolean=option.kind == "bool"
        )
    flagfiles: list[str] = []
    tidied = list(_tidied(list(arguments), declared, options.NOT_FROM_FLAGFILES, flagfiles, ()))
    try:
        _, *rest = values(["tfpipe", *tidied])
    except flags.UnrecognizedFlagError as error:
        hint = suggestion(error.flagname, [*declared, "flagfile"])
        raise InputError(f"There is no flag --{error.flagname}.{hint}") from None
    except (flags.Error, ValueError) as error:
        raise InputError(f"{error}.") from None
    for word in rest:
        raise InputError(f"{word!r} is not a flag. Write --name=value, with any spaces quoted.")
    keywords = {
        name: option.convert(name, values[name].value)
        for name, option in declared.items()
        if values[name].present
    }
    return keywords | ({"read_from": tuple(flagfiles)} if flagfiles else {})


def flags_of(options: type[CommandOptions]) -> dict[str, Option]:
    return {name: one for name, one in options.declared().items() if one.kind != "python"}


def _tidied(
    arguments: list[str],
    declared: dict[str, Option],
    not_from_flagfiles: tuple[str, ...],
    flagfiles: list[str],
    inside: tuple[str, ...],
) -> Iterator[str]:
    """What absl lacks: flagfiles as people write them, loose spelling, and `--switch false`."""
    while arguments:
        if not (argument := arguments.pop(0)).startswith("-"):
            yield argument
            continue
        written, equals, value = argument.lstrip("-").partition("=")
        name = re.sub("^no_", "no", written.lower().replace("-", "_"))
        kind = "path" if name == "flagfile" else declared[name].kind if name in declared else None
        if kind and not equals:
            following = arguments[0] if arguments else "--"
            # absl would take the next flag for the value, and so lose it.
            if kind != "bool" and re.match("--|-[A-Za-z]", following):
                raise InputError(f"--{name} needs a value.")
            if kind != "bool" or as_truth(following) is not None:
                equals, value = "=", arguments.pop(0)
        if inside and name in not_from_flagfiles:
            continue
        if name != "flagfile":
            yield f"--{name}{equals}{value}"
        elif (path := files.absolute(value)) in inside:
            raise InputError(f"The flagfile {value} includes itself.")
        else:
            flagfiles.append(path)
            own = read_flagfile(path)
            yield from _tidied(own, declared, not_from_flagfiles, flagfiles, (*inside, path))
