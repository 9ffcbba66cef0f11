"""A `torch.nn.Module`, on the GPU where PyTorch has one."""

import contextlib
import copy
import functools
import hashlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe import files, host
from tfpipe.errors import InputError, brief
from tfpipe.models.endings import evident_outputs
from tfpipe.models.layout import chosen_output
from tfpipe.models.model import Model
from tfpipe.models.runtime import Forward, HostRuntime, from_extra
from tfpipe.views.geometry import Size

# A module may keep state between its layers, and one call already uses all the cores.
_ONE_AT_A_TIME = threading.Lock()


def is_module(given: Any) -> bool:
    """Whoever has one has imported PyTorch, which takes seconds."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(given, torch.nn.Module)


def from_module(module: Any, weights: str | None, *, is_own: bool) -> Model:
    """It works on a copy of a caller's module, which keeps its mode, device and type."""
    import torch

    name = type(module).__name__
    try:
        module = (module if is_own else copy.deepcopy(module)).eval().float()
    except Exception as error:
        raise InputError(f"Cannot copy {name}: {brief(error)}") from error
    if weights:
        _load_weights(module, weights)
    digest = hashlib.sha256(repr(module).encode())
    for _, tensor in [*module.named_parameters(), *module.named_buffers()]:
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    shape = (None,) * 4
    return Model(
        name, module, shape, tf.float32, PyTorch.name, digest=digest.hexdigest(), is_opaque=True
    )


def _load_weights(module: Any, path: str) -> None:
    import torch

    try:
        with files.as_local(path) as local:
            if path.lower().endswith(".safetensors"):
                state = from_extra("safetensors.torch", "torch", path).load_file(local)
            else:
                state = torch.load(local, "cpu", weights_only=True)
        # Training scripts wrap it, and DataParallel puts its own name first.
        state = next((state[key] for key in ("state_dict", "model") if key in state), state)
        if not any(name.startswith("module.") for name in module.state_dict()):
            state = {name.removeprefix("module."): value for name, value in state.items()}
        module.load_state_dict(state)
    except Exception as error:
        is_code = "weights_only" in str(error).lower().replace(" ", "_")
        cause = "it holds more than tensors. Save the state_dict." if is_code else brief(error)
        raise InputError(f"Cannot load --weights={path}: {cause}") from error


class PyTorch(HostRuntime):
    name = "torch"
    precisions = ("bfloat16", "float16")

    def __init__(self, model: Model, sizes: list[Size], output_name: str | None) -> None:
        import torch

        self.is_on_gpu = torch.cuda.is_available()
        gpu = host.place_among_sharers % max(torch.cuda.device_count(), 1)
        self._device = torch.device(f"cuda:{gpu}" if self.is_on_gpu else "cpu")
        model.call.to(self._device)
        super().__init__(model, sizes, output_name)

    def evident_outputs(self) -> str | None:
        return self.model.outputs or self._ending

    @functools.cached_property
    def _ending(self) -> str | None:
        """Autograd records the operations."""
        import torch

        with contextlib.suppress(RuntimeError), _ONE_AT_A_TIME, torch.enable_grad():
            outputs = self.model.call(self._zeros().requires_grad_().clone())
            return evident_outputs(
                getattr(chosen_output(outputs, self.output_name), "grad_fn", None),
                lambda node: node.name(),
                lambda node: [maker for maker, _ in node.next_functions],
            )
        return None

    def _zeros(self) -> Any:
        import torch

        return torch.zeros(2, self.model.image_shape[2], *self.sizes[0], device=self._device)

    def call(self, precision: str | None, streams: int) -> Forward:
        import torch

        is_mixed = precision in self.precisions
        narrow = getattr(torch, precision) if precision and is_mixed else None

        def run(images: np.ndarray) -> np.ndarray:
            with (
                _ONE_AT_A_TIME,
                _without_tf32() if self.is_on_gpu else contextlib.nullcontext(),
                torch.no_grad(),
                torch.autocast(self._device.type, narrow, enabled=is_mixed),
            ):
                # A copy, as a module may write to its input.
                pixels = torch.tensor(images, device=self._device)
                if precision and self._takes_channels_last:
                    pixels = pixels.contiguous(memory_format=torch.channels_last)
                output = torch.as_tensor(chosen_output(self.model.call(pixels), self.output_name))
                return (output.float() if output.is_floating_point() else output).cpu().numpy()

        return run

    @functools.cached_property
    def _takes_channels_last(self) -> bool:
        """It is faster, but a module that calls `view` on its activations fails on it."""
        import torch

        try:
            self.model.call(self._zeros().contiguous(memory_format=torch.channels_last))
        except RuntimeError:
            return False
        return True


@contextlib.contextmanager
def _without_tf32() -> Iterator[None]:
    """Recent GPUs round float32 convolutions to TF32 unless told not to."""
    import torch

    settings = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]
    before = [one.fp32_precision for one in settings]
    try:
        for one in settings:
            one.fp32_precision = "ieee"
        yield
    finally:
        for one, value in zip(settings, before, strict=True):
            one.fp32_precision = value
