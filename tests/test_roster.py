"""Workers as TF_CONFIG and Slurm describe them. Nothing here opens a connection."""

import json
import os
from unittest import mock

import pytest

from tfpipe.cluster.spec import is_chief, read_cluster_spec
from tfpipe.errors import InputError

SRUN = {
    "SLURM_JOB_ID": "77",
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_TASKS": "5",
    "SLURM_STEP_NODELIST": "n[09-10],big",
    "SLURM_STEP_TASKS_PER_NODE": "2(x2),1",
    # With a cyclic distribution, the last task is the second on the second node.
    "SLURM_PROCID": "4",
    "SLURM_NODEID": "1",
    "SLURM_LOCALID": "1",
}


def roster_in(environment):
    with mock.patch.dict(os.environ, environment, clear=True):
        return read_cluster_spec()


def config(cluster, job="worker", index=0):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})}


def test_srun_gives_each_task_a_port_on_its_own_node():
    roster = roster_in({**SRUN, "TFPIPE_PORT": "5000"})
    addresses = [worker.address for worker in roster.workers]
    assert addresses == ["n09:5000", "n09:5001", "n10:5000", "n10:5001", "big:5000"]
    assert roster.me.address == "n10:5001"
    assert roster_in(SRUN).me != roster_in({**SRUN, "SLURM_JOB_ID": "78"}).me


def test_tasks_divide_the_gpus_that_slurm_has_not():
    assert roster_in(SRUN).own_gpus("abcd") == ["b", "d"]
    assert roster_in(SRUN).own_gpus("a") == ["a"]
    assert roster_in(SRUN).own_gpus("") == []
    assert roster_in({**SRUN, "SLURM_GPUS_PER_TASK": "2"}).own_gpus("ab") == ["a", "b"]


@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"SLURM_JOB_ID": "77", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"},
        {**SRUN, "SLURM_STEP_NUM_TASKS": "1"},
        {**SRUN, "SLURM_PTY_PORT": "1"},
        {**SRUN, "TF_CONFIG": "{}"},
        config({"worker": ["a:1"]}),
    ],
)
def test_a_process_works_alone(environment):
    assert roster_in(environment) is None


def test_a_chief_comes_before_the_first_worker():
    cluster = {"worker": ["a:1", "[::1]:2"], "chief": ["c:1"]}
    assert roster_in(config(cluster, index=1)).me.endpoint == ("::1", 2)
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
        (config({"worker": ["a:1", "b"]}), "HOST:PORT"),
        (config({"worker": ["a:1", "a:1"]}), "twice"),
        ({"SLURM_STEP_NUM_TASKS": "2"}, "SLURM_STEP_NODELIST"),
    ],
)
def test_a_wrong_description_is_refused(environment, cause):
    with pytest.raises(InputError, match=cause):
        roster_in(environment)
