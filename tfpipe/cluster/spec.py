"""Which worker of a job this process is, as TF_CONFIG or Slurm's `srun` tells it."""

import contextlib
import dataclasses
import json
import os

from tfpipe.errors import InputError, brief


@dataclasses.dataclass(frozen=True)
class ClusterSpec:
    """The chief comes first, and this process is `names[rank]`. All workers have the same `job`."""

    names: list[str]
    rank: int
    job: str


def read_cluster_spec() -> ClusterSpec | None:
    """None if this process works alone. TF_CONFIG comes before Slurm, even if it is `{}`."""
    config = os.environ.get("TF_CONFIG", "").strip()
    spec = _from_tf_config(config) if config else _from_slurm()
    return spec if spec and len(spec.names) > 1 else None


def is_chief() -> bool:
    spec = read_cluster_spec()
    return spec is None or spec.rank == 0


def _from_tf_config(text: str) -> ClusterSpec | None:
    """Its addresses only name the workers. Nothing connects to them."""
    try:
        config = json.loads(text)
        jobs = sorted(config.get("cluster", {}).items())
        tasks = {(job, at): one for job, addresses in jobs for at, one in enumerate(addresses)}
        if not tasks:
            return None
        own = config["task"]["type"], int(config["task"]["index"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            'TF_CONFIG must be JSON such as {"cluster": {"worker": ["a:2222", "b:2222"]}, '
            f'"task": {{"type": "worker", "index": 0}}}}. At fault: {brief(error)}'
        ) from None
    for job in dict(jobs).keys() - {"chief", "worker"}:
        raise InputError(f"TF_CONFIG has the job {job!r}. Only chief and worker have a use.")
    if own not in tasks:
        raise InputError(f"TF_CONFIG's task is {own[0]} {own[1]}, which its cluster does not list.")
    names = [f"{job} {at} ({address})" for (job, at), address in tasks.items()]
    return ClusterSpec(names, list(tasks).index(own), repr(names))


def _from_slurm() -> ClusterSpec | None:
    slurm = os.environ
    # A batch script's own shell is in no step, and `srun --pty` gives one shell for all tasks.
    tasks = int(slurm.get("SLURM_STEP_NUM_TASKS", 1))
    if tasks == 1 or ("SLURM_PTY_PORT" in slurm and _is_in_pty_step()):
        return None
    step = f"{slurm.get('SLURM_JOB_ID')}.{slurm.get('SLURM_STEP_ID')}"
    names = [f"worker {rank}" for rank in range(tasks)]
    return ClusterSpec(names, int(slurm.get("SLURM_PROCID", 0)), step)


def _is_in_pty_step() -> bool:
    """A step that is started from that shell inherits its variables, but has pipes for streams.

    Of the tasks of `srun --pty` itself, the first has the terminal and the rest have /dev/null.
    """
    with contextlib.suppress(OSError), open("/dev/tty"):
        return True
    return all(os.path.samestat(os.fstat(one), os.stat(os.devnull)) for one in range(3))
