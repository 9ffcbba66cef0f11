import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import special, stats
from sklearn.metrics import precision_recall_curve

import tfpipe
from tests import samples
from tfpipe.cli.main import execute
from tfpipe.training import selection
from tfpipe.training.selection import Rule
from tfpipe.training.trainer import Trainer


def answers(count=200, seed=0):
    random = np.random.default_rng(seed)
    confidence = random.uniform(0.3, 1, count).round(2)  # With ties.
    label = random.integers(0, 4, count)
    return {
        "confidence": confidence,
        "label": label,
        "prediction": np.where(random.random(count) < confidence, label, (label + 1) % 4),
        "disagreement": random.random(count),
    }


def written(results):
    return samples.read_csv(Path(results.output_dir, "pseudo_labels.csv"))


def test_the_curve_and_the_cutoff_are_those_of_scikit_learn():
    rows = answers()
    right = rows["prediction"] == rows["label"]
    precision, _, cutoffs = precision_recall_curve(right, rows["confidence"])
    found = selection.curve(rows, None)
    np.testing.assert_allclose(found["cutoff"][::-1], cutoffs)
    np.testing.assert_allclose(found["precision"][::-1], precision[:-1])
    np.testing.assert_allclose(
        found["coverage"][::-1], [(rows["confidence"] >= c).mean() for c in cutoffs]
    )
    assert selection.cutoff_for(0.8, rows, None) == cutoffs[precision[:-1] >= 0.8].min()
    assert selection.cutoff_for(0.8, {**rows, "label": rows["label"] + 9}, None) is None


def test_a_rule_keeps_the_most_confident_of_each_class():
    rows, expected = answers(), []
    for place in sorted(range(200), key=lambda place: -rows["confidence"][place]):
        alike = sum(rows["prediction"][other] == rows["prediction"][place] for other in expected)
        if rows["confidence"][place] >= 0.6 and rows["disagreement"][place] <= 0.5 and alike < 7:
            expected.append(place)
    assert Rule(0.6, 0.5, 7).kept(rows).tolist() == expected
    assert len(expected) == 28


def test_labels_are_the_confident_answers_and_evaluate_reads_them(pets):
    merged = pets.flip_mean()
    disagreement = np.abs(pets.probabilities() - merged).sum(1) / 2
    cutoff, limit = float(np.median(merged.max(1))), float(np.quantile(disagreement, 0.7))
    kept = np.flatnonzero((merged.max(1) >= cutoff) & (disagreement <= limit))
    options = {"min_confidence": cutoff, "max_disagreement": limit, "audit": True, "views": "flip"}
    results = tfpipe.pseudo_label(**pets.options, **options)
    rows = written(results)
    assert [row["path"] for row in rows] == [str(pets.folder / pets.ids[i]) for i in kept]
    assert [row["label"] for row in rows] == [samples.CLASSES[c] for c in merged.argmax(1)[kept]]
    assert {row["origin"] for row in rows} == {"model-labelled"}

    audit = results.labels["quality"]["data"]
    assert audit["precision"] == pytest.approx((merged.argmax(1) == pets.labels)[kept].mean())
    alone = pets.probabilities()
    top = np.argsort(-alone.max(1))[: len(kept)]
    expected = (alone.argmax(1) == pets.labels)[top].mean()
    assert audit["single_view"]["same_count"]["precision"] == pytest.approx(expected)

    folder = Path(results.output_dir)
    own = {"data": folder / "pseudo_labels.csv", "class_names": folder / "class_names.txt"}
    again = tfpipe.evaluate(**pets.options | own)
    assert (again.examples, again.metrics["top1"]) == (len(kept), 1.0)


def test_the_command_chooses_a_cutoff_and_counts_unreadable_images(pets, tmp_path, capsys):
    shutil.copytree(pets.folder, "pool")
    Path("pool/broken.png").write_text("no image")
    flags = [*pets.flags, "--data=pool", f"--validation_data={pets.folder}", "--output_dir=out"]
    assert execute(["pseudo-label", *flags, "--target_precision=0.6", "--views=flip"]) == 3
    merged = pets.flip_mean()
    precision, _, cutoffs = precision_recall_curve(merged.argmax(1) == pets.labels, merged.max(1))
    cutoff = cutoffs[precision[:-1] >= 0.6].min()
    results = tfpipe.Results.load("out")
    assert results.labels["cutoff"] == pytest.approx(cutoff, abs=1e-5)
    assert len(written(results)) == (merged.max(1) >= cutoff).sum()
    assert [row["id"] for row in samples.read_csv("out/unreadable.csv")] == ["broken.png"]
    assert "flatters" in capsys.readouterr().out
    assert "Precision against coverage" in Path("out/report.html").read_text()

    assert execute(["pseudo-label", *flags, "--target_precision=0.7"]) == 2
    assert "holds another run" in capsys.readouterr().err


def test_images_from_tfrecords_are_written_beside_the_csv(pets):
    with tf.io.TFRecordWriter("pool.tfrecord") as writer:
        for id_ in pets.ids[:5]:
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(
                (pets.folder / id_).read_bytes()
            )
            writer.write(example.SerializeToString())
    results = tfpipe.pseudo_label(**pets.options | {"data": "pool.tfrecord"}, min_confidence=0)
    found = [Path(results.output_dir, row["path"]).read_bytes() for row in written(results)]
    assert found == [(pets.folder / id_).read_bytes() for id_ in pets.ids[:5]]


def linear():
    layers = [keras.Input((2, 2, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    return keras.Sequential(layers)


def cued(rows, count, seed):
    """In each of the given rows, the pixel in the column of the image's class is bright."""
    labels = np.arange(count) % 2
    images = np.random.default_rng(seed).integers(0, 20, (count, 2, 2, 1), np.uint8)
    for row in rows:
        images[np.arange(count), row, labels] += 230
    return images, labels


def teacher(kernel, bias=(0, 0)):
    model = linear()
    model.set_weights([np.array(kernel, np.float32), np.array(bias, np.float32)])
    return model


TINY = {"normalize": "unit", "views": "identity", "quiet": True, "batch_size": 8}
# It reads the top row rightly, and the bottom row faintly and wrongly.
TOP_ROW = [[3, -3], [-3, 3], [-0.5, 0.5], [0.5, -0.5]]


def test_retraining_is_gradient_descent_on_the_ramped_loss():
    train, (pool, _), held = cued([0], 8, 1), cued([0, 1], 8, 2), cued([1], 40, 3)
    model = teacher(TOP_ROW)
    results = tfpipe.pseudo_label(
        model,
        pool,
        train_data=train,
        validation_data=held,
        min_confidence=0,
        optimizer="sgd",
        learning_rate=2.0,
        steps=10,
        pseudo_weight=3,
        pseudo_batch_size=16,
        ramp=(0.2, 0.6),
        **TINY,
    )

    def inputs(images):
        return np.c_[images.reshape(-1, 4) / 255, np.ones(len(images))]

    def gradient(images, labels):
        error = special.softmax(inputs(images) @ weights, 1) - np.eye(2)[labels]
        return inputs(images).T @ error / len(images)

    weights, speed = np.array([*TOP_ROW, [0, 0]]), 0
    guessed = (inputs(pool) @ weights).argmax(1)
    for step in range(10):
        alpha = np.interp(step, [2, 6], [0, 3])
        slope = gradient(*train) + alpha * gradient(pool, guessed)
        speed = 0.9 * speed - (1 + np.cos(np.pi * step / 10)) * slope
        weights = weights + speed
    probabilities = special.softmax(inputs(held[0]) @ weights, 1)
    after = results.retraining["seeds"][0]["after"]
    assert after["entropy"] == pytest.approx(stats.entropy(probabilities, axis=1).mean(), rel=1e-3)
    assert after["nll"] == pytest.approx(
        -np.log(probabilities[np.arange(40), held[1]]).mean(), rel=1e-3
    )
    np.testing.assert_array_equal(model.get_weights()[0], np.float32(TOP_ROW))


def test_labels_that_teach_a_new_cue_help_and_their_model_is_kept(tmp_path):
    teacher(TOP_ROW).save("model.keras")
    before = Path("model.keras").read_bytes()
    test = cued([1], 60, 4)
    results = tfpipe.pseudo_label(
        "model.keras",
        cued([0, 1], 40, 2)[0],
        train_data=cued([0], 8, 1),
        validation_data=cued([1], 20, 3),
        test_data=test,
        learning_rate=0.2,
        steps=30,
        rounds=2,
        min_confidence=0.9,
        **TINY,
    )
    (run,) = results.retraining["seeds"]
    assert [run[name]["top1"] for name in ("before", "after")] == [0, 1]
    assert (run["against_before"]["fixed"], len(run["rounds"])) == (60, 2)
    assert run["after"]["entropy"] < run["before"]["entropy"]
    assert results.retraining["kept"]["model"] == "round 1"
    kept = keras.saving.load_model(Path(results.output_dir, "models/best.keras"))
    assert (kept(test[0] / 255).numpy().argmax(1) == test[1]).all()
    assert "The pseudo-labels help" in Path(results.output_dir, "report.html").read_text()
    assert Path("model.keras").read_bytes() == before

    best = Path(results.output_dir, "models/best.keras")
    again = {"train_data": cued([0], 8, 1), "test_data": cued([1], 20, 3), "overwrite": True}
    with pytest.raises(tfpipe.InputError, match=r"best\.keras .* is an input"):
        tfpipe.pseudo_label(best, test[0], output_dir=results.output_dir, **again, **TINY)
    assert best.exists()


def test_wrong_labels_are_said_to_hurt_and_no_finished_training_is_repeated(monkeypatch):
    train, terms_seen = Trainer.train, []

    def counted(self, terms, steps, advance):
        terms_seen.append(len(terms))
        if len(terms_seen) == 2:
            raise KeyboardInterrupt
        train(self, terms, steps, advance)

    monkeypatch.setattr(Trainer, "train", counted)
    options = TINY | {
        "model": teacher(np.zeros((4, 2)), bias=(4, 0)),
        "data": cued([0], 40, 2)[0],
        "train_data": cued([0], 8, 1),
        "validation_data": cued([0], 20, 3),
        "test_data": cued([0], 60, 4),
        "learning_rate": 0.2,
        "steps": 40,
        "pseudo_weight": 10,
        "ramp": (0, 0),
    }
    with pytest.raises(KeyboardInterrupt):
        tfpipe.pseudo_label(**options)
    results = tfpipe.pseudo_label(**options)
    assert terms_seen == [2, 1, 1]  # The round, and the baseline twice.
    (run,) = results.retraining["seeds"]
    assert run["rounds"][0]["labels"]["per_class"] == [40, 0]
    assert [run[name]["top1"] for name in ("before", "after", "baseline")] == [0.5, 0.5, 1]
    assert results.retraining["kept"]["model"] == "baseline"
    assert "The pseudo-labels hurt" in Path(results.output_dir, "report.html").read_text()


def test_a_transductive_builder_is_trained_first_and_no_labels_means_no_round():
    results = tfpipe.pseudo_label(
        linear,
        np.concatenate([cued([0], 7, 2)[0], cued([0], 20, 3)[0][:1]]),
        transductive=True,
        train_data=cued([0], 8, 1),
        test_data=cued([0], 20, 3),
        learning_rate=0.2,
        steps=20,
        seeds=2,
        min_confidence=1,
        **TINY,
    )
    first, second = results.retraining["seeds"]
    assert (first["before"]["top1"], first["after"], second["after"]) == (1, None, None)
    assert first["before"]["nll"] != second["before"]["nll"]
    assert written(results) == []
    assert results.transductive
    assert results.shared_images == [
        {"held_out": "test_data", "also_in": "data", "images": 1, "trained_on": True}
    ]
    assert "Transductive" in Path(results.output_dir, "report.html").read_text()


def test_a_held_out_image_is_found_by_its_content(pets):
    Path("pool").mkdir()
    for number, image in enumerate([*samples.noise(3, 9, 13, 3, seed=5), pets.images[7]]):
        Image.fromarray(image).save(f"pool/{number}.bmp")
    train = (samples.noise(7, 9, 13, 3, seed=6), np.arange(7))
    options = pets.options | {"data": "pool", "train_data": train, "test_data": pets.folder}
    with pytest.raises(tfpipe.InputError, match=f"{pets.ids[7]} has the pixels of 3.bmp"):
        tfpipe.pseudo_label(**options, steps=1)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--target_precision=0.9", "needs labelled images"),
        ("--target_precision=0.9 --min_confidence=0.5", "drop --min_confidence"),
        ("--rounds=2", "needs --train_data"),
        ("--train_data=x", "held-out"),
        ("--views=identity --max_disagreement=0.1", "several --views"),
        ("--ramp=0.6,0.1", "START,END"),
        ("--validation_data=nowhere", "nothing at --validation_data"),
    ],
)
def test_wrong_flags_are_named(pets, flags, cause, capsys):
    assert execute(["pseudo-label", *pets.flags, *flags.split()]) == 2
    assert cause in capsys.readouterr().err
