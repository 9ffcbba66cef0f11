"""A command's finished trainings, by name, so that a stopped one repeats none of them."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.store.archives import DAMAGE, as_archive, open_archive
from tfpipe.store.fingerprint import digest_of


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """Reading gives None for an entry that is missing or damaged."""

    folder: str

    def record(self, name: str) -> Any:
        return files.read_json(self._path(name, "json"))

    def save_record(self, name: str, record: Any) -> None:
        """A record replaces the state of the same name."""
        files.write_json(self._path(name, "json"), record)
        files.remove(self._path(name, "npz"), up_to=self.folder)

    def state(self, name: str) -> list[np.ndarray] | None:
        path = self._path(name, "npz")
        with contextlib.suppress(FileNotFoundError, *DAMAGE), open_archive(path) as stored:
            return [stored[f"arr_{place}"] for place in range(len(stored))]
        return None

    def save_state(self, name: str, state: list[np.ndarray]) -> None:
        arrays = {f"arr_{place}": array for place, array in enumerate(state)}
        files.write(self._path(name, "npz"), as_archive(arrays))

    def _path(self, name: str, ending: str) -> str:
        return files.join(self.folder, f"training-{digest_of(name)[:32]}.{ending}")
