"""Notes and progress on standard error: a bar on a terminal, and plain lines in a log."""

import contextlib
import datetime
import time
from collections.abc import Callable, Iterator
from typing import Any

from rich import progress
from rich.console import Console

_LOG_SECONDS = 10.0


def printable(text: object) -> str:
    """A name with its control characters spelt out, so that it cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(text: str) -> None:
    print(printable(text))


def stopwatch(timing: dict[str, Any], name: str, began: float) -> Callable[[], None]:
    """Each call enters the seconds so far in `timing`."""
    return lambda: timing.update({name: time.perf_counter() - began})


class Reporter:
    def __init__(self, *, quiet: bool) -> None:
        self.notes: list[str] = []
        self._console = Console(
            stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True
        )

    def note(self, text: str) -> None:
        self.notes.append(text)
        self._console.print(printable(text))

    @contextlib.contextmanager
    def progress(self, total: int | None, unit: str = "images") -> Iterator[Callable[[int], None]]:
        """Yields the function that counts work done."""
        bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("{task.description}"),
            console=self._console,
            transient=True,
            refresh_per_second=4,
        )
        task = bar.add_task("", total=total)
        is_terminal = self._console.is_terminal
        began = shown = time.monotonic()
        done = 0

        def advance(count: int) -> None:
            nonlocal done, shown
            done += count
            now = time.monotonic()
            if now - shown < (0.2 if is_terminal else _LOG_SECONDS):
                return
            shown = now
            line = _line(done, total, done / (now - began), unit)
            if is_terminal:
                bar.update(task, completed=done, description=line)
            else:
                self._console.print(line)

        with bar if is_terminal else contextlib.nullcontext():
            yield advance


def _line(done: int, total: int | None, rate: float, unit: str) -> str:
    if not total or not rate:
        return f"{done:,} {unit}, {rate:,.1f}/s"
    left = datetime.timedelta(seconds=round((total - done) / rate))
    return f"{done:,} of {total:,} {unit}, {rate:,.1f}/s, {left} left"
