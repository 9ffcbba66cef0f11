"""Which columns of a Parquet file have the images, their names and their labels."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from typing import IO, Any

from tfpipe.data.cells import as_stored_cell
from tfpipe.data.containers import Container
from tfpipe.data.header import Header
from tfpipe.data.source import ColumnBuilder, Request
from tfpipe.errors import InputError

_NAME_COLUMNS = ("path", "image_path", "file_path", "filepath", "file_name", "filename", "file")
_BINARY = ("binary", "large_binary", "binary_view")
_TEXT = ("string", "large_string", "string_view")


@contextlib.contextmanager
def opened(container: Container, file: IO[bytes]) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        # With a buffer, it holds a page at a time and not a whole row group.
        yield pyarrow.parquet.ParquetFile(
            file, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
        )
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        file.seek(0)
        if file.read(4) == b"PARE" or "crypt" in str(error).lower():
            raise InputError(f"{container.path} is encrypted. Save it without that.") from error
        raise container.damaged("a Parquet file", file) from error


@dataclasses.dataclass(frozen=True)
class Layout:
    """A struct's field is written `image.bytes`."""

    images: str | None  # None if there are only paths.
    names: str | None
    labels: dict[str, str]  # The file's column, by the name that it is given.
    groups: dict[str, str]
    class_names: dict[str, list[str] | None]  # For each of those columns.
    refusal: str = dataclasses.field(compare=False)  # If the labels are only candidates.

    @classmethod
    def of(cls, path: str, reader: Any, request: Request) -> "Layout":
        options, schema = request.options, reader.schema_arrow
        header = Header(path, "", schema.names, 0, -1)

        def named(name: str) -> str:
            return header.names[header.position(name)]

        image = _image_column(path, schema, options.image_key or options.path_column, named)
        images, names = _images_and_names(reader, schema.field(image))
        # pandas saves its index as a column.
        others = [
            field.name
            for field in schema
            if field.name not in (image, names)
            and not (field.name.startswith("__index_level_") or "binary" in str(field.type))
        ]
        groups = {name: named(name) for name in options.columns}
        labels = {name: named(name) for name in options.label_column if request.labelled}
        refusal = ""
        if request.labelled and not labels:
            if not others and sum(map(_has_images, schema)) > 1:
                raise InputError(f"{path} has masks, which are read only from files.")
            rest = Header(path, "", others, 0, -1)
            taken = [at for at, name in enumerate(others) if name in groups.values()]
            key = options.label_key
            found = [named(key)] if key else [others[at] for at in rest.label_positions(taken)]
            labels = {name: name for name in found} if found[1:] else {"label": found[0]}
            refusal = rest.which_labels * (len(found) > 1)
        if request.all_columns:
            groups = {name: name for name in others}
        features, used = _features(schema), [*labels.values(), *groups.values()]
        for name in used:
            if name not in (*others, names) and str(schema.field(name).type) not in _BINARY:
                raise InputError(f"The column {name!r} of {path} has images, not labels.")
        class_names = {name: _class_names(features.get(name)) for name in used}
        return cls(images, names, labels, groups, class_names, refusal)


def _image_column(path: str, schema: Any, given: str | None, named: Any) -> str:
    if given:
        return named(given)
    found = [field.name for field in schema if _has_images(field)]
    if len(found) > 1:
        found = [name for name in found if name.lower() in ("image", "img")] or found
    found = found or _name_columns(schema, (*_NAME_COLUMNS, "image", "img"))[:1]
    if len(found) != 1:
        raise InputError(
            f"Which column of {path} has the images? Name it with --image_key. "
            f"It has: {', '.join(found or schema.names)}."
        )
    return found[0]


def _has_images(field: Any) -> bool:
    return str(field.type) in _BINARY or _inner_fields(field).get("bytes") in _BINARY


def _inner_fields(field: Any) -> dict[str, str]:
    is_struct = str(field.type).startswith("struct")
    return {inner.name: str(inner.type) for inner in field.type} if is_struct else {}


def _name_columns(schema: Any, usual: tuple[str, ...]) -> list[str]:
    texts = {field.name.lower(): field.name for field in schema if str(field.type) in _TEXT}
    return [texts[name] for name in usual if name in texts]


def _images_and_names(reader: Any, field: Any) -> tuple[str | None, str | None]:
    if str(field.type) in _TEXT:
        return None, field.name
    inner = _inner_fields(field)
    path = f"{field.name}.path" if inner.get("path") in _TEXT else None
    if not _has_images(field):
        if path:
            return None, path
        raise InputError(f"The column {field.name!r} has neither images nor paths.")
    images = f"{field.name}.bytes" if inner else field.name
    if path and not _is_null(reader, path):
        return None if _is_null(reader, images) else images, path
    return images, next(iter(_name_columns(reader.schema_arrow, _NAME_COLUMNS)), path)


def _chunks(reader: Any, column: str) -> list[Any]:
    """The column's metadata in each row group."""
    at, metadata = [one.path for one in reader.schema].index(column), reader.metadata
    return [metadata.row_group(group).column(at) for group in range(metadata.num_row_groups)]


def _is_null(reader: Any, column: str) -> bool:
    chunks = [chunk for chunk in _chunks(reader, column) if chunk.num_values]
    return bool(chunks) and all(
        one.statistics and one.statistics.null_count == one.num_values for one in chunks
    )


def row_groups(reader: Any, column: str) -> list[tuple[int, int]]:
    """The number of rows in each, and the column's bytes."""
    return [(one.num_values, one.total_uncompressed_size) for one in _chunks(reader, column)]


def leaf(batch: Any, column: str) -> Any:
    """Of a batch for which no other field of a struct was read."""
    if column in batch.schema.names:
        return batch.column(column)
    return batch.column(column.rpartition(".")[0]).flatten()[0]


def read_rows(reader: Any, names: str | None, builders: dict[str, ColumnBuilder]) -> Iterator[str]:
    """Yields each row's name, and adds its other cells to `builders`."""
    wanted = list(dict.fromkeys(filter(None, [names, *builders])))
    if not wanted:
        yield from [""] * reader.metadata.num_rows
    for batch in reader.iter_batches(4096, columns=wanted, use_threads=False) if wanted else ():
        for column, builder in builders.items():
            for value in batch.column(column).to_pylist():
                builder.add(as_stored_cell(value))
        yield from (
            map(as_stored_cell, leaf(batch, names).to_pylist()) if names else [""] * len(batch)
        )


def _features(schema: Any) -> dict[str, Any]:
    with contextlib.suppress(KeyError, TypeError, ValueError, RecursionError):
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    return {}


def _class_names(feature: Any) -> list[str] | None:
    """Of a ClassLabel, or of a list of them: a Sequence, List or LargeList, or a bare [feature]."""
    if isinstance(feature, list) and feature:
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return None
    if feature.get("_type") == "ClassLabel" and isinstance(feature.get("names"), list):
        return list(map(as_stored_cell, feature["names"]))
    return _class_names(feature.get("feature"))
