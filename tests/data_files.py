"""Writers of archives and shards, and short ways to open and read a source."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from tfpipe import files
from tfpipe.config.data import DataOptions
from tfpipe.data.canvas import Canvas
from tfpipe.data.feed import Feed
from tfpipe.data.host_views import Input
from tfpipe.data.opening import open_source

_LISTS = {bytes: "bytes_list", int: "int64_list", float: "float_list"}


def write_records(rows, path="t.tfrecord", compression=""):
    with tf.io.TFRecordWriter(path, compression) as writer:
        for row in rows:
            example = tf.train.Example()
            for key, value in row.items():
                values = value if isinstance(value, list) else [value]
                getattr(example.features.feature[key], _LISTS[type(values[0])]).value.extend(values)
            writer.write(example.SerializeToString())
    return path


def write_zip(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


def write_tar(path, members, mode="w", **options):
    with tarfile.open(path, mode, **options) as file:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.mtime = 1.5  # As WebDataset's, which costs each member a pax header.
            if isinstance(content, tuple):
                (info.type, info.linkname), content = content, b""
            info.size = len(content)
            file.addfile(info, io.BytesIO(content))
    return path


def write_parquet(path, columns, features=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pq.write_table(pa.table(columns, metadata=metadata), path, **options)
    return path


def opened(data, labelled=True, **options):
    data = files.absolute(str(data)) if isinstance(data, str | Path) else data
    return open_source(DataOptions(data=data, **options), labelled=labelled)


def cells(column):
    return [column.values[code] for code in column.codes]


def contents(source):
    return [one.fault or one.image for one in source.contents(np.arange(len(source)))]


def batches(source, indices, image_size, batch_size=99):
    canvas = Canvas(image_size, 3, None, 1.0, "bilinear", False, None)
    return Feed(source, [Input(canvas)]).batches(indices, batch_size)


def pixels(source, image_size):
    """Of all its images, through the input pipeline."""
    found = list(batches(source, np.arange(len(source)), image_size))
    order = np.argsort(np.concatenate([batch["index"] for batch in found]))
    return np.concatenate([batch["inputs"][0] for batch in found])[order]
