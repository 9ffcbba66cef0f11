"""The link between workers: `MultiWorkerMirroredStrategy`, and the services that it starts.

TensorFlow has no public calls for its key-value store or its health check, so every use of its
eager context is in this file.
"""

import contextlib
import dataclasses
import functools
import json
import signal
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from tfpipe.cluster.spec import ClusterSpec, Worker
from tfpipe.errors import InputError, brief

_PROBE_SECONDS = 1.0
_LEAST_REGISTER_SECONDS = 10.0


class WorkerLostError(OSError):
    """Another worker never started, died, or was stopped."""


def connect(spec: ClusterSpec, timeout: float) -> None:
    """A process joins once; a strategy that the caller has made serves as well."""
    eager = context.context()
    if eager.coordination_service is not None:
        return
    if eager._initialized:
        raise InputError(
            "TensorFlow has started before this worker could join the others. Create a "
            "tf.distribute.MultiWorkerMirroredStrategy at the start of the program."
        )
    _take_gpus(spec)
    _call_roll(spec, timeout)
    jobs: dict[str, list[str]] = {}
    for worker in spec.workers:
        jobs.setdefault(worker.job, []).append(worker.address)
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(jobs),
        task_type=spec.me.job,
        task_id=spec.me.index,
        num_accelerators={"GPU": len(tf.config.get_visible_devices("GPU"))},
    )
    _configure(spec, jobs, max(timeout, _LEAST_REGISTER_SECONDS))
    try:
        with _keeping_sigterm():
            tf.distribute.MultiWorkerMirroredStrategy(resolver)
    except tf.errors.OpError as error:
        raise WorkerLostError(
            f"A worker was lost while all joined {spec.workers[0]}: {brief(error)}"
        ) from error


def put(key: str, value: Any) -> None:
    """The first value of a key stays. Blocks for as long as the chief is silent."""
    with contextlib.suppress(tf.errors.AlreadyExistsError):
        context.context().set_config_key_value(key, json.dumps(value))


def get(key: str) -> Any:
    """Blocks until the key has a value."""
    return json.loads(context.context().get_config_key_value(key))


@dataclasses.dataclass
class HealthCheck:
    worker: Worker
    timeout: float
    _silent_since: float | None = None

    def loss(self) -> str | None:
        """Asks the worker once, and says what became of it if it is lost."""
        asked = time.monotonic()
        try:
            context.context().check_collective_ops_peer_health(
                self.worker.task, int(_PROBE_SECONDS * 1000)
            )
        except tf.errors.OpError as error:
            is_restarted = isinstance(error, tf.errors.FailedPreconditionError)
            if is_restarted or "Connection refused" in error.message:
                return "has died"
            # One silence proves nothing: this process itself may have been suspended.
            if self._silent_since is None:
                self._silent_since = max(asked, time.monotonic() - _PROBE_SECONDS)
            elif time.monotonic() - self._silent_since >= self.timeout:
                return f"has not answered for {self.timeout:g} s (--worker_timeout)"
        else:
            self._silent_since = None
        return None


def _take_gpus(spec: ClusterSpec) -> None:
    visible = tf.config.get_visible_devices("GPU")
    own = spec.own_gpus(visible)
    if own != visible:
        tf.config.set_visible_devices(own, "GPU")
    for gpu in visible if len(visible) < spec.gpu_sharers else ():
        tf.config.experimental.set_memory_growth(gpu, True)


def _call_roll(spec: ClusterSpec, timeout: float) -> None:
    """Waits until every worker's port is open.

    The strategy would wait for an absent worker while it holds the interpreter's lock, deaf to
    Ctrl-C and SIGTERM, and only the chief would learn who is absent.
    """
    deadline = time.monotonic() + timeout
    absent = [worker for worker in spec.workers if worker != spec.me]
    with _holding_port(spec.me), ThreadPoolExecutor(32) as pool:
        while True:
            is_late = time.monotonic() > deadline
            present = list(pool.map(_is_listening, absent))
            absent = [worker for worker, here in zip(absent, present, strict=True) if not here]
            if not absent:
                return
            if is_late:
                names = ", ".join(map(str, absent[:8])) + ", ..." * (len(absent) > 8)
                raise WorkerLostError(
                    f"{names} did not start within {timeout:g} s (--worker_timeout), "
                    "or cannot be reached."
                )
            time.sleep(0.1)


def _holding_port(worker: Worker) -> socket.socket:
    """Until TensorFlow's server takes it over. Nothing is read from it."""
    both = socket.has_dualstack_ipv6()
    listen = functools.partial(socket.create_server, backlog=4096, dualstack_ipv6=both)
    try:
        return listen(("", worker.endpoint[1]), family=socket.AF_INET6 if both else socket.AF_INET)
    except OSError as error:
        raise InputError(f"{worker} cannot use its port: {error.strerror}") from None


def _is_listening(worker: Worker) -> bool:
    try:
        with socket.create_connection(worker.endpoint, _PROBE_SECONDS) as connection:
            # A closed port on this host can be given to the caller, which then reaches itself.
            return bool(connection.getsockname() != connection.getpeername())
    except OSError:
        return False


def _configure(spec: ClusterSpec, jobs: dict[str, list[str]], timeout: float) -> None:
    eager = context.context()
    eager.configure_coordination_service(
        "standalone",
        service_leader=spec.workers[0].task,
        cluster_register_timeout_in_ms=int(timeout * 1000),
        # `HealthCheck` watches the workers, so a job that was suspended as a whole can go on.
        heartbeat_timeout_in_ms=24 * 3600 * 1000,
    )
    config = eager.coordination_service
    config.cluster_register_with_barrier = True  # Without it, the chief's wait has no limit.
    config.agent_destruction_without_shutdown = True  # The chief may have left first.
    for job, addresses in jobs.items():
        config.coordinated_job_list.add(name=job, num_tasks=len(addresses))


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """The strategy replaces the handler with its own, under which the process runs on."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
