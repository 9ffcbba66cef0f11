"""Takes each channel's mean out of an activation, and puts it back after the convolution.

bfloat16's error grows with a value's size, so a channel that varies little about a large mean
loses its detail. In float32 the model is the same, whatever means are used.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import ndimage

_LEAST_GAIN = 1.5  # By which centring must shrink what a convolution reads.
# Smaller maps come late in a model, where most of its weights make them slow to measure.
_LEAST_PLACES = 14 * 14


def typical_pixels(shape: tuple[int, ...]) -> np.ndarray:
    """Smooth noise, which gives about a photo's means, and the same ones for any data."""
    noise = np.random.default_rng(0).standard_normal(shape)
    layers = (ndimage.gaussian_filter(noise, (width, width, 0.5)) for width in (1, 4, 16))
    pixels = sum(layer / (layer.std() + 1e-9) * 25 for layer in layers)
    return np.clip(115 + pixels, 0, 255).astype(np.float32)


def centre(ov: Any, model: Any, measure: Callable[[list[Any]], list[np.ndarray]]) -> None:
    """Changes `model`. `measure` gives the values of some of its tensors on a typical image."""
    found, taken = [], set()
    # A pool's input comes first, and is the one to centre: that fuses with its convolution.
    for output in (node.output(0) for node in model.get_ordered_ops() if node.get_output_size()):
        if (readers := _convolutions(output)) and readers[0].get_name() not in taken:
            found.append((output, readers))
            taken.add(readers[0].get_name())
    if not found:
        return
    measured = measure([readers[0].input_value(0) for _, readers in found])
    for (output, readers), values in zip(found, measured, strict=True):
        kernels = [reader.input_value(1).get_node().data for reader in readers]
        mean, variance = values.mean((0, 2, 3)), values.var((0, 2, 3))
        weight = sum(np.square(kernel).sum((0, 2, 3)) for kernel in kernels)
        if not weight @ (mean**2 + variance) > _LEAST_GAIN**2 * (weight @ variance):
            continue
        mean = mean.astype(tf.bfloat16.as_numpy_dtype).astype(np.float32)
        _shift(ov, output, -mean)
        for reader, kernel in zip(readers, kernels, strict=True):
            _shift(ov, reader.output(0), kernel.sum((2, 3), np.float64) @ mean)


def _shift(ov: Any, output: Any, by: np.ndarray) -> None:
    readers = output.get_target_inputs()
    shifted = ov.opset13.add(output, by.astype(np.float32).reshape(1, -1, 1, 1))
    for reader in readers:
        reader.replace_source_output(shifted.output(0))


def _pool(output: Any) -> Any:
    nodes = [reader.get_node() for reader in output.get_target_inputs()]
    return nodes[0] if [node.get_type_name() for node in nodes] == ["MaxPool"] else None


def _convolutions(output: Any) -> list[Any]:
    """All that read it, directly or after a maximum, if each can take centred values."""
    pool = _pool(output)
    inputs = (pool.output(0) if pool else output).get_target_inputs()
    fit = all(one.get_index() == 0 and _fits(one.get_node()) for one in inputs)
    return sorted((one.get_node() for one in inputs if fit), key=lambda node: node.get_name())


def _fits(node: Any) -> bool:
    """Padding is zero, and would have to be minus the mean."""
    if node.get_type_name() != "Convolution":
        return False
    kernel, shape = node.input_value(1).get_node(), node.get_input_partial_shape(0)
    about = node.get_attributes()
    return bool(
        kernel.get_type_name() == "Constant"
        and kernel.get_element_type().get_type_name() == "f32"
        and shape.is_static
        and len(shape) == 4
        and np.prod(shape.to_shape()[2:]) >= _LEAST_PLACES
        and not any([*about["pads_begin"], *about["pads_end"]])
    )
