"""`tfpipe COMMAND FLAGS`."""

import contextlib
import functools
import sys
from collections.abc import Sequence
from typing import NoReturn

import tfpipe
from tfpipe import lazy
from tfpipe.cli import process
from tfpipe.cli.commands import COMMANDS
from tfpipe.cli.help import describe
from tfpipe.config import flags
from tfpipe.errors import InputError, suggestion
from tfpipe.report.progress import printable

_HELP = {"-h", "-help", "--help", "--helpfull"}


def main() -> NoReturn:
    process.unwind_on_sigterm()
    try:
        status = process.on_a_roomy_stack(lambda: execute(sys.argv[1:]))
    except (KeyboardInterrupt, process.Terminated) as stop:
        print("Stopped. The same command goes on from the saved progress.", file=sys.stderr)
        status = 130 if isinstance(stop, KeyboardInterrupt) else 143
    process.leave(status)


def execute(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    try:
        return _dispatch(arguments)
    except (InputError, OSError) as error:
        print(f"tfpipe: {printable(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1


def _dispatch(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] in _HELP:
        listed = "\n".join(f"  {name:14}{one.purpose}" for name, one in COMMANDS.items())
        print(f"Usage: tfpipe COMMAND [--flagfile=FILE] [FLAGS]\n\n{listed}")
        return 0 if arguments else 2
    name, *rest = arguments
    if name == "--version":
        print(tfpipe.__version__)
        return 0
    if name not in COMMANDS:
        raise InputError(f"There is no command {name!r}.{suggestion(name, COMMANDS)}")
    command = COMMANDS[name]
    if _HELP.intersection(rest):
        with contextlib.suppress(BrokenPipeError):  # As under `head`.
            print(describe(name, command), flush=True)
        return 0
    keywords = flags.parse(rest, command.options)
    for flag in command.required:
        either = [flag, *filter(None, [command.stands_in])]
        if not any(map(keywords.get, either)):
            raise InputError(f"--{' or --'.join(either)} is missing. --help lists the flags.")
    start = functools.partial(
        process.start_tensorflow, one_thread_a_step=command.is_scoring(keywords)
    )
    if command.needs_tensorflow(keywords):
        start()
    else:  # It may yet come to remote files, or to TFRecords.
        lazy.before_import.append(start)
    returned = getattr(tfpipe, name.replace("-", "_"))(**keywords)
    return command.conclude(returned, keywords)
