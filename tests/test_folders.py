import os
from pathlib import Path

import pytest
import tensorflow as tf

from tfpipe import files
from tfpipe.config.data import DataOptions
from tfpipe.data import labels
from tfpipe.data.opening import open_source
from tfpipe.errors import InputError

CLEAN = {"cat/1.jpg": 0, "cat/2.jpg": 0, "dog/1.jpg": 1}


def make(*names, root="data"):
    """A name that ends in a slash is an empty folder."""
    for name in names:
        Path(root, name if name.endswith("/") else os.path.dirname(name)).mkdir(
            parents=True, exist_ok=True
        )
        if not name.endswith("/"):
            Path(root, name).touch()


def source(root="data", labelled=True):
    return open_source(DataOptions(data=root), labelled=labelled)


def read(outputs=2, names=None, offset=0, root="data"):
    found = source(root)
    places, _ = labels.classes(found, outputs, names, offset)
    assert len(set(found.ids.tolist())) == len(found)
    return dict(zip(found.ids.tolist(), places.tolist(), strict=True))


@pytest.mark.parametrize(
    "litter",
    [
        ".DS_Store",
        "cat/.DS_Store",
        "cat/Thumbs.db",
        "cat/desktop.ini",
        "cat/._1.jpg",
        "__MACOSX/cat/._1.jpg",
        ".ipynb_checkpoints/",
        "cat/.ipynb_checkpoints/1-checkpoint.jpg",
        "cat/@eaDir/1.jpg/thumb.jpg",
        "README.md",
        "LICENSE",
    ],
)
def test_litter_is_no_image_and_no_class(litter):
    make(*CLEAN, litter)
    assert read() == CLEAN
    assert source().notes == []


@pytest.mark.parametrize("name", ["cat/notes.txt", "cat/scan.PDF", "dog/3.npy", "stray.jpg"])
def test_what_is_left_out_is_named(name):
    make(*CLEAN, name)
    assert read() == CLEAN
    (note,) = source().notes
    assert name in note


def test_files_of_any_other_kind_stay_for_the_decoder_to_judge():
    more = {"cat/3.HEIC": 0, "dog/raw.cr2": 1, "dog/unnamed": 1}
    make(*CLEAN, *more)
    assert read() == CLEAN | more


def test_nested_folders_belong_to_their_top_folder():
    nested = {"cat/a/1.jpg": 0, "cat/b/c/1.jpg": 0, "dog/a/1.jpg": 1, "dog/b/1.jpg": 1}
    make(*nested)
    assert read() == nested


def test_links_are_followed():
    make("cat/1.jpg")
    make("1.jpg", "2.jpg", root="elsewhere")
    os.symlink("../elsewhere", "data/dog")
    os.symlink("../../elsewhere/2.jpg", "data/cat/2.jpg")
    os.symlink("gone.jpg", "data/cat/broken.jpg")
    assert read() == CLEAN | {"dog/2.jpg": 1, "cat/broken.jpg": 0}


@pytest.mark.parametrize(
    ("link", "target"), [("cat/x", "."), ("cat/x", ".."), ("cat/x", "../.."), ("again", ".")]
)
def test_a_link_loop_adds_no_image_and_no_class(link, target):
    make(*CLEAN)
    os.symlink(target, f"data/{link}")
    assert read() == CLEAN
    assert source(labelled=False).ids.tolist() == list(CLEAN)


def test_an_empty_class_keeps_its_place():
    make(*CLEAN, "cow/")
    assert read(3) == CLEAN | {"dog/1.jpg": 2}
    assert "cow" in source().notes[0]


@pytest.mark.parametrize("root", ["my data [2] (new)", "данные/猫", "ram://folders [1]"])
def test_any_name_will_do(root):
    expected = {"Zebra/1.jpg": 0, "a cat [1]/*?.jpg": 1, "猫/é (2).jpg": 2}
    for name in expected:
        tf.io.gfile.makedirs(f"{root}/{name.partition('/')[0]}")  # ram:// lists no other folders.
        files.write(f"{root}/{name}", b"x")
    assert read(3, root=root) == expected


def test_a_glob_may_start_in_a_folder_with_brackets():
    make("a.keras", "b.keras", "c.h5", root="runs [1]")
    assert files.glob("runs [1]/*.keras") == ["runs [1]/a.keras", "runs [1]/b.keras"]
    assert files.glob("*/[bc].*") == ["runs [1]/b.keras", "runs [1]/c.h5"]


@pytest.mark.parametrize(
    ("folders", "meant"),
    [
        (["pets"], "pets"),
        (["train", "val"], "val"),
        (["seg_pred", "seg_test", "seg_train"], "seg_test"),
        (["Testing", "Training"], "Testing"),
    ],
)
def test_a_root_one_level_too_high_names_the_right_one(folders, meant):
    make(*(f"{folder}/{name}" for folder in folders for name in CLEAN))
    with pytest.raises(InputError, match=rf"one level above.*--data=.*data/{meant}\?"):
        source()


def test_classes_may_share_the_word_test():
    results = {"test_invalid/1.jpg": 0, "test_valid/1.jpg": 1}
    make(*results)
    assert read() == results


def test_a_class_may_be_named_train():
    vehicles = {"bus/a/1.jpg": 0, "bus/b/1.jpg": 0, "train/a/1.jpg": 1, "train/b/1.jpg": 1}
    make(*vehicles)
    assert read() == vehicles


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["1.jpg"], "no class folders"),
        (["train/cat.1.jpg", "test1/1.jpg"], "splits, not classes: test1, train"),
        (["cat/", "dog/"], "no images under"),
        ([*CLEAN, "eel/1.jpg"], r"3 classes \(cat, dog, eel\), but the model has 2"),
        (["10/1.jpg", "2/1.jpg"], "text order .* and number order differ"),
        ([], "nothing at"),
    ],
)
def test_wrong_folders_name_their_cause(names, cause):
    make(*names)
    with pytest.raises(InputError, match=cause):
        read()


def test_numbered_folders():
    make(*(f"{number}/1.jpg" for number in range(1, 12)))
    by_number = {f"{number}/1.jpg": number - 1 for number in range(1, 12)}
    assert read(11, offset=-1) == by_number
    assert read(11, [f"{number:02}" for number in range(1, 12)]) == by_number
    by_text = sorted(map(str, range(1, 12)))
    assert read(11, by_text)["2/1.jpg"] == 3
    assert read(12, list("abcdefghijkl"))["11/1.jpg"] == 11


def test_class_names_place_a_subset_of_synsets():
    make("n01443537/1.jpg", "n01491361/1.jpg")
    synsets = ["n01440764 tench", "n01443537 goldfish", "n01484850 shark", "n01491361 tiger shark"]
    assert read(4, synsets) == {"n01443537/1.jpg": 1, "n01491361/1.jpg": 3}


def test_one_file_needs_no_folder():
    make(*CLEAN)
    assert source("data/cat/2.jpg", labelled=False).ids.tolist() == ["2.jpg"]
