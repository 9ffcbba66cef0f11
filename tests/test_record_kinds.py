"""TFRecords that are compressed, hold raw pixels or vectors, or lie in a TFDS folder."""

import gzip
import os
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests import samples
from tests.data_files import contents, opened
from tests.data_files import write_records as write
from tfpipe import files
from tfpipe.data.record_files import compression_of
from tfpipe.errors import InputError

IMAGES = samples.noise(3, 5, 6, 3)
SIZE = {"height": 5, "width": 6}
PNGS = [tf.io.encode_png(image).numpy() for image in IMAGES]
ENCODED = [{"image": png, "label": label} for label, png in enumerate(PNGS)]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_compression_is_told_by_content(compression):
    write([], "val-0", compression), write(ENCODED, "val-1", compression)
    assert contents(opened("val-*")) == PNGS
    assert len(opened("val-1", labelled=False)) == 3


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_file_that_is_cut_in_a_frame_is_refused(compression):
    first = len(Path(write(ENCODED[:1], "t")).read_bytes())
    content = Path(write(ENCODED, "t")).read_bytes()[: first + 5]
    if compression:
        packer = zlib.compressobj(wbits=31 if compression == "GZIP" else 15)
        content = packer.compress(content) + packer.flush(zlib.Z_SYNC_FLUSH)
    Path("t").write_bytes(content)
    with pytest.raises(InputError, match="cut short"):
        opened("t")


def test_joined_gzip_files_are_whole():
    Path("t").write_bytes(Path(write(ENCODED, "t", "GZIP")).read_bytes() * 2)
    assert len(opened("t")) == 6


@pytest.mark.parametrize("magic", [b"\x78\x9c", b"\x1f\x8b\x08"])
def test_a_length_that_spells_a_magic_number(magic):
    with tf.io.TFRecordWriter("t") as writer:
        writer.write(bytes(int.from_bytes(magic, "little")))
    assert compression_of("t") == ""


@pytest.mark.parametrize("content", [b"id,label\n" * 9, gzip.compress(b"id,label\n" * 9), b"x"])
def test_an_unknown_file_is_called_that(content):
    Path("val-1").write_bytes(content)
    write(ENCODED, "val-0")
    for data in ("val-1", "val-*"):
        with pytest.raises(InputError, match=r"val-1 is a file of an unknown kind\. --data takes"):
            opened(data)


def test_a_pipe_is_not_opened():
    os.mkfifo("pipe")
    with pytest.raises(InputError, match="pipe"):
        opened("pipe")


def test_a_vector_is_a_json_cell():
    rows = [{"image": PNGS[0], "label": x} for x in ([0, 1, 1], [0.5, 2.0], [b"a", b"b|c"], 7)]
    column = opened(write(rows)).labels["label"]
    assert column.values == ["[0, 1, 1]", "[0.5, 2.0]", '["a", "b|c"]', "7"]


def listed(image):
    return image.ravel().tolist()


RAW = {
    "bytes": (IMAGES, np.ndarray.tobytes, {**SIZE, "depth": 3}),
    "grey": (IMAGES[..., :1], np.ndarray.tobytes, SIZE),
    "bytes of int32": (IMAGES, lambda image: image.astype(np.int32).tobytes(), SIZE),
    "bytes of float32": (np.float32(IMAGES / 255), np.ndarray.tobytes, SIZE),
    "bytes of float64": (np.float32(IMAGES), lambda image: image.astype(float).tobytes(), SIZE),
    "integers": (IMAGES, listed, SIZE),
    "large integers": (np.float32(IMAGES) * 16, lambda image: listed(image.astype(int)), SIZE),
    "floats": (np.float32(IMAGES / 100 - 1), listed, SIZE),
}


def assert_reads(source, images):
    indices = np.arange(1, len(images))
    in_graph = [element["item"] for element in source.read(indices).as_numpy_iterator()]
    for found in (in_graph, [content.image for content in source.contents(indices)]):
        for one, image in zip(found, images[1:], strict=True):
            np.testing.assert_array_equal(one, image, strict=True)


@pytest.mark.parametrize("form", RAW)
def test_raw_pixels_keep_their_values(form):
    images, store, size = RAW[form]
    rows = [{"image_raw": store(image), "label": 0, **size} for image in images]
    assert_reads(opened(write(rows)), images)


@pytest.mark.parametrize("size", [{"image/height": 5, "image/width": 6}, {"shape": [5, 6, 3]}])
def test_other_features_may_give_the_shape(size):
    rows = [{"image_raw": image.tobytes(), "label": 0, **size} for image in IMAGES]
    np.testing.assert_array_equal(contents(opened(write(rows))), IMAGES, strict=True)


def test_raw_pixels_of_several_sizes():
    images = [IMAGES[0], IMAGES[1, :2], IMAGES[2, :, :4]]
    rows = [{"image": x.tobytes(), "height": x.shape[0], "width": x.shape[1]} for x in images]
    assert_reads(opened(write(rows), labelled=False), images)


def test_an_encoded_image_is_not_taken_for_raw_pixels():
    rows = [{"image": PNGS[0], "label": 0, "height": 1, "width": len(PNGS[0]), "depth": 1}] * 2
    assert opened(write(rows)).is_encoded


def test_raw_pixels_without_a_size_need_the_flag():
    path = write([{"image": image.transpose(2, 0, 1).tobytes(), "label": 0} for image in IMAGES])
    for shape in (None, "5,5,3"):
        with pytest.raises(InputError, match="--record_shape"):
            opened(path, record_shape=shape)
    source = opened(path, record_shape="3,5,6")
    assert_reads(source, IMAGES)
    assert source.digest() != opened(path, record_shape="5,6,3").digest()
    with pytest.raises(InputError, match="has 120 bytes"):  # RGBA, or one float?
        opened(write([{"image": bytes(120), "label": 0, **SIZE}]))


def test_raw_records_score_as_their_images(pets):
    size = {"height": samples.HEIGHT, "width": samples.WIDTH}
    pairs = zip(pets.images, pets.labels.tolist(), strict=True)
    data = write([{"image": x.tobytes(), "label": y, **size} for x, y in pairs], "t.zz", "ZLIB")
    results = tfpipe.evaluate(
        **pets.options | {"data": data}, views="identity", runtime="tensorflow"
    )
    own = pets.probabilities()[np.arange(60), pets.labels]
    assert results.metrics["nll"] == pytest.approx(-np.log(own).mean(), rel=1e-4)
    with pytest.raises(InputError, match="raw pixels"):
        tfpipe.pack(data, "pack")


TENSOR = "tensorflow_datasets.core.features.tensor_feature.Tensor"
SHAPE = {"shape": {"dimensions": ["5", "6", "3"]}, "dtype": "uint8"}
# Each release's keys for supervised learning, and its description of a tensor named "scan".
RELEASES = {
    "older": (
        {"input": "scan", "output": "about/kind"},
        {
            "type": "FeaturesDict",
            "content": {"scan": {"type": TENSOR, "content": {"shape": [5, 6, 3]}}},
        },
    ),
    "newer": (
        {"tuple": {"items": [{"featureKey": "scan"}, {"featureKey": "about/kind"}]}},
        {"featuresDict": {"features": {"scan": {"pythonClassName": TENSOR, "tensor": SHAPE}}}},
    ),
}


@pytest.mark.parametrize("release", RELEASES)
def test_tfds_names_its_features(release):
    keys, features = RELEASES[release]
    files.write_json("pets/dataset_info.json", {"supervisedKeys": keys})
    files.write_json("pets/features.json", features)
    files.write("pets/about-kind.labels.txt", "dog\ncat\n")
    rows = [{"scan": listed(image), "about/kind": 1} for image in IMAGES]
    write(rows, "pets/pets-train.tfrecord-00000-of-00001")
    source = opened("pets")
    np.testing.assert_array_equal(contents(source), IMAGES, strict=True)
    assert source.labels["label"].names == ["dog", "cat"]


@pytest.mark.parametrize("top", ["", "ram://tfds/"])
def test_a_tfds_folder_needs_one_whole_split(top):
    folder = f"{top}pets/1.0.0"
    tf.io.gfile.makedirs(folder)
    files.write_json(f"{folder}/dataset_info.json", {"name": "pets"})
    files.write(f"{folder}/label.labels.txt", "dog\ncat\ngreat owl\n")
    write(ENCODED[:2], f"{folder}/pets-test.tfrecord-00000-of-00002")
    with pytest.raises(InputError, match="1 of the 2 shards"):
        opened(folder)
    write(ENCODED[2:], f"{folder}/pets-test.tfrecord-00001-of-00002")
    whole = opened(folder)
    assert contents(whole) == PNGS
    assert whole.labels["label"].names == ["dog", "cat", "great owl"]
    with pytest.raises(InputError, match=r"Did you mean --data=.*1\.0\.0"):
        opened(f"{top}pets")
    write(ENCODED, f"{folder}/pets-train.tfrecord-00000-of-00001")
    with pytest.raises(InputError, match="splits test, train") as refusal:
        opened(folder)
    assert opened(str(refusal.value).split("'")[1]).digest() == whole.digest()
