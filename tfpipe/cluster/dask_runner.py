"""Scores chunks of a run on a user's Dask cluster, which retries those of a worker that is lost."""

import contextlib
import copy
import dataclasses
import socket
import threading
import time
import types
import uuid
from collections.abc import Callable, Generator, Iterator
from concurrent import futures
from typing import Any

import numpy as np

from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine.behaviour import Behaviour, behaviour_of, check_same_behaviour
from tfpipe.engine.devices import share_gpus
from tfpipe.engine.loop import Clock
from tfpipe.engine.plan import Plan, fingerprint_of, make_plan
from tfpipe.engine.runner import Runner
from tfpipe.engine.warmup import Calibration
from tfpipe.errors import InputError, brief
from tfpipe.store.fingerprint import check_same_work
from tfpipe.store.scores import Scores, concatenate

_FIRST_CHUNK = 32
_MOST_IMAGES = 8192
# Long enough to repay starting an input pipeline, and short enough to lose little.
_CHUNK_SECONDS = 10.0


class _Job(types.SimpleNamespace):
    """What a worker needs to make the same plan as the process that drives the run.

    It is no dataclass, as Dask would search one for tasks.
    """

    token: str
    command: str
    options: type[EvaluateOptions]
    keywords: dict[str, Any]
    parts: dict[str, str]
    behaviour: Behaviour


@contextlib.contextmanager
def dask_runner(local: Runner, command: str, options: EvaluateOptions) -> Iterator[Runner]:
    try:
        import distributed
    except ImportError:
        raise InputError("--dask needs Dask: install tfpipe with its `dask` extra.") from None
    given, timeout = options.cluster.dask, options.cluster.worker_timeout
    # Paths are made absolute, as the workers run in other folders.
    anchored = {name: value for name, value in options.recorded().items() if value is not None}
    own = fingerprint_of(command, options, {"data": local.plan})
    job = _Job(
        token=uuid.uuid4().hex,
        command=command,
        options=type(options),
        keywords={"views": options.views.views} | options.changed() | anchored | {"dask": None},
        parts=own.parts,
        behaviour=behaviour_of(local.plan, own),
    )
    with contextlib.ExitStack() as stack:
        try:
            client = given
            if isinstance(given, str):
                client = distributed.Client(given, timeout=min(timeout, 30), set_as_default=False)
                stack.enter_context(client)
            client.wait_for_workers(1, timeout)
        except OSError as error:
            raise OSError(f"Dask has no scheduler or no worker yet: {brief(error)}") from error
        try:
            # As a task, which Dask can run again. Scattered data would be lost with its worker.
            sent = client.submit(copy.copy, job, pure=False)
            yield _DaskRunner(local, client, sent, timeout)
        except (distributed.KilledWorker, futures.CancelledError, TimeoutError) as error:
            raise OSError(
                f"Dask gave up: {brief(error)}. The same command goes on from the saved progress."
            ) from error


class _DaskRunner(Runner):
    def __init__(self, local: Runner, client: Any, job: Any, timeout: float) -> None:
        super().__init__(local.plan, local.options, local.note)
        self._client, self._job, self._timeout = client, job, timeout

    def warm_up(self, precision: str | None = None) -> Calibration:
        submitted = [
            self._client.submit(
                _warm_up,
                self._job,
                precision,
                workers=[worker],
                allow_other_workers=True,
                pure=False,
            )
            for worker in self._client.nthreads() or [None]
        ]
        found = []
        while submitted:
            found += [future.result() for future in self._some_done(submitted)]
        if len({calibration.precision for calibration, *_ in found}) > 1:
            self.note("The workers' hardware suits several precisions, so all use float32.")
            return self.warm_up("float32")
        calibration, outputs, _ = found[0]
        for model, kind in zip(self.plan.pipeline.models, outputs, strict=True):
            model.outputs = kind
        for note in dict.fromkeys(note for *_, notes in found for note in notes):
            self.note(note)
        devices = [name for one, *_ in found for name in one.devices]
        self._precision = calibration.precision
        return dataclasses.replace(calibration, devices=devices, workers=len(found))

    def calibrate(self) -> float | None:
        running = [self._client.submit(_calibrate, self._job, self._precision, pure=False)]
        strictness, notes = self._some_done(running)[0].result()
        for note in notes:
            self.note(note)
        return strictness

    def use(self, strictness: float | None) -> None:
        self._strictness = strictness

    def scores(
        self, indices: np.ndarray, clock: Clock, attend: Callable[[], None]
    ) -> Generator[Scores]:
        """Each free thread gets the next chunk. The last are small, so that all end together."""
        running: list[Any] = []
        rates: dict[str, float] = {}
        seconds = min(_CHUNK_SECONDS, self._timeout / 8)
        clock.started, size = time.perf_counter(), _FIRST_CHUNK
        try:
            while len(indices) or running:
                present = self._client.nthreads()
                threads = sum(present.values()) or 1
                while len(indices) and len(running) < threads:
                    count = min(size, max(len(indices) // (2 * threads), _FIRST_CHUNK))
                    chunk, indices = np.split(indices, [count])
                    work = self._job, self._precision, self._strictness, chunk
                    running.append(self._client.submit(_score, *work, pure=False))
                for future in self._some_done(running, attend):
                    scored, unreadable, rate = future.result()
                    rates = {one: rates[one] for one in rates if one in present} | rate
                    # The slowest may get the next chunk.
                    size = int(np.clip(min(rates.values()) * seconds, 1, _MOST_IMAGES))
                    self.unreadable |= unreadable
                    yield from scored
            clock.ended = time.perf_counter()
        finally:
            self._client.cancel(running)

    def _some_done(
        self, running: list[Any], attend: Callable[[], None] = lambda: None
    ) -> list[Any]:
        """Takes them out of the list."""
        deadline = time.monotonic() + self._timeout
        while not (done := [future for future in running if future.done()]):
            if time.monotonic() > deadline:
                busy = [worker for worker, tasks in self._client.processing().items() if tasks]
                who = (
                    f"{', '.join(busy)} is stuck and needs a restart"
                    if busy
                    else "no worker is left"
                )
                raise TimeoutError(f"after {self._timeout:g} s (--worker_timeout), {who}")
            attend()
            time.sleep(0.01)
        running[:] = [future for future in running if future not in done]
        return done


# The rest runs on a worker, which keeps its last run's models ready.
_ready: dict[Any, tuple[Runner, Calibration, list[str]]] = {}
_preparing = threading.Lock()


def _prepared(job: _Job, precision: str | None) -> tuple[Runner, Calibration, list[str]]:
    with _preparing:
        if (job.token, precision) not in _ready:
            _ready.clear()
            share_gpus(0, 1)
            options, notes = job.options.of(job.keywords), list[str]()
            runner = Runner(_same_plan(job, options), options.run, notes.append)
            calibration = runner.warm_up(precision)
            for one in (precision, calibration.precision):
                _ready[job.token, one] = runner, calibration, notes
        return _ready[job.token, precision]


def _same_plan(job: _Job, options: EvaluateOptions) -> Plan:
    try:
        plan = make_plan(options, labelled=job.command != "predict")
        own = fingerprint_of(job.command, options, {"data": plan})
        check_same_work(job.parts, own.parts, "It")
        check_same_behaviour(job.behaviour, job.behaviour and behaviour_of(plan, own), "It")
    except InputError as error:
        hint = " It may hold a module of an earlier run: restart it." * bool(options.custom_views)
        raise InputError(f"The Dask worker on {socket.gethostname()}: {error}{hint}") from error
    return plan


def _warm_up(job: _Job, precision: str | None) -> tuple[Calibration, list[Any], list[str]]:
    runner, calibration, notes = _prepared(job, precision)
    return calibration, [model.outputs for model in runner.plan.pipeline.models], notes


def _calibrate(job: _Job, agreed: str) -> tuple[float | None, list[str]]:
    ready, _, notes = _prepared(job, agreed)
    before = len(notes)
    return ready.calibrate(), notes[before:]


def _score(job: _Job, agreed: str, strictness: float | None, indices: np.ndarray) -> Any:
    """The scores, the reasons for the unreadable images, and this worker's images a second."""
    from distributed import get_worker

    ready, calibration, _ = _prepared(job, agreed)
    if calibration.precision != agreed:
        raise InputError(
            f"A late Dask worker cannot use {agreed}. Use --precision=float32 --overwrite."
        )
    began, runner = time.perf_counter(), ready.for_plan(ready.plan)
    runner.use(strictness)
    with contextlib.closing(runner.scores(indices, Clock(), lambda: None)) as results:
        scored = list(results)
    rate = len(indices) / (time.perf_counter() - began)
    return [concatenate(scored)] if scored else [], runner.unreadable, {get_worker().address: rate}
