"""Checks and times the steps in this folder under JAX, beside tuned PyTorch on the same device.

Run the copy that `export_step.py` wrote. Both sides have the same weights, start from uint8
canvases that are on the device, and end there with the merged probabilities.
"""

import argparse
import json
import lzma
import os
import sys
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs the card too.

import jax
import numpy as np
import seeded
import timm
import torch
import torch._inductor.config
from common import DEVIATION, MEAN, steady_rate
from jax.extend.backend import get_backend
from torch import nn
from torch.nn import functional

FOLDER = Path(__file__).parent
DEVICE = "cpu" if jax.default_backend() == "cpu" else "cuda"
MAX_DRIFT = {"bfloat16": 0.03, "float16": 0.006}

torch.backends.cudnn.benchmark = True
torch._inductor.config.freezing = True


class UNet(nn.Module):
    def __init__(self, widths=seeded.UNET_WIDTHS):
        super().__init__()
        self.down = nn.ModuleList(map(self.block, (3, *widths), widths))
        pairs = zip(widths[:0:-1], widths[-2::-1], strict=True)
        self.up = nn.ModuleList(self.block(below + width, width) for below, width in pairs)
        self.head = nn.Conv2d(widths[0], 21, 1)

    @staticmethod
    def block(channels, width):
        parts = []
        for inputs in (channels, width):
            parts += nn.Conv2d(inputs, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()
        return nn.Sequential(*parts)

    def forward(self, x):
        skips = []
        for block in self.down:
            x = block(functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for block, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            x = block(torch.cat([functional.interpolate(x, scale_factor=2), skip], 1))
        return self.head(x)


def torch_views(task, pixels):
    """[views * images, height, width, channels], in tfpipe's order."""
    mean, deviation = (255 * torch.tensor(values, device=DEVICE) for values in (MEAN, DEVIATION))
    crops = [(pixels - mean) / deviation]
    if task == "classification":
        corners = ((16, 16), (0, 0), (0, 32), (32, 0), (32, 32))
        crops = [crops[0][:, y : y + 224, x : x + 224] for x, y in corners]
    return torch.cat([view for crop in crops for view in (crop, crop.flip(2))])


def torch_step(task, precision, pixels, kernels, biases):
    model = timm.create_model("resnet50") if task == "classification" else UNet()
    products = [one for one in model.modules() if isinstance(one, nn.Conv2d | nn.Linear)]
    biased = [one for one in model.modules() if getattr(one, "bias", None) is not None]
    for product, adder, kernel, bias in zip(products, biased, kernels, biases, strict=True):
        product.weight.copy_(torch.tensor(kernel.T.swapaxes(2, 3) if kernel.ndim > 2 else kernel.T))
        adder.bias.copy_(torch.tensor(bias))
        if isinstance(adder, nn.BatchNorm2d):
            adder.weight.fill_(1)  # timm starts each residual branch at zero.
    model = model.eval().to(DEVICE, memory_format=torch.channels_last)

    @torch.compile(dynamic=False, fullgraph=True)
    def predict(pixels):
        images = torch_views(task, pixels).permute(0, 3, 1, 2)
        with torch.autocast(DEVICE, getattr(torch, precision)):
            logits = model(images.contiguous(memory_format=torch.channels_last))
        each = logits.movedim(1, -1).float().softmax(-1).unflatten(0, (-1, len(pixels)))
        return each.mean(0) if task == "classification" else (each[0] + each[1].flip(2)) / 2

    def step():
        merged = predict(pixels)
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return merged

    return step


def jax_program(name, arguments):
    """Runs the whole program, and gives its first output."""
    text = lzma.decompress((FOLDER / f"{name}.mlir.xz").read_bytes()).decode()
    program = get_backend().compile_and_load(text, jax.devices()[:1])
    on_device = jax.device_put(arguments)
    return lambda: jax.block_until_ready(program.execute(on_device))[0]


def passes(what, error, limit):
    is_right = error < limit  # NaN is not.
    print(f"  {what}: {error:.4f} (limit {limit}){'' if is_right else ' WRONG'}", flush=True)
    return is_right


def benchmark(task, precision, check_only):
    """Whether every check passed. What is wrong is not timed."""
    about = json.loads((FOLDER / f"{task}.json").read_text())
    stored = np.load(FOLDER / f"{task}.npz")
    count, limit = about["batch_size"], MAX_DRIFT[precision]
    print(f"{task}, {precision}, {count} images a step", flush=True)
    kernels = [seeded.kernel(*recipe) for recipe in about["kernels"]]
    biases = [stored[f"arr_{number}"] for number in range(len(kernels))]
    weights = [(kernels + biases)[at].astype(dtype) for at, dtype in about["weights"][precision]]
    canvases = seeded.canvases(count, about["side"])
    index = np.arange(count, dtype=np.int32)  # Also the classifier's labels.
    batch = [index, canvases, index] if task == "classification" else [index, canvases]
    step = jax_program(f"{task}-{precision}-step", batch + weights)
    views = jax_program(f"{task}-{precision}-views", batch)
    pixels = torch.tensor(canvases, device=DEVICE)

    def drift(merged):
        """The total-variation distance from TensorFlow's float32, for the worst image."""
        ours = seeded.sampled(np.asarray(merged))[stored["checked"]]
        distances = np.abs(ours - stored["expected"]).sum(-1) / 2
        return distances.reshape(len(ours), -1).mean(1).max()

    # A mean of crops is the same in any order, so the views are also compared one by one.
    gap = np.abs(np.asarray(views(), np.float32) - torch_views(task, pixels).cpu().numpy()).max()
    is_right = passes("views against PyTorch's", gap, 0.01)
    is_right &= passes("drift of tfpipe's step", drift(step()), limit)
    if check_only or not is_right:
        return is_right
    rate, views_rate = steady_rate(step, count), steady_rate(views, count)
    print(f"  tfpipe's step: {rate:,.1f} images/s, with {rate / views_rate:.1%} of it in the warp")
    peer = torch_step(task, precision, pixels, kernels, biases)
    if not passes("drift of PyTorch", drift(peer().cpu()), limit):
        return False
    peer_rate = steady_rate(peer, count)
    print(f"  tuned PyTorch: {peer_rate:,.1f} images/s; the ratio is {rate / peer_rate:.2f}")
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    tasks, precisions = ["classification", "segmentation"], list(MAX_DRIFT)
    parser.add_argument("--task", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--precision", nargs="+", choices=precisions, default=precisions)
    parser.add_argument("--check_only", action="store_true", help="time nothing")
    flags = parser.parse_args()
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, PyTorch {torch.__version__}")
    with torch.no_grad():
        passed = [benchmark(t, p, flags.check_only) for t in flags.task for p in flags.precision]
    if not all(passed):
        sys.exit("An output is wrong on this device.")


if __name__ == "__main__":
    main()
