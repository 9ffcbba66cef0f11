"""The folder of `--cache_dir`: immutable files that any number of runs may share, with no lock."""

import contextlib
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from tfpipe import files
from tfpipe.config.layers import RunOptions
from tfpipe.errors import InputError, brief
from tfpipe.store.output_folder import OutputFolder

_FOLDERS = "*-v[0-9]*"
_ENTRY = re.compile(r"(canvases|outputs|digests|models)[-0-9a-f]*-v[0-9]+/[-0-9a-f]+\.(npy|zip)")
_DRAFT_SECONDS = 24 * 3600  # An older draft is a killed run's.


class Cache:
    def __init__(self, path: str, gigabytes: float, note: Callable[[str], None]) -> None:
        if files.is_remote(path):
            raise InputError("--cache_dir must be a local or mounted folder.")
        self.path, self.note, self.limit = Path(path), note, gigabytes * 1e9
        self._folders: dict[Path, OutputFolder] = {}
        self._writing = threading.Lock()
        self._room = -1.0  # The bytes that may be added before the folder is listed again.
        self.is_writable = gigabytes > 0

    def write(self, path: Path, fill: Callable[[Path], object]) -> None:
        """`fill` writes the file at the path that it is given. A failure only ends the writing."""
        with self._writing:
            if not self.is_writable:
                return
            try:
                with self._folder(path.parent).staging() as stage:
                    fill(stage / path.name)
                    self._room -= (stage / path.name).stat().st_size
                # So that it is never taken for a class, even once it is emptied.
                with contextlib.suppress(PermissionError):  # Another user has made it.
                    (self.path / ".tfpipe-cache").touch()
            except (OSError, InputError) as error:
                self.is_writable = False
                self.note(f"The run goes on without adding to the cache: {brief(error)}")
        self.trim()

    def mark_used(self, path: Path) -> None:
        with contextlib.suppress(OSError):
            os.utime(path)

    def trim(self) -> None:
        """Removes the files that were unused for longest, until the rest are within the limit.

        Canvases go first, as they save far less time for each byte.
        """
        with self._writing:
            if self._room >= 0:
                return
            total, unwanted = 0, defaultdict(list)
            for *_, size, path in sorted(self._entries()):
                if total + size > self.limit:
                    unwanted[path.parent].append(path.name)
                else:
                    total += size
            self._room = min(self.limit - total, self.limit / 16)  # Other runs add files too.
            for folder in self.path.glob(_FOLDERS):
                with contextlib.suppress(OSError):  # Another user's, or gone already.
                    self._folder(folder).remove_drafts(older_than=_DRAFT_SECONDS)
                    if folder in unwanted:
                        self._folder(folder).remove(unwanted[folder])

    def _entries(self) -> Iterator[tuple[bool, float, int, Path]]:
        """The first to keep sort first."""
        for path in self.path.glob(f"{_FOLDERS}/*"):
            if found := _ENTRY.fullmatch(f"{path.parent.name}/{path.name}"):
                with contextlib.suppress(OSError):
                    status = path.stat()
                    yield found[1] == "canvases", -status.st_mtime, status.st_size, path

    def _folder(self, path: Path) -> OutputFolder:
        return self._folders.setdefault(path, OutputFolder(str(path), "cache", are_edited=False))


def open_cache(options: RunOptions, note: Callable[[str], None]) -> Cache | None:
    return Cache(options.cache_dir, options.cache_limit, note) if options.cache_dir else None
