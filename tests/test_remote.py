"""Data, model and output on a file system that only `tf.io.gfile` knows."""

import contextlib
import csv
import io
import threading
import uuid
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests import jobs, samples
from tfpipe import files
from tfpipe.config.commands import EvaluateOptions
from tfpipe.config.data import DataOptions
from tfpipe.data.image_files import FileSource
from tfpipe.engine.plan import make_plan, open_data
from tfpipe.store.view_outputs import open_outputs

_blank_reports = pytest.fixture(jobs.blank_reports, scope="module", autouse=True)


@pytest.fixture
def remote(pets, monkeypatch):
    root = f"ram://{uuid.uuid4().hex}"
    for id_ in pets.ids:
        tf.io.gfile.makedirs(f"{root}/images/{id_.partition('/')[0]}")
        files.write(f"{root}/images/{id_}", (pets.folder / id_).read_bytes())
    files.write(f"{root}/model.keras", pets.model_path.read_bytes())
    monkeypatch.delattr(tf.io.gfile, "rename")  # An object store has no atomic one.
    monkeypatch.delattr(tf.io.gfile, "makedirs")  # A role that only has objects may not.
    return root


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_run_resumes_and_ends_there(remote, pets, tmp_path, is_packed):
    data = f"{remote}/images"
    if is_packed:
        data = tfpipe.pack(data, f"{remote}/pack", shard_images=25).output_dir + "/*.tfrecord"
    options = {
        **pets.options,
        "model": f"{remote}/model.keras",
        "data": data,
        "output_dir": f"{remote}/out",
        "views": "identity",
        "save_outputs": True,
        "batch_size": 8,
    }
    saved = jobs.interrupt(options, after=16)
    results = tfpipe.evaluate(**options)
    assert results.notes == [f"Resuming: {saved} images are scored already."]
    rows = list(csv.DictReader(io.StringIO(files.read(f"{remote}/out/predictions.csv").decode())))
    assert [row["id"] for row in rows] == pets.ids
    expected = pets.probabilities()
    assert [row["prediction"] for row in rows] == [samples.CLASSES[c] for c in expected.argmax(1)]
    with open_outputs(results.output_dir) as outputs:
        np.testing.assert_allclose(np.exp(outputs.values[:, 0]), expected, atol=1e-5)
    assert not tf.io.gfile.glob(f"{remote}/out/parts/*/*")
    assert tfpipe.evaluate(**options).timing == results.timing
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("marks_folders", [False, True])
def test_listing_takes_a_call_for_each_folder(remote, pets, monkeypatch, marks_folders):
    listdir, isdir = tf.io.gfile.listdir, tf.io.gfile.isdir

    def listed(folder):  # Google Cloud Storage ends a folder's name with a slash.
        return [
            name + "/" * (marks_folders and isdir(files.join(folder, name)))
            for name in listdir(folder)
        ]

    monkeypatch.setattr(tf.io.gfile, "listdir", listings := mock.Mock(side_effect=listed))
    monkeypatch.setattr(tf.io.gfile, "isdir", questions := mock.Mock(side_effect=isdir))
    assert open_data(DataOptions(data=f"{remote}/images"), labelled=True).ids.tolist() == pets.ids
    assert listings.call_count <= 3 + 7  # The first two may also be searched for shards.
    assert questions.call_count <= 8 + 2 * 7 * (not marks_folders)


def test_more_reads_are_in_flight_than_there_are_cores(remote, pets, monkeypatch):
    together = threading.Barrier(len(pets.ids), timeout=60)

    def read(path):
        together.wait()
        return files.read(path.decode())

    def content(source, path):
        return tf.ensure_shape(tf.numpy_function(read, [path], tf.string), [])

    monkeypatch.setattr(FileSource, "content", content)
    plan = make_plan(EvaluateOptions.of(pets.options | {"data": f"{remote}/images"}), labelled=True)
    assert len(next(plan.batches(plan.feed(), plan.indices, 60))["index"]) == 60
    assert not together.broken


def test_an_interrupted_write_leaves_the_whole_file(remote):
    files.write(path := f"{remote}/table", "whole")
    with contextlib.suppress(KeyboardInterrupt), files.writing(path) as file:
        file.write(b"cu")
        raise KeyboardInterrupt
    assert files.read(path) == b"whole"


def test_folders_are_made_where_the_file_system_needs_them(tmp_path):
    files.write(f"file://{tmp_path}/a/b/c", "text")
    assert (tmp_path / "a/b/c").read_text() == "text"


def test_a_class_may_be_named_like_a_file():
    root = f"ram://{uuid.uuid4().hex}"
    for name in ("a", "c.png"):
        tf.io.gfile.makedirs(f"{root}/{name}")
    assert files.entries(root) == [("a", True), ("c.png", True)]


def test_a_file_system_without_times_still_shows_a_change():
    files.write(path := f"ram://{uuid.uuid4().hex}/a", "one")
    before = files.version(path)
    files.write(path, "two")
    assert files.version(path) != before
