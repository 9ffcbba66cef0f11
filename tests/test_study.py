import random
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfpipe
from tests import samples
from tfpipe.cli.main import execute
from tfpipe.config import flags
from tfpipe.config.training import PseudoLabelOptions, StudyOptions
from tfpipe.training import findings
from tfpipe.training.batches import Examples
from tfpipe.training.job import TrainingJob
from tfpipe.training.trainer import Trainer, unweighted
from tfpipe.views.augmentations import parse_augmentation, parse_augmentations


def linear():
    layers = [keras.layers.Flatten(), keras.layers.Dropout(0.1), keras.layers.Dense(2)]
    return keras.Sequential([keras.Input((4, 4, 1)), *layers])


def sides(count, seed):
    """The class is the bright side, so hflip turns it over and vflip leaves it."""
    labels = np.arange(count) % 2
    images = np.random.default_rng(seed).integers(0, 30, (count, 4, 4, 1), np.uint8)
    images[labels == 0, :, :2] += 220
    images[labels == 1, :, 2:] += 220
    return images, labels


TINY = {
    "model": linear,
    "data": sides(64, 1),
    "validation_data": sides(100, 2),
    "test_data": sides(30, 3),
    "normalize": "unit",
    "steps": 30,
    "batch_size": 16,
    "learning_rate": 0.1,
    "quiet": True,
}
STUDY = TINY | {"augmentations": "hflip, vflip, flip", "switch_steps": (5, 29), "seeds": 2}


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    return tfpipe.study(**STUDY, output_dir=tmp_path_factory.mktemp("study"))


def test_the_measures_of_flips_are_the_known_ones(studied):
    wrong, harmless, half = studied.augmentations
    assert studied.clean["test_top1"]["by_seed"] == [1, 1]
    assert (wrong["affinity"]["mean"], wrong["affinity_ratio"]) == (-1, 0)
    assert (harmless["affinity"]["mean"], harmless["affinity_ratio"]) == (0, 1)
    assert half["affinity"]["mean"] == pytest.approx(-0.5, abs=0.1)
    assert (wrong["test_top1"]["mean"], harmless["test_top1"]["mean"]) == (0, 1)
    # Half of its labels are wrong, so nothing can be learnt.
    assert half["diversity"]["mean"] == pytest.approx(np.log(2), abs=0.05)
    clean_loss = studied.clean["training_loss"]["mean"]
    assert half["diversity_ratio"] == pytest.approx(half["diversity"]["mean"] / clean_loss)
    assert harmless["diversity"]["mean"] < 0.02


def test_switching_off_early_undoes_a_harmful_augmentation(studied):
    wrong, harmless, _ = (entry["switch_off"] for entry in studied.augmentations)
    assert (wrong["step"], wrong["lift"]["by_seed"]) == (5, [1, 1])
    assert (harmless["step"], harmless["lift"]["mean"]) == (29, 0)


def test_a_study_writes_its_files(studied):
    folder = Path(studied.output_dir)
    assert [bool(entry["static"]) for entry in studied.augmentations] == [False, False, True]
    assert len(samples.read_csv(folder / "trainings.csv")) == 2 * (1 + 3 * 3 + 1)
    assert "log10 of Diversity" in (folder / "report.html").read_text()
    assert not (folder / "parts").exists()


def test_a_stopped_study_repeats_no_finished_training(studied, monkeypatch):
    train, spans = Trainer.train, []

    def counted(self, terms, steps, advance):
        spans.append(steps)
        if len(spans) == 6:  # After the clean, the dynamic, and the first switched-off training.
            raise KeyboardInterrupt
        train(self, terms, steps, advance)

    monkeypatch.setattr(Trainer, "train", counted)
    with pytest.raises(KeyboardInterrupt):
        tfpipe.study(**STUDY)
    resumed = tfpipe.study(**STUDY)
    assert spans[5] == spans[6] == range(29, 30)
    assert sum(map(len, spans)) - 1 == 2 * (30 + 3 * (30 + 25 + 1) + 30)
    assert resumed.trainings == studied.trainings
    spans.clear()
    assert tfpipe.study(**STUDY).summary == resumed.summary
    assert not spans


def job_of(**keywords):
    options = StudyOptions.of(keywords)
    return TrainingJob("study", options, {"data": options.data.data}, trained_on=["data"])


class Noisy(keras.layers.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, x, training=False):
        return tf.cond(x[0, 0, 0, 0] > 0, lambda: self.inner(x), lambda: x) if training else x


def scaled_gradient(factor):
    return Noisy(tf.custom_gradient(lambda x: (tf.identity(x), lambda slope: slope * factor)))


@pytest.mark.parametrize(
    ("make", "values"),
    [
        (keras.layers.Dropout, (0.1, 0.2)),
        (keras.layers.RandomFlip, ("vertical", "horizontal")),
        (keras.layers.RandomRotation, ((0, 0.1), (0, 0.2))),
        (lambda kind: keras.layers.Dense(1, kernel_regularizer=kind), ("l1", "l2")),
        (lambda kind: keras.layers.Dense(1, kernel_constraint=kind), ("non_neg", "unit_norm")),
        (lambda trains: keras.layers.Dense(1, trainable=trains), (True, False)),
        (lambda name: Noisy(getattr(tf, name)), ("sin", "cos")),
        (
            lambda factor: keras.Sequential([keras.layers.Dense(1), scaled_gradient(factor)]),
            (1, -1),
        ),
    ],
)
def test_what_acts_only_in_training_makes_another_study(make, values):
    def folder(value):
        def build():
            head = [keras.layers.Flatten(), keras.layers.Dense(2)]
            return keras.Sequential([keras.Input((4, 4, 1)), make(value), *head])

        return job_of(**STUDY | {"model": build}).folder.path

    assert folder(values[0]) == folder(values[0]) != folder(values[1])


def test_frozen_weights_are_kept_whatever_their_names():
    def block(name, units):
        pixels = keras.Input((16,))
        normalised = keras.layers.BatchNormalization(name="norm")(pixels)
        return keras.Model(pixels, keras.layers.Dense(units, name="dense")(normalised), name=name)

    backbone, head = block("backbone", 16), block("head", 2)
    backbone.trainable = False
    model = keras.Sequential([keras.Input((4, 4, 1)), keras.layers.Flatten(), backbone, head])
    model.set_weights([value + 3 for value in model.get_weights()])
    assert backbone.weights[0].path == head.weights[0].path
    trainer = job_of(**STUDY | {"model": model}).trainer
    is_kept = list(map(np.array_equal, trainer.afresh(0), trainer.given))
    assert is_kept[:12] == [True] * 6 + [False] * 6


@pytest.fixture(scope="module")
def bench():
    """A job whose image number i is all of the value 4 * i, on a live model with a frozen layer."""
    frozen = keras.layers.Dense(3, trainable=False)
    layers = [
        keras.layers.Flatten(),
        frozen,
        keras.layers.BatchNormalization(),
        keras.layers.Dropout(0.5),
    ]
    model = keras.Sequential([keras.Input((8, 8, 1)), *layers, keras.layers.Dense(20, "softmax")])
    images = np.broadcast_to(4 * np.arange(20, dtype=np.uint8)[:, None, None, None], (20, 8, 8, 1))
    job = job_of(model=model, data=(images, np.arange(20)), batch_size=8, steps=6, quiet=True)
    with job.training():
        yield job, job.trainer


def epochs(job, augmentation, kind, seed=0):
    """The images and targets of two epochs, each [2, 20, ...]."""
    split = job.splits["data"]
    augmenter = job.augmenter(parse_augmentation(augmentation), split)
    stream = getattr(Examples(split, (seed,), size=8), kind)(augmenter)
    parts = zip(*map(stream, range(5)), strict=True)
    return [np.concatenate(part).reshape(2, 20, *part[0].shape[1:]) for part in parts]


def jitter(image, rng):
    return image + rng.uniform(20, 100, image.shape)


@pytest.mark.parametrize("augmentation", ["noise(0.1)", jitter])
def test_static_draws_once_an_image_and_dynamic_once_an_epoch(bench, augmentation):
    found = {}
    for kind in ("static", "dynamic"):
        images, targets = epochs(bench[0], augmentation, kind)
        order = targets.argmax(2)
        assert (np.sort(order) == np.arange(20)).all()
        assert (order[0] != order[1]).any()
        found[kind] = [images[epoch, np.argsort(order[epoch])] for epoch in (0, 1)]
    np.testing.assert_array_equal(*found["static"])
    np.testing.assert_array_equal(found["static"][0], found["dynamic"][0])
    assert np.not_equal(*found["dynamic"]).any((1, 2, 3)).all()


def test_mixup_blends_images_as_it_blends_labels(bench):
    images, targets = epochs(bench[0], "mixup(2)", "dynamic")
    np.testing.assert_allclose(images.mean((2, 3, 4)), targets @ (4 * np.arange(20)), atol=1e-3)
    assert (targets.max(2) < 0.95).mean() > 0.5
    np.testing.assert_array_equal(images, epochs(bench[0], "mixup(2)", "dynamic")[0])
    fixed, _ = epochs(bench[0], "mixup(2)", "static")
    np.testing.assert_array_equal(*np.sort(fixed.mean((2, 3, 4))))


def test_cutmix_gives_each_label_its_share_of_the_area(bench):
    images, targets = epochs(bench[0], "flip * cutmix", "dynamic")
    shares = (images.reshape(2, 20, -1, 1) == 4 * np.arange(20)).mean(2)
    # Keras takes the area of a box before rounding it to pixels.
    assert np.abs(shares - targets).max() < 0.25
    assert (targets.max(2) < 0.9).mean() > 0.4


def test_a_branch_equals_a_training_in_one_go(bench):
    job, trainer = bench
    split = job.splits["data"]
    augmenter = job.augmenter(parse_augmentation("noise(0.1)"), split)
    terms = [unweighted(Examples(split, (0,), size=8).dynamic(augmenter))]
    trainer.restore(trainer.given)
    trainer.train(terms, range(3), int)
    middle = trainer.state()
    trainer.train(terms, range(3, 6), int)
    whole = trainer.state()
    trainer.restore(middle)
    trainer.train(terms, range(3, 6), int)
    for branched, expected in zip(trainer.state(), whole, strict=True):
        np.testing.assert_array_equal(branched, expected)
    assert not np.array_equal(whole[2], middle[2])


def test_a_ready_model_starts_afresh_but_for_its_frozen_layers(bench):
    _, trainer = bench
    before = random.getstate()
    first, again, second = map(trainer.afresh, (0, 0, 1))
    assert random.getstate() == before
    last = next(i for i, value in enumerate(trainer.given) if value.shape == (3, 20))
    np.testing.assert_array_equal(first[0], trainer.given[0])
    np.testing.assert_array_equal(first[last], again[last])
    assert not np.array_equal(first[last], second[last])
    assert not np.array_equal(first[last], trainer.given[last])


def records(table):
    """From each augmentation's Affinity, Diversity, and accuracy in three modes."""
    found = []
    for seed, wobble in enumerate((0.0, 0.001, 0.003)):

        def record(name, mode, loss, test, step=0, validation=0.5, seed=seed):
            scores = {"training_loss": loss, "test_top1": test, "validation_top1": validation}
            return {"seed": seed, "augmentation": name, "mode": mode, "switch_step": step, **scores}

        affinity = {name: {"difference": row[0], "ratio": 1} for name, row in table.items()}
        found.append(record("clean", "clean", 0.1, 0.8) | {"affinity": affinity})
        for name, (_, loss, dynamic, switched, static) in table.items():
            found += [
                record(name, "dynamic", loss, dynamic),
                record(name, "switch_off", loss, switched + wobble, 10, validation=0.6),
                record(name, "switch_off", loss, 0.99, 20),
                record(name, "static", loss, static),
            ]
    return found


def test_findings_are_judged_either_way_and_the_step_ignores_the_test_set():
    table = {"a": (-0.1, 0.5, 0.9, 0.92, 0.95), "b": (-0.2, 0.2, 0.8, 0.82, 0.85)}
    summary = findings.summarize(records(table))
    verdicts = {name: one["verdict"] for name, one in summary["findings"].items()}
    assert verdicts == {"both_high": "held", "switch_off": "held", "dynamic": "reversed"}
    assert summary["augmentations"][0]["switch_off"]["step"] == 10
    expected = stats.ttest_1samp([0.02, 0.021, 0.023], 0).confidence_interval()
    assert summary["findings"]["switch_off"]["gain"]["interval"] == pytest.approx(list(expected))

    table["b"] = (-0.2, 0.2, 0.95, 0.927, 0.9)
    judged = findings.summarize(records(table))["findings"]
    assert (judged["both_high"]["verdict"], judged["both_high"]["above_best"]) == (
        "reversed",
        ["a"],
    )
    assert judged["switch_off"]["verdict"] == "unclear"


def test_a_list_is_split_at_its_outer_commas():
    found = parse_augmentations("rotate([-5, 5]), (hflip, vflip) * MixUp(alpha=.5), cutmix, cutmix")
    assert [(len(one.policy.views), one.mix) for one in found] == [
        (2, None),
        (2, ("mixup", 0.5)),
        (1, ("cutmix", 1.0)),
    ]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"augmentations": "mixup * hflip"}, "ends an augmentation"),
        ({"augmentations": "cutmix(2)"}, "from 0.01 to 1"),
        ({"augmentations": "rotat(5)"}, "Did you mean 'rotate'"),
        ({"augmentations": "size(8)"}, "size cannot"),
        ({"augmentations": "random_crop"}, "needs a margin"),
        ({"augmentations": None}, "needs --augmentations"),
        ({"switch_steps": 30}, "below --steps"),
        ({"test_data": TINY["data"]}, "64 image.* of --test_data are also in --data"),
    ],
)
def test_wrong_input_is_named_before_anything_is_written(changes, cause):
    with pytest.raises(tfpipe.InputError, match=cause):
        tfpipe.study(**STUDY | changes)
    assert not Path("runs").exists()


def test_the_command_trains_a_model_file_afresh_and_leaves_it(pets, capsys):
    before = pets.model_path.read_bytes()
    for seed, name in enumerate(("validation_data", "test_data"), 1):
        samples.write_folders(Path(name), samples.noise(7, 9, 13, 3, seed=seed), range(7))
    given = [flag for flag in pets.flags if "precision" not in flag]
    given += ["--validation_data=validation_data", "--test_data=test_data", "--output_dir=out"]
    assert execute(["study", *given, "--augmentations=mixup", "--steps=4", "--seeds=1"]) == 0
    assert "One seed gives no interval" in capsys.readouterr().out
    assert pets.model_path.read_bytes() == before
    assert execute(["study", "--flagfile=out/run.flags", "--output_dir=out"]) == 0
    assert "finished before" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "options"), [("study", StudyOptions), ("pseudo_label", PseudoLabelOptions)]
)
def test_the_example_flagfiles_are_valid(name, options):
    keywords = flags.parse([f"--flagfile={samples.ROOT}/examples/{name}.flags"], options)
    assert (keywords["model"], keywords["seeds"]) == ("examples.fashion_model:small_cnn", 3)
