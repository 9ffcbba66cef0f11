import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.metrics import log_loss

import tfpipe
from tests.samples import CLASSES, noise, predictions, read_csv, small_model
from tfpipe.engine import precision
from tfpipe.engine.scorer import Scorer
from tfpipe.engine.step import Step


@pytest.mark.parametrize("batch_size", [1, 37, 512])
def test_results_equal_a_plain_computation(pets, batch_size):
    results = tfpipe.evaluate(**pets.options, batch_size=batch_size)
    mean, single = pets.flip_mean(), pets.probabilities()
    hits, single_hits = mean.argmax(1) == pets.labels, single.argmax(1) == pets.labels
    assert (results.examples, results.unreadable, results.mean_views) == (60, 0, 2)
    assert results.metrics["top1"] == hits.mean()
    assert results.baseline["top1"] == results.per_view[0]["score"] == single_hits.mean()
    assert results.metrics["nll"] == pytest.approx(log_loss(pets.labels, mean), abs=1e-5)
    assert results.comparison["fixed"] == (hits & ~single_hits).sum()
    assert results.comparison["broken"] == (single_hits & ~hits).sum() > 0
    assert [(row["id"], row["label"], row["prediction"]) for row in predictions(results)] == [
        (id_, CLASSES[label], CLASSES[answer])
        for id_, label, answer in zip(pets.ids, pets.labels, mean.argmax(1), strict=True)
    ]


def test_sigmoid_views_merge_as_probabilities():
    images = np.array([0.45, 0.53, 0.60, 0.0], np.float32).reshape(1, 2, 2, 1)
    model = keras.Sequential([keras.Input((2, 2, 1)), keras.layers.Lambda(lambda x: x[:, 0, 0])])
    results = tfpipe.evaluate(model, (images, [1]), views="identity, hflip, vflip")
    (row,) = predictions(results)
    assert (row["prediction"], round(float(row["confidence"]), 3)) == ("1", 0.527)


def test_a_finished_run_is_shown_and_another_needs_overwrite(pets):
    first = tfpipe.evaluate(**pets.options, output_dir="out")
    Path("out/notes.txt").write_text("mine")
    assert tfpipe.evaluate(**pets.options, output_dir="out", batch_size=3).timing == first.timing
    with pytest.raises(tfpipe.InputError, match="--overwrite"):
        tfpipe.evaluate(**pets.options, output_dir="out", views="vflip")
    assert tfpipe.Results.load("out") == first
    replaced = tfpipe.evaluate(**pets.options, output_dir="out", views="vflip", overwrite=True)
    assert (replaced.views, replaced.baseline) == (["vflip"], None)
    assert Path("out/notes.txt").read_text() == "mine"


def test_unreadable_images_are_named_and_the_rest_keep_their_labels(pets):
    folder = Path(shutil.copytree(pets.folder, "images"))
    (folder / pets.ids[0]).write_bytes(b"")
    (folder / pets.ids[31]).write_bytes((folder / pets.ids[31]).read_bytes()[:99])
    Image.fromarray(pets.images[7]).save(folder / pets.ids[7], "BMP")
    results = tfpipe.evaluate(**{**pets.options, "data": folder})
    listed = read_csv(Path(results.output_dir, "unreadable.csv"))
    assert [row["id"] for row in listed] == [pets.ids[0], pets.ids[31]]
    hits = np.delete(pets.flip_mean().argmax(1) == pets.labels, [0, 31])
    assert (results.examples, results.unreadable, results.metrics["top1"]) == (58, 2, hits.mean())


def test_limit_samples_across_classes(pets):
    labels = [row["label"] for row in predictions(tfpipe.evaluate(**pets.options, limit=30))]
    drawn = np.array([labels.count(name) for name in CLASSES])
    assert drawn.sum() == 30
    assert np.abs(drawn - np.bincount(pets.labels) / 2).max() <= 1


def test_restrict_classes_masks_what_the_data_lacks(pets):
    for name in ("cat", "fox"):
        shutil.copytree(pets.folder / name, f"some/{name}")
    options = {**pets.options, "data": "some", "class_names": CLASSES, "views": "identity"}
    results = tfpipe.evaluate(**options, restrict_classes=True)
    kept = np.isin(pets.labels, (1, 4))
    expected = log_loss(
        pets.labels[kept], tf.nn.softmax(np.log(pets.probabilities()[kept][:, [1, 4]]))
    )
    assert results.metrics["nll"] == pytest.approx(expected, abs=1e-5)


def test_the_step_is_traced_once_and_nothing_global_changes(pets, monkeypatch):
    traces, call = [], Step.score
    monkeypatch.setattr(Step, "score", lambda *given: traces.append(1) or call(*given))
    before = (tf.config.optimizer.get_experimental_options(), pets.model.get_config())
    options = {**pets.options, "model": pets.model, "precision": "bfloat16"}
    results = tfpipe.evaluate(**options, batch_size=7)
    assert len(traces) == 1
    assert before == (tf.config.optimizer.get_experimental_options(), pets.model.get_config())
    assert tf.config.experimental.tensor_float_32_execution_enabled()
    assert (results.precision, 0 < results.drift < precision.MAX_DRIFT) == ("bfloat16", True)


def test_an_output_that_is_not_finite_is_never_scored(pets):
    images = np.tile(pets.images, (2, 1, 1, 1)) / 255
    images[119] = np.nan
    with pytest.raises(tfpipe.InputError, match="image 119 is not finite"):
        tfpipe.evaluate(pets.model, (images, np.tile(pets.labels, 2)))
    assert not list(Path().glob("runs/*/results.json"))


def test_the_batch_shrinks_when_memory_runs_out(pets, monkeypatch):
    merged = Scorer.probe

    def tight(scorer, *probe):
        if scorer.batch_size > 10:
            raise tf.errors.ResourceExhaustedError(None, None, "out of memory")
        return merged(scorer, *probe)

    monkeypatch.setattr(Scorer, "probe", tight)
    results = tfpipe.evaluate(**pets.options, batch_size=40)
    assert (results.batch_size, results.examples) == (10, 60)


def test_several_models_are_ranked_with_their_ensemble_and_outputs(pets):
    other = small_model(seed=5, activation=None)
    other.save("a.keras")
    shutil.copy(pets.model_path, "b.keras")
    options = {**pets.options, "model": "*.keras", "views": "identity, hflip, hflip"}
    results = tfpipe.evaluate(**options, ensemble=True, save_outputs=True, output_dir="out")
    pair = [pets.images, pets.images[:, :, ::-1]]
    views = {
        "a.keras": np.stack([tf.nn.softmax(other(x / 255)) for x in pair], 1),
        "b.keras": np.stack([pets.probabilities(x) for x in pair], 1),
    }
    means = {name: np.average(p, 1, [1, 2]) for name, p in views.items()}
    means["ensemble"] = (means["a.keras"] + means["b.keras"]) / 2
    top1 = {name: np.mean(mean.argmax(1) == pets.labels) for name, mean in means.items()}
    assert {entry["model"]: entry["metrics"]["top1"] for entry in results.models} == top1
    assert (results.model, results.metrics["top1"]) == ("ensemble", top1["ensemble"])
    both = (views["a.keras"] + views["b.keras"]) / 2
    np.testing.assert_allclose(results.outputs["hflip"], both[:, 1], atol=1e-5)
    gap = results.models[-1]["against_best"]["gain"]
    assert gap == pytest.approx(min(top1.values()) - max(top1.values()))
    saved = Path("out/models/b.keras/outputs")
    np.testing.assert_allclose(np.exp(np.load(saved / "values.npy")), views["b.keras"], atol=1e-5)
    assert json.loads((saved / "ids.json").read_text()) == pets.ids


def test_predict_lists_the_top_classes_and_the_disagreement(pets):
    rows = predictions(tfpipe.predict(**pets.options, views="flip", class_names=CLASSES, top_k=2))
    second = np.argsort(-pets.flip_mean(), 1)[:, 1]
    assert [row["prediction_2"] for row in rows] == [CLASSES[at] for at in second]
    distance = np.abs(pets.probabilities() - pets.flip_mean()).sum(1) / 2
    np.testing.assert_allclose([float(row["disagreement"]) for row in rows], distance, atol=1e-5)
    one = tfpipe.predict(**{**pets.options, "data": pets.folder / pets.ids[3]}, views="flip")
    assert float(predictions(one)[0]["confidence"]) == pytest.approx(
        float(rows[3]["confidence"]), abs=2e-5
    )


def test_predict_answers_with_the_ensemble(pets):
    other = small_model(seed=5)
    options = {**pets.options, "model": [other, pets.model], "views": "identity"}
    rows = predictions(tfpipe.predict(**options, ensemble=True))
    mean = (other(pets.images / 255).numpy() + pets.probabilities()) / 2
    np.testing.assert_allclose([float(row["confidence"]) for row in rows], mean.max(1), atol=1e-5)


def test_the_baseline_has_the_same_temperature(pets):
    results = tfpipe.evaluate(**pets.options, views="identity, brightness(1)", temperature=3)
    tempered = tf.nn.softmax(np.log(pets.probabilities()) / 3)
    expected = pytest.approx(log_loss(pets.labels, tempered), abs=1e-5)
    assert (results.baseline["nll"], results.metrics["nll"]) == (expected, expected)


def test_logits_that_began_like_probabilities_are_not_scored_as_such():
    model = keras.Sequential([keras.Input((2, 2, 1)), keras.layers.GlobalMaxPooling2D()])
    images = np.full((800, 2, 2, 1), 0.4, np.float32)
    images[799] = 4
    with pytest.raises(tfpipe.InputError, match=r"image 799 .*--outputs=logits"):
        tfpipe.predict(model, images)


def test_the_profiler_writes_a_trace(pets):
    tfpipe.evaluate(**pets.options)
    tfpipe.evaluate(**pets.options, profile_dir="trace")
    assert list(Path("trace").glob("plugins/profile/*/*.xplane.pb"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"normalize": None}, "which pixel scale"),
        ({"views": "five_crop"}, "Crops need a margin"),
        ({"crop_fraction": 0.5}, "--resize=crop or --resize=stretch"),
        ({"outputs": "logits"}, "ends in a softmax"),
        ({"ensemble": True}, "needs several models"),
        ({"task": "regression", "merge": "vote"}, "needs probabilities"),
        ({"task": "regression", "adaptive": True}, "does not apply"),
        ({"task": "segmentation"}, "needs .height, width, classes. or"),
        ({"adaptive": True, "merge": "max"}, "needs --merge=mean"),
        ({"group_by": "site"}, "needs columns"),
        ({"veiws": "flip"}, "Did you mean 'views'"),
        ({"data": (noise(4, 9, 13, 3) / 255, [0] * 4)}, "these run from"),
    ],
)
def test_what_makes_no_sense_is_refused_in_a_line(pets, options, cause):
    with pytest.raises(tfpipe.InputError, match=cause) as refusal:
        tfpipe.evaluate(**{**pets.options, **options})
    assert "\n" not in str(refusal.value)
