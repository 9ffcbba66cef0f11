"""Workers as TF_CONFIG and Slurm describe them."""

import json
import os
import pty
import subprocess
import sys
from unittest import mock

import pytest

from tests.samples import ROOT
from tfpipe.cluster.spec import is_chief, read_cluster_spec
from tfpipe.errors import InputError

SRUN = {
    "SLURM_JOB_ID": "77",
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_TASKS": "5",
    "SLURM_PROCID": "4",
}


def spec_in(environment):
    with mock.patch.dict(os.environ, environment, clear=True):
        return read_cluster_spec()


def config(cluster, job="worker", index=0):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})}


def test_each_task_of_a_step_is_a_worker_of_one_job():
    spec = spec_in(SRUN)
    assert (spec.rank, len(spec.names)) == (4, 5)
    assert spec.job == spec_in(SRUN | {"SLURM_PROCID": "0"}).job
    assert spec.job != spec_in(SRUN | {"SLURM_STEP_ID": "1"}).job


@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"SLURM_JOB_ID": "77", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"},
        {**SRUN, "SLURM_STEP_NUM_TASKS": "1"},
        {**SRUN, "TF_CONFIG": "{}"},
        config({"worker": ["a:1"]}),
    ],
)
def test_a_process_works_alone(environment):
    assert spec_in(environment) is None


@pytest.mark.parametrize(
    ("output", "is_alone"), [("terminal", True), ("null", True), ("pipe", False)]
)
def test_a_step_inside_an_interactive_shell_is_a_job_and_the_shell_is_not(output, is_alone):
    leader, follower = pty.openpty()
    script = "import os, sys; from tfpipe.cluster.spec import read_cluster_spec as read; "
    script += f"os.login_tty({follower}); " * (output == "terminal") + "sys.exit(7 + bool(read()))"
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=SRUN | {"SLURM_PTY_PORT": "1", "PYTHONPATH": str(ROOT)},
        stdin=subprocess.DEVNULL if output == "null" else subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[follower],
        start_new_session=output != "terminal",
    )
    os.close(leader), os.close(follower)
    assert done.returncode == (7 if is_alone else 8)


def test_a_chief_comes_before_the_first_worker():
    cluster = {"worker": ["a:1", "b:1"], "chief": ["c:1"]}
    assert spec_in(config(cluster, index=1)).rank == 2
    for job in cluster:
        with mock.patch.dict(os.environ, config(cluster, job)):
            assert is_chief() == (job == "chief")


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"TF_CONFIG": "{worker"}, "must be JSON"),
        ({"TF_CONFIG": '{"cluster": {"worker": ["a:1"]}}'}, "'task'"),
        (config({"worker": ["a:1"], "ps": ["b:1"]}), "'ps'"),
        (config({"worker": ["a:1", "b:1"]}, index=2), "does not list"),
    ],
)
def test_a_wrong_description_is_refused(environment, cause):
    with pytest.raises(InputError, match=cause):
        spec_in(environment)
