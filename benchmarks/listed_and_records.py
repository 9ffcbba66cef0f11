"""Times tables, lists, records and a PyDataset beside the class folders that they are made from.

    python benchmarks/listed_and_records.py MODEL CLASS_FOLDERS

The images must have the model's size, as CIFAR-10's do. Each run follows a warm-up in one process.
"""

import argparse
import csv
import statistics
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from PIL import Image

import tfpipe


class Batches(keras.utils.PyDataset):
    def __init__(self, images, labels):
        super().__init__()
        self.images, self.labels = images, np.array(labels)

    def __len__(self):
        return -(-len(self.images) // 32)

    def __getitem__(self, number):
        rows = slice(32 * number, 32 * number + 32)
        return self.images[rows], self.labels[rows]


def write_records(path, contents, labels, compression="", **numbers):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for content, label in zip(contents, labels, strict=True):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(content)
            for key, number in {"label": label, **numbers}.items():
                example.features.feature[key].int64_list.value.append(number)
            writer.write(example.SerializeToString())
    return path


def kinds_of(root, scratch):
    """Each kind's options, and the classes' names."""
    names = sorted(folder.name for folder in root.iterdir())
    paths = [path for name in names for path in sorted((root / name).iterdir())]
    labels = [names.index(path.parent.name) for path in paths]
    frame = pd.DataFrame({"file_name": [str(p.relative_to(root)) for p in paths], "label": labels})
    frame.to_json(scratch / "metadata.jsonl", orient="records", lines=True)
    encoded = [path.read_bytes() for path in paths]
    images = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    size = dict(zip(("height", "width", "depth"), images.shape[1:], strict=True))
    (tfds := scratch / "tfds").mkdir()
    (tfds / "dataset_info.json").write_text("{}")
    (tfds / "label.labels.txt").write_text("\n".join(names))
    write_records(tfds / "set-test.tfrecord-00000-of-00001", encoded, labels)
    raw = map(np.ndarray.tobytes, images)
    return names, {
        "Class folders": {"data": root},
        "metadata.jsonl": {"data": scratch / "metadata.jsonl", "image_dir": root},
        "DataFrame": {"data": frame, "image_dir": root},
        "Lists": {"data": (paths, labels)},
        "TFDS folder": {"data": tfds},
        "ZLIB records": {"data": write_records(scratch / "zlib", encoded, labels, "ZLIB")},
        "Raw records": {"data": write_records(scratch / "raw", raw, labels, **size)},
        "PyDataset": {"data": Batches(images, labels)},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folders", type=Path)
    parser.add_argument("--normalize", default="none")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        names, kinds = kinds_of(flags.folders.resolve(), Path(scratch))
        common = {"model": flags.model, "normalize": flags.normalize, "class_names": names}
        common |= {"views": "identity", "quiet": True}
        tfpipe.evaluate(**common, data=flags.folders, limit=200, output_dir=f"{scratch}/warm")
        seconds, answers = {kind: [] for kind in kinds}, {}
        for number in range(flags.rounds):
            for kind, options in kinds.items():
                output, start = Path(scratch, f"{kind} {number}"), time.perf_counter()
                tfpipe.evaluate(**common, **options, output_dir=output)
                seconds[kind].append(time.perf_counter() - start)
                with open(output / "predictions.csv") as file:
                    answers[kind] = [row["prediction"] for row in csv.DictReader(file)]
    print("| Source | Seconds | Same predictions |\n|---|---|---|")
    for kind in kinds:
        is_same = answers[kind] == answers["Class folders"]
        print(f"| {kind} | {statistics.median(seconds[kind]):.1f} | {'yes' if is_same else 'no'} |")


if __name__ == "__main__":
    main()
