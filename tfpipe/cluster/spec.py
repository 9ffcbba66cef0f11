"""Who the workers of a job are, as TF_CONFIG or Slurm's `srun` tells it."""

import dataclasses
import json
import os
import re
import zlib
from collections.abc import Sequence
from typing import TypeVar

from tfpipe.errors import InputError, brief

_Gpu = TypeVar("_Gpu")
_JOBS = ("chief", "worker")
# Below the ports that Linux hands out to outgoing connections.
_PORTS = range(20000, 32000)
# With any of these, Slurm has chosen each task's GPUs itself.
_GPU_BINDINGS = ("SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_NTASKS_PER_GPU")


@dataclasses.dataclass(frozen=True)
class Worker:
    job: str
    index: int
    address: str

    @property
    def task(self) -> str:
        return f"/job:{self.job}/replica:0/task:{self.index}"

    @property
    def endpoint(self) -> tuple[str, int]:
        host, _, port = self.address.rpartition(":")
        return host.strip("[]"), int(port)

    def __str__(self) -> str:
        return f"{self.job} {self.index} ({self.address})"


@dataclasses.dataclass(frozen=True)
class ClusterSpec:
    """The chief comes first, and this process is `workers[rank]`."""

    workers: tuple[Worker, ...]
    rank: int
    # This worker's place among those that see the same GPUs, and their number.
    gpu_place: int = 0
    gpu_sharers: int = 1

    @property
    def me(self) -> Worker:
        return self.workers[self.rank]

    def own_gpus(self, visible: Sequence[_Gpu]) -> list[_Gpu]:
        """With fewer GPUs than workers, several workers use one."""
        place = self.gpu_place % max(len(visible), 1)
        return list(visible[place :: self.gpu_sharers])


def read_cluster_spec() -> ClusterSpec | None:
    """None if this process works alone. TF_CONFIG comes before Slurm, even if it is `{}`."""
    config = os.environ.get("TF_CONFIG", "").strip()
    spec = _from_tf_config(config) if config else _from_slurm()
    return spec if spec and len(spec.workers) > 1 else None


def is_chief() -> bool:
    spec = read_cluster_spec()
    return spec is None or spec.rank == 0


def _from_tf_config(text: str) -> ClusterSpec | None:
    try:
        config = json.loads(text)
        jobs = {job: list(addresses) for job, addresses in config.get("cluster", {}).items()}
        if not jobs:
            return None
        own = config["task"]["type"], int(config["task"]["index"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            'TF_CONFIG must be JSON such as {"cluster": {"worker": ["a:2222", "b:2222"]}, '
            f'"task": {{"type": "worker", "index": 0}}}}. At fault: {brief(error)}'
        ) from None
    if others := sorted(set(jobs) - set(_JOBS)):
        raise InputError(f"TF_CONFIG has the job {others[0]!r}. Only chief and worker have a use.")
    if len(jobs.get("chief", ())) > 1:
        raise InputError("TF_CONFIG has more than one chief.")
    workers = tuple(
        Worker(job, index, str(address))
        for job in _JOBS
        for index, address in enumerate(jobs.get(job, ()))
    )
    names = [(worker.job, worker.index) for worker in workers]
    if own not in names:
        raise InputError(f"TF_CONFIG's task is {own[0]} {own[1]}, which its cluster does not list.")
    addresses = [worker.address for worker in workers]
    for worker in workers:
        if not re.fullmatch(".+:[0-9]+", worker.address) or not 0 < worker.endpoint[1] < 2**16:
            raise InputError(f"The address {worker.address!r} in TF_CONFIG is not HOST:PORT.")
        if addresses.count(worker.address) > 1:
            raise InputError(f"TF_CONFIG lists {worker.address} twice.")
    return ClusterSpec(workers, names.index(own))


def _from_slurm() -> ClusterSpec | None:
    """`SlurmClusterResolver` fails without a GPU, and with a cyclic distribution of tasks."""
    slurm = os.environ
    # A batch script's own shell is in no step, and `srun --pty` starts one shell for all tasks.
    if slurm.get("SLURM_STEP_NUM_TASKS", "1") == "1" or "SLURM_PTY_PORT" in slurm:
        return None
    from tensorflow.python.distribute.cluster_resolver import slurm_cluster_resolver as lists

    try:
        hosts = lists.expand_hostlist(slurm["SLURM_STEP_NODELIST"])
        counts = lists.expand_tasks_per_node(slurm["SLURM_STEP_TASKS_PER_NODE"])
        seats = [(n, place) for n, count in enumerate(counts) for place in range(count)]
        node, place = seats[int(slurm["SLURM_PROCID"])]
        node, place = int(slurm.get("SLURM_NODEID", node)), int(slurm.get("SLURM_LOCALID", place))
        # Jobs that share a node need different ports.
        step = f"{slurm.get('SLURM_JOB_ID')}.{slurm.get('SLURM_STEP_ID')}"
        port = int(slurm.get("TFPIPE_PORT", _PORTS[zlib.crc32(step.encode()) % len(_PORTS)]))
        addresses = [f"{hosts[n]}:{port + offset}" for n, offset in seats]
        rank = seats.index((node, place))
    except (KeyError, ValueError, IndexError) as error:
        raise InputError(f"Cannot read the workers from srun's variables: {brief(error)}") from None
    workers = tuple(Worker("worker", index, address) for index, address in enumerate(addresses))
    by_task = slurm.get("SLURM_TRES_PER_TASK", "") + slurm.get("SLURM_TRES_BIND", "")
    if "gpu" in by_task or any(name in slurm for name in _GPU_BINDINGS):
        return ClusterSpec(workers, rank)
    return ClusterSpec(workers, rank, place, counts[node])
