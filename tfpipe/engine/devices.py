"""This host's devices: which precision and batch suit them, and how a step runs on them."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.data.feed import Batch
from tfpipe.errors import InputError, brief
from tfpipe.host import cores, has_fast_bfloat16
from tfpipe.models.runtime import Holder

# Takes a NumPy batch of any length up to the batch size, and a function that picks what to fetch.
Runner = Callable[[Batch, Callable[[Any], Any]], Any]


@dataclasses.dataclass(frozen=True)
class Devices:
    kind: str  # CPU, GPU or TPU.
    strategy: tf.distribute.Strategy | None = None
    whole_step_xla: bool = False

    @property
    def names(self) -> list[str]:
        return list(self.strategy.extended.worker_devices) if self.strategy else [f"{self.kind}:0"]

    @property
    def streams(self) -> int:
        """Steps in flight. On an accelerator, one computes while others copy in and out."""
        if self.kind != "CPU":
            return 1 if self.kind == "TPU" else 3
        alone = tf.config.threading.get_intra_op_parallelism_threads() == 1
        return cores() if alone else min(cores(), 4)

    def best_precision(self) -> str:
        if self.kind == "GPU":
            details = map(tf.config.experimental.get_device_details, _gpus())
            oldest = min(one.get("compute_capability", (0, 0)) for one in details)
            return "bfloat16" if oldest >= (8, 0) else "float16" if oldest >= (7, 0) else "float32"
        return "bfloat16" if self.kind == "TPU" or has_fast_bfloat16() else "float32"

    def best_batch_size(self, view_pixels: int, views: int) -> int:
        """Images a device. A CPU does best when a step's activations stay in its cache."""
        if self.kind != "CPU":
            return int(np.clip(512 * 224**2 // (view_pixels * views), 1, 4096))
        # Many streams share one interpreter, so each needs longer steps.
        passes = max(100 * 32**2 / view_pixels, 8 * min(1, 224**2 / view_pixels))
        return int(np.clip(round(passes * max(1, self.streams / 8) / views), 1, 512))

    @property
    def holder(self) -> Holder | None:
        """oneDNN reorders constant weights once; XLA compiles faster when they are arguments."""
        return self.variable if self.whole_step_xla else None

    def variable(self, value: Any) -> tf.Variable:
        with self.strategy.scope() if self.strategy else contextlib.nullcontext():
            return tf.Variable(value, trainable=False)

    def runner(self, step: Callable[[Batch], Any], size: int) -> Runner:
        """Pads each batch to `size` images a device, so that the step is traced once."""
        compiled = tf.function(step, jit_compile=self.whole_step_xla, autograph=False)
        on_devices = self._spread(compiled, size) if self.strategy else compiled
        total = size * len(self.names)
        traced = {}  # For each type of pixels.

        def run(batch: Batch, wanted: Callable[[Any], Any]) -> Any:
            count = len(batch["index"])
            with tf.device("CPU:0"):
                tensors = tf.nest.map_structure(lambda a: tf.constant(_padded(a, total)), batch)
            if (kind := batch["inputs"][0].dtype) not in traced:
                traced[kind] = on_devices.get_concrete_function(tensors)
            return tf.nest.map_structure(lambda t: t.numpy()[:count], wanted(traced[kind](tensors)))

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
            results = strategy.experimental_local_results(per_replica)
            with tf.device("CPU:0"):
                return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *results)

        return tf.function(spread, autograph=False)


def find_devices(tpu: str | None, task: str = "") -> Devices:
    """In a cluster, `task` is how the names of this worker's own devices start."""
    if tpu:
        try:
            resolver = tf.distribute.cluster_resolver.TPUClusterResolver.connect(tpu)
        except Exception as error:
            raise InputError(f"Cannot reach the TPU {tpu}: {brief(error)}") from error
        return Devices("TPU", tf.distribute.TPUStrategy(resolver), whole_step_xla=True)
    kind = "GPU" if _gpus() else "CPU"
    names = [device.name for device in tf.config.list_logical_devices(kind)]
    names = [name for name in names if name.startswith(task)]
    strategy = tf.distribute.MirroredStrategy(names) if len(names) > 1 else None
    return Devices(kind, strategy, whole_step_xla=kind == "GPU")


@contextlib.contextmanager
def true_float32() -> Iterator[None]:
    """Recent GPUs round float32 products to TF32 unless told not to."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def _gpus() -> list[tf.config.PhysicalDevice]:
    return list(tf.config.get_visible_devices("GPU"))


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    if len(array) == length:
        return array
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])
