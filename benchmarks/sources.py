"""Times each kind of source beside class folders, and checks that all give the same predictions.

The runs share one process, after one that is not timed, so "seconds" has no imports in it.
"""

import argparse
import csv
import functools
import io
import json
import statistics
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from harness import resampled
from PIL import Image

import tfpipe

SHARDS = 4


def shards(rows):
    size = -(-len(rows) // SHARDS)
    return enumerate(rows[start : start + size] for start in range(0, len(rows), size))


# Each writes rows of (path, id, class number) into an empty folder, and returns options.
def class_folders(rows, folder):
    return {"data": rows[0][0].parent.parent}


def zip_file(rows, folder):
    with zipfile.ZipFile(folder / "set.zip", "w", zipfile.ZIP_DEFLATED) as file:
        for path, id_, _ in rows:
            file.write(path, f"set/{id_}")
    return {"data": folder / "set.zip"}


def tar_file(rows, folder):
    with tarfile.open(folder / "set.tar", "w", format=tarfile.GNU_FORMAT, dereference=True) as file:
        for path, id_, _ in rows:
            file.add(path, id_)
    return {"data": folder / "set.tar"}


def webdataset(rows, folder):
    for number, own in shards(rows):
        with tarfile.open(folder / f"test-{number:06}.tar", "w") as file:
            for path, id_, label in own:
                members = {id_: path.read_bytes(), Path(id_).with_suffix(".cls"): b"%d" % label}
                for name, content in members.items():
                    info = tarfile.TarInfo(str(name))
                    info.size, info.mtime = len(content), time.time()  # As WebDataset's writer.
                    file.addfile(info, io.BytesIO(content))
    return {"data": folder}


def parquet(rows, folder):
    for number, own in shards(rows):
        table = pa.Table.from_pylist(
            [{"image": {"bytes": p.read_bytes(), "path": id_}, "label": n} for p, id_, n in own]
        )
        name = f"test-{number:05}-of-{SHARDS:05}.parquet"
        pq.write_table(table, folder / name, row_group_size=100)  # As Hugging Face's images.
    return {"data": folder}


def tfrecords(rows, folder, compression="", are_raw=False):
    for number, own in shards(rows):
        path = folder / f"set-test.tfrecord-{number:05}-of-{SHARDS:05}"
        with tf.io.TFRecordWriter(str(path), compression) as writer:
            for path, _, label in own:
                example = tf.train.Example()
                features, content = example.features.feature, path.read_bytes()
                if are_raw:
                    content = (image := pixels(path)).tobytes()
                    features["shape"].int64_list.value.extend(image.shape)
                features["image"].bytes_list.value.append(content)
                features["label"].int64_list.value.append(label)
                writer.write(example.SerializeToString())
    return {"data": folder / "set-test.*"}


def tfds_folder(rows, folder):
    (folder / "dataset_info.json").write_text("{}")
    return tfrecords(rows, folder) | {"data": folder}


def pixels(path):
    return np.asarray(Image.open(path).convert("RGB"))


def py_dataset(rows, folder):
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return -(-len(rows) // 32)

        def __getitem__(self, number):
            paths, _, labels = zip(*rows[32 * number : 32 * number + 32], strict=True)
            return np.stack(list(map(pixels, paths))), np.array(labels)

    return {"data": Batches()}


def lists(rows, folder):
    return {"data": [(path, label) for path, _, label in rows]}


def pack(rows, folder):
    return {"data": tfpipe.pack(rows[0][0].parent.parent, folder, quiet=True).output_dir}


def data_frame(rows, folder):
    return {"data": pd.DataFrame({"path": str(path), "label": label} for path, _, label in rows)}


def csv_file(rows, folder):
    data_frame(rows, folder)["data"].to_csv(folder / "set.csv", index=False)
    return {"data": folder / "set.csv"}


def metadata_jsonl(rows, folder):
    lines = (json.dumps({"file_name": id_, "label": label}) + "\n" for _, id_, label in rows)
    (folder / "metadata.jsonl").write_text("".join(lines))
    return {"data": folder / "metadata.jsonl", "image_dir": rows[0][0].parent.parent}


SOURCES = {
    "class folders": class_folders,
    "zip": zip_file,
    "tar": tar_file,
    "WebDataset": webdataset,
    "Parquet": parquet,
    "TFRecords": tfrecords,
    "ZLIB records": functools.partial(tfrecords, compression="ZLIB"),
    "raw records": functools.partial(tfrecords, are_raw=True),
    "TFDS folder": tfds_folder,
    "pack": pack,
    "CSV": csv_file,
    "metadata.jsonl": metadata_jsonl,
    "DataFrame": data_frame,
    "lists": lists,
    "PyDataset": py_dataset,
}
OF_ONE_SIZE = ("raw records", "PyDataset")


def timed(options, scratch):
    output = Path(tempfile.mkdtemp(dir=scratch))
    began, cpu = time.perf_counter(), time.process_time()
    results = tfpipe.evaluate(**options, output_dir=output)
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    with open(output / "predictions.csv") as file:
        answers = [(row["label"], row["prediction"]) for row in csv.DictReader(file)]
    return (seconds, cpu, results.timing["images_per_second"]), answers


def compare(title, images, options, names, rounds, scratch):
    classes = sorted(path.name for path in images.iterdir())
    rows = [
        (path, f"{name}/{path.name}", number)
        for number, name in enumerate(classes)
        for path in sorted((images / name).iterdir())
    ]
    options |= {"class_names": classes, "views": "identity", "precision": "float32", "quiet": True}
    given = {name: SOURCES[name](rows, Path(tempfile.mkdtemp(dir=scratch))) for name in names}
    _, expected = timed(options | {"data": images}, scratch)
    figures = {name: [] for name in names}
    for name in names * rounds:
        found, answers = timed(options | given[name], scratch)
        if answers != expected:
            sys.exit(f"{name} gives other predictions than the class folders.")
        figures[name].append(found)
    print(f"\n{title}, {len(rows):,} images; every source gives the same predictions\n")
    print("| Source | seconds | CPU seconds | images/s while scoring |\n|---|---|---|---|")
    for name, runs in figures.items():
        seconds, cpu, rate = map(statistics.median, zip(*runs, strict=True))
        print(f"| {name} | {seconds:.2f} | {cpu:.2f} | {rate:,.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="Holds cifar10/ and photos/.")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=list(SOURCES))
    arguments = parser.parse_args()
    data = arguments.data.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        common = arguments.sources, arguments.rounds, scratch
        options = {"model": data / "cifar10/resnet8.h5", "normalize": "none"}
        compare("CIFAR-10 on ResNet-8", data / "cifar10/test", options, *common)

        photos = Path(resampled(data / "photos/images", f"{scratch}/photos", 1000))
        keras.utils.set_random_seed(0)
        outputs = len(list(photos.iterdir()))
        layers = keras.layers.AveragePooling2D(28), keras.layers.Flatten()
        model = keras.Sequential([keras.Input((224, 224, 3)), *layers, keras.layers.Dense(outputs)])
        model.save(f"{scratch}/light.keras")
        options = {"model": f"{scratch}/light.keras", "normalize": "unit", "resize": "crop"}
        names = [name for name in arguments.sources if name not in OF_ONE_SIZE]
        compare("Photos on a model that costs next to nothing", photos, options, names, *common[1:])


if __name__ == "__main__":
    main()
