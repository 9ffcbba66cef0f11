"""One list of cases on each source that holds its images."""

import io
import shutil
import uuid
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfpipe
from tests import samples
from tests.data_files import cells, contents, opened, write_parquet, write_tar, write_zip
from tfpipe import files
from tfpipe.data import labels
from tfpipe.data.sources import parquet, records
from tfpipe.data.survey import survey
from tfpipe.errors import InputError

CLASSES = samples.CLASSES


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


def test_a_run_gives_the_models_answers_and_lists_a_damaged_image(images, pets):
    """The sources share all that lies between `contents_of` and the model."""
    images[pets.ids[3]] = b"damaged"
    webp = io.BytesIO()
    Image.fromarray(pets.images[30]).save(webp, "WEBP", lossless=True)
    images[pets.ids[30]] = webp.getvalue()
    options = {"data": as_parquet(images), "views": "identity", "runtime": "tensorflow"}
    results = tfpipe.evaluate(**pets.options | options, max_unreadable=1, cache_dir="cache")
    answers, rows = np.delete(pets.probabilities().argmax(1), 3), samples.predictions(results)
    assert [row["id"] for row in rows] == pets.ids[:3] + pets.ids[4:]
    assert [row["prediction"] for row in rows] == [CLASSES[n] for n in answers]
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


def test_a_pack_has_the_same_images_and_labels(write, images, pets):
    data = write(images)
    tfpipe.pack(data, "packed", quiet=True)
    packed = opened("packed")
    assert contents(packed) == list(images.values())
    assert cells(packed.labels["label"]) == cells(opened(data).labels["label"])
    assert labels.classes(packed, len(CLASSES), None, 0)[0].tolist() == pets.labels.tolist()


def test_depth_is_judged_from_all_of_the_data(write, images, monkeypatch):
    """Only the first images are dark, and only they are near."""
    monkeypatch.setattr(parquet, "_QUICKLY_SCANNED_BYTES", 0)
    monkeypatch.setattr(records, "_QUICKLY_SCANNED_BYTES", 0)
    for number, id_ in enumerate(images):
        values = np.full((2, 2), 40_000 if number > 9 else 900, np.uint16)
        Image.fromarray(values).save(content := io.BytesIO(), "PNG")
        images[id_] = content.getvalue()
    tfpipe.pack(data := write(images), "packed", quiet=True)
    assert survey(opened(data)).fills_16_bits
    assert survey(opened("packed")).fills_16_bits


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
