"""Real processes. They are forked from a server that has imported TensorFlow, which is slow."""

import contextlib
import io
import json
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import time
from unittest import mock

from benchmarks.processes import ROOT, addresses_of, environment

_FORKS = multiprocessing.get_context("forkserver")
# Importing them runs no operation, so TensorFlow has no threads yet that a fork would lose.
_FORKS.set_forkserver_preload(["tfpipe.commands.evaluation", "tfpipe.cli.main"])


def fork(function, *arguments, folder=".", variables=None):
    """A process that calls a module's function, with this one's environment and those variables."""
    with mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)):
        multiprocessing.forkserver.ensure_running()
    setting = os.path.abspath(folder), os.environ | (variables or {})
    process = _FORKS.Process(target=_call, args=(*setting, function, arguments), daemon=True)
    process.start()
    return process


def _call(folder, variables, function, arguments):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    with fewer_draws():
        function(*arguments)


def fewer_draws():
    """Workers try a custom view many times to see if it is random. These tests' views are not."""
    return mock.patch("tfpipe.engine.behaviour._DRAWS", 4)


def end(processes):
    for process in processes:
        process.kill()
        process.join()


class Workers:
    """The workers of one job. Each stays alive for many commands."""

    def __init__(self, folder, devices, last_has=None):
        """`devices` has each worker's number of logical devices; `last_has` more variables."""
        self.folder = folder
        self.addresses = addresses_of(len(devices))
        self.processes, self._commands, self._replies = [], [], []
        own = {len(devices) - 1: last_has or {}}
        for rank, count in enumerate(devices):
            # One way each, as a pipe for both ways would be a socket.
            (commands, ours), (replies, theirs) = _FORKS.Pipe(False), _FORKS.Pipe(False)
            variables = environment(self.addresses, rank) | own.get(rank, {})
            started = fork(_serve, count, commands, theirs, folder=folder, variables=variables)
            self.processes.append(started)
            self._commands.append(ours)
            self._replies.append(replies)
        for rank in range(len(devices)):
            self.outcome(rank)

    def start(self, flags, own=None, command="evaluate"):
        """`own` has more flags for some workers, by rank. A function's flags are its arguments."""
        for rank, commands in enumerate(self._commands):
            commands.send((command, [*flags, *(own or {}).get(rank, ())]))

    def has_ended(self, rank):
        return self._replies[rank].poll()

    def outcome(self, rank):
        """The exit status, standard output and standard error."""
        assert self._replies[rank].poll(240), f"worker {rank} hangs"
        return json.loads(self._replies[rank].recv())

    def outcomes(self, ranks=None):
        return list(zip(*map(self.outcome, ranks or range(len(self.processes))), strict=True))

    def run(self, flags, own=None, command="evaluate"):
        self.start(flags, own, command)
        return self.outcomes()

    def send_signal(self, rank, number):
        os.kill(self.processes[rank].pid, number)

    def close(self):
        end(self.processes)


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def _serve(devices, commands, replies):
    import tensorflow as tf

    from tfpipe.cli import main, process

    process.unwind_on_sigterm()
    process.start_tensorflow(one_thread_a_step=True)
    logical = [tf.config.LogicalDeviceConfiguration()] * devices
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
    replies.send('"ready"')
    while True:
        name, rest = commands.recv()
        output, errors = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
            try:
                status = name(*rest) if callable(name) else main.execute([name, *rest])
            except SystemExit:
                status = 128 + signal.SIGTERM
        replies.send(json.dumps([status, output.getvalue(), errors.getvalue()]))
