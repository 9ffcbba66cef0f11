"""Parquet shards with the images in a column, as Hugging Face's data sets have them."""

import dataclasses
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from tfpipe.data import shards
from tfpipe.data.containers import (
    MOST_BYTES,
    TOO_LARGE,
    Container,
    ContainerSource,
    distinct,
    stamps_in,
)
from tfpipe.data.label_columns import Candidates, as_the_label
from tfpipe.data.parquet_columns import Layout, leaf, opened, read_rows, row_groups
from tfpipe.data.source import Column, ColumnBuilder, Content, Request, Source, compact
from tfpipe.data.sources.rows import source_of_columns
from tfpipe.errors import InputError, brief

_BATCH_IMAGES, _BATCH_BYTES = 64, 2**22
_QUICKLY_SCANNED_BYTES = 2**27


@dataclasses.dataclass(kw_only=True)
class ParquetSource(ContainerSource):
    """A row group can only be read from its start."""

    column: str  # Such as `image.bytes`.
    # For each row group of all shards: its first image, and the mean size of its images.
    group_starts: np.ndarray
    image_bytes: np.ndarray

    is_sequential = True

    def contents_of(self, container: int, file: IO[bytes], run: np.ndarray) -> Iterator[Content]:
        first = int(np.searchsorted(self.container_of, container))
        with opened(self.containers[container], file) as reader:
            own = np.flatnonzero([rows for rows, _ in row_groups(reader, self.column)])
            groups, before = self._group_of(run), self._group_of(first)
            for wanted in np.split(run, np.flatnonzero(np.diff(groups)) + 1):
                group = self._group_of(wanted[0])
                yield from self._from_group(reader, int(own[group - before]), group, wanted)

    def _from_group(
        self, reader: Any, number: int, group: int, wanted: np.ndarray
    ) -> Iterator[Content]:
        import pyarrow

        start, size, done = int(self.group_starts[group]), int(self.image_bytes[group]), 0
        rows = min(max(_BATCH_BYTES // max(size, 1), 1), _BATCH_IMAGES)
        fault = TOO_LARGE if size > MOST_BYTES else "damaged Parquet: its row group ends early"
        try:
            batches = reader.iter_batches(rows, [number], [self.column], use_threads=False)
            for batch in batches if size <= MOST_BYTES else ():
                images, end = leaf(batch, self.column), np.searchsorted(wanted, start + len(batch))
                for index in wanted[done:end].tolist():
                    image = images[index - start].as_py()
                    yield Content(index, image or b"", "no image in its row" * (image is None))
                if (done := int(end)) == len(wanted):
                    return
                start += len(batch)
        except (pyarrow.ArrowException, OSError) as error:
            fault = f"damaged Parquet: {brief(error)}"
        yield from (Content(index, b"", fault) for index in wanted[done:].tolist())

    def is_near(self, indices: np.ndarray) -> np.ndarray:
        groups = self._group_of(indices)
        passed = (indices - self.group_starts[groups]) * self.image_bytes[groups]
        is_near = passed <= _QUICKLY_SCANNED_BYTES
        return is_near if is_near.any() else ~is_near

    def _group_of(self, indices: Any) -> Any:
        return np.searchsorted(self.group_starts, indices, side="right") - 1


def takes(request: Request) -> bool:
    return shards.has(request, shards.PARQUET)


def open_source(request: Request) -> Source:
    """Reads every column that it needs but the images'."""
    paths, notes = shards.choose(request, shards.PARQUET)
    containers, root = list(map(Container.at, paths)), shards.folder_of(paths)
    names: list[np.ndarray] = []
    counts: list[int] = []
    groups: list[tuple[int, int]] = []
    for container in containers:
        with container.open() as file, opened(container, file) as reader:
            own = Layout.of(container.path, reader, request)
            if not counts:
                layout = own
                builders = {name: ColumnBuilder() for name in layout.class_names}
            elif own != layout and reader.metadata.num_rows:
                raise InputError(f"{container.path} has other columns or classes than {paths[0]}.")
            names.append(compact(read_rows(reader, layout.names, builders)))
            counts.append(len(names[-1]))
            groups += row_groups(reader, layout.images) if layout.images else ()
    if not sum(counts):
        raise InputError(f"{paths[0]} has no rows.")
    columns: dict[str, Column] = {
        name: dataclasses.replace(builder.build(), names=layout.class_names[name])
        for name, builder in builders.items()
    }
    ids = np.concatenate(names)
    labels = {name: columns[column] for name, column in layout.labels.items()}
    if list(labels) == ["label"]:
        labels = as_the_label(layout.labels["label"], labels["label"])
    labels = Candidates(labels, layout.refusal) if layout.refusal else labels
    grouping = {name: columns[column] for name, column in layout.groups.items()}
    if not layout.images:
        listed = source_of_columns(request, paths[0], ids, labels, grouping, paths[0])
        listed.notes += notes
        return listed
    numbers = np.repeat(np.arange(len(paths), dtype=np.int32), counts)
    rows, sizes = np.array([group for group in groups if group[0]]).T
    places = np.arange(len(ids)) - np.searchsorted(numbers, numbers)
    return ParquetSource(
        root=root,
        ids=distinct(ids, containers, numbers),
        stamps=stamps_in(containers, numbers, places, layout.images),
        containers=containers,
        container_of=numbers,
        column=layout.images,
        group_starts=np.cumsum(rows) - rows,
        image_bytes=sizes // rows,
        labels=labels or None,
        groups=grouping,
        notes=notes,
    )
