"""A command's finished trainings, by name, so that a stopped one repeats none of them."""

import dataclasses
import io
from typing import Any

import numpy as np

from tfpipe import files
from tfpipe.store.fingerprint import digest_of

_FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """Reading gives None for an entry that is missing, or is in another format."""

    folder: str

    def record(self, name: str) -> Any:
        saved = files.read_json(self._path(name, "json"))
        return saved["record"] if saved and saved["format_version"] == _FORMAT_VERSION else None

    def save_record(self, name: str, record: Any) -> None:
        """A record replaces the state of the same name."""
        files.write_json(
            self._path(name, "json"), {"format_version": _FORMAT_VERSION, "record": record}
        )
        files.remove(self._path(name, "npz"), up_to=self.folder)

    def state(self, name: str) -> list[np.ndarray] | None:
        if not files.exists(path := self._path(name, "npz")):
            return None
        with np.load(io.BytesIO(files.read(path))) as stored:
            if stored["format_version"] != _FORMAT_VERSION:
                return None
            return [stored[f"arr_{place}"] for place in range(len(stored) - 1)]

    def save_state(self, name: str, state: list[np.ndarray]) -> None:
        content = io.BytesIO()
        np.savez(content, *state, format_version=_FORMAT_VERSION)
        files.write(self._path(name, "npz"), content.getvalue())

    def _path(self, name: str, ending: str) -> str:
        return files.join(self.folder, f"training-{digest_of(name)[:32]}.{ending}")
