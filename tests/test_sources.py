"""One list of cases on each source that holds its images, and then each format's own."""

import io
import json
import shutil
import tarfile
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image

import tfpipe
from tests import samples
from tfpipe import files
from tfpipe.config.data import DataOptions
from tfpipe.config.tasks import MultilabelOptions
from tfpipe.data import labels, multilabels
from tfpipe.data.containers import Container
from tfpipe.data.opening import open_source
from tfpipe.data.sources import archive
from tfpipe.data.tar_headers import members_of
from tfpipe.errors import InputError

CLASSES = samples.CLASSES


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


def class_of(id_):
    return CLASSES.index(id_.partition("/")[0])


def halves(images):
    return enumerate([dict(list(images.items())[:25]), dict(list(images.items())[25:])])


def as_zip(images):
    return write_zip("d/pets.zip", {f"pets/{id_}": images[id_] for id_ in reversed(images)})


def as_tar(images):
    return write_tar("d/pets.tar", {f"./{id_}": images[id_] for id_ in reversed(images)})


def as_webdataset(images):
    for number, half in halves(images):
        labels = {id_.replace(".png", ".cls"): b"%d" % class_of(id_) for id_ in half}
        write_tar(f"d/val-{number:03}.tar", half | labels)
    return "d/val-{000..001}.tar"


def as_parquet(images):
    for number, half in halves(images):
        columns = {
            "image": [{"bytes": content, "path": id_} for id_, content in half.items()],
            "label": list(map(class_of, half)),
        }
        features = {"label": {"_type": "ClassLabel", "names": CLASSES}}
        write_parquet(f"d/test-0000{number}-of-00002.parquet", columns, features, row_group_size=9)
    return "d"


@pytest.fixture(params=[as_zip, as_tar, as_webdataset, as_parquet])
def write(request):
    Path("d").mkdir()
    return request.param


@pytest.fixture
def images(pets):
    return {id_: (pets.folder / id_).read_bytes() for id_ in pets.ids}


def opened(data, labelled=True, **options):
    return open_source(DataOptions(data=files.absolute(str(data)), **options), labelled=labelled)


def cells(column):
    return [column.values[code] for code in column.codes]


def contents(source):
    return [one.fault or one.image for one in source.contents(np.arange(len(source)))]


def test_a_run_gives_the_models_answers_and_lists_a_damaged_image(write, images, pets):
    images[pets.ids[3]] = b"damaged"
    webp = io.BytesIO()
    Image.fromarray(pets.images[30]).save(webp, "WEBP", lossless=True)
    images[pets.ids[30]] = webp.getvalue()
    options = {"data": write(images), "views": "identity", "runtime": "tensorflow"}
    results = tfpipe.evaluate(**pets.options | options, max_unreadable=1, cache_dir="cache")
    answers, rows = np.delete(pets.probabilities().argmax(1), 3), samples.predictions(results)
    assert [row["id"] for row in rows] == pets.ids[:3] + pets.ids[4:]
    assert all(
        row["prediction"] in (str(n), CLASSES[n]) for row, n in zip(rows, answers, strict=True)
    )
    assert results.metrics["top1"] == pytest.approx(np.mean(answers == np.delete(pets.labels, 3)))
    [lost] = samples.read_csv(Path(results.output_dir, "unreadable.csv"))
    assert lost["id"] == pets.ids[3]


@pytest.mark.parametrize("is_remote", [False, True])
def test_any_share_is_read_in_the_graph_and_on_the_host(write, images, pets, is_remote):
    data = write(images)
    if is_remote:
        root = f"ram://{uuid.uuid4().hex}"
        tf.io.gfile.makedirs(f"{root}/d")
        for path in Path("d").iterdir():
            files.write(f"{root}/{path}", path.read_bytes())
        data = f"{root}/{data}"
    source = opened(data, labelled=False)
    assert source.ids.tolist() == pets.ids
    assert source.labels is None
    share = np.array([2, 8, 9, 24, 25, 26, 44, 59], np.int32)
    expected = {index: images[pets.ids[index]] for index in share}
    assert {e["index"]: e["item"] for e in source.read(share).as_numpy_iterator()} == expected
    assert {one.index: one.image for one in source.contents(share[::-1])} == expected


def test_a_pack_has_the_same_images_and_labels(write, images):
    data = write(images)
    tfpipe.pack(data, "packed", quiet=True)
    packed = opened("packed")
    assert contents(packed) == list(images.values())
    assert cells(packed.labels["label"]) == cells(opened(data).labels["label"])


def test_stamps_change_with_an_image(write, images, pets):
    before = opened(data := write(images))
    assert len(set(before.stamps)) == 60
    assert opened(data).digest() == before.digest()
    assert before.is_unchanged(np.arange(60)).all()
    assert set(before.input_files()) == {str(path.absolute()) for path in Path("d").iterdir()}
    after = opened(write(images | {pets.ids[40]: images[pets.ids[40]][::-1]}))
    assert after.stamps[40] != before.stamps[40]
    assert not before.is_unchanged(np.array([40]))[0]


@pytest.mark.parametrize("kept", [0, 100, 2048, 0.6])
def test_a_cut_file_is_named(write, images, kept):
    data, last = write(images), max(Path("d").iterdir())
    whole = last.read_bytes()
    last.write_bytes(whole[: int(kept * len(whole)) if kept < 1 else kept])
    with pytest.raises(InputError, match=f"{last.name} is (cut short|empty)"):
        opened(data)


def test_a_file_that_goes_after_opening_leaves_unreadable_images(write, images):
    source = opened(write(images))
    shutil.rmtree("d")
    assert all("no such file" in fault for fault in contents(source))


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


def test_webdataset_labels_and_groups_come_from_members_or_json():
    for shard in "01":
        meta = {"label": [0, int(shard)], "meta": {"site": f"s{shard}"}}
        members = {"0.jpg": b"j", "0.seg.png": b"p", "0.txt": b"cat\n"}
        write_tar(f"v-{shard}.tar", members | {"0.json": json.dumps(meta).encode()})
    with pytest.raises(InputError, match="--image_key"):
        opened(".")
    source = opened(".", image_key="seg.png", group_by=("meta.site",))
    assert contents(source) == [b"p", b"p"]
    assert source.ids.tolist() == ["v-0.tar:0:0.seg.png", "v-1.tar:0:0.seg.png"]
    assert cells(source.labels["label"]) == ["[0, 0]", "[0, 1]"]
    assert cells(source.groups["meta.site"]) == ["s0", "s1"]
    other = opened("v-*", image_key="jpg", label_key="txt")
    assert cells(other.labels["label"]) == ["cat", "cat"]
    assert not set(other.stamps) & set(source.stamps)
    for wrong in ({"label_key": "lable"}, {"group_by": ("lable",)}):
        with pytest.raises(InputError, match="Did you mean 'label'"):
            opened(".", image_key="jpg", **wrong)
    with pytest.raises(InputError, match=r"no .*v-2\.tar"):
        opened("v-{0..2}.tar")


def test_a_sample_without_an_image_is_unreadable_and_one_without_a_label_is_an_error():
    members = {"0.jpg": b"j", "0.cls": b"0", "1.cls": b"1"}
    assert contents(opened(write_tar("a.tar", members))) == [b"j", "a label without an image"]
    with pytest.raises(InputError, match=r"2 in .* has no 'cls'"):
        opened(write_tar("a.tar", members | {"2.jpg": b"j"}))


def test_texts_inside_folders_may_be_labels_or_not():
    write_tar("a.tar", {"a/0.jpg": b"", "a/0.txt": b"x", "b/0.jpg": b"", "b/0.txt": b"y"})
    with pytest.raises(InputError, match="--label_key=folder or --label_key=txt"):
        opened("a.tar")
    assert cells(opened("a.tar", label_key="folder").labels["label"]) == ["a", "b"]
    assert cells(opened("a.tar", label_key="txt").labels["label"]) == ["x", "y"]


NAMED = {"_type": "ClassLabel", "names": ["no", "yes"]}


@pytest.mark.parametrize(
    "feature", [NAMED, [NAMED], *({"_type": t, "feature": NAMED} for t in ("Sequence", "List"))]
)
def test_parquet_gives_its_class_names(feature):
    labels = [1, 0] if feature is NAMED else [[0, 1], []]
    columns = {"img": [b"a", None], "labels": labels, "site": ["x", None]}
    source = opened(write_parquet("a.parquet", columns, {"labels": feature}), group_by=("site",))
    assert source.labels["label"].names == ["no", "yes"]
    assert cells(source.labels["label"]) == list(map(json.dumps, labels))
    assert cells(source.groups["site"]) == ["x", ""]
    assert source.ids.tolist() == ["a.parquet:0", "a.parquet:1"]
    assert contents(source) == [b"a", "no image in its row"]


def test_parquet_columns_are_never_guessed_between():
    write_parquet("a.parquet", {"left": [b"l"], "right": [b"r"], "fine": [3], "coarse": [1]})
    with pytest.raises(InputError, match=r"--image_key\. It has: left, right"):
        opened("a.parquet")
    with pytest.raises(InputError, match=r"--label_column\. It has: fine, coarse"):
        labels.classes(opened("a.parquet", image_key="right"), 4, None, 0)
    source = opened("a.parquet", path_column="right", label_column=("fine",))
    assert (contents(source), cells(source.labels["fine"])) == ([b"r"], ["3"])


@pytest.mark.parametrize("name", ["data/{}-00000-of-00001.parquet", "default/{}/0000.parquet"])
def test_splits_are_not_mixed(name):
    for split in ("train", "test"):
        write_parquet("set/" + name.format(split), {"image": [split.encode()], "label": [0]})
    for data in ("set", "set/" + name.format("*")):
        with pytest.raises(InputError, match="several splits") as error:
            opened(data)
        assert contents(opened(str(error.value).split("'")[1])) == [b"test"]


def test_missing_and_unlike_shards_are_noticed():
    columns = {"image": [b"a"], "label": [0]}
    write_parquet("d/t-0-of-2.parquet", columns, {"label": NAMED})
    with pytest.raises(InputError, match="1 of the 2 shards"):
        opened("d")
    assert "1 of the 2 shards" in opened("d/*").notes[0]
    write_parquet("d/t-1-of-2.parquet", columns, {"label": NAMED | {"names": ["yes", "no"]}})
    with pytest.raises(InputError, match="other columns or classes"):
        opened("d")


def test_a_damaged_row_group_costs_only_its_own_images():
    columns = {"image": [b"first", b"second", b"third"], "label": [0, 1, 0]}
    options = {"write_page_checksum": True, "compression": None, "write_statistics": False}
    path = Path(write_parquet("a.parquet", columns, row_group_size=1, **options))
    path.write_bytes(path.read_bytes().replace(b"second", b"sekond"))
    first, second, third = contents(opened(path))
    assert (first, second[:15], third) == (b"first", "damaged Parquet", b"third")


@pytest.mark.parametrize("as_struct", [False, True])
def test_parquet_of_paths_is_a_table(as_struct, pets, images):
    struct = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    paths = pa.array([{"path": id_} for id_ in pets.ids], struct) if as_struct else pets.ids
    write_parquet("a.parquet", {"image": paths, "label": pets.labels})
    assert contents(opened("a.parquet", image_dir=str(pets.folder))) == list(images.values())
    with pytest.raises(InputError, match="--image_dir"):
        opened("a.parquet")


def test_a_stray_archive_leaves_class_folders_as_they_are(pets):
    shutil.copytree(pets.folder, "d")
    write_tar("d/a.tar", {"0.jpg": b"", "0.cls": b"0"})
    assert opened("d").ids.tolist() == pets.ids


def test_a_lone_column_of_flags_is_no_list_of_classes():
    files.write("a.png", b"a")
    files.write("t.csv", "path,Edema\na.png,0\n")
    for data in ("t.csv", write_parquet("t.parquet", {"image": [b"a"], "Edema": [0]})):
        with pytest.raises(InputError, match="'Edema' has only 0 and 1"):
            multilabels.label_sets(opened(data), 3, None, MultilabelOptions())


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


def test_a_label_in_the_folders_names_is_not_replaced_by_another_column():
    Path("set/label=0").mkdir(parents=True)
    write_parquet("set/label=0/part.parquet", {"image": [b"i"], "fold": [1]})
    with pytest.raises(InputError, match="'label' only in its folders"):
        opened("set")
