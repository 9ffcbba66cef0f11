"""Shards: shares of a run that jobs score on their own, at any time. The last one publishes."""

import contextlib
import random
import time
from collections.abc import Iterator
from typing import Any

from tfpipe import files
from tfpipe.store.fingerprint import digest_of
from tfpipe.store.run_folder import RunFolder


def save_account(folder: RunFolder, shard: tuple[int, int], account: dict[str, Any]) -> None:
    files.write_json(_path(folder, "account", shard), account)


def accounts(folder: RunFolder) -> list[dict[str, Any]]:
    """How each shard's scoring went."""
    return list(filter(None, map(files.read_json, _listed(folder, "account"))))


@contextlib.contextmanager
def turn_to_publish(folder: RunFolder, shard: tuple[int, int], timeout: float) -> Iterator[None]:
    """A lock from files alone: a shard leaves its mark, and goes ahead if it then sees no other.

    A mark that outlasts the timeout is taken for that of a shard that was killed.
    """
    own, deadline = _path(folder, "publisher", shard), time.monotonic() + timeout
    while True:
        try:
            with contextlib.suppress(FileNotFoundError):  # The publisher removed the folder.
                files.write(own, b"")
            if set(_listed(folder, "publisher")) <= {own} or time.monotonic() > deadline:
                yield
                return
        finally:
            files.remove(own, up_to=folder.path)
        time.sleep(random.SystemRandom().uniform(0.1, 2))


def _path(folder: RunFolder, kind: str, shard: tuple[int, int]) -> str:
    return files.join(folder.progress, f"{kind}-{digest_of(shard)[:32]}.json")


def _listed(folder: RunFolder, kind: str) -> list[str]:
    names = (name for name, _ in files.entries(folder.progress) if name.startswith(f"{kind}-"))
    return [files.join(folder.progress, name) for name in names]
