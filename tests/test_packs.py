import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfpipe
from tests import samples
from tests.data_files import batches, contents, opened, pixels
from tests.jobs import assert_same_results
from tfpipe.cli import main, process
from tfpipe.data.labels import classes
from tfpipe.errors import InputError

SIZE = samples.HEIGHT, samples.WIDTH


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
    options["runtime"] = "tensorflow"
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
    assert contents(later) == [(pets.folder / id_).read_bytes() for id_ in pets.ids[25:]]


def test_a_damaged_pack_is_refused(packed, pets):
    folder, shard = Path(packed.output_dir), Path(packed.shards[1])
    content = shard.read_bytes()
    shard.write_bytes(content[:900] + bytes(50) + content[950:])
    for batch in itertools.islice(batches(opened(folder), np.arange(60), SIZE, 1), 35):
        np.testing.assert_array_equal(batch["inputs"][0], pets.images[batch["index"]])
    with pytest.raises(InputError, match="Cannot read the data"):
        pixels(opened(folder), SIZE)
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


def test_a_pack_keeps_columns_that_differ_only_in_case(pets):
    Path("t.csv").write_text(f"path,a,A\n{pets.folder / pets.ids[0]},0,1")
    tfpipe.pack("t.csv", "pack", label_column="a,A", quiet=True)
    assert [column.values for column in opened("pack").labels.values()] == [["0"], ["1"]]
