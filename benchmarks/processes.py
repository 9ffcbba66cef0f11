"""Runs `tfpipe evaluate` as a job of one or more worker processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def addresses_of(count):
    """They only name the workers."""
    return [f"host{rank}.invalid:1" for rank in range(count)]


def tf_config(addresses, index):
    task = {"type": "worker", "index": index}
    return json.dumps({"cluster": {"worker": addresses}, "task": task})


def environment(addresses, rank):
    config = tf_config(addresses, rank)
    return {**os.environ, "PYTHONPATH": str(ROOT), "TF_CONFIG": config}


def start_job(flags, workers, *, a_core_each=False):
    addresses = addresses_of(workers)

    def prepare(rank):
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs ignore it.
        if a_core_each:
            os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])

    return [
        subprocess.Popen(
            [sys.executable, "-m", "tfpipe", "evaluate", *flags],
            env=environment(addresses, rank),
            preexec_fn=lambda rank=rank: prepare(rank),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(workers)
    ]


def finish(job, seconds=900):
    """Each worker's exit status and standard error."""
    try:
        errors = [process.communicate(timeout=seconds)[1] for process in job]
    finally:
        for process in job:
            process.kill()
    return [(process.returncode, error) for process, error in zip(job, errors, strict=True)]
