"""The input pipeline: from a source to batches of canvases, each with its image's index.

Images take the first route that works: the cache, the graph's decoder, the host's. A route drops
what it cannot read, and the missing indices say which images those were.
"""

import collections
import dataclasses
import itertools
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from tfpipe import files
from tfpipe.data.canvas import Canvas
from tfpipe.data.decode import decode_in_graph
from tfpipe.data.depth import asked_white, check_white
from tfpipe.data.host_views import HostViews, Input, canvases_of
from tfpipe.data.image_files import why_missing
from tfpipe.data.painter import Painted, Painter, check_fit
from tfpipe.data.pixels import bands_for
from tfpipe.data.source import Source, unreadable_because, untraced
from tfpipe.errors import InputError, brief
from tfpipe.host import cores

Element = dict[str, Any]
# "index" [images], "inputs" (one array for each `Input`), and "label" where there is one.
Batch = dict[str, Any]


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
        # Arrays are scaled by these. Eight bits leave them as they are.
        self._whites = {asked_white(one.bit_depth) or 255 for one in self._canvases} - {255}
        self.painter = Painter(self._canvases)
        self._views = HostViews(self.inputs, self.seed, self._report)

    def batches(self, indices: np.ndarray, size: int) -> Iterator[Batch]:
        """NumPy batches in no fixed order. The last of each route may be short."""
        return self._views.added_to(self._canvas_batches(indices, size))

    def _canvas_batches(self, indices: np.ndarray, size: int) -> Iterator[Batch]:
        if not self.source.is_encoded:
            yield from map(self._below_white, self._run(self._from_memory(indices), size))
            return
        # A file that arrives now is in no fingerprint, so it waits for the next run.
        absent = self.source.missing(indices)
        self.unreadable |= {at: why_missing(self.source.file_of(at)) for at in absent.tolist()}
        missing = np.zeros(len(self.source), bool)
        missing[indices], missing[absent] = True, False
        cached = self.cache.read(np.flatnonzero(missing)) if self.cache else None
        for batch in self._run(cached, size) if cached is not None else ():
            missing[batch["index"]] = False
            yield batch
        if self.cache and missing.any():
            self.cache.announce(int(missing.sum()))
        has_bands = any(bands_for(canvas.channels) for canvas in self._canvases)
        for route in [self._from_host] if has_bands else [self._from_graph, self._from_host]:
            for batch in route(np.flatnonzero(missing), size) if missing.any() else ():
                missing[batch["index"]] = False
                if self.cache:
                    self.cache.add(batch["index"], batch["canvases"])
                yield batch
        if self.cache:
            self.cache.flush()
        if lost := [index for index in np.flatnonzero(missing) if index not in self.unreadable]:
            raise InputError(f"The data ends before {self.source.ids[lost[0]]}: a file was cut.")

    def single(self, canvases: Painted, index: int) -> Batch:
        """A batch of one image from `painter`, without the cost of starting a pipeline."""
        own = np.array([index], np.int32)
        return {"index": own, "inputs": self._views(own, [one[None] for one in canvases])}

    def _from_memory(self, indices: np.ndarray) -> tf.data.Dataset:
        elements = self.source.read(indices)
        shape = elements.element_spec["item"].shape
        for canvas in self._canvases:
            if shape[-1] != canvas.channels and {shape[-1], canvas.channels} != {1, 3}:
                raise InputError(
                    f"The images have shape {shape}, but the model takes {canvas.channels} "
                    "channel(s). Pass images with their channels last."
                )
            if shape.is_fully_defined():
                check_fit("An image", shape, canvas)

        def paint(element: Element) -> Element:
            if (image := element["item"]).dtype != tf.uint8 and self._whites:
                are_whole = tf.reduce_all(image == tf.floor(image))
                element = {**element, "highest": tf.reduce_max(image), "are_whole": are_whole}
            return self._painted(element, image)

        return self._map(elements, paint)

    def _below_white(self, batch: Batch) -> Batch:
        """Arrays are all float32 by now, so only their values show which were integers."""
        measured = batch["index"], batch.pop("highest", ()), batch.pop("are_whole", ())
        for index, highest, are_whole in zip(*measured, strict=False):
            check_white(self.source.name_of(index), highest, min(self._whites), are_whole=are_whole)
        return batch

    def _from_graph(self, indices: np.ndarray, size: int) -> Iterator[Batch]:
        elements, source = self.source.read(indices), self.source
        if source.is_remote:  # Far more reads than decodes must be in flight.
            read = untraced(lambda element: {**element, "item": source.content(element["item"])})
            elements = elements.map(read, files.REQUESTS_IN_FLIGHT, deterministic=False)

        def decode(element: Element) -> Element:
            content = element["item"] if source.is_remote else source.content(element["item"])
            image = decode_in_graph(content, ignore_exif=source.ignore_exif, takes_flat=False)
            return self._painted(element, image)

        return self._run(self._map(elements, decode).ignore_errors(), size)

    def _from_host(self, indices: np.ndarray, size: int) -> Iterator[Batch]:
        """Each thread holds one whole image at a time, and only canvases wait for a batch."""
        source, decoding = self.source, threading.Semaphore(cores())

        def read(element: Element) -> Element | None:
            index = int(element["index"])
            try:
                content = source.content_on_host(element["item"])
                with decoding:
                    name, as_stored = source.name_of(index), source.ignore_exif
                    canvases = self.painter.of_file(content, name, ignore_exif=as_stored)
            except InputError:
                raise
            except (OSError, ValueError) as error:
                self.unreadable[index] = unreadable_because(error)
                return None
            return {"index": np.int32(index), "canvases": canvases}

        threads = max(cores(), files.REQUESTS_IN_FLIGHT // 4 * source.is_remote)
        found = filter(None, _in_threads(read, self._iterate(source.read(indices)), threads))
        while elements := list(itertools.islice(found, size)):
            yield _stacked(elements)

    def _painted(self, element: Element, image: tf.Tensor) -> Element:
        def paint(canvas: Canvas) -> tf.Tensor:
            white = image.dtype != tf.uint8 and asked_white(canvas.bit_depth)
            return canvas.held(canvas.paint(image / (white / 255) if white else image))

        carried = {key: value for key, value in element.items() if key != "item"}
        return {**carried, "canvases": tuple(map(paint, self._canvases))}

    def _report(self, function: str, index: int, error: Exception) -> None:
        image = self.source.name_of(index)
        raise InputError(f"The view {function} failed on {image}: {brief(error)}") from error

    def _map(self, elements: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
        # A small image decodes faster than a thread wakes, so many are kept in flight.
        is_small = all(np.prod(canvas.frame.canvas) <= 64**2 for canvas in self._canvases)
        in_flight = cores() * (32 if is_small else 2)
        return elements.map(untraced(function), in_flight, deterministic=False)

    def _run(self, elements: tf.data.Dataset, size: int) -> Iterator[Batch]:
        return self._iterate(elements.batch(size).prefetch(4))

    def _iterate(self, elements: tf.data.Dataset) -> Iterator[Element]:
        try:
            yield from elements.with_options(_options(self.source)).as_numpy_iterator()
        except tf.errors.OpError as error:
            hint = "" if all(c.resize for c in self._canvases) else " Other sizes need --resize."
            own = re.search(r"InputError: (.*)", error.message)  # From a source's Python function.
            cause = own[1] if own else f"Cannot read the data: {brief(error)}{hint}"
            raise InputError(cause) from None


def _options(source: Source) -> tf.data.Options:
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 1  # Images run in parallel; their pixels need not.
    options.autotune.enabled = False  # It settles on too few images in flight.
    options.threading.private_threadpool_size = (
        cores() + files.REQUESTS_IN_FLIGHT * source.is_remote
    )
    return options


def _stacked(elements: list[Element]) -> Batch:
    return dict(tf.nest.map_structure(lambda *parts: np.stack(parts), *elements))


def _in_threads(function: Callable[[Any], Any], items: Iterable[Any], count: int) -> Iterator[Any]:
    """Unlike `Executor.map`, it takes only a few items ahead."""
    pool, pending = ThreadPoolExecutor(count), collections.deque[Any]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 4 * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
