"""The workers of a job, which meet in the output folder.

A job goes in rounds: every worker hands in a value, and the chief's decision goes back to all.
"""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any, NoReturn, TypeVar

from tfpipe import files
from tfpipe.cluster.heartbeat import Heartbeat
from tfpipe.cluster.spec import ClusterSpec, read_cluster_spec
from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine.devices import share_gpus, visible_gpus
from tfpipe.errors import InputError, brief
from tfpipe.store.fingerprint import check_same_work, digest_of
from tfpipe.store.output_folder import OutputFolder
from tfpipe.store.results import Results

_Value = TypeVar("_Value")
_FAREWELL_SECONDS = 5.0


class Cluster:
    """One worker, which has nobody to wait for."""

    rank = 0
    names: Sequence[str] = ("this worker",)

    def agree(
        self, value: Any, decide: Callable[[list], _Value], *, patient: bool = False
    ) -> _Value:
        """The chief decides from all workers' values, by rank, and all get its answer, as JSON.

        Unless `patient`, a worker that comes later than others by the timeout is taken for stuck.
        """
        return decide([value])

    def watching(self, work: Callable[[], _Value]) -> _Value:
        """Does long work, but raises as soon as another worker fails."""
        return work()

    def check(self, scored: int) -> None:
        """Raises another worker's failure, or that this one's count has stood still too long."""


class _Workers(Cluster):
    def __init__(self, spec: ClusterSpec, folder: str, timeout: float) -> None:
        self.rank, self.names = spec.rank, spec.names
        self._folder, self._timeout = folder, timeout
        self._heartbeat = Heartbeat(spec, folder, timeout)
        self._round, self._scored = 0, (-1, 0.0)
        self._failure: list[Any] | None = None  # Its text, and whether it is of wrong input.

    def agree(
        self, value: Any, decide: Callable[[list], _Value], *, patient: bool = False
    ) -> _Value:
        number = self._round = self._round + 1
        peers = self._heartbeat.peers
        self._heartbeat.post(round=number, value=value)
        self._wait(
            lambda state: state.get("round", 0) >= number, math.inf if patient else self._timeout
        )
        if self.rank:
            self._wait(lambda state: state.get("answered") == number, math.inf)
            return peers[0]["answer"]
        # Even if a worker is lost meanwhile: this may be the publishing, which needs none of them.
        answer = decide([value, *(state["value"] for state in peers.values())])
        self._heartbeat.post(answered=number, answer=answer)
        return answer

    def watching(self, work: Callable[[], _Value]) -> _Value:
        done: futures.Future[_Value] = futures.Future()

        def attempt() -> None:
            try:
                done.set_result(work())
            except BaseException as error:
                done.set_exception(error)

        # An executor's thread would keep the process alive if the work hangs.
        threading.Thread(target=attempt, daemon=True).start()
        while not futures.wait([done], 0.1).done:
            self._raise_failure()
        return done.result()

    def check(self, scored: int) -> None:
        if scored != self._scored[0]:
            self._scored = scored, self._heartbeat.clock
        elif self._heartbeat.clock - self._scored[1] > self._timeout:
            self._lose(self.rank, f"is stuck: it has scored nothing for {self._limit}")
        self._raise_failure()

    def leave(self, error: BaseException | None) -> None:
        """Waits until its last word is read. The chief then removes all workers' files."""
        beat, me = self._heartbeat, self.names[self.rank]
        if isinstance(error, InputError):
            self._failure = self._failure or [f"{me} failed: {error}", True]
        elif error:
            fate = f"failed: {brief(error)}" if isinstance(error, Exception) else "was stopped."
            self._failure = self._failure or [f"{me} {fate}", False]
        beat.post(failure=self._failure)
        deadline = time.monotonic() + (_FAREWELL_SECONDS if error else self._timeout)

        def has_heard(rank: int, state: dict[str, Any]) -> bool:
            if self.rank and (not error or state.get("failure")):
                return True
            return not state or state.get("has_left") or rank in beat.lost

        while time.monotonic() < deadline and not all(
            map(has_heard, beat.peers, beat.peers.values())
        ):
            time.sleep(0.01)
        if self.rank:
            return beat.stop(remove=[] if beat.peers[0] and not beat.lost else [self.rank])
        beat.stop(remove=[0, *beat.peers])

    @property
    def _limit(self) -> str:
        return f"{self._timeout:g} s (--worker_timeout)"

    def _wait(self, is_ready: Callable[[dict[str, Any]], bool], seconds: float) -> None:
        beat = self._heartbeat
        deadline = beat.clock + seconds
        while late := [rank for rank, state in beat.peers.items() if not is_ready(state)]:
            self._raise_failure()
            if beat.clock > deadline:
                absent = f"did not start within {self._limit}, or does not share {self._folder}"
                stuck = f"is stuck: it has kept the others waiting for {self._limit}"
                self._lose(late[0], stuck if beat.peers[late[0]] else absent, others=len(late) - 1)
            time.sleep(0.005)

    def _raise_failure(self) -> None:
        for state in self._heartbeat.peers.values():
            if state.get("failure"):
                text, is_input = self._failure = state["failure"]
                raise (InputError if is_input else OSError)(text)
        for rank, fate in list(self._heartbeat.lost.items()):
            self._lose(rank, fate)

    def _lose(self, rank: int, fate: str, others: int = 0) -> NoReturn:
        host = self._heartbeat.peers.get(rank, {}).get("host")
        who = self.names[rank] + (f" on {host}" if host else "")
        text = f"{who} {fate}{f', like {others} more' * bool(others)}."
        self._failure = [f"{text} The same command goes on from the saved progress.", False]
        raise OSError(self._failure[0])


@contextlib.contextmanager
def join_cluster(options: EvaluateOptions, *, has_work: bool = True) -> Iterator[Cluster]:
    """An error that leaves this block ends the other workers too. A shard works alone.

    Workers that will all score divide the GPUs that they share.
    """
    if options.cluster.shard or options.cluster.dask:
        share_gpus(0, 1)  # Other shards, or a Dask worker, may be on this host.
    if options.cluster.shard or not (spec := read_cluster_spec()):
        yield Cluster()
        return
    if options.run.tpu or options.cluster.dask:
        raise InputError(
            "One process drives a TPU or Dask: run it without TF_CONFIG or srun's tasks."
        )
    folder = options.output.output_dir or files.absolute("runs")
    OutputFolder(folder, "results").check_writable([])
    cluster = _Workers(spec, folder, options.cluster.worker_timeout)
    try:
        everyone = cluster.agree(visible_gpus(), list)
        sharers = [rank for rank, gpus in enumerate(everyone) if gpus == everyone[spec.rank]]
        if has_work:
            share_gpus(sharers.index(spec.rank), len(sharers))
        yield cluster
    except BaseException as error:
        cluster.leave(error)
        raise
    cluster.leave(None)


def on_the_chief(options: EvaluateOptions, work: Callable[[], Results]) -> Results:
    """For work that one process does. The other workers wait, and get its results."""
    with join_cluster(options, has_work=False) as cluster:

        def decide(everyone: list[Any]) -> tuple[str, dict[str, Any]]:
            for name, settings in zip(cluster.names, everyone, strict=True):
                check_same_work(everyone[0], settings, name)
            return (results := work()).output_dir, results.summary

        return Results(*cluster.agree({"settings": digest_of(options.recorded())}, decide))
