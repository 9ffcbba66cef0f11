"""This host's devices: which precision and batch suit them, and how a step runs on them."""

import contextlib
import dataclasses
import functools
import itertools
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe import host
from tfpipe.data.feed import Batch
from tfpipe.errors import InputError, brief
from tfpipe.host import cores, has_fast_bfloat16, nvidia_gpus
from tfpipe.models.runtime import Holder

# Values in a step's largest tensor: what an accelerator gets by default, and what its kernels can
# index. Past that, some abort the process.
_USUAL_VALUES = 2**29
MOST_VALUES = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class OnDevice:
    """A column of a step's result, in a part on each device. Only `count` rows are of images."""

    parts: Sequence[tf.Tensor]
    count: int

    def numpy(self) -> np.ndarray:
        arrays = [part.numpy() for part in self.parts]
        return (arrays[0] if len(arrays) == 1 else np.concatenate(arrays))[: self.count]

    def __iter__(self) -> Iterator[Any]:
        """A row stays on its GPU. It leaves a TPU, which would compile for each mask's size."""
        if "GPU" not in self.parts[0].device:  # Slicing a tensor costs as much as a small mask.
            yield from itertools.islice(itertools.chain(*map(np.asarray, self.parts)), self.count)
            return
        places = [(part, row) for part in self.parts for row in range(len(part))]
        for part, row in places[: self.count]:
            with tf.device(part.device):
                one = part[row]
            yield one


def fetched(structure: Any) -> Any:
    return tf.nest.map_structure(OnDevice.numpy, structure)


@dataclasses.dataclass(frozen=True)
class Devices:
    kind: str  # CPU, GPU or TPU.
    strategy: tf.distribute.Strategy | None = None
    whole_step_xla: bool = False
    is_staged: bool = False  # The step is in `Stages`, and not one function.
    is_for_latency: bool = False  # One image at a time has all the cores.
    cores_a_stream: int = 1  # More where a step takes much memory.

    def for_host_runtimes(self, *, is_on_gpu: bool) -> "Devices":
        """They take arrays, one call at a time for each stream."""
        if self.kind == "TPU":
            raise InputError("A TPU runs only TensorFlow's models, on --runtime=tensorflow.")
        kind = "GPU" if is_on_gpu else "CPU"
        return Devices(kind, is_staged=True, is_for_latency=self.is_for_latency)

    @property
    def names(self) -> list[str]:
        if not self.strategy:
            return [f"{self.kind}:0"]
        return [name.rpartition("device:")[2] for name in self.strategy.extended.worker_devices]

    @property
    def streams(self) -> int:
        """Steps in flight. On an accelerator, one computes while others copy in and out."""
        if self.is_for_latency:
            return 1
        if self.kind != "CPU":
            return 1 if self.kind == "TPU" else 3
        alone = tf.config.threading.get_intra_op_parallelism_threads() == 1
        most = max(1, cores() // self.cores_a_stream)
        return most if alone else min(most, 4)

    def fast_precisions(self) -> list[str]:
        """The 16-bit ones that gain here. float16 comes first, as it leaves fewer near ties."""
        if self.kind == "GPU":
            details = map(tf.config.experimental.get_device_details, _gpus())
            oldest = min((one.get("compute_capability", (0, 0)) for one in details), default=(7, 0))
            return ["float16"] * (oldest >= (7, 0)) + ["bfloat16"] * (oldest >= (8, 0))
        return ["bfloat16"] * (self.kind == "TPU" or has_fast_bfloat16())

    def best_batch_size(self, view_pixels: int, views: int, peak_values: int = 0) -> int:
        """Images a device.

        `peak_values` is the size of the largest tensor that one view of one image makes.
        """
        if self.kind != "CPU":
            passes = min(512 * 224**2 / view_pixels, _USUAL_VALUES / max(peak_values, 1))
            return int(np.clip(passes // views, 1, 4096))
        # Many streams share one interpreter, so each needs longer steps.
        passes = max(200 * 32**2 / view_pixels, 20 * min(1, 224**2 / view_pixels))
        return int(np.clip(round(passes * max(1, self.streams / 8) / views), 1, 512))

    def best_rows(self, view_pixels: int, rows: int, *, is_second: bool) -> int:
        """Views in one call of a model, of a staged step's `rows`.

        A CPU does best when a call's activations stay in its cache. A second scorer gets few views.
        """
        if self.kind != "CPU":
            return -(-rows // 16) if is_second else rows
        most = (
            8 * 32**2 / view_pixels
            if is_second
            else max(50 * 32**2, min(view_pixels, 224**2) * 5) / view_pixels
        )
        return max(size for size in range(1, max(1, int(most)) + 1) if is_second or not rows % size)

    @property
    def holder(self) -> Holder | None:
        """oneDNN reorders constant weights once; XLA compiles faster when they are arguments."""
        return self.variable if self.whole_step_xla else None

    def variable(self, value: Any) -> tf.Variable:
        with self.strategy.scope() if self.strategy else contextlib.nullcontext():
            return tf.Variable(value, trainable=False)

    def compiled(self, step: Callable[[Batch], Any], size: int) -> Callable[[Batch], Any]:
        """Takes a NumPy batch, and gives the step's result with each column `OnDevice`.

        It pads the batch to `size` images a device, so that the step is traced once.
        """
        compiled = tf.function(step, jit_compile=self.whole_step_xla, autograph=False)
        on_devices = self._spread(compiled, size) if self.strategy else compiled
        total = size * len(self.names)
        traced = {}  # For each type of pixels.

        def run(batch: Batch) -> Any:
            count = len(batch["index"])
            with tf.device("CPU:0"):
                tensors = tf.nest.map_structure(lambda a: tf.constant(padded(a, total)), batch)
            if (kind := batch["inputs"][0].dtype) not in traced:
                traced[kind] = on_devices.get_concrete_function(tensors)
            results = traced[kind](tensors) if self.strategy else [traced[kind](tensors)]
            return tf.nest.map_structure(lambda *parts: OnDevice(parts, count), *results)

        return run

    def _spread(self, step: Any, size: int) -> Any:
        strategy: Any = self.strategy

        def spread(batch: Batch) -> Any:
            def share(context: tf.distribute.experimental.ValueContext) -> Batch:
                start = context.replica_id_in_sync_group % len(self.names) * size
                with tf.device("CPU:0"):
                    return dict(tf.nest.map_structure(lambda t: t[start : start + size], batch))

            shares = strategy.experimental_distribute_values_from_function(share)
            # Given the tf.function itself, the strategy may compile all replicas as one.
            per_replica = strategy.run(lambda own: step(own), (shares,))
            return strategy.experimental_local_results(per_replica)

        return tf.function(spread, autograph=False)


def find_devices(tpu: str | None, note: Callable[[str], None]) -> Devices:
    if tpu:
        return Devices("TPU", _tpu_strategy(tpu), whole_step_xla=True)
    kind = "GPU" if _gpus() else "CPU"
    if kind == "CPU" and nvidia_gpus():
        note(f"This runs on the CPU, though the host has an NVIDIA GPU: {_why_no_gpu()}")
    names = [device.name for device in tf.config.list_logical_devices(kind)]
    # A program that has joined a cluster of TensorFlow's own also sees other workers' devices.
    with tf.device("CPU:0"):
        own = tf.constant(0).device.rpartition("device:")[0]
    names = [name for name in names if name.startswith((own, "/device:"))]
    strategy = tf.distribute.MirroredStrategy(names) if len(names) > 1 else None
    return Devices(
        kind, strategy, whole_step_xla=kind == "GPU", is_staged=kind == "CPU" and not strategy
    )


@functools.cache
def _tpu_strategy(tpu: str) -> tf.distribute.Strategy:
    """Connecting again would reset the TPU, and lose the weights of an earlier `Predictor`."""
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver.connect(tpu)
    except Exception as error:
        build = " This TensorFlow is built for CUDA; docs/cluster.md says how to get the TPU's."
        hint = build * tf.test.is_built_with_cuda()
        raise InputError(f"Cannot reach the TPU {tpu}: {brief(error)}{hint}") from error
    return tf.distribute.TPUStrategy(resolver)


def _why_no_gpu() -> str:
    if tf.config.list_physical_devices("GPU"):
        return "this program has hidden it from TensorFlow."
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={chosen} hides it."
    if not tf.test.is_built_with_cuda():
        return "this TensorFlow is built without CUDA. Install tfpipe with its `cuda` extra."
    return (
        "TensorFlow cannot load CUDA's libraries, or use its driver. Install tfpipe with its "
        "`cuda` extra; TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's own reason."
    )


def visible_gpus() -> list[Any]:
    """Equal for workers that would take the same GPUs."""
    return [nvidia_gpus() or socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")]


def share_gpus(place: int, sharers: int) -> None:
    """Takes this worker's part of the GPUs that several see. With too few, they share memory."""
    gpus, host.place_among_sharers = _gpus(), place
    with contextlib.suppress(RuntimeError, ValueError):  # The program has set them up already.
        if gpus and sharers > 1:
            tf.config.set_visible_devices(gpus[place % len(gpus) :: sharers], "GPU")
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)


_TF32_WAS_ON: list[bool] = []  # An entry for each `true_float32` that is open, on any thread.
_TF32_LOCK = threading.Lock()


@contextlib.contextmanager
def true_float32() -> Iterator[None]:
    """Recent GPUs round float32 products to TF32 unless told not to."""
    with _TF32_LOCK:
        _TF32_WAS_ON.append(tf.config.experimental.tensor_float_32_execution_enabled())
        tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _TF32_LOCK:
            tf.config.experimental.enable_tensor_float_32_execution(_TF32_WAS_ON.pop())


def _gpus() -> list[tf.config.PhysicalDevice]:
    return list(tf.config.get_visible_devices("GPU"))


def padded(array: np.ndarray, length: int) -> np.ndarray:
    if len(array) == length:
        return array
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])
