"""How workers talk with no connection: each keeps its state in a file, which a thread rewrites.

The chief reads all others' files, and they read the chief's. A file counts only once it names the
reader's own random token, so nothing that an earlier attempt left is believed.
"""

import contextlib
import socket
import threading
import time
import uuid
from typing import Any

from tfpipe import files
from tfpipe.cluster.spec import ClusterSpec
from tfpipe.errors import brief
from tfpipe.store.fingerprint import digest_of

# An object store takes about one write a second to a name.
_MOST_SECONDS_A_BEAT = 5.0
_MOST_SECONDS_A_READ = 1.0


class Heartbeat:
    """`peers` has the last state of each worker that this one reads; empty until they have met.

    `clock` stands still while the process is suspended, so that this counts against nobody.
    """

    def __init__(self, spec: ClusterSpec, folder: str, timeout: float) -> None:
        self._spec, self._folder, self._timeout = spec, folder, timeout
        ranks = [0] if spec.rank else range(1, len(spec.names))
        self.peers: dict[int, dict[str, Any]] = {rank: {} for rank in ranks}
        self.lost: dict[int, str] = {}  # What became of them.
        self.clock = 0.0
        self._state: dict[str, Any] = {"token": uuid.uuid4().hex, "host": socket.gethostname()}
        self._heard = dict.fromkeys(ranks, 0.0)
        self._posted = threading.Event()
        self._write()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def post(self, **changes: Any) -> None:
        self._state = self._state | changes
        self._posted.set()

    def stop(self, *, remove: list[int]) -> None:
        """Writes the last state, and then removes those workers' files."""
        self.post(has_left=True)
        self._thread.join(_MOST_SECONDS_A_BEAT)
        for rank in remove:
            files.remove(self._path(rank), up_to=self._folder)

    def _run(self) -> None:
        beat, pause, written = min(self._timeout / 8, _MOST_SECONDS_A_BEAT), 0.0, 0.0
        before, seen = time.monotonic(), dict[str, Any]()
        while True:
            # An answer is likeliest soon after a post.
            pause = (
                0.01
                if self._posted.wait(pause)
                else min(1.3 * pause + 0.01, beat, _MOST_SECONDS_A_READ)
            )
            now = time.monotonic()
            self.clock, before = self.clock + min(now - before, 2 * beat), now
            if is_due := self._posted.is_set():
                self._posted.clear()
            has_left = self._state.get("has_left")
            try:
                tokens = {str(rank): self._read(rank) for rank in self.peers}
                if is_due or has_left or tokens != seen or self.clock - written >= beat:
                    self._write(seen := tokens)
                    written = self.clock
            except OSError as error:
                if self.clock - written > self._timeout:
                    self.lost[self._spec.rank] = f"cannot use {self._folder}: {brief(error)}"
            if has_left:
                return

    def _write(self, seen: Any = None) -> None:
        state = self._state | {"seen": seen or {}, "beat": uuid.uuid4().hex}
        files.write_json(self._path(self._spec.rank), state)

    def _read(self, rank: int) -> str | None:
        """Returns the token in the worker's file."""
        state, known = dict[str, Any](), self.peers[rank]
        with contextlib.suppress(OSError):  # That is silence, and must not cost this one's beat.
            state = files.read_json(self._path(rank)) or {}
        if known and state and state["token"] != known["token"]:
            self.lost.setdefault(rank, "was started again, or another job has the same TF_CONFIG")
            return known["token"]
        if (
            state.get("seen", {}).get(str(self._spec.rank)) == self._state["token"]
            and state != known
        ):
            self.peers[rank], self._heard[rank] = state, self.clock
        elif known and self.clock - self._heard[rank] > self._timeout:
            self.lost.setdefault(
                rank, f"has not answered for {self._timeout:g} s (--worker_timeout)"
            )
        return (known or state).get("token")

    def _path(self, rank: int) -> str:
        name = f".tfpipe-worker-{digest_of(self._spec.job)[:16]}-{rank}.json"
        return files.join(self._folder, name)
