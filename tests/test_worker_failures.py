"""Jobs of three real processes with no model, of which one fails. All wait at the same time."""

import itertools
import re
import signal
import time
from pathlib import Path

import pytest

from tests.workers import Workers, wait_until
from tfpipe.cluster.workers import join_cluster
from tfpipe.config.commands import EvaluateOptions
from tfpipe.errors import InputError

# The worker, the signal that it gets, and what the others then say.
FATES = {
    "killed": (2, signal.SIGKILL, "OSError: worker 2 .* has not answered for 5 s"),
    "frozen": (0, signal.SIGSTOP, "OSError: worker 0 .* has not answered for 5 s"),
    "stopped": (1, signal.SIGTERM, "OSError: worker 1 .* was stopped"),
    "stuck": (1, None, "OSError: worker 1 .* is stuck: it has scored nothing for 5 s"),
    "absent": (2, None, "OSError: worker 2 .* did not start within 5 s"),
    "wrong": (2, None, "InputError: worker 2 .* failed: No such model"),
}


def _work(fate=None):
    """Scores until something fails, and says what did."""
    if fate == "absent":
        return None
    options = EvaluateOptions.of({"output_dir": "out", "worker_timeout": 5})
    try:
        with join_cluster(options, has_work=False) as cluster:
            Path(f"joined-{cluster.rank}").touch()
            if fate == "wrong":
                raise InputError("No such model.")
            for scored in itertools.count():
                cluster.check(0 if fate == "stuck" else scored)
                time.sleep(0.05)
    except (InputError, OSError) as error:
        return f"{type(error).__name__}: {error}"


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    jobs = {fate: Workers(tmp_path_factory.mktemp(fate), [1, 1, 1]) for fate in FATES}
    try:
        for fate, (rank, number, _) in FATES.items():
            jobs[fate].start([], {rank: [fate]}, _work)
            if number:
                wait_until(lambda job=jobs[fate]: len(list(job.folder.glob("joined-*"))) == 3)
                jobs[fate].send_signal(rank, number)
        yield jobs
    finally:
        for job in jobs.values():
            job.close()


@pytest.mark.parametrize("fate", FATES)
def test_the_others_end_and_name_the_worker(failing, fate):
    rank, _, message = FATES[fate]
    for said in failing[fate].outcomes({0, 1, 2} - {rank})[0]:
        assert re.match(message, said)
    if fate == "frozen":  # It does not go on alone when it wakes.
        failing[fate].send_signal(rank, signal.SIGCONT)
        assert failing[fate].outcome(rank)[0].startswith("OSError")
