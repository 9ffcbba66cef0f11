"""A lock from files alone, as an object store has no exclusive create.

It is Burns and Lamport's: each shard leaves a mark, and gives way to those with a lower name.
"""

import contextlib
import functools
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from tfpipe import files

_PREFIX = ".tfpipe-turn-"
_MOST_SECONDS_A_BEAT = 5.0


@contextlib.contextmanager
def turn_in(folder: str, shard: int, timeout: float, note: Callable[[str], None]) -> Iterator[None]:
    """A mark that is not renewed within the timeout is that of a shard that was killed."""
    own = f"{_PREFIX}{shard}.json"
    seen: dict[str, tuple[Any, float]] = {}
    tell = functools.cache(note)  # Once.

    def is_alive(name: str) -> bool:
        path, now = files.join(folder, name), time.monotonic()
        try:
            mark = files.read_json(path)
        except OSError:  # A network file system may fail a read of a file that is being replaced.
            mark = None
        if name not in seen or seen[name][0] != mark:
            seen[name] = mark, now
        if now - seen[name][1] > 2 * _MOST_SECONDS_A_BEAT:
            tell(f"Another shard fell silent as it published. This one waits up to {timeout:g} s.")
        if is_stale := now - seen[name][1] > timeout:
            files.remove(path, up_to=folder)
        return not is_stale

    def has_rival(*, lower: bool) -> bool:
        return any(
            is_alive(name) for name in _marks(folder) if name != own and (name < own) == lower
        )

    while True:
        while has_rival(lower=True):
            time.sleep(0.1)
        with _marked(folder, own, min(timeout / 8, _MOST_SECONDS_A_BEAT)):
            if has_rival(lower=True):
                continue
            while has_rival(lower=False):
                time.sleep(0.1)
            yield
            return


def forget_turns(folder: str) -> None:
    """Once a run is published, a killed shard's mark would only delay the next."""
    for name in _marks(folder):
        files.remove(files.join(folder, name), up_to=folder)


def _marks(folder: str) -> list[str]:
    return [name for name, _ in files.entries(folder) if name.startswith(_PREFIX)]


@contextlib.contextmanager
def _marked(folder: str, name: str, seconds: float) -> Iterator[None]:
    path, done = files.join(folder, name), threading.Event()

    def write() -> None:
        with contextlib.suppress(FileNotFoundError):  # A shard that has published removes drafts.
            files.write_json(path, uuid.uuid4().hex)

    def renew() -> None:
        while not done.wait(seconds):
            with contextlib.suppress(OSError):
                write()

    write()
    (thread := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        files.remove(path, up_to=folder)
