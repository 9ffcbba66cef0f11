"""`watch`, against Keras, scikit-learn, SciPy and TensorBoard's reader."""

import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats
from sklearn.metrics import log_loss
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfpipe
from tests import pages
from tests.samples import read_csv, small_model, snapshot
from tfpipe import InputError
from tfpipe.cli.main import execute
from tfpipe.commands import watch
from tfpipe.config.training import PseudoLabelOptions
from tfpipe.data.feed import Feed
from tfpipe.engine.step import Step
from tfpipe.models.checkpoint_files import find_checkpoints, number_in
from tfpipe.store.events import Events
from tfpipe.training.job import TrainingJob


def drifted(pets, amount):
    """The further from the model that made most of the labels, the worse."""
    model, random = small_model(), np.random.default_rng(1)
    noisy = [w + amount * np.abs(random.normal(size=w.shape)) for w in pets.model.get_weights()]
    noisy[-2] = pets.model.get_weights()[-2] + amount * random.normal(size=noisy[-2].shape)
    model.set_weights(noisy)
    return model


def probabilities(pets, model):
    both = (model(images / 255).numpy() for images in (pets.images, pets.images[:, :, ::-1]))
    return sum(both) / 2


def nll(pets, model):
    return pytest.approx(log_loss(pets.labels, probabilities(pets, model)), rel=1e-4)


def options(pets, **changes):
    waiting = {"idle_seconds": 0, "poll_seconds": 0.01}
    return pets.options | waiting | {"model": "run", "output_dir": "out"} | changes


def scalars(folder, tag):
    return [(one.step, one.value) for one in EventAccumulator(folder).Reload().Scalars(tag)]


def calls_of(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


@pytest.fixture
def training(monkeypatch):
    """Does the next of the given deeds whenever `watch` waits."""
    os.mkdir("run")
    deeds = []

    class Time:
        now = 0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += 1
            if deeds:
                deeds.pop(0)()

    monkeypatch.setattr(watch, "time", Time())
    return deeds


def test_it_follows_a_training_across_a_restart(pets, training, monkeypatch):
    names = ["=e<b>-2.keras", "epoch-9.keras", "epoch-10.keras", "epoch-11.keras"]
    models = [drifted(pets, amount) for amount in (0.5, 0.004, 0, 0.3)]
    for name, model in zip(names, models, strict=True):
        model.save(name)

    def arrives(name):
        return lambda: shutil.copy(name, "run")

    def interrupt():
        raise KeyboardInterrupt

    def cut():
        Path("run", names[1]).write_bytes(Path(names[1]).read_bytes()[:9000])

    def nothing():
        pass

    own = options(pets, metric="nll", idle_seconds=99, tensorboard_dir="logs", precision="auto")
    training += [nothing, arrives(names[0]), cut, nothing, nothing, arrives(names[1]), nothing]
    training += [interrupt]
    decoded, traced = (
        calls_of(monkeypatch, Feed, "batches"),
        calls_of(monkeypatch, Step, "__init__"),
    )
    with pytest.raises(KeyboardInterrupt):
        tfpipe.watch(**own)
    stopped = tfpipe.Results.load("out")
    assert [one["checkpoint"] for one in stopped.checkpoints] == names[:2]
    assert any("epoch-9.keras is not scored, unless" in note for note in stopped.notes)
    assert (sum(len(call[1]) == 60 for call in decoded), len(traced)) == (1, 1)

    for name in names[:2]:  # Rotated away.
        os.remove(f"run/{name}")
    training += [arrives(names[2]), arrives(names[3])]
    results = tfpipe.watch(**own, max_checkpoints=4)
    assert results.checkpoints[0]["time"] == stopped.checkpoints[0]["time"]
    assert [one["step"] for one in results.checkpoints] == [2, 9, 10, 11]
    assert (results.unreadable, results.ranked_by) == (0, "nll")

    losses = [-np.log(probabilities(pets, m)[np.arange(60), pets.labels]) for m in models]
    losses = np.minimum(losses, -np.log(np.finfo(np.float32).eps))  # As scikit-learn clips.
    best = int(np.argmin(np.mean(losses, 1)))
    others = [at for at in range(4) if at != best]
    tied = [names[at] for at in others if stats.ttest_rel(losses[at], losses[best]).pvalue >= 0.05]
    assert (results.best, results.tied) == (names[best], tied)
    assert 0 < len(tied) < 3
    found = [one["metrics"]["nll"] for one in results.checkpoints]
    assert found == pytest.approx(np.mean(losses, 1), rel=0.005)
    assert scalars("logs", "tta_nll") == list(zip([2, 9, 10, 11], np.float32(found), strict=True))

    alone = tfpipe.evaluate(**pets.options | {"model": f"run/{names[3]}", "precision": "auto"})
    assert results.checkpoints[3]["metrics"] == pytest.approx(alone.metrics, rel=1e-6)
    table, page = read_csv("out/checkpoints.csv"), pages.report(results)
    assert [row["checkpoint"] for row in table] == [f"'{names[0]}", *names[1:]]
    assert table[best]["standing"] == "best"
    assert [row[0] for row in page.figure("Checkpoints").rows()] == names
    assert names[best] in page.answer
    assert page.figure("nll by step").all("circle")
    assert len(list(Path("out").glob(".tfpipe-*"))) == 1


def test_a_file_that_is_overwritten_reuses_the_whole_step(pets, training, monkeypatch):
    models = [drifted(pets, amount) for amount in (0, 0.3)]
    path = "run/last.weights.h5"
    models[0].save_weights(path)
    deeds = [lambda: os.utime(path), lambda: models[1].save_weights(path)]
    training += [step for deed in deeds for step in (list, list, deed)]
    compiled = calls_of(monkeypatch, tfpipe.training.checkpoint_scorer, "live_scorer")
    own = options(pets, model=pets.model_path, weights="run", runtime="tensorflow")
    own["tensorboard_dir"] = "logs"
    results = tfpipe.watch(**own | {"idle_seconds": 5})
    rows = [(one["step"], one["checkpoint"], one["metrics"]["nll"]) for one in results.checkpoints]
    assert rows == [
        (1, "last.weights.h5", nll(pets, models[0])),
        (2, "last.weights.h5 (2)", nll(pets, models[1])),
    ]
    assert len(compiled) == 1
    assert results.best == "last.weights.h5"
    assert not Path("out/best.flags").exists()
    assert "The best checkpoint is gone" in pages.report(results).text

    before = snapshot("out")
    for change in (
        {"views": "identity"},
        {"limit": 9},
        {"data": shutil.copytree(pets.folder, "b")},
    ):
        with pytest.raises(InputError, match="holds another run"):
            tfpipe.watch(**own | change)
    assert snapshot("out") == before
    Path("out/mine.txt").write_text("mine")
    Events("logs").add(99, 1.0, {"tta_top1": 0.5})  # Another table's.
    again = tfpipe.watch(**own, overwrite=True, limit=9)
    assert (len(again.checkpoints), again.examples) == (1, 9)
    assert Path("out/mine.txt").exists()
    assert sorted(step for step, _ in scalars("logs", "tta_top1")) == [1, 99]


def test_constants_that_a_checkpoint_changes_are_not_reused_nor_notes_repeated(pets, training):
    hot = np.eye(len(set(pets.labels)), dtype=int)[pets.labels].astype(str)
    rows = [["path", *"abcdefgh"[: hot.shape[1]]], *np.c_[pets.ids, hot]]
    Path("t.csv").write_text("\n".join(map(",".join, rows)))
    data = {"data": "t.csv", "image_dir": pets.folder}
    models = []
    for mean in (0.1, 0.9):
        models.append(
            keras.Sequential([pets.model.input, keras.layers.Normalization(), pets.model])
        )
        models[-1].layers[0].adapt(pets.images / 255 + mean)
        models[-1].save(f"run/step{len(models)}.keras")
    results = tfpipe.watch(**options(pets, runtime="tensorflow", **data))
    assert [one["metrics"]["nll"] for one in results.checkpoints] == [nll(pets, m) for m in models]
    job = TrainingJob("pseudo-label", PseudoLabelOptions.of(pets.options | data), {"data": "t.csv"})
    for notes in (results.notes, job.reporter.notes):
        assert sum("labels are the columns" in note for note in notes) == 1


def test_broken_tensorflow_checkpoints_are_named_and_end_with_status_3(pets, training, capsys):
    for number, amount in ((1, np.nan), (2, 0), (3, 0.3)):
        tf.train.Checkpoint(model=drifted(pets, amount)).write(f"run/ckpt-{number}")
    os.truncate("run/ckpt-3.data-00000-of-00001", 100)
    flags = [*pets.flags, "--weights=run/ckpt-*", "--idle_seconds=0", "--output_dir=out"]
    assert execute(["watch", *flags]) == 3
    results = tfpipe.Results.load("out")
    assert [one["model"] for one in results.unreadable_models] == ["ckpt-1", "ckpt-3"]
    assert (results.best, results.metrics["nll"]) == ("ckpt-2", nll(pets, pets.model))
    assert (
        f"ckpt-3 is not scored. Cannot load --weights={Path.cwd()}/run" in capsys.readouterr().out
    )
    assert f"--weights={Path.cwd()}/run/ckpt-2\n" in Path("out/best.flags").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "nothing/*.keras"}, "No checkpoint of"),
        ({"model": "gone.keras", "weights": "run"}, "no model file"),
        ({"normalize": None}, "Say which pixel scale"),
        ({"metric": "nl"}, "Did you mean 'nll'"),
        ({"model": ["a", "b"]}, "one folder or glob"),
        ({"ensemble": True}, "no option 'ensemble'"),
    ],
)
def test_wrong_options_are_not_blamed_on_a_checkpoint(pets, training, change, message):
    shutil.copy(pets.model_path, "run")
    with pytest.raises(InputError, match=message):
        tfpipe.watch(**options(pets, **change))
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("epoch_010.weights.h5", 10),
        ("resnet50-epoch3-acc91.keras", 3),
        ("model.12-0.25.keras", 12),
        ("epoch=3-step=1200.pt", 1200),
        ("7/model.keras", 7),
        ("best.weights.h5", None),
    ],
)
def test_the_step_in_a_name(name, step):
    assert number_in(name) == step


@pytest.mark.parametrize("folder", ["run [1]", "ram://watched"])
def test_only_checkpoints_are_found_and_in_order(folder):
    names = ["m10.keras", "m9.keras", "m8.weights.h5", "log.csv", ".m1.keras", "2/saved_model.pb"]
    names += ["checkpoint", "ckpt-3.index", "ckpt-3.data-00000-of-00001", "ckpt-4.data-0-of-1"]
    for name in names:
        tf.io.gfile.makedirs(os.path.dirname(f"{folder}/{name}"))
        tfpipe.files.write(f"{folder}/{name}", name)

    def found(pattern, kind):
        return [one.name for one in find_checkpoints(folder + pattern, kind)]

    assert found("", "model") == ["2", "m9.keras", "m10.keras"]
    assert found("/m*.keras", "model") == ["m9.keras", "m10.keras"]
    assert found("/", "weights") == ["ckpt-3", "m8.weights.h5", "m9.keras", "m10.keras"]
    with find_checkpoints(f"{folder}/ckpt-3", "weights")[0].copied() as (path, _):
        assert Path(f"{path}.index").read_text() == "ckpt-3.index"
