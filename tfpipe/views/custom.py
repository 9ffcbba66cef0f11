"""Users' own views, from one image [height, width, channels] to another.

A `tf.function` or a Keras layer joins the graph and gets float32, 0-255. Any other function runs
on the host and gets a NumPy array: tracing it unasked would freeze whatever Python code it has.
"""

import copy
import functools
import hashlib
import inspect
import queue
import random
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpipe import imports
from tfpipe.errors import InputError, brief
from tfpipe.views.draws import seeded
from tfpipe.views.pixel_scale import is_dark
from tfpipe.views.steps import UNCHECKED, Custom, Placed, Uniform

_WORDS = {"true": True, "false": False, "none": None}


def function_of(step: Custom) -> Callable[..., Any]:
    function = step.function or imports.load(step.name)
    if not callable(function):
        raise InputError(f"The view {step.name} is not a function.")
    if step.values and _is_albumentations(function):
        raise InputError(f"{step.name} is a pipeline of Albumentations, so it takes no arguments.")
    return function


def _with_arguments(function: Any, step: Custom, image: Any, drawn: Mapping[str, Any]) -> Any:
    """`drawn` has this image's number for each `uniform`."""

    def plain(name: str, value: Any) -> Any:
        if isinstance(value, Uniform):
            return drawn.get(name, (value.low + value.high) / 2)
        if isinstance(value, str):
            return _WORDS.get(value.lower(), value)
        # So that a level can index a list.
        return int(value) if value.is_integer() and abs(value) < 2**31 else value

    given = {name: plain(name, value) for name, value in step.arguments.items()}
    named = {name: given.pop(name) for name in step.keywords}
    return function(image, *given.values(), **named)


def runs_on_host(placed: Placed) -> bool:
    step = placed.step  # No accelerator has a JPEG codec in TensorFlow.
    return not _joins_graph(step) if isinstance(step, Custom) else step.name == "jpeg"


def _joins_graph(step: Custom) -> bool:
    return isinstance(function_of(step), tf.types.experimental.PolymorphicFunction | keras.Layer)


def _is_albumentations(function: Any) -> bool:
    return hasattr(function, "set_random_state")


def behaviour_digest(steps: Iterable[Custom], canvases: np.ndarray) -> str | None:
    """Changes with the code that the functions import, and with what they make of these images.

    The second shows a change in what no source has, such as a file that a function reads. One
    that draws its own random numbers cannot be checked so, and gets a new digest every time.
    """
    if not (named := [step for step in dict.fromkeys(steps) if not step.function]):
        return None
    digest = hashlib.sha256(
        imports.source_digest([s.name for s in named], with_imports=True).encode()
    )
    for step in named:
        if (effect := _tried(step, canvases)) != _tried(step, canvases):
            return f"{UNCHECKED} {uuid.uuid4()}"
        digest.update(effect)
        if _is_albumentations(function_of(step)):
            # A few images may come out the same however a pipeline is seeded.
            digest.update(b"shared generators")
    return digest.hexdigest()


def _tried(step: Custom, canvases: np.ndarray) -> bytes:
    try:
        if _joins_graph(step):
            # Traced here, as `vectorized_map` would warn of retracing after a few steps.
            images = tf.constant(canvases, tf.float32)
            graph = tf.function(lambda: apply_in_graph(images, step), autograph=False)
            return bytes(graph.get_concrete_function()().numpy().tobytes())
        function = HostFunction(step)
        with seeded(0):
            results = [function(one, seed) for seed, one in enumerate(canvases)]
        return b"".join(one.astype(np.float32).tobytes() for one in results)
    except Exception:  # It may need the steps before it. If it does not, the run names the fault.
        return b""


def apply_in_graph(
    images: tf.Tensor, step: Custom, drawn: Mapping[str, tf.Tensor] = {}
) -> tf.Tensor:
    function = function_of(step)
    try:
        if isinstance(function, keras.Layer):
            result = _with_arguments(function, step, images, drawn)
        else:
            result = tf.vectorized_map(
                lambda own: _with_arguments(function, step, *own), (images, dict(drawn)), warn=False
            )
        return tf.ensure_shape(tf.cast(result, tf.float32), images.shape)
    except Exception as error:
        raise InputError(
            f"The view {step} must trace and keep the image's shape to join the graph; "
            f"as a plain function it would run on the host. {brief(error)}"
        ) from error


def _takes_rng(function: Any) -> bool:
    """Unless a `functools.partial` has given it one."""
    try:
        has_parameter = "rng" in inspect.signature(function).parameters
    except ValueError:  # Compiled code.
        return False
    return has_parameter and "rng" not in getattr(function, "keywords", ())


class HostFunction:
    """Calls a NumPy function or an Albumentations pipeline, seeded for each image."""

    def __init__(self, step: Custom) -> None:
        self._step, self._function = step, function_of(step)
        self._is_albumentations = _is_albumentations(self._function)
        self._takes_rng = _takes_rng(self._function)
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def __call__(self, image: np.ndarray, seed: int, drawn: Mapping[str, float] = {}) -> np.ndarray:
        """The result is uint8 or float32, and of any size."""
        result = np.asarray(self._call(image.copy(), seed, drawn))
        if result.ndim == 2:
            result = result[..., None]
        if result.ndim != 3 or result.shape[-1] not in (1, image.shape[-1]) or not result.size:
            raise ValueError(f"it returned shape {result.shape} for an image of {image.shape}")
        # A view may darken an image, but hardly to 1 or below 0.
        is_rescaled = result.dtype.kind in "fb" and (0 < result.max() <= 1 or result.min() < 0)
        if is_rescaled and is_dark(result) and not is_dark(image):
            raise ValueError("views work on pixels from 0 to 255; leave scaling to --normalize")
        if result.shape[-1] != image.shape[-1]:
            result = result.repeat(image.shape[-1], -1)
        return result if result.dtype == np.uint8 else result.astype(np.float32, copy=False)

    def _call(self, image: np.ndarray, seed: int, drawn: Mapping[str, float]) -> Any:
        if self._is_albumentations:
            # A pipeline holds its generator, so calls at the same time must not share one.
            try:
                pipeline = self._idle.get_nowait()
            except queue.Empty:
                pipeline = copy.deepcopy(self._function)
            # `set_random_seed` would give each transform a generator of its own, with equal draws.
            pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
            result = pipeline(image=image)["image"]
            self._idle.put(pipeline)
            return result
        function = self._function
        if self._takes_rng:
            function = functools.partial(function, rng=np.random.default_rng(seed))
        return _with_arguments(function, self._step, image, drawn)
