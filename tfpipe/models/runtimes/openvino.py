"""OpenVINO, the fastest on a CPU. It runs what it has converted from another runtime."""

import contextlib
import dataclasses
import functools
import importlib
import math
import queue
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfpipe.host import cores
from tfpipe.models.centring import centre, typical_pixels
from tfpipe.models.conversion import convert, shareable
from tfpipe.models.model import Model
from tfpipe.models.rounding import with_less_error
from tfpipe.models.runtime import Forward, Holder, Runtime, in_calls_of
from tfpipe.views.geometry import Size

_TYPES = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
_LARGE_OUTPUT = 2**22  # Values.
# Its bindings deadlock if two threads make the process's first call together.
_FIRST_USE = threading.RLock()


class ConversionError(OSError):
    """OpenVINO cannot run the model, which its own runtime still may."""

    runtime: Runtime | None


class Converted(NamedTuple):
    by_size: dict[Any, Any]
    output_shape: list[int]


class OpenVino(Runtime):
    name = "openvino"
    is_converted = True

    def __init__(self, model: Model, sizes: list[Size], output_name: str | None) -> None:
        """`model.call` is a `Converted`."""
        super().__init__(model, sizes, output_name)
        self._converted, self.output_shape = model.call
        self._ready: dict[Any, tuple[Any, queue.SimpleQueue, Any]] = {}
        # Any other would be emulated.
        usual = _core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
        self.precisions = tuple(name for name in _TYPES if _TYPES[name] == usual != "f32")

    @classmethod
    def of(cls, source: Runtime) -> "OpenVino":
        with _FIRST_USE, _converting(None):
            by_size = {size: convert(library(), _core(), source, size) for size in source.sizes}
        model = dataclasses.replace(source.model, call=Converted(by_size, source.output_shape))
        return cls(model, source.sizes, source.output_name)

    def saved(self, size: Size) -> list[bytes]:
        """As `restored` takes them."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.xml")
            library().save_model(self._converted[size], path, compress_to_fp16=False)
            return [path.read_bytes(), path.with_suffix(".bin").read_bytes()]

    def forward(
        self, precision: str | None, hold: Holder | None = None, streams: int = 1
    ) -> Forward:
        settings = {
            "INFERENCE_PRECISION_HINT": _TYPES[precision or "float32"],
            "NUM_STREAMS": str(min(streams, cores())),
            "INFERENCE_NUM_THREADS": cores(),
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,  # Workers on one host would all take the same cores.
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        }
        ready = self._ready

        def infer(images: np.ndarray) -> np.ndarray:
            if (key := (precision, streams, images.shape)) not in ready:
                with _FIRST_USE:
                    if key not in ready:
                        model = self._compiled(images.shape, precision, settings)
                        own = model, queue.SimpleQueue[Any](), _large_output(model)
                        output = _infer(*own, images)
                        ready[key] = own
                        return output
            return _infer(*ready[key], images)

        def run(images: np.ndarray) -> np.ndarray:
            with _converting(self):
                outputs = infer(images)
            # Its activations turn NaN into numbers, so a damaged image would get an answer.
            if not self.has_finite_inputs:
                outputs[~np.isfinite(images).all((1, 2, 3))] = np.nan
            return outputs

        fixed = self.model.shape[0]
        return in_calls_of(fixed, run) if fixed else run

    def _compiled(self, shape: tuple[int, ...], precision: str | None, settings: Any) -> Any:
        model = self._converted[shape[1], shape[2]].clone()
        if precision == "bfloat16" and self.normalization:
            typical = np.asarray(self.normalization(typical_pixels(shape[1:])), np.float32)
            # A batch of one could lose its axis to a squeeze.
            images = np.stack([typical] * (self.model.shape[0] or min(shape[0], 2)))
            model.reshape(list(images.shape))
            centre(library(), model, functools.partial(_values, model, images))
        model.reshape(list(shape))
        if precision == "bfloat16":
            with_less_error(library(), model)
        return _core().compile_model(model, "CPU", settings)


def _values(model: Any, images: np.ndarray, tensors: list[Any]) -> list[np.ndarray]:
    """In float32. Only the part of the model that leads to them is compiled."""
    ov = library()
    results = [ov.opset13.result(tensor) for tensor in tensors]
    part = ov.Model(results, model.get_parameters()).clone()
    del results  # They would count as readers of the tensors.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    return list(_core().compile_model(part, "CPU", settings)([images]).to_tuple())


def restored(graph: bytes, weights: bytes) -> Any:
    with _FIRST_USE, _converting(None):
        return _core().read_model(graph, weights)


@contextlib.contextmanager
def _converting(runtime: Runtime | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Its messages start with a line for each source file that they passed through.
        fault = ConversionError(str(error).rpartition(".cpp:")[2].partition("\n")[2] or error)
        fault.runtime = runtime
        raise fault from error


def _large_output(model: Any) -> Any:
    port = model.outputs[0]
    return port if port.partial_shape.is_static and math.prod(port.shape) > _LARGE_OUTPUT else None


def _infer(model: Any, idle: queue.SimpleQueue, port: Any, images: np.ndarray) -> np.ndarray:
    try:
        request = idle.get_nowait()
    except queue.Empty:
        request = model.create_infer_request()
    if port is not None:
        # Straight into the caller's array, as a map may take hundreds of megabytes.
        output = np.empty(tuple(port.shape), port.element_type.to_dtype())
        request.set_output_tensor(0, library().Tensor(output, shared_memory=True))
        request.infer([shareable(images)], share_inputs=True, share_outputs=True)
    else:
        output = request.infer([shareable(images)], share_inputs=True)[0]
    idle.put(request)
    return np.reshape(output, (len(images), *(output.shape[1:] or [1])))


def library() -> Any:
    """Its import reports to its makers, unless it finds no telemetry package."""
    with _FIRST_USE:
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
