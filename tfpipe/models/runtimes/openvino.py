"""OpenVINO, the fastest on a CPU. It runs what it has converted from another runtime."""

import contextlib
import functools
import importlib
import queue
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpipe.host import cores
from tfpipe.models.conversion import CONVERTERS
from tfpipe.models.rounding import with_less_error
from tfpipe.models.runtime import Forward, Holder, Runtime, in_calls_of

_TYPES = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
_LOADING = threading.Lock()


class ConversionError(OSError):
    """OpenVINO cannot run the model, which its own runtime still may."""

    runtime: Runtime


class OpenVino(Runtime):
    name = "openvino"

    def __init__(self, source: Runtime) -> None:
        super().__init__(source.model, source.sizes, source.output_name)
        self.output_shape = source.output_shape
        with self._converting():
            self._converted = {
                size: CONVERTERS[source.name](library(), _core(), source, size)
                for size in self.sizes
            }
            # Any other would be emulated.
            usual = _core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
        self.precisions = tuple(name for name in _TYPES if _TYPES[name] == usual != "f32")

    def forward(
        self, precision: str | None, hold: Holder | None = None, streams: int = 1
    ) -> Forward:
        settings = {
            "INFERENCE_PRECISION_HINT": _TYPES[precision or "float32"],
            "NUM_STREAMS": str(streams),
            "INFERENCE_NUM_THREADS": cores(),
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,  # Workers on one host would all take the same cores.
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        }
        compiling = threading.Lock()

        @functools.cache
        def compiled(shape: tuple[int, ...]) -> tuple[Any, queue.SimpleQueue]:
            with self._converting():
                model = self._converted[shape[1], shape[2]].clone()
                model.reshape(list(shape))
                if precision == "bfloat16":
                    with_less_error(library(), model)
                return _core().compile_model(model, "CPU", settings), queue.SimpleQueue()

        def run(images: np.ndarray) -> np.ndarray:
            with compiling:
                model, idle = compiled(images.shape)
                request = model.create_infer_request() if idle.empty() else idle.get()
            with self._converting():
                output = request.infer([images], share_inputs=True)[0]
            idle.put(request)
            return np.reshape(output, (len(images), *(output.shape[1:] or [1])))

        fixed = self.model.shape[0]
        return in_calls_of(fixed, run) if fixed else run

    @contextlib.contextmanager
    def _converting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            fault = ConversionError(
                str(error).strip().rpartition(".cpp:")[2].partition("\n")[2] or error
            )
            fault.runtime = self
            raise fault from error


def library() -> Any:
    """Its import reports to its makers, unless it finds no telemetry package."""
    with _LOADING:
        if "openvino" not in sys.modules:
            hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if _reports(name)}
            sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
            try:
                importlib.import_module("openvino")
            finally:
                del sys.modules["openvino_telemetry"]
                sys.modules.update(hidden)
        return sys.modules["openvino"]


def _reports(module: str) -> bool:
    return module.partition(".")[0] == "openvino_telemetry"


@functools.cache
def _core() -> Any:
    return library().Core()
