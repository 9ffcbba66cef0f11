"""`--unit_column` and `--pool_units` in sources and commands."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import stats
from sklearn import metrics

import tfpipe
from tests.samples import CLASSES, read_csv
from tfpipe.config.data import DataOptions
from tfpipe.config.tasks import TaskOptions
from tfpipe.engine import pooling
from tfpipe.engine.plan import Plan, open_data
from tfpipe.errors import InputError
from tfpipe.report import terminal
from tfpipe.store.scores import ModelScores, Scores
from tfpipe.store.view_outputs import open_outputs
from tfpipe.tasks import statistics
from tfpipe.tasks.task import make_task
from tfpipe.training.leaks import find_shared_units
from tfpipe.training.splits import Split


@pytest.fixture(scope="module")
def frame(pets):
    """Up to three images of one class are a patient."""
    labels = np.array(CLASSES)[pets.labels]
    patients = [f"{label}{at // 3}" for at, label in enumerate(labels)]
    paths = [str(pets.folder / id_) for id_ in pets.ids]
    return pd.DataFrame({"path": paths, "kind": labels, "patient": patients})


@pytest.fixture(scope="module")
def run(pets, frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("units")
    frame.to_csv(folder / "table.csv", index=False)
    options = pets.options | {"data": folder / "table.csv", "unit_column": "patient"}
    options |= {"runtime": "tensorflow"}
    return lambda name, **more: tfpipe.evaluate(**options, **more, output_dir=folder / name)


@pytest.fixture(scope="module")
def by_image(run):
    return run("images", save_outputs=True, group_by="kind", label_column="kind")


@pytest.fixture(scope="module")
def by_unit(run):
    assert run("pooled", pool_units=True, shard="1/2") is None
    return run("pooled", pool_units=True, shard="0/2")


def test_only_pooling_needs_the_units_of_new_images(pets):
    Path("policy.flags").write_text("--unit_column=patient")
    options = pets.options | {"flagfile": "policy.flags", "data": pets.folder / pets.ids[0]}
    assert tfpipe.predict(**options).examples == 1
    assert Path(tfpipe.preview(**options | {"model": None})).exists()
    with pytest.raises(InputError, match="needs columns"):
        tfpipe.predict(**options, pool_units=True)


def opened(data, **options):
    return open_data(
        DataOptions.of({"data": data, "unit_column": "patient", **options}), labelled=True
    )


def as_tar(frame, path):
    with tarfile.open(path, "w") as tar:
        for at, row in frame.iterrows():
            fields = json.dumps({"label": row.kind, "patient": row.patient}).encode()
            for ending, content in (("png", Path(row.path).read_bytes()), ("json", fields)):
                info = tarfile.TarInfo(f"{at:03}.{ending}")
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))


def as_records(frame, path):
    with tf.io.TFRecordWriter(path) as writer:
        for _, row in frame.iterrows():
            example = tf.train.Example()
            cells = {"label": row.kind.encode(), "patient": row.patient.encode()}
            for name, value in {"image": Path(row.path).read_bytes(), **cells}.items():
                example.features.feature[name].bytes_list.value.append(value)
            writer.write(example.SerializeToString())


def as_pack(frame, path):
    frame.to_csv("packed.csv", index=False)
    tfpipe.pack("packed.csv", path, unit_column="patient", quiet=True)


WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "pack": as_pack,
    "a.tar": as_tar,
    "a.tfrecord": as_records,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_source_with_columns_has_units(frame, name):
    WRITERS[name](frame, name)
    source = opened(name)
    assert [source.unit_names[unit] for unit in source.units] == frame.patient.tolist()
    assert not source.groups
    with pytest.raises(InputError, match="patient"):
        opened(name, unit_column="patiend")


def test_an_empty_cell_is_no_shared_unit(frame, pets):
    source = opened(frame[:7].assign(patient=[7, None, "", "7.0", "NA", "NA", " 7"]))
    assert source.units.tolist() == [0, 1, 2, 0, 3, 4, 0]
    assert pooling.names_of(source, np.arange(2)).tolist() == ["7", frame.path[1]]
    assert source.digest() != opened(frame[:7].assign(patient=[7] * 7)).digest()
    for data, words in ((frame.assign(patient=""), "is empty"), (pets.folder, "needs columns")):
        with pytest.raises(InputError, match=words):
            opened(data)


def test_evaluate_follows_the_units(by_image, pets, frame):
    units = pd.factorize(frame.patient)[0]
    hits, alone = (one.argmax(1) == pets.labels for one in (pets.flip_mean(), pets.probabilities()))
    assert by_image.units["count"] == frame.patient.nunique()
    assert by_image.interval["bounds"] == pytest.approx(statistics.interval(hits, units))
    assert by_image.interval["bounds"] != pytest.approx(statistics.interval(hits))
    expected = statistics.compare(hits, alone, units)
    assert by_image.comparison["interval"] == pytest.approx(expected["interval"])
    with open_outputs(by_image.output_dir) as saved:
        assert saved.units.tolist() == units.tolist()


def test_pooling_scores_the_mean_of_each_unit(by_unit, pets, frame):
    def means(values):
        return pd.DataFrame(values).groupby(frame.patient, sort=False).mean()

    merged, labels = means(pets.flip_mean()), means(pets.labels)[0].astype(int)
    hits = merged.idxmax(axis=1) == labels
    assert by_unit.metrics["top1"] == pytest.approx(hits.mean())
    assert by_unit.metrics["nll"] == pytest.approx(
        metrics.log_loss(labels, merged.to_numpy()), rel=1e-4
    )
    alone = metrics.log_loss(labels, means(pets.probabilities()).to_numpy())
    assert by_unit.baseline["nll"] == pytest.approx(alone, rel=1e-4)
    wilson = stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    assert by_unit.interval["bounds"] == pytest.approx(wilson)
    table = pd.read_csv(Path(by_unit.output_dir, "units.csv"))
    assert table.unit.tolist() == merged.index.tolist()
    assert table.confidence.tolist() == pytest.approx(merged.max(axis=1).tolist(), abs=1e-5)
    assert table.images.sum() == len(read_csv(Path(by_unit.output_dir, "predictions.csv"))) == 60


@pytest.mark.parametrize(
    ("task", "column", "expected"),
    [
        ("multilabel", "probability", [[True, False], [False, True]]),
        ("regression", "prediction", [[0.6, 0.4], [0.1, 0.9]]),
    ],
)
def test_other_tasks_pool_too(task, column, expected):
    values = np.array([[0.9, 0.6], [0.1, 0.9], [0.3, 0.2]], np.float32)
    shared = {"index": np.arange(3), "unit": np.array([5, 2, 5])}
    scores = Scores(shared, (ModelScores({"prediction": values > 0.5, column: values}, {}, {}),))
    rows = pooling.pooled(make_task(TaskOptions.of({"task": task}), [2]), scores).tta(0)
    assert rows["prediction"] == pytest.approx(np.array(expected))
    assert (rows["unit"].tolist(), rows["images"].tolist()) == ([5, 2], [2, 1])


def test_a_unit_with_two_labels_or_groups_cannot_be_pooled(frame):
    source = opened(frame[:3].assign(eye=list("LLR")), group_by="eye")
    with pytest.raises(InputError, match=r"label differs .* 'bird0'"):
        pooling.check_alike(source, np.array([0, 1, 0]), np.arange(3))
    with pytest.raises(InputError, match=r"eye differs .* --group_by"):
        pooling.check_alike(source, None, np.arange(3))


def test_compare_takes_the_units_of_either_run(by_image, pets, frame):
    plain = Path(shutil.copytree(by_image.output_dir, "plain"), "scores.npz")
    arrays = {**np.load(plain), "score_prediction": pets.probabilities().argmax(1)}
    del arrays["units"]
    np.savez(plain, **arrays)
    found = tfpipe.compare(plain.parent, by_image)
    assert found.units["count"] == found.metrics["macro_f1"]["units"] == by_image.units["count"]
    assert found.metrics["top1"]["interval"] == pytest.approx(by_image.comparison["interval"])
    hits, alone = (one.argmax(1) == pets.labels for one in (pets.flip_mean(), pets.probabilities()))
    for entry in [*found.per_class, *found.groups["kind"]]:
        own = (frame.kind == entry.get("class", entry.get("value"))).to_numpy()
        expected = statistics.compare(hits[own], alone[own], pd.factorize(frame.patient[own])[0])
        assert entry["interval"] == pytest.approx(expected["interval"])


def test_compare_joins_units_that_differ(by_image, frame):
    other = Path(shutil.copytree(by_image.output_dir, "other"), "scores.npz")
    np.savez(other, **{**np.load(other), "units": pd.factorize(frame.kind)[0]})
    found = tfpipe.compare(by_image, other.parent)
    assert found.units["count"] == len(CLASSES)
    assert found.metrics["macro_f1"]["interval"] is None


def test_compare_pairs_pooled_runs_by_unit(by_unit, by_image):
    found = tfpipe.compare(by_unit, by_unit)
    assert found.examples == by_unit.units["count"]
    assert found.metrics["top1"]["baseline"] == by_unit.metrics["top1"]
    with pytest.raises(InputError, match="each image, and the candidate for each 'patient'"):
        tfpipe.compare(by_image, by_unit)


def test_a_unit_that_is_trained_on_is_not_held_out(frame):
    def split(flag, rows):
        source = opened(rows)
        return Split(flag, Plan(None, source, None, np.arange(len(source))))

    rows, notes = frame[:6].assign(patient=["a", "b", "", "", "b", "c"]), []
    splits = [split("train_data", rows[:3])], [split("test_data", rows[3:])]
    with pytest.raises(InputError, match=r"1 unit\(s\) of --test_data, such as 'b'"):
        find_shared_units(*splits, notes.append, allowed=False)
    assert find_shared_units(*splits, notes.append, allowed=True)[0]["units"] == len(notes) == 1


def test_the_terminal_and_the_report_count_the_units(by_image, capsys):
    terminal.show(by_image)
    for text in (capsys.readouterr().out, Path(by_image.output_dir, "report.html").read_text()):
        assert "60 images in 22 units" in text


def test_many_images_of_few_units_prove_nothing(by_image):
    other = Path(shutil.copytree(by_image.output_dir, "other"), "scores.npz")
    np.savez(other, **{**np.load(other), "units": np.arange(60) // 20})
    gate = {"metric": "nll", "max_drop": 0.1, "require_proof": True}
    assert tfpipe.compare(by_image, by_image, **gate).passed
    assert not tfpipe.compare(other.parent, other.parent, **gate).passed
