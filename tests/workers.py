"""Real worker processes. Each stays alive for many commands, as starting is slow."""

import contextlib
import io
import json
import select
import signal
import subprocess
import sys
import time

from benchmarks.processes import addresses_of, environment


class Workers:
    def __init__(self, folder, devices, last_has=None):
        """`devices` has each worker's number of logical devices; `last_has` more variables."""
        self.folder = folder
        self.addresses = addresses_of(len(devices))
        own = {len(devices) - 1: last_has or {}}
        self.processes = [
            subprocess.Popen(
                [sys.executable, "-m", "tests.workers", str(count)],
                env=environment(self.addresses, rank) | own.get(rank, {}),
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
            )
            for rank, count in enumerate(devices)
        ]

    def start(self, flags, own=None, ranks=None, command="evaluate"):
        """`own` has more flags for some workers, by rank."""
        for rank in ranks or range(len(self.processes)):
            arguments = [command, *flags, *(own or {}).get(rank, ())]
            self.processes[rank].stdin.write(f"{json.dumps(arguments)}\n".encode())

    def has_ended(self, rank):
        return bool(select.select([self.processes[rank].stdout], [], [], 0)[0])

    def outcome(self, rank):
        """The exit status, standard output and standard error."""
        replies = self.processes[rank].stdout  # Unbuffered, or `select` would miss a line.
        assert select.select([replies], [], [], 90)[0], f"worker {rank} hangs"
        return json.loads(replies.readline())

    def run(self, flags, own=None, command="evaluate"):
        self.start(flags, own, command=command)
        return list(zip(*map(self.outcome, range(len(self.processes))), strict=True))

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def _from_python(keywords):
    """With a live function, given in both ways."""
    import tfpipe

    functions = {"same": lambda image: image}
    try:
        results = tfpipe.evaluate(
            views=["same", functions["same"]], functions=functions, **json.loads(keywords)
        )
    except tfpipe.InputError as error:
        return str(error)
    return [results.output_dir, results.metrics]


def _serve(devices):
    from tfpipe.cli import main, process

    process.unwind_on_sigterm()
    process.start_tensorflow(one_thread_a_step=True)
    import tensorflow as tf

    logical = [tf.config.LogicalDeviceConfiguration()] * devices
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
    for line in sys.stdin:
        name, *rest = json.loads(line)
        output, errors = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
            try:
                status = _from_python(*rest) if name == "python" else main.execute([name, *rest])
            except SystemExit:
                status = 128 + signal.SIGTERM
        print(json.dumps([status, output.getvalue(), errors.getvalue()]), flush=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
