"""Process-wide choices, which the command line may make and a library call must not."""

import contextlib
import gc
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import NoReturn


def start_tensorflow(*, one_thread_a_step: bool) -> None:
    """Loads TensorFlow without its chatter, unless TF_CPP_MIN_LOG_LEVEL asks for that."""
    is_quiet = "TF_CPP_MIN_LOG_LEVEL" not in os.environ
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # PyTorch may share the GPU.
    os.environ["KERAS_BACKEND"] = "tensorflow"
    standard_error = os.dup(2)
    gc.disable()  # Importing makes a million objects that all stay.
    try:
        if is_quiet:
            warnings.simplefilter("ignore")
            # Its first lines are written before it reads the log level.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), 2)
        import tensorflow as tf

        from tfpipe.host import cores

        tf.config.list_physical_devices()
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
        gc.freeze()
        gc.enable()
    if is_quiet:
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).setLevel(logging.ERROR)
    # A step on each core is faster than one step across the cores. TensorFlow's own count of them
    # ignores a container's quota. A caller that has run it already has made its own choice.
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(1 if one_thread_a_step else cores())


def on_a_roomy_stack(function: Callable[[], int]) -> int:
    """CPython maps and unmaps 16 kB whenever a call crosses the end of its frames' memory.

    Tracing does that up to 70,000 times, by the luck of its depth. A huge frame has room after it.
    """

    def call() -> int:
        return function()

    call.__code__ = call.__code__.replace(co_stacksize=2**16)
    return call()


class Terminated(SystemExit):
    """A scheduler's SIGTERM."""


def unwind_on_sigterm() -> None:
    """So that progress is saved, as on Ctrl-C."""

    def unwind(number: int, frame: object) -> NoReturn:
        raise Terminated

    signal.signal(signal.SIGTERM, unwind)


def leave(status: int) -> NoReturn:
    """Skips TensorFlow's teardown, which takes most of a second. All files are closed by now."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)
