"""Halves OpenVINO's error in bfloat16, and with it the number of near ties to score again."""

from typing import Any

import numpy as np
import tensorflow as tf

_CONVOLUTIONS = ("Convolution", "GroupConvolution")
# The largest kernels come last in a model, where neighbouring pixels are no longer alike.
_MOST_WEIGHTS = 2**18


def with_less_error(ov: Any, model: Any) -> None:
    """Changes `model`, but not the weights that it shares."""
    for node in model.get_ordered_ops():
        if node.get_input_size() != 2:
            continue
        source, constant = (one.get_node() for one in node.input_values())
        if constant.get_type_name() != "Constant" or constant.get_element_type() != ov.Type.f32:
            continue
        if node.get_type_name() in _CONVOLUTIONS and constant.data.size <= _MOST_WEIGHTS:
            rounded = ov.op.Constant(_rounded_together(constant.data))
            node.input(1).replace_source_output(rounded.output(0))
        elif node.get_type_name() == "Add" and source.get_type_name() in _CONVOLUTIONS:
            # OpenVINO rounds a bias to bfloat16, but not a sum that follows another operation.
            node.input(0).replace_source_output(ov.opset13.clamp(source, -3e38, 3e38).output(0))


def _rounded_together(kernel: np.ndarray) -> np.ndarray:
    """Each tap's error is carried to the next smaller one, so they cancel on a smooth image."""
    taps = kernel.reshape(-1, kernel.shape[-2] * kernel.shape[-1])
    rows, rounded, carried = np.arange(len(taps)), np.empty_like(taps), np.float32(0)
    for column in np.argsort(-np.abs(taps), 1).T:
        wanted = taps[rows, column] + carried
        rounded[rows, column] = wanted.astype(tf.bfloat16.as_numpy_dtype)
        carried = wanted - rounded[rows, column]
    return rounded.reshape(kernel.shape)
