"""Steps that change pixel values. Images are float32, [images, height, width, channels], 0-255."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.views.draws import Draws, Numbers
from tfpipe.views.steps import Uniform


def recolour(images: tf.Tensor, name: str, numbers: Numbers, draws: Draws, reach: int) -> tf.Tensor:
    """A blur is traced for the radius `reach`, which is no less than its own."""
    arguments = {
        key: tf.reshape(tf.cast(value, tf.float32), [-1, 1, 1, 1])
        for key, value in draws.arguments(numbers).items()
    }
    if name == "noise":
        normal = draws.normal(numbers, math.prod(images.shape[1:]))
        arguments["normal"] = tf.reshape(normal, [-1, *images.shape[1:]])
    elif name == "salt_and_pepper":
        chance = draws.share(numbers.noise[0], math.prod(images.shape[1:3]))
        arguments["chance"] = tf.reshape(chance, [-1, *images.shape[1:3], 1])
    elif name == "blur":
        arguments["reach"] = reach
    return tf.clip_by_value(_STEPS[name](images, **arguments), 0.0, 255.0)


def blur_radius(sigma: Any) -> int:
    return int(4 * (sigma.high if isinstance(sigma, Uniform) else sigma) + 0.5)


def luma(images: tf.Tensor) -> tf.Tensor:
    """ITU-R 601, as Pillow. A grey image is its own luma."""
    if images.shape[-1] != 3:
        return tf.reduce_mean(images, -1, keepdims=True)
    return images[..., :1] * 0.299 + images[..., 1:2] * 0.587 + images[..., 2:] * 0.114


def _blend(base: tf.Tensor, images: tf.Tensor, factor: Any) -> tf.Tensor:
    return base + (images - base) * factor


def _contrast(images: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    return _blend(tf.reduce_mean(luma(images), [1, 2], keepdims=True), images, factor)


def _blur(images: tf.Tensor, sigma: tf.Tensor, radius: tf.Tensor, reach: int) -> tf.Tensor:
    offsets = np.arange(-reach, reach + 1, dtype=np.float32).reshape(-1, 1, 1, 1, 1)
    bell = tf.exp(-0.5 * tf.square(offsets / tf.maximum(sigma, 1e-6)))
    weights = tf.unstack(tf.where(radius >= np.abs(offsets), bell, 0.0))
    for axis in (1, 2):
        length = images.shape[axis]
        padded = tf.gather(images, np.pad(np.arange(length), reach, "symmetric"), axis=axis)
        leading = (slice(None),) * axis
        terms = [padded[(*leading, slice(i, i + length))] * w for i, w in enumerate(weights)]
        images = tf.add_n(terms) / tf.add_n(weights)
    return images


def _cutout(images: tf.Tensor, size: Any, x: Any, y: Any, value: Any) -> tf.Tensor:
    height, width = images.shape[1:3]
    half = size * min(height, width) / 2
    across = np.arange(width, dtype=np.float32).reshape(1, 1, -1, 1) + 0.5 - x * width
    down = np.arange(height, dtype=np.float32).reshape(1, -1, 1, 1) + 0.5 - y * height
    return tf.where((tf.abs(across) < half) & (tf.abs(down) < half), value, images)


def _salt_and_pepper(images: tf.Tensor, share: tf.Tensor, chance: tf.Tensor) -> tf.Tensor:
    return tf.where(chance < share, 255 * tf.cast(chance < share / 2, tf.float32), images)


def _pixelate(images: tf.Tensor, block: tf.Tensor) -> tf.Tensor:
    def means(length: int) -> tf.Tensor:
        cells = tf.floor((np.arange(length, dtype=np.float32) + 0.5) / block)
        is_shared = tf.cast(tf.equal(cells, tf.linalg.matrix_transpose(cells)), tf.float32)
        return is_shared / tf.reduce_sum(is_shared, -1, keepdims=True)

    planes = tf.transpose(images, [0, 3, 1, 2])
    return tf.transpose(means(images.shape[1]) @ planes @ means(images.shape[2]), [0, 2, 3, 1])


def _jpeg(images: tf.Tensor, quality: tf.Tensor) -> tf.Tensor:
    """Of one image, on the host. Bands that are not RGB are each a grey file."""
    pixels = tf.saturate_cast(images[0] + 0.5, tf.uint8)
    level = tf.cast(tf.reshape(quality, []) + 0.5, tf.int32)
    decoded = [
        tf.io.decode_jpeg(
            tf.raw_ops.EncodeJpegVariableQuality(images=part, quality=level),
            part.shape[-1],
            dct_method="INTEGER_ACCURATE",
        )
        for part in tf.split(pixels, 1 if pixels.shape[-1] == 3 else pixels.shape[-1], -1)
    ]
    return tf.cast(tf.ensure_shape(tf.concat(decoded, -1), pixels.shape), tf.float32)[None]


_STEPS: dict[str, Callable[..., tf.Tensor]] = {
    "brightness": lambda images, factor: images * factor,
    "contrast": _contrast,
    "log_contrast": lambda images, gain: 255 / math.log(2) * gain * tf.math.log1p(images / 255),
    "gamma": lambda images, exponent: 255 * tf.pow(tf.maximum(images, 0.0) / 255, exponent),
    "saturation": lambda images, factor: _blend(luma(images), images, factor),
    "grey": lambda images: _blend(luma(images), images, 0.0),
    "blur": _blur,
    "noise": lambda images, sigma, normal: images + 255 * sigma * normal,
    "salt_and_pepper": _salt_and_pepper,
    "pixelate": _pixelate,
    "jpeg": _jpeg,
    "cutout": _cutout,
}
