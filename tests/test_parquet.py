import json
from pathlib import Path

import pyarrow as pa
import pytest

from tests.data_files import cells, contents, opened, write_parquet
from tfpipe import files
from tfpipe.config.tasks import MultilabelOptions
from tfpipe.data import labels, multilabels
from tfpipe.errors import InputError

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
def test_parquet_of_paths_is_a_table(as_struct, pets):
    struct = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    paths = pa.array([{"path": id_} for id_ in pets.ids], struct) if as_struct else pets.ids
    write_parquet("a.parquet", {"image": paths, "label": pets.labels})
    expected = [(pets.folder / id_).read_bytes() for id_ in pets.ids]
    assert contents(opened("a.parquet", image_dir=str(pets.folder))) == expected
    with pytest.raises(InputError, match="--image_dir"):
        opened("a.parquet")


def test_a_lone_column_of_flags_is_no_list_of_classes():
    files.write("a.png", b"a")
    files.write("t.csv", "path,Edema\na.png,0\n")
    for data in ("t.csv", write_parquet("t.parquet", {"image": [b"a"], "Edema": [0]})):
        with pytest.raises(InputError, match="'Edema' has only 0 and 1"):
            multilabels.label_sets(opened(data), 3, None, MultilabelOptions())


def test_a_label_in_the_folders_names_is_not_replaced_by_another_column():
    Path("set/label=0").mkdir(parents=True)
    write_parquet("set/label=0/part.parquet", {"image": [b"i"], "fold": [1]})
    with pytest.raises(InputError, match="'label' only in its folders"):
        opened("set")
