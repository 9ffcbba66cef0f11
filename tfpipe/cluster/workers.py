"""The workers of a job. Each scores its own share, and the chief writes the results.

Workers exchange a few small messages before and after scoring, and none during it. The chief
watches all others, and they watch the chief. A run has one ending, which all workers read: the
chief's answer, or the first failure.
"""

import contextlib
import functools
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tfpipe.cluster import link
from tfpipe.cluster.link import HealthCheck, WorkerLostError
from tfpipe.cluster.spec import ClusterSpec, read_cluster_spec
from tfpipe.config.layers import RunOptions
from tfpipe.engine.devices import Devices, find_devices
from tfpipe.errors import InputError, brief

_Value = TypeVar("_Value")
_CHECK_SECONDS = 1.0
_FAREWELL_SECONDS = 3.0
_runs = itertools.count()  # Every worker makes the same calls, so these numbers agree.


class Cluster:
    """One worker, which has nobody to wait for."""

    rank = 0
    workers = 1

    def __init__(self, devices: Devices) -> None:
        self.devices = devices

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    @property
    def device_names(self) -> list[str]:
        return self.devices.names

    def share(self, indices: np.ndarray) -> np.ndarray:
        """Contiguous, so that a worker opens few shards."""
        return np.array_split(indices, self.workers)[self.rank]

    def name(self, rank: int) -> str:
        return "this worker"

    def check(self) -> None:
        """Raises another worker's failure."""

    def watching(self, work: Callable[[], _Value]) -> _Value:
        """Does long work, but raises as soon as another worker fails."""
        return work()

    def gather(self, value: _Value) -> list[_Value]:
        """The chief gets every worker's value, by rank. The others get none, and do not wait."""
        return [value]

    def from_chief(self, decide: Callable[[], _Value]) -> _Value:
        """The chief decides, and all get its answer."""
        return decide()

    def finish(self, conclude: Callable[[], _Value]) -> _Value:
        """As `from_chief`, for the run's last message."""
        return conclude()


class _LinkedCluster(Cluster):
    """One of several workers. Values must suit JSON."""

    def __init__(self, devices: Devices, spec: ClusterSpec, timeout: float) -> None:
        super().__init__(devices)
        self.rank, self.workers = spec.rank, len(spec.workers)
        self._spec = spec
        self._timeout = timeout
        self._run = f"tfpipe/{next(_runs)}"
        self._messages = itertools.count()
        self._ending: futures.Future[dict[str, Any]] = futures.Future()
        watched = range(1, self.workers) if self.is_chief else [0]
        self._health_checks = {rank: HealthCheck(spec.workers[rank], timeout) for rank in watched}
        self._listener = _in_background(self._listen)
        self._watcher = _in_background(self._watch)

    @property
    def device_names(self) -> list[str]:
        task = self._spec.me.task
        return [f"{task}/device:{name.rpartition('device:')[2]}" for name in self.devices.names]

    def name(self, rank: int) -> str:
        return str(self._spec.workers[rank])

    def check(self) -> None:
        if self._ending.done() and "failure" in (ending := self._ending.result()):
            raise (InputError if ending["is_input"] else WorkerLostError)(ending["failure"])

    def watching(self, work: Callable[[], _Value]) -> _Value:
        done = _in_background(work)
        either: list[futures.Future[Any]] = [done, self._ending]
        futures.wait(either, return_when=futures.FIRST_COMPLETED)
        if not done.done():
            self.check()
        return done.result()

    def gather(self, value: _Value) -> list[_Value]:
        key = f"{self._run}/{next(self._messages)}"
        if not self.is_chief:
            self._ask(lambda: link.put(f"{key}/{self.rank}", value))
            return []
        others = range(1, self.workers)
        return [value, *self._ask(lambda: [link.get(f"{key}/{rank}") for rank in others])]

    def from_chief(self, decide: Callable[[], _Value]) -> _Value:
        key = f"{self._run}/{next(self._messages)}"
        if self.is_chief:
            link.put(key, self.watching(decide))
        return self._ask(lambda: link.get(key))

    def finish(self, conclude: Callable[[], _Value]) -> _Value:
        if self.is_chief:  # All scores are saved, so no other worker's fate matters to it now.
            answer = conclude()
            link.put(f"{self._run}/ending", {"answer": answer})
            return answer
        ending = self._ending.result()
        self.check()
        return ending["answer"]

    def fail(self, error: BaseException) -> None:
        """Tells the others, unless the run has its ending already."""
        if self._ending.done():
            return
        me = self.name(self.rank)
        if isinstance(error, Exception):
            cause = error if isinstance(error, InputError) else brief(error)
            ending = _failure(f"{me} failed: {cause}", is_input=isinstance(error, InputError))
        else:
            ending = _loss(f"{me} was stopped")
        _in_background(lambda: link.put(f"{self._run}/ending", ending))

    def leave(self) -> None:
        """The messages are in the chief's memory, so it stays until all have read the last."""
        is_chief_lost = not self.is_chief and not self._health_checks
        futures.wait([self._listener, self._watcher], 0 if is_chief_lost else _FAREWELL_SECONDS)
        self._end(_loss(f"{self.name(self.rank)} has left"))
        is_failure = "failure" in self._ending.result()
        deadline = time.monotonic() + (_FAREWELL_SECONDS if is_failure else self._timeout)
        for rank, health_check in list(self._health_checks.items()) if self.is_chief else ():
            left = _in_background(functools.partial(link.get, f"{self._run}/left/{rank}"))
            while time.monotonic() < deadline:
                if futures.wait([left], _CHECK_SECONDS).done or health_check.loss():
                    break

    def _ask(self, request: Callable[[], _Value]) -> _Value:
        return self.watching(lambda: self._insist(request))

    def _insist(self, request: Callable[[], _Value]) -> _Value:
        """A connection may break while the chief lives, and every request is safe to repeat."""
        for _ in range(math.ceil(self._timeout / _CHECK_SECONDS) + 3):
            try:
                return request()
            except tf.errors.OpError as error:
                cause = brief(error)
            if futures.wait([self._ending], _CHECK_SECONDS).done:
                self.check()
        raise WorkerLostError(f"{self.name(0)} cannot be reached: {cause}")

    def _listen(self) -> None:
        try:
            self._end(self._insist(lambda: link.get(f"{self._run}/ending")))
        except WorkerLostError as error:
            self._end(_loss(str(error)))
        else:
            link.put(f"{self._run}/left/{self.rank}", None)

    def _watch(self) -> None:
        while not futures.wait([self._ending], _CHECK_SECONDS).done:
            for rank, health_check in list(self._health_checks.items()):
                if self._ending.done() or not (fate := health_check.loss()):
                    continue
                ending = _loss(f"{self.name(rank)} {fate}")
                del self._health_checks[rank]
                if self.is_chief:
                    link.put(f"{self._run}/ending", ending)
                else:
                    self._end(ending)
                return

    def _end(self, ending: dict[str, Any]) -> None:
        with contextlib.suppress(futures.InvalidStateError):
            self._ending.set_result(ending)


@contextlib.contextmanager
def join_cluster(options: RunOptions, data: Any) -> Iterator[Cluster]:
    """An error that leaves this block ends the other workers too."""
    spec = read_cluster_spec()
    if spec is None:
        yield Cluster(find_devices(options.tpu))
        return
    if options.tpu:
        raise InputError("One process drives a TPU: run --tpu without TF_CONFIG or srun's tasks.")
    if isinstance(data, tf.data.Dataset):
        raise InputError("Workers cannot share a tf.data.Dataset. Give them files or arrays.")
    link.connect(spec, options.worker_timeout)
    cluster = _LinkedCluster(find_devices(None, f"{spec.me.task}/"), spec, options.worker_timeout)
    try:
        yield cluster
    except BaseException as error:
        cluster.fail(error)
        raise
    finally:
        cluster.leave()


def _failure(text: str, *, is_input: bool) -> dict[str, Any]:
    return {"failure": text, "is_input": is_input}


def _loss(text: str) -> dict[str, Any]:
    return _failure(f"{text}. The same command goes on from the saved progress.", is_input=False)


def _in_background(work: Callable[[], _Value]) -> futures.Future[_Value]:
    """On a daemon thread: an executor's threads would keep the process alive if `work` hangs."""
    future: futures.Future[_Value] = futures.Future()

    def attempt() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    return future
