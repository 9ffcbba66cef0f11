import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import log_loss

import tfpipe
from tests.samples import CLASSES, noise, predictions, read_csv, small_model
from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine import precision
from tfpipe.engine.plan import make_plan
from tfpipe.engine.step import Step


@pytest.fixture(scope="module")
def first(pets, tmp_path_factory):
    return tfpipe.evaluate(**pets.options, batch_size=37, output_dir=tmp_path_factory.mktemp("run"))


def test_results_equal_a_plain_computation(pets, first):
    mean, single = pets.flip_mean(), pets.probabilities()
    hits, single_hits = mean.argmax(1) == pets.labels, single.argmax(1) == pets.labels
    assert (first.examples, first.unreadable, first.mean_views) == (60, 0, 2)
    assert first.metrics["top1"] == hits.mean()
    assert first.baseline["top1"] == first.per_view[0]["score"] == single_hits.mean()
    assert first.metrics["nll"] == pytest.approx(log_loss(pets.labels, mean), abs=1e-5)
    assert first.comparison["fixed"] == (hits & ~single_hits).sum()
    assert first.comparison["broken"] == (single_hits & ~hits).sum() > 0
    assert [(row["id"], row["label"], row["prediction"]) for row in predictions(first)] == [
        (id_, CLASSES[label], CLASSES[answer])
        for id_, label, answer in zip(pets.ids, pets.labels, mean.argmax(1), strict=True)
    ]


def test_sigmoid_views_merge_as_probabilities():
    images = np.array([0.45, 0.53, 0.60, 0.0], np.float32).reshape(1, 2, 2, 1)
    model = keras.Sequential([keras.Input((2, 2, 1)), keras.layers.Lambda(lambda x: x[:, 0, 0])])
    results = tfpipe.evaluate(model, (images, [1]), views="identity, hflip, vflip")
    (row,) = predictions(results)
    assert (row["prediction"], round(float(row["confidence"]), 3)) == ("1", 0.527)


def test_a_finished_run_is_shown_and_another_needs_overwrite(pets, first):
    shutil.copytree(first.output_dir, "out")
    Path("out/notes.txt").write_text("mine")
    options = pets.options | {"output_dir": "out"}
    assert tfpipe.evaluate(**options, batch_size=3).timing == first.timing
    with pytest.raises(tfpipe.InputError, match="--overwrite"):
        tfpipe.evaluate(**options, views="vflip")
    assert tfpipe.Results.load("out").summary == first.summary
    replaced = tfpipe.evaluate(**options, views="vflip", overwrite=True)
    assert (replaced.views, replaced.baseline) == (["vflip"], None)
    assert Path("out/notes.txt").read_text() == "mine"


def test_unreadable_images_are_named_and_the_rest_keep_their_labels(pets):
    folder = Path(shutil.copytree(pets.folder, "images"))
    (folder / pets.ids[0]).write_bytes(b"")
    (folder / pets.ids[31]).write_bytes((folder / pets.ids[31]).read_bytes()[:99])
    Image.fromarray(pets.images[7]).save(folder / pets.ids[7], "BMP")
    results = tfpipe.evaluate(**{**pets.options, "data": folder}, batch_size=1)
    listed = read_csv(Path(results.output_dir, "unreadable.csv"))
    assert [row["id"] for row in listed] == [pets.ids[0], pets.ids[31]]
    hits = np.delete(pets.flip_mean().argmax(1) == pets.labels, [0, 31])
    assert (results.examples, results.unreadable, results.metrics["top1"]) == (58, 2, hits.mean())


def test_limit_samples_across_classes(pets):
    plan = make_plan(EvaluateOptions.of(pets.options | {"limit": 30}), labelled=True)
    drawn = np.bincount(pets.labels[plan.indices])
    assert drawn.sum() == 30
    assert np.abs(drawn - np.bincount(pets.labels) / 2).max() <= 1


def test_the_merge_and_the_baseline_mask_absent_classes_and_share_the_temperature(pets):
    for name in ("cat", "fox"):
        shutil.copytree(pets.folder / name, f"some/{name}")
    options = pets.options | {"data": "some", "views": "identity, brightness(1)", "temperature": 3}
    results = tfpipe.evaluate(**options, class_names=CLASSES, restrict_classes=True)
    kept = np.isin(pets.labels, (1, 4))
    tempered = softmax(np.log(pets.probabilities()[kept][:, [1, 4]], dtype=float) / 3, 1)
    expected = pytest.approx(log_loss(pets.labels[kept], tempered), abs=1e-5)
    assert (results.baseline["nll"], results.metrics["nll"]) == (expected, expected)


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
    assert results.baseline["nll"] == pytest.approx(log_loss(pets.labels, both[:, 0]), abs=1e-5)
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


def test_predict_answers_for_one_file_with_the_ensemble(pets):
    other = small_model(seed=5)
    options = pets.options | {"model": [other, pets.model], "data": pets.folder / pets.ids[3]}
    (row,) = predictions(tfpipe.predict(**options, views="identity", ensemble=True))
    mean = (other(pets.images / 255).numpy() + pets.probabilities()) / 2
    assert float(row["confidence"]) == pytest.approx(mean[3].max(), abs=1e-5)


def test_a_functions_sigmoid_for_each_class_gets_no_softmax():
    shares = np.random.default_rng(0).random((8, 1, 1, 3), np.float32) ** 4
    labels, expected = np.arange(8) % 3, shares[:, 0, 0] / shares[:, 0, 0].sum(1, keepdims=True)
    results = tfpipe.evaluate(lambda images: images[:, 0, 0], (shares, labels), views="identity")
    assert results.metrics["nll"] == pytest.approx(log_loss(labels, expected), abs=1e-5)


def test_logits_that_began_like_probabilities_are_not_scored_as_such():
    model = keras.Sequential([keras.Input((2, 2, 1)), keras.layers.GlobalMaxPooling2D()])
    images = np.full((800, 2, 2, 1), 0.4, np.float32)
    images[799] = 4
    with pytest.raises(tfpipe.InputError, match=r"image 799 .*--outputs=logits"):
        tfpipe.predict(model, images)


def test_the_profiler_traces_even_a_finished_run(pets, first):
    shutil.copytree(first.output_dir, "out")
    tfpipe.evaluate(**pets.options, output_dir="out", profile_dir="trace")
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
