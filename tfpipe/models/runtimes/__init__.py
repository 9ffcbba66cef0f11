"""The table of runtimes, by the names that a `Model` gives."""

from tfpipe.models.runtime import Runtime
from tfpipe.models.runtimes.litert import LiteRt
from tfpipe.models.runtimes.onnx_runtime import OnnxRuntime
from tfpipe.models.runtimes.openvino import OpenVino
from tfpipe.models.runtimes.python_function import PythonFunction
from tfpipe.models.runtimes.pytorch import PyTorch
from tfpipe.models.runtimes.tensorflow_graph import TensorFlowGraph

RUNTIMES: dict[str, type[Runtime]] = {
    kind.name: kind
    for kind in (TensorFlowGraph, OnnxRuntime, LiteRt, PyTorch, OpenVino, PythonFunction)
}
