"""The input pipeline: from a source to batches of canvases, each with its image's index.

Images take the first route that works: the cache, the graph's decoder, Pillow. A route drops what
it cannot read, and the missing indices say which images those were.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from tfpipe import files
from tfpipe.data.canvas import Canvas
from tfpipe.data.decode import decode_in_graph, decode_with_pillow
from tfpipe.data.host_views import Input, prepare_all
from tfpipe.data.source import NO_SUCH_FILE, Source, unreadable_because, untraced
from tfpipe.errors import InputError, brief
from tfpipe.host import cores
from tfpipe.views.draws import Draws

Element = dict[str, Any]
# "index" [images], "inputs" (one array for each `Input`), and "label" where there is one.
Batch = dict[str, Any]


def canvases_of(inputs: Sequence[Input]) -> list[Canvas]:
    return list(dict.fromkeys(one.canvas for one in inputs))


class Cache(Protocol):
    def read(self, indices: np.ndarray) -> tf.data.Dataset | None: ...

    def announce(self, count: int) -> None: ...

    def add(self, index: np.ndarray, canvases: Sequence[np.ndarray]) -> None: ...

    def flush(self) -> None: ...


@dataclasses.dataclass
class Feed:
    source: Source
    inputs: Sequence[Input]
    seed: int = 0
    cache: Cache | None = None
    unreadable: dict[int, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self._canvases = canvases_of(self.inputs)
        self._faults: list[InputError] = []
        self._prepare = functools.cache(self._trace_single)

    def batches(self, indices: np.ndarray, size: int) -> Iterator[Batch]:
        """NumPy batches in no fixed order. The last of each route may be short."""
        if not self.source.is_encoded:
            yield from self._run(self._from_memory(indices), size)
            return
        # A file that arrives now is in no fingerprint, so it waits for the next run.
        absent = self.source.missing(indices)
        self.unreadable |= dict.fromkeys(absent.tolist(), NO_SUCH_FILE)
        missing = np.zeros(len(self.source), bool)
        missing[indices], missing[absent] = True, False
        cached = self.cache.read(np.flatnonzero(missing)) if self.cache else None
        for batch in self._run(cached, size) if cached is not None else ():
            missing[batch["index"]] = False
            yield batch
        if self.cache and missing.any():
            self.cache.announce(int(missing.sum()))
        for route in (self._from_graph, self._from_pillow):
            for batch in self._run(route(np.flatnonzero(missing)), size) if missing.any() else ():
                missing[batch["index"]] = False
                if self.cache:
                    self.cache.add(batch["index"], batch["canvases"])
                yield batch
        if self.cache:
            self.cache.flush()
        if lost := [index for index in np.flatnonzero(missing) if index not in self.unreadable]:
            raise InputError(f"The data ends before {self.source.ids[lost[0]]}: a file was cut.")

    def single(self, image: np.ndarray, index: int) -> Batch:
        """A batch of one decoded image, without the cost of starting a pipeline."""
        self._faults += filter(None, (_misfit("The image", image.shape, c) for c in self._canvases))
        if not self._faults:
            inputs = self._prepare(image.shape[-1])(image, index)
        if self._faults:
            faults, self._faults = self._faults, []
            raise faults[0]
        return {
            "index": np.array([index], np.int32),
            "inputs": tuple(i.numpy()[None] for i in inputs),
        }

    def _trace_single(self, channels: int) -> Any:
        def prepare(image: tf.Tensor, index: tf.Tensor) -> Any:
            return self._with_host_views(self._painted({"index": index}, image))["inputs"]

        specs = [tf.TensorSpec([None, None, channels], tf.uint8), tf.TensorSpec([], tf.int32)]
        return tf.function(prepare, specs, autograph=False)

    def _from_memory(self, indices: np.ndarray) -> tf.data.Dataset:
        elements = self.source.read(indices)
        shape = elements.element_spec["item"].shape
        for canvas in self._canvases:
            if shape[-1] != canvas.channels and {shape[-1], canvas.channels} != {1, 3}:
                raise InputError(
                    f"The images have shape {shape}, but the model takes {canvas.channels} "
                    "channel(s). Pass images with their channels last."
                )
            if shape.is_fully_defined() and (fault := _misfit("An image", shape, canvas)):
                raise fault
        return self._map(elements, lambda element: self._painted(element, element["item"]))

    def _from_graph(self, indices: np.ndarray) -> tf.data.Dataset:
        elements, source = self.source.read(indices), self.source
        if source.is_remote:  # Far more reads than decodes must be in flight.
            read = untraced(lambda element: {**element, "item": source.content(element["item"])})
            elements = elements.map(read, files.REQUESTS_IN_FLIGHT, deterministic=False)

        def decode(element: Element) -> Element:
            content = element["item"] if source.is_remote else source.content(element["item"])
            return self._painted(
                element, decode_in_graph(content, ignore_exif=self.source.ignore_exif)
            )

        return self._map(elements, decode).ignore_errors()

    def _from_pillow(self, indices: np.ndarray) -> tf.data.Dataset:
        def decode(element: Element) -> Element:
            arguments = [element["index"], element["item"]]
            image = tf.numpy_function(self._decode_or_record, arguments, tf.uint8)
            return {**element, "item": tf.ensure_shape(image, [None, None, 3])}

        decoded = self._map(self.source.read(indices), decode, reads=True)
        readable = decoded.filter(untraced(lambda element: tf.size(element["item"]) > 0))
        return self._map(readable, lambda element: self._painted(element, element["item"]))

    def _decode_or_record(self, index: int, item: Any) -> np.ndarray:
        try:
            content = self.source.content_on_host(np.asarray(item, object).item())
            image = decode_with_pillow(content, ignore_exif=self.source.ignore_exif)
        except (OSError, ValueError) as error:
            self.unreadable[int(index)] = unreadable_because(error)
        else:
            name = self.source.ids[index]
            self._faults += filter(None, (_misfit(name, image.shape, c) for c in self._canvases))
            return image
        return np.zeros((0, 0, 3), np.uint8)

    def _painted(self, element: Element, image: tf.Tensor) -> Element:
        carried = {key: value for key, value in element.items() if key != "item"}
        return {**carried, "canvases": tuple(canvas.paint(image) for canvas in self._canvases)}

    def _with_host_views(self, element: Element) -> Element:
        draws = Draws(self.seed, element["index"][None])
        images = dict(zip(self._canvases, element["canvases"], strict=True))
        return {**element, "inputs": prepare_all(self.inputs, images, draws, self._report)}

    def _report(self, function: str, index: int, error: Exception) -> None:
        image = self.source.name_of(index)
        fault = InputError(f"The view {function} failed on {image}: {brief(error)}")
        fault.__cause__ = error
        self._faults.append(fault)

    def _map(
        self, elements: tf.data.Dataset, function: Callable[..., Any], *, reads: bool = False
    ) -> tf.data.Dataset:
        # A small image decodes faster than a thread wakes, so many are kept in flight.
        is_small = all(np.prod(canvas.frame.canvas) <= 64**2 for canvas in self._canvases)
        in_flight = cores() * (32 if is_small else 2)
        if reads and self.source.is_remote:  # Fewer than in the graph: these hold whole images.
            in_flight = max(in_flight, files.REQUESTS_IN_FLIGHT // 4)
        return elements.map(untraced(function), in_flight, deterministic=False)

    def _run(self, elements: tf.data.Dataset, size: int) -> Iterator[Batch]:
        if any(one.host_steps for one in self.inputs):
            elements = self._map(elements, self._with_host_views)
        try:
            for batch in (
                elements.batch(size)
                .prefetch(4)
                .with_options(_options(self.source))
                .as_numpy_iterator()
            ):
                if self._faults:
                    break
                yield {"inputs": batch["canvases"], **batch}
        except tf.errors.OpError as error:
            hint = "" if all(c.resize for c in self._canvases) else " Other sizes need --resize."
            own = re.search(r"InputError: (.*)", error.message)  # From a source's Python function.
            cause = own[1] if own else f"Cannot read the data: {brief(error)}{hint}"
            self._faults.append(InputError(cause))
        if self._faults:
            raise self._faults[0]


def _options(source: Source) -> tf.data.Options:
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 1  # Images run in parallel; their pixels need not.
    options.autotune.enabled = False  # It settles on too few images in flight.
    options.threading.private_threadpool_size = (
        cores() + files.REQUESTS_IN_FLIGHT * source.is_remote
    )
    return options


def _misfit(name: str, shape: Sequence[int], canvas: Canvas) -> InputError | None:
    height, width = np.minimum(list(shape[:2]), canvas.pre_crop or list(shape[:2]))
    if canvas.resize or (height, width) == canvas.frame.canvas:
        return None
    return InputError(
        f"{name} is {height}x{width}, but the model needs {canvas.shape[0]}x{canvas.shape[1]}. "
        "Say how its training images were resized: --resize=crop or --resize=stretch."
    )
