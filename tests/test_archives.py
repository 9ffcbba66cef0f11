"""Class folders in zip and tar files."""

import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.data_files import contents, opened, write_tar, write_zip
from tfpipe.data.containers import Container
from tfpipe.data.sources import archive
from tfpipe.data.tar_headers import members_of
from tfpipe.errors import InputError


def test_a_zip_follows_the_rules_for_folders():
    names = ["set/cat/1.jpg", "set/cat/old/2.jpg", "set\\dog\\3.jpg", "set/eel/", "set/README"]
    names += ["set/cat/.DS_Store", "set/dog/boxes.xml", "__MACOSX/set/cat/._1.jpg", "set/x.jpg"]
    source = opened(write_zip("a.zip", dict.fromkeys(names, b"")))
    assert source.ids.tolist() == ["cat/1.jpg", "cat/old/2.jpg", "dog/3.jpg"]
    assert source.labels["label"].values == ["cat", "dog", "eel"]
    assert len(source.notes) == 3


@pytest.mark.parametrize(("path", "writer"), [("a.zip", write_zip), ("a.tar", write_tar)])
def test_a_split_is_chosen_by_its_path_in_the_archive(path, writer):
    names = [f"set/{split}/{name}/1.jpg" for split in ("train", "test") for name in "ab"]
    writer(path, {name: name.encode() for name in names})
    with pytest.raises(InputError, match=f"Did you mean --data=.*/{path}/set/test"):
        opened(path)
    assert contents(opened(f"{path}/set/test")) == [b"set/test/a/1.jpg", b"set/test/b/1.jpg"]
    with pytest.raises(InputError, match="Did you mean 'set/test'"):
        opened(f"{path}/set/tst")


def changed_zip(**fields):
    """The directory says other things of the second member than were written."""
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("a/1.jpg", b"one")
        file.writestr("b/2.jpg", bytes(10**6))
        for name, value in fields.items():
            setattr(file.filelist[1], name, value)
    return "a.zip"


@pytest.mark.parametrize(
    ("fields", "fault"),
    [({"CRC": 1}, "checksum"), ({"file_size": 5}, "checksum"), ({"file_size": 2**40}, "limit")],
)
def test_a_damaged_or_huge_member_is_unreadable(fields, fault):
    source = opened(changed_zip(**fields))
    items = {e["index"]: e["item"] for e in source.read(np.arange(2)).as_numpy_iterator()}
    assert source.content_on_host(items[0]) == b"one"
    with pytest.raises(ValueError, match=fault):
        source.content_on_host(items[1])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"flag_bits": 1}, "encrypted"),
        ({"compress_type": zipfile.ZIP_BZIP2}, "another method"),
        ({"header_offset": 0}, "damaged"),
    ],
)
def test_a_zip_that_cannot_be_read_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        opened(changed_zip(**fields))


def test_a_large_member_waits_outside_the_pipeline(monkeypatch):
    monkeypatch.setattr(archive, "_WAITING_BYTES", 1000)
    source = opened(changed_zip())
    item = dict(source.items(np.arange(2)))[1]
    assert len(item) < 100
    assert source.content_on_host(item) == bytes(10**6)


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_tar_headers_are_read_as_tarfile_reads_them(form):
    members = {f"{'long' * 20}/{'猫' * 20}.jpg": b"x" * 513, "a/empty.jpg": b"", "a/1.jpg": b"1"}
    members |= {"b/hard.jpg": (tarfile.LNKTYPE, "a/1.jpg")}
    members |= {"b/soft.jpg": (tarfile.SYMTYPE, "../a/1.jpg")}
    with tarfile.open(write_tar("a.tar", members, format=form)) as reference:
        expected = {info.name: reference.extractfile(info).read() for info in reference}
    with open("a.tar", "rb") as file:
        listed = members_of(0, Container.at("a.tar"))
        assert {name: archive.read_member(file, member) for name, member in listed} == expected


def test_a_compressed_tar_gets_advice():
    with pytest.raises(InputError, match="Decompress it"):
        opened(write_tar("a.tar.gz", {"a/1.jpg": b""}, "w:gz"))


def test_an_archives_folders_do_not_overrule_its_metadata():
    members = {"a/1.png": b"1", "b/2.png": b"2"}
    assert len(opened(write_zip("a.zip", members | {"metadata.csv": "file_name,text"}))) == 2
    with pytest.raises(InputError, match=r"labels in metadata\.csv"):
        opened(write_zip("b.zip", members | {"metadata.csv": "file_name,label\na/1.png,1"}))


def test_a_stray_archive_leaves_deep_class_folders_as_they_are():
    for name in "ab":
        Path(f"d/{name}/1/2/3").mkdir(parents=True)
        Path(f"d/{name}/1/2/3/4.png").write_bytes(b"4")
    write_tar("d/old.tar", {"a/1.png": b"1", "b/1.png": b"1"})
    assert opened("d").ids[0] == "a/1/2/3/4.png"


def test_a_stray_archive_leaves_class_folders_as_they_are(pets):
    shutil.copytree(pets.folder, "d")
    write_tar("d/a.tar", {"0.jpg": b"", "0.cls": b"0"})
    assert opened("d").ids.tolist() == pets.ids
