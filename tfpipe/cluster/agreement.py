"""What the workers of a job settle before they score: one run, one folder and one precision."""

import base64
import contextlib
import dataclasses
import uuid
import zlib
from collections.abc import Callable

import numpy as np

from tfpipe import files
from tfpipe.cluster.workers import Cluster
from tfpipe.config.layers import RunOptions
from tfpipe.engine.plan import Plan
from tfpipe.engine.warmup import CheckedScorer, warm_up
from tfpipe.errors import InputError
from tfpipe.store.fingerprint import Fingerprint

_DIFFERENCES = {
    "data": "other data than the chief. Copies of a file differ in their times: read from one "
    "file system, or copy what `tfpipe pack` writes",
    "models": "another model than the chief",
    "settings": "other settings than the chief, or another version of tfpipe",
}


def agree_on_run(fingerprint: Fingerprint, cluster: Cluster) -> str:
    """The chief's digest, once all workers are known to compute the same."""
    everyone = cluster.gather(fingerprint.parts)

    def decide() -> str:
        for rank, parts in enumerate(everyone):
            for part in (part for part in parts if parts[part] != everyone[0][part]):
                raise InputError(f"{cluster.name(rank)} has {_DIFFERENCES[part]}.")
        return fingerprint.digest

    return cluster.from_chief(decide)


def warm_up_alike(
    plan: Plan, options: RunOptions, cluster: Cluster, note: Callable[[str], None]
) -> CheckedScorer:
    checked = cluster.watching(lambda: warm_up(plan, options, cluster.devices, note))
    found = cluster.gather(checked.precision)
    if cluster.from_chief(lambda: len(set(found)) == 1):
        return checked
    if cluster.is_chief:
        note(f"The workers' hardware suits {' and '.join(sorted(set(found)))}, so all use float32.")
    if checked.precision == "float32":
        return checked
    plain = dataclasses.replace(options, precision="float32")
    return cluster.watching(lambda: warm_up(plan, plain, cluster.devices, note))


def check_shared(folder: str, cluster: Cluster) -> None:
    """Finds out now, and not after hours of work, if a worker's files miss the chief."""
    if cluster.workers == 1:
        return
    greeting = files.join(folder, f"{uuid.uuid4().hex}.hello")
    with contextlib.suppress(FileNotFoundError):
        files.write(greeting, b"")
    greetings = cluster.gather(greeting)

    def decide() -> None:
        for rank, path in enumerate(greetings):
            if not files.exists(path):
                raise InputError(
                    f"The chief cannot see what {cluster.name(rank)} writes in {folder}. "
                    "--output_dir must be on a file system that all workers share."
                )

    cluster.from_chief(decide)


def indices_from_chief(cluster: Cluster, find: Callable[[], np.ndarray]) -> np.ndarray:
    """Sorted indices travel as their gaps, which compress to almost nothing."""

    def packed() -> str:
        gaps = np.diff(find(), prepend=0).astype("<i4")
        return base64.b64encode(zlib.compress(gaps.tobytes(), 1)).decode()

    gaps = np.frombuffer(zlib.decompress(base64.b64decode(cluster.from_chief(packed))), "<i4")
    return np.cumsum(gaps, dtype=np.int32)
