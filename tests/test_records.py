"""TFRecords from elsewhere, and packs."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests import samples
from tests.jobs import assert_same_results
from tfpipe.cli import main, process
from tfpipe.config.data import DataOptions
from tfpipe.data.canvas import Canvas
from tfpipe.data.feed import Feed
from tfpipe.data.host_views import Input
from tfpipe.data.labels import classes
from tfpipe.data.opening import open_source
from tfpipe.errors import InputError

IMAGENET = ("image/encoded", "image/class/label", "image/filename")
TFDS = ("image", "label", "file_name")


def write_records(folder, pets, keys, offset=0, compression=""):
    """Three shards, of 10, 40 and 10 images."""
    folder.mkdir()
    for start, end in ((0, 10), (10, 50), (50, 60)):
        with tf.io.TFRecordWriter(str(folder / f"val-{start:05}"), compression) as writer:
            for id_, label in list(zip(pets.ids, pets.labels, strict=True))[start:end]:
                example = tf.train.Example()
                image, number, name = (example.features.feature[key] for key in keys)
                image.bytes_list.value.append((pets.folder / id_).read_bytes())
                number.int64_list.value.append(label + offset)
                name.bytes_list.value.append(id_.encode())
                writer.write(example.SerializeToString())
    return str(folder / "val-*")


def opened(data, labelled=True, **options):
    return open_source(DataOptions(data=data, **options), labelled=labelled)


def batches(source, indices, size=8):
    canvas = Canvas((samples.HEIGHT, samples.WIDTH), 3, None, 1.0, "bilinear", False, None)
    return Feed(source, [Input(canvas)]).batches(indices, size)


def pixels(source, indices):
    found = list(batches(source, indices))
    order = np.argsort(np.concatenate([batch["index"] for batch in found]))
    return np.concatenate([batch["inputs"][0] for batch in found])[order]


def test_imagenet_records_need_their_label_offset(pets, tmp_path):
    data = write_records(tmp_path / "records", pets, IMAGENET, offset=1)
    options = {**pets.options, "data": data, "views": "identity"}
    with pytest.raises(InputError, match="label_offset=-1"):
        tfpipe.evaluate(**options)
    results = tfpipe.evaluate(**options, label_offset=-1)
    assert results.metrics["top1"] == np.mean(pets.probabilities().argmax(1) == pets.labels)
    assert [row["id"] for row in samples.predictions(results)] == pets.ids


@pytest.mark.parametrize("is_repacked", [False, True])
def test_compressed_tfds_records_give_any_share(pets, tmp_path, is_repacked):
    data = write_records(tmp_path / "records", pets, TFDS, compression="GZIP")
    if is_repacked:
        data = tfpipe.pack(data, tmp_path / "pack", shard_images=16).output_dir
    source, share = opened(data), np.array([3, 9, 10, 41, 42, 47, 59])
    assert source.ids.tolist() == pets.ids
    np.testing.assert_array_equal(classes(source, 7, None, 0)[0], pets.labels)
    np.testing.assert_array_equal(pixels(source, share), pets.images[share])


@pytest.mark.parametrize("kept_records", [12, 12.5])
def test_a_cut_shard_neither_loops_nor_shortens_the_set(pets, tmp_path, kept_records):
    data = write_records(tmp_path / "records", pets, TFDS)
    source, shard = opened(data), tmp_path / "records" / "val-00010"
    # A record has 16 bytes of framing.
    sizes = [len(record) + 16 for record in tf.data.TFRecordDataset(str(shard)).as_numpy_iterator()]
    shard.write_bytes(shard.read_bytes()[: sum(sizes[:12]) + int(kept_records % 1 * sizes[12])])
    with pytest.raises(InputError, match=r"a file was cut|Cannot read the data"):
        pixels(source, np.arange(60))
    if kept_records % 1:
        with pytest.raises(InputError, match="val-00010 is cut short"):
            opened(data)


def test_a_packed_table_evaluates_as_the_table(pets, tmp_path, monkeypatch, capsys):
    images = shutil.copytree(pets.folder, tmp_path / "images")
    (images / pets.ids[5]).write_bytes(b"not an image")
    (images / pets.ids[40]).unlink()
    rows = [f"{id_},{id_[:3]},{'xyz'[n % 3]}" for n, id_ in enumerate(pets.ids)]
    (images / "list.csv").write_text("\n".join(["path,label,site", *rows[::-1]]))
    monkeypatch.setattr(process, "start_tensorflow", lambda **_: None)
    flags = [f"--data={images}/list.csv", "--output_dir=pack", "--shard_images=16"]
    assert main.execute(["pack", *flags]) == 3
    assert "60 images in 4 shard(s)" in capsys.readouterr().out
    options = {**pets.options, "views": "noise(uniform(0, 0.3))", "group_by": "site"}
    tfpipe.evaluate(**{**options, "data": images / "list.csv"}, output_dir="table")
    packed = tfpipe.evaluate(**{**options, "data": "pack"}, output_dir="packed")
    assert (packed.unreadable, len(packed.groups["site"])) == (2, 3)
    assert_same_results("packed", "table")
    assert opened("pack", label_column="site").labels["site"].values == ["z", "y", "x"]


@pytest.fixture
def packed(pets, tmp_path):
    images = shutil.copytree(pets.folder, tmp_path / "images")
    (images / "ant").mkdir()
    return tfpipe.pack(images, tmp_path / "pack", shard_images=25, quiet=True)


def test_a_pack_opens_from_its_manifest_wherever_it_is(packed, pets, tmp_path):
    source = opened(packed.output_dir)
    labels, names = classes(source, 8, None, 0)
    assert names == ["ant", *samples.CLASSES]
    np.testing.assert_array_equal(labels, pets.labels + 1)
    copy = shutil.copytree(packed.output_dir, tmp_path / "copy")
    for data in (copy, f"{copy}/*", f"{copy}/*.tfrecord"):
        assert opened(data).digest() == source.digest()
    later = opened(f"{copy}/0000[12]-*")
    assert later.ids.tolist() == pets.ids[25:]
    np.testing.assert_array_equal(pixels(later, np.arange(35)), pets.images[25:])


def test_a_damaged_pack_is_refused(packed, pets):
    folder, shard = Path(packed.output_dir), Path(packed.shards[1])
    content = shard.read_bytes()
    shard.write_bytes(content[:900] + bytes(50) + content[950:])
    for batch in itertools.islice(batches(opened(folder), np.arange(60), size=1), 35):
        np.testing.assert_array_equal(batch["inputs"][0], pets.images[batch["index"]])
    with pytest.raises(InputError, match="Cannot read the data"):
        pixels(opened(folder), np.arange(60))
    shard.write_bytes(content[:-1])
    with pytest.raises(InputError, match=f"{shard.name} is cut short"):
        opened(folder)
    shard.unlink()
    with pytest.raises(InputError, match=f"{shard.name} is missing"):
        opened(f"{folder}/*.tfrecord")
    (folder / "pack.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(InputError, match="newer tfpipe"):
        opened(folder)
    (folder / "pack.json").unlink()
    for data in (folder, f"{folder}/*.tfrecord"):
        with pytest.raises(InputError, match=r"pack\.json"):
            opened(data)


def test_packing_replaces_only_a_pack_and_only_when_asked(packed, pets, tmp_path):
    folder = Path(packed.output_dir)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        tfpipe.pack(pets.folder, folder)
    with pytest.raises(InputError, match="inside --data"):
        tfpipe.pack(tmp_path / "images", tmp_path / "images" / "pack")
    again = tfpipe.pack(pets.folder / "cat", folder, overwrite=True, unlabelled=True)
    assert list(map(str, folder.glob("*.tfrecord"))) == again.shards
    assert (folder / "notes.txt").exists()
    assert len(opened(folder, labelled=False)) == sum(pets.labels == 1)
    with pytest.raises(InputError, match="without labels"):
        opened(folder)
