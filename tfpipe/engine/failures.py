"""What a device's errors mean, and the way round a function that XLA cannot compile."""

import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfpipe.errors import InputError

_OUT_OF_MEMORY = re.compile(
    r"(?i:out of memory|failed to allocate)|\bOOM\b|RESOURCE_EXHAUSTED|ALLOC_FAILED"
)


def is_out_of_memory(error: Exception) -> bool:
    """XLA and cuDNN report some as UNKNOWN or INTERNAL."""
    is_so = isinstance(error, tf.errors.ResourceExhaustedError)
    return is_so or bool(_OUT_OF_MEMORY.search(str(error)))


def failure_kind(error: Exception, *, on_a_cpu: bool) -> type[Exception]:
    """A device's own failure is no wrong input: a retry may pass."""
    is_internal = isinstance(error, tf.errors.InternalError | tf.errors.UnknownError)
    return OSError if is_internal and not on_a_cpu else InputError


def with_xla_fallback(
    compile_: Callable[[bool], Callable[..., Any]], *, jit: bool
) -> Callable[..., Any]:
    """`compile_(jit)`, which gives way to `compile_(False)` if XLA fails on the first call."""
    function, is_proven = compile_(jit), not jit

    def call(*arguments: Any) -> Any:
        nonlocal function, is_proven
        try:
            return function(*arguments)
        except tf.errors.OpError as error:
            if is_proven or is_out_of_memory(error):
                raise
            function = compile_(False)
            return function(*arguments)
        finally:
            is_proven = True

    return call
