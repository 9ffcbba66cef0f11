"""Data, model and output on a file system that only `tf.io.gfile` knows."""

import csv
import io
import uuid

import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests import jobs, samples
from tfpipe import files
from tfpipe.store.view_outputs import open_outputs


@pytest.fixture
def remote(pets, monkeypatch):
    root = f"ram://{uuid.uuid4().hex}"
    for id_ in pets.ids:
        files.write(f"{root}/images/{id_}", (pets.folder / id_).read_bytes())
    files.write(f"{root}/model.keras", pets.model_path.read_bytes())
    monkeypatch.delattr(tf.io.gfile, "rename")  # An object store has no atomic one.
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
