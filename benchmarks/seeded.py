"""The kernels and images that `export_step.py` and `run_step.py` both make, so that none travel.

They come from `RandomState`, whose numbers, unlike `default_rng`'s, no NumPy release may change.
"""

import math

import numpy as np

UNET_WIDTHS = (32, 64, 128, 256)
# Only every seventh row and column of a mask's answer is stored. An odd step meets each phase of
# the pooling.
PIXEL_STEP = 7


def kernel(seed, shape, gain):
    """In Keras's layout. He's scale, which at a gain of 1 keeps the size of a ReLU's outputs."""
    values = np.random.RandomState(seed).standard_normal(shape)
    return (values * gain * math.sqrt(2 / math.prod(shape[:-1]))).astype(np.float32)


def canvases(count, side):
    """Coloured waves. Noise would look the same in every image and view, once it was pooled."""
    y, x = np.mgrid[:side, :side, :1][:2] / side
    images = []
    for seed in range(count):
        random = np.random.RandomState(seed)
        image = random.uniform(64, 192, 3)
        for cycles in (1, 4, 16):
            across, down, phase = random.normal(0, 2 * np.pi * cycles, 3)
            image = image + random.normal(0, 40, 3) * np.sin(across * x + down * y + phase)
        images.append(image.clip(0, 255).astype(np.uint8))
    return np.stack(images)


def sampled(probabilities):
    is_mask = probabilities.ndim == 4
    return probabilities[:, ::PIXEL_STEP, ::PIXEL_STEP] if is_mask else probabilities
