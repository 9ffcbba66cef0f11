"""The rewrites that lessen bfloat16's error in OpenVINO."""

import numpy as np
import tensorflow as tf

from tests.samples import noise
from tfpipe.models.centring import centre, typical_pixels
from tfpipe.models.rounding import _rounded_together
from tfpipe.models.runtimes import openvino


def test_openvinos_rounding_keeps_each_kernels_sum():

    kernel = np.random.default_rng(0).normal(size=(16, 8, 3, 3)).astype(np.float32)
    rounded = _rounded_together(kernel)
    nearest = tf.cast(tf.cast(kernel, tf.bfloat16), tf.float32).numpy()
    assert (tf.cast(tf.cast(rounded, tf.bfloat16), tf.float32).numpy() == rounded).all()
    together, apart = ((one - kernel).sum((2, 3)).std() for one in (rounded, nearest))
    assert together < apart / 5


def test_centring_keeps_the_model_and_spares_bfloat16_a_large_mean():

    ov, rng = openvino.library(), np.random.default_rng(0)
    ops, images = ov.opset13, noise(1, 3, 32, 32).astype(np.float32)

    def convolution(x, outputs, size, pad):
        kernel = rng.normal(0, 0.01, (outputs, x.shape[1], size, size)).astype(np.float32)
        return ops.convolution(x, kernel, [1, 1], [pad] * 2, [pad] * 2, [1, 1])

    given = ops.parameter(images.shape, np.float32)
    raised = ops.relu(ops.add(convolution(given, 8, 3, 1), np.float32(500)))
    pooled = ops.max_pool(raised, [2, 2], [1, 1], [1, 1], [1, 1], [3, 3]).output(0)
    reader, other = convolution(pooled, 4, 1, 0), convolution(pooled, 4, 3, 0)
    padded = convolution(ops.add(reader, np.float32(500)), 4, 3, 1)
    model = ov.Model([reader, other, padded], [given])

    def values(images, tensors):
        return openvino._values(model, images, tensors)

    tensors = [result.input_value(0) for result in model.get_results()]
    expected = values(images, tensors)
    typical = typical_pixels((32, 32, 3)).transpose(2, 0, 1)[None]
    centre(ov, model, lambda tensors: values(typical, tensors))
    *found, read = values(images, [*(r.input_value(0) for r in model.get_results()), pooled])
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert abs(read).max() < 50
