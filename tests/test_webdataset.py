import json
import shlex
from pathlib import Path

import pytest

from tests.data_files import cells, contents, opened, write_tar
from tfpipe.errors import InputError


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


def labelled(*names):
    images = {f"{name}.jpg": name.encode() for name in names}
    return images | {f"{name}.cls": b"0" for name in names}


@pytest.mark.parametrize("data", ["d/all-0.tar", "d", "d/all-*.tar", "d/all-{0..1}.tar"])
def test_splits_inside_the_shards_are_not_mixed(data):
    Path("d").mkdir()
    for shard in "01":
        write_tar(f"d/all-{shard}.tar", labelled(f"set/train/{shard}", f"set/test/a/{shard}"))
    with pytest.raises(InputError, match="several splits") as error:
        opened(data)
    advised = shlex.split(str(error.value).split("--data=")[1])[0]
    expected = [b"set/test/a/0", b"set/test/a/1"][: 1 if data == "d/all-0.tar" else 2]
    assert contents(source := opened(advised)) == expected
    assert set(cells(source.labels["label"])) == {"0"}
    assert len(opened(data, labelled=False)) == 2 * len(expected)


def test_a_few_classes_may_be_named_like_splits():
    names = [f"{name}/1" for name in ("ant", "bee", "bullet_train", "cat", "test_tube")]
    assert len(opened(write_tar("a.tar", labelled(*names)))) == 5
