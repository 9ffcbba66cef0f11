"""TFRecords of encoded images, in several shards."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests import samples
from tests.data_files import opened, pixels, write_records
from tfpipe.data.labels import classes
from tfpipe.errors import InputError

SIZE = samples.HEIGHT, samples.WIDTH
IMAGENET = ("image/encoded", "image/class/label", "image/filename")
TFDS = ("image", "label", "file_name")


def write_shards(pets, keys, offset=0, compression=""):
    """Three, of 10, 40 and 10 images."""
    rows = [
        dict(
            zip(keys, ((pets.folder / id_).read_bytes(), label + offset, id_.encode()), strict=True)
        )
        for id_, label in zip(pets.ids, pets.labels.tolist(), strict=True)
    ]
    for start, end in ((0, 10), (10, 50), (50, 60)):
        write_records(rows[start:end], f"val-{start:05}", compression)
    return "val-*"


def test_imagenet_records_need_their_label_offset(pets):
    source = opened(write_shards(pets, IMAGENET, offset=1))
    with pytest.raises(InputError, match="label_offset=-1"):
        classes(source, 7, None, 0)
    np.testing.assert_array_equal(classes(source, 7, None, -1)[0], pets.labels)
    assert source.ids.tolist() == pets.ids


@pytest.mark.parametrize("is_repacked", [False, True])
def test_compressed_tfds_records_give_any_share(pets, is_repacked):
    data = write_shards(pets, TFDS, compression="GZIP")
    if is_repacked:
        data = tfpipe.pack(data, "pack", shard_images=16).output_dir
    source, share = opened(data), np.array([3, 9, 10, 41, 42, 47, 59])
    assert source.ids.tolist() == pets.ids
    np.testing.assert_array_equal(classes(source, 7, None, 0)[0], pets.labels)
    found = {int(one["index"]): source.content(one["item"]).numpy() for one in source.read(share)}
    assert found == {index: (pets.folder / pets.ids[index]).read_bytes() for index in share}


@pytest.mark.parametrize("kept_records", [12, 12.5])
def test_a_cut_shard_neither_loops_nor_shortens_the_set(pets, kept_records):
    source, shard = opened(data := write_shards(pets, TFDS)), Path("val-00010")
    # A record has 16 bytes of framing.
    sizes = [len(record) + 16 for record in tf.data.TFRecordDataset(str(shard)).as_numpy_iterator()]
    shard.write_bytes(shard.read_bytes()[: sum(sizes[:12]) + int(kept_records % 1 * sizes[12])])
    with pytest.raises(InputError, match=r"a file was cut|Cannot read the data"):
        pixels(source, SIZE)
    if kept_records % 1:
        with pytest.raises(InputError, match="val-00010 is cut short"):
            opened(data)


def test_training_and_held_out_shards_are_not_mixed(pets):
    write_shards(pets, TFDS)
    shutil.copy("val-00000", "test-00000")
    assert len(opened("*")) == 70
    shutil.copy("val-00000", "train00-10.tfrec")
    with pytest.raises(InputError, match=r"several splits.*train00-10\.tfrec and .*val-00000"):
        opened("*")
    assert len(opened("*", labelled=False)) == 80
