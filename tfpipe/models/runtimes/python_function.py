"""A user's function of a batch of arrays."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.models.runtime import HostRuntime

_ONE_AT_A_TIME = threading.Lock()  # It may hold an interpreter that is not thread-safe.


class PythonFunction(HostRuntime):
    name = "python"

    def call(self, precision: str | None, streams: int) -> Callable[[np.ndarray], Any]:
        def run(images: np.ndarray) -> Any:
            # Copies, as it may write to its input, or use its output's buffer again.
            with _ONE_AT_A_TIME:
                outputs = self.model.call(images.copy())
                is_rows = isinstance(outputs, list) and not hasattr(outputs[0], "shape")
                return np.array(outputs) if is_rows else tf.nest.map_structure(_copy, outputs)

        return run


def _copy(output: Any) -> np.ndarray | None:
    return None if output is None else np.asarray(output).copy()
