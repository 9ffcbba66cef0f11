"""A user's function of a batch of arrays."""

import threading

import numpy as np

from tfpipe.models.layout import chosen_output
from tfpipe.models.runtime import Forward, HostRuntime

_ONE_AT_A_TIME = threading.Lock()  # It may hold an interpreter that is not thread-safe.


class PythonFunction(HostRuntime):
    name = "python"

    def call(self, precision: str | None, streams: int) -> Forward:
        def run(images: np.ndarray) -> np.ndarray:
            # Copies, as it may write to its input, or use its output's buffer again.
            with _ONE_AT_A_TIME:
                outputs = self.model.call(images.copy())
                is_rows = isinstance(outputs, list) and not hasattr(outputs[0], "shape")
                output = outputs if is_rows else chosen_output(outputs, self.output_name)
                return np.asarray(output).copy()

        return run
