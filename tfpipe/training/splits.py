"""The data sets of a training job, each decoded once."""

import dataclasses
import hashlib
import math
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfpipe.data.feed import Batch
from tfpipe.data.host_views import Input
from tfpipe.engine.plan import Plan
from tfpipe.errors import InputError
from tfpipe.report.progress import Reporter
from tfpipe.store.cache import Cache

_DECODED_AT_ONCE = 256


def on_disk(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """An array in a nameless temporary file, so that a data set need not fit in memory."""
    folder, size = tempfile.gettempdir(), math.prod(shape) * np.dtype(dtype).itemsize
    # Writing to a mapped file on a full disk would kill the process with no message.
    if size > shutil.disk_usage(folder).free:
        raise InputError(
            f"The decoded images need {size / 1e9:,.1f} GB, which {folder} lacks. "
            "Set TMPDIR to a larger disk, or use --limit."
        )
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=tuple(shape)))


@dataclasses.dataclass
class Split:
    """One of a job's data sets. A training needs its images decoded, which `hold` does."""

    flag: str
    plan: Plan
    unreadable: dict[int, str] = dataclasses.field(default_factory=dict)
    _held: dict[Input, np.ndarray] = dataclasses.field(default_factory=dict)

    @property
    def index(self) -> np.ndarray:
        """Of the images that have not proved unreadable."""
        return np.setdiff1d(self.plan.indices, list(self.unreadable)).astype(np.int32)

    @property
    def labels(self) -> np.ndarray:
        """For every image of the source."""
        labels: Any = self.plan.labels
        return labels

    def unit_names(self) -> set[str]:
        source = self.plan.source
        codes = () if source.units is None else np.unique(source.units[self.plan.indices])
        return {source.unit_names[code] for code in codes} - {""}

    def canvases(self, index: np.ndarray) -> np.ndarray:
        return self._take(self._plain, index)

    def leave_out(self, unreadable: dict[int, str]) -> None:
        self.unreadable = unreadable
        if not len(self.index):
            index, reason = min(unreadable.items())
            name = self.plan.source.ids[index]
            raise InputError(f"No image of --{self.flag} is readable. {name}: {reason}.")

    def hold(self, cache: Cache | None, reporter: Reporter) -> None:
        plan = self.plan
        inputs = list(dict.fromkeys([self._plain, *plan.pipeline.inputs]))
        own = plan.source.image_spec.dtype.as_numpy_dtype
        dtype = np.result_type(own, self._plain.canvas.dtype)
        held = {one: on_disk((len(plan.indices), *one.canvas.shape), dtype) for one in inputs}
        feed = plan.feed(cache, inputs)
        with reporter.progress(len(plan.indices), f"images of --{self.flag}") as advance:
            for batch in feed.batches(plan.indices, _DECODED_AT_ONCE):
                rows = np.searchsorted(plan.indices, batch["index"])
                for one, images in zip(inputs, batch["inputs"], strict=True):
                    held[one][rows] = images
                advance(len(batch["index"]))
        self.leave_out(feed.unreadable)
        self._held = held

    def batches(self, size: int) -> Iterator[Batch]:
        """As the evaluation's step takes them."""
        for index in in_batches(self.index, size):
            inputs = tuple(self._take(one, index) for one in self.plan.pipeline.inputs)
            yield {"index": index, "inputs": inputs, "label": self.labels[index]}

    def contents(self) -> dict[int, bytes]:
        """A digest of each held image's pixels, whatever its name or file format."""
        canvases = self._held[self._plain]
        rows = np.searchsorted(self.plan.indices, self.index)
        return {
            # As float32, so that an array of floats is still the same image as its file.
            index: hashlib.sha256(canvases[row].astype(np.float32).tobytes()).digest()
            for index, row in zip(self.index.tolist(), rows, strict=True)
        }

    @property
    def _plain(self) -> Input:
        return Input(self.plan.pipeline.models[0].canvas)

    def _take(self, one: Input, index: np.ndarray) -> np.ndarray:
        return self._held[one][np.searchsorted(self.plan.indices, index)]


def in_batches(index: np.ndarray, size: int) -> list[np.ndarray]:
    return [index[start : start + size] for start in range(0, len(index), size)]
