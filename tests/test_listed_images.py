"""Tables from pandas and Hugging Face, lists from Python, and where their images are found."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfpipe
from tests import samples
from tests.data_files import opened
from tfpipe import files
from tfpipe.data import labels
from tfpipe.data.label_columns import Candidates
from tfpipe.errors import InputError

IDS = ["img/a.png", "img/b.png", "img/c.png"]
PLACES = [1, 0, 2]
FRAME = pd.DataFrame({"photo": IDS, "kind": PLACES})


def make(*paths):
    for path in paths:
        tf.io.gfile.makedirs(os.path.dirname(path) or ".")
        files.write(path, path)


@pytest.fixture(autouse=True)
def _images(_in_a_scratch_folder):
    make(*IDS)


def table(text, path="t.csv", **options):
    files.write(path, text)
    return opened(path, **options)


def cells(source, name="label"):
    return [source.labels[name].values[code] for code in source.labels[name].codes]


def saved(frame, path="t.csv"):
    if path.endswith(".csv"):
        frame.to_csv(path)
    else:
        frame.to_json(path, orient="records", lines=True)
    return path


FORMS = {
    "frame": lambda: FRAME,
    "floats": lambda: FRAME.astype({"kind": float}),
    "nullable": lambda: FRAME.convert_dtypes(),
    "categories": lambda: FRAME.assign(kind=pd.Categorical(["dog", "cat", "eel"])),
    "path objects": lambda: FRAME.assign(photo=list(map(Path, IDS))),
    "paths as the index": lambda: FRAME.set_index("photo"),
    "an unnamed index of paths": lambda: pd.DataFrame({"kind": PLACES}, IDS),
    "numbered columns": lambda: pd.DataFrame(zip(IDS, PLACES, strict=True), [7, 3, 5]),
    "a reset index": lambda: FRAME.reset_index().reset_index(),
    "read back": lambda: pd.read_csv(saved(FRAME, "first.csv")),
}
LISTS = {
    "lists": lambda: (IDS, PLACES),
    "arrays": lambda: (np.array(IDS), np.array(PLACES, np.float32)),
    "series": lambda: (FRAME.photo.set_axis([2, 1, 9]), FRAME.kind.set_axis([2, 1, 9])),
    "pathlib": lambda: (tuple(map(Path, IDS)), ("dog", "cat", "eel")),
    "pairs": lambda: list(zip(IDS, PLACES, strict=True)),
    "json lines": lambda: saved(FRAME, "t.jsonl"),
}


@pytest.mark.parametrize("form", [*FORMS, *LISTS])
def test_paths_keep_their_labels(form):
    data = (FORMS | LISTS)[form]()
    for source in map(opened, [data, saved(data)] if form in FORMS else [data]):
        assert source.ids.tolist() == IDS
        assert source.stamps.all()
        assert labels.classes(source, 3, None, 0)[0].tolist() == PLACES


def test_lists_and_missing_values_become_cells():
    given = [np.array([0, 1]), [np.int64(2), True], ("é",), None, np.nan, pd.NA, "nan"]
    make(*(paths := [f"{n}.png" for n in range(7)]))
    for data in ((paths, given), pd.DataFrame({"path": paths, "label": given})):
        assert cells(opened(data)) == ["[0, 1]", "[2, 1]", '["é"]', "", "", "", "nan"]
    frame = FRAME.assign(kind=[list(np.arange(2)), [np.str_("cat")], np.nan])
    assert cells(opened(saved(frame))) == ["[0, 1]", "['cat']", ""]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (IDS, r"\(paths, labels\)"),
        ((IDS, {0, 1, 2}), r"\(paths, labels\)"),
        ((IDS, [0]), "3 paths, but 1 labels"),
        ((IDS, np.zeros((3, 4, 4))), "a mask's path"),
        ((["a.png"], [0]), "None of the files"),
        (([IDS[0], None], [0, 1]), "Row 2 .* no path"),
        (FRAME[:0], "no rows"),
        (pd.DataFrame({"image": [np.zeros((2, 2))], "label": [0]}), "'image' holds no paths"),
    ],
)
def test_wrong_lists_name_their_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        opened(data)


def test_unnamed_label_columns_are_candidates():
    source = table("2\nHat Scarf Site \nimg/a.png  1 -1 x\nimg/b.png -1  1 y\n", group_by="site")
    assert isinstance(source.labels, Candidates)
    assert "--label_column" in source.labels.refusal
    assert {n: cells(source, n) for n in source.labels} == {
        "Hat": ["1", "-1"],
        "Scarf": ["-1", "1"],
    }
    packed = opened(tfpipe.pack("t.csv", "pack", quiet=True).output_dir)
    assert packed.labels.refusal == source.labels.refusal
    frame = pd.DataFrame({"cat": [1, 0, 0], "dog": [0, 1, 1]}, IDS)
    assert list(opened(frame).labels) == list(opened(saved(frame)).labels) == ["cat", "dog"]


def test_spellings_of_one_path_are_one_image():
    os.symlink("img", "link")
    make("deep/inner/x.png", "deep/img/a.png")
    os.symlink("deep/inner", "jump")
    same = ["img//a.png", "img/../img/a.png", "gone/../img/./a.png", "link/a.png"]
    paths = [IDS[0], *same, os.path.abspath(IDS[0]), "jump/../img/a.png"]
    assert opened(paths, labelled=False).ids.tolist() == [IDS[0], "jump/../img/a.png"]
    with pytest.raises(InputError, match=r"img//a\.png two labels"):
        opened((paths[:2], [0, 1]))


@pytest.mark.parametrize("top", ["", "ram://listed/"])
def test_images_above_the_table_or_in_several_folders(top):
    make(*(f"{top}set/{path}" for path in ("one/images/x.png", "two/images/Y.JPG")))
    source = table("path,label\nset/one/images/x,0\nset/one//images/x.png,0\n", f"{top}set/t.csv")
    assert source.ids.tolist() == ["set/one/images/x.png"]
    assert files.read(source.file_of(0)) == f"{top}set/one/images/x.png".encode()
    source = table("path,label\nimages/x.png,0\ny,1\nlost.png,1\n", f"{top}set/t.csv")
    assert source.ids.tolist() == ["one/images/x.png", "two/images/Y.JPG", "lost.png"]
    assert (source.stamps > 0).tolist() == [True, True, False]


def test_a_name_in_two_folders_must_be_one_image():
    files.write("copy/a.png", IDS[0])
    assert table("a.png,0\n").ids.tolist() == ["copy/a.png"]
    make("masks/a.png")
    with pytest.raises(InputError, match=r"copy/a\.png or masks/a\.png.*--image_dir"):
        table("a.png,0\n")
    assert not table("img/a.png,0\nb.png,1\n").stamps[1]


def metadata(folder, rows, name="metadata.jsonl"):
    make(*(f"{folder}/{path}" for path in rows))
    lines = [json.dumps({"file_name": path, "label": label}) for path, label in rows.items()]
    if name.endswith(".csv"):
        lines = ["file_name,label", *map("{},{}".format, rows, rows.values())]
    files.write(f"{folder}/{name}", "\n".join(lines))
    return folder


def test_a_folder_with_metadata():
    rows = {"1.png": 1, "2.png": 0}
    assert cells(opened(metadata("set/test", rows))) == ["1", "0"]
    assert cells(opened(metadata("set/test", rows, "metadata.csv"))) == ["1", "0"]
    with pytest.raises(InputError, match=r"differ\. Give one"):
        opened(metadata("set/test", {"1.png": 0}))
    metadata("set/train", rows)
    with pytest.raises(InputError, match=r"--data=.*set/test"):
        opened("set")


def test_metadata_beside_folders_rules_only_if_its_labels_differ():
    rows = {"a/1.png": 0, "a/2.png": 0, "b/1.png": 1}
    assert cells(opened(metadata("set", rows))) == ["a", "a", "b"]
    assert cells(opened(metadata("set", rows | {"a/2.png": 1}))) == ["0", "1", "1"]
    files.write("set/metadata.jsonl", '{"file_name": "a/1.png", "text": "A label", "site": 1}')
    assert cells(opened("set")) == ["a", "a", "b"]
    with pytest.raises(InputError, match="--label_column"):
        opened("set", group_by=("site",))


def test_json_lines_may_differ_in_their_keys():
    text = '{"file_name": "img/a.png"}\r\n\n{"labels": [1, 0], "file_name": "img/b.png"}'
    assert cells(table("\ufeff" + text, "t.jsonl")) == ["", "[1, 0]"]
    with pytest.raises(InputError, match=r"Line 3 .* JSON object"):
        table(text[:-1], "t.jsonl")


def test_a_list_of_paths_is_predicted_and_not_recorded(pets):
    paths = [pets.folder / id_ for id_ in pets.ids[:5]]
    results = tfpipe.predict(
        **pets.options | {"data": paths}, views="identity", runtime="tensorflow"
    )
    assert [row["id"] for row in samples.predictions(results)] == list(map(str, paths))
    assert pets.ids[0] not in Path(results.output_dir, "results.json").read_text()


def test_labels_may_be_a_list_of_tensors():
    assert cells(opened((IDS, list(tf.constant(PLACES))))) == list(map(str, PLACES))


def test_another_splits_images_are_not_taken_by_name():
    make("test/7.png")
    with pytest.raises(InputError, match="another split"):
        table("id,label\n7,0\n", "train.csv")
    assert len(opened("train.csv", image_dir="test")) == len(table("7.png,0", "test.csv")) == 1


@pytest.mark.parametrize(
    "folder", ["masks", "set/SegmentationClass", "gtFine/val", "testannot", "val_masks/images"]
)
def test_masks_are_not_taken_for_the_images(folder):
    make(f"{folder}/7.png")
    with pytest.raises(InputError, match=r"among masks.*--image_dir"):
        table("id,label\n7,0\n")
    assert len(opened("t.csv", image_dir=folder)) == 1


def test_classes_that_all_look_like_masks_need_their_folder_named():
    make("set/thumbs_up/7.png", "set/thumbs_down/8.png")
    with pytest.raises(InputError, match="among masks"):
        table("7.png,1\n8.png,0")
    assert len(opened("t.csv", image_dir="set")) == 2


@pytest.mark.parametrize(
    "paths",
    [
        ["faces/mask/7.png", "faces/bare/8.png"],
        ["with_mask/7.png", "without_mask/8.png"],
        ["face-mask-detection/images/7.png", "face-mask-detection/images/8.png"],
        ["GTSRB/Test/7.png", "GTSRB/Test/8.png"],
    ],
)
def test_a_class_or_a_data_set_may_be_named_like_masks(paths):
    make(*paths)
    assert table("7.png,1\n8.png,0").ids.tolist() == paths


@pytest.mark.parametrize(
    ("name", "cell", "options", "expected"),
    [
        ("photo", "img/b.png", {}, "img/b.png"),
        ("photo", "img/b.png", {"path_column": "id"}, "1.png"),
        ("url", "https://example.org/b.png", {}, "1.png"),
        ("mask_file", "img/b.png", {}, "1.png"),
        ("y", "img/b.png", {"label_column": "y"}, "1.png"),
    ],
)
def test_the_names_of_images_come_before_a_rows_id(name, cell, options, expected):
    make("1.png")
    frame = pd.DataFrame({"id": [1], name: [cell], "label": [0]})
    for data in (frame, saved(frame), saved(frame, "t.jsonl")):
        assert opened(data, **options).ids.tolist() == [expected]


def test_a_pipe_is_no_metadata():
    make("set/a/1.png", "set/b/1.png")
    os.mkfifo("set/metadata.csv")
    assert cells(opened("set")) == ["a", "b"]
