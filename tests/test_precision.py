"""`--precision=auto` gives float32's decisions, and faulty fast paths are found."""

import keras
import numpy as np
import pytest
from scipy import special
from sklearn import metrics

import tfpipe
from tests.samples import noise, predictions, small_model
from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine import runner
from tfpipe.engine.devices import Devices
from tfpipe.engine.plan import make_plan
from tfpipe.models.runtimes import tensorflow_graph

IMAGES = noise(1500, 9, 13, 3) / np.float32(255)
LABELS = np.arange(1500) % 7


@pytest.fixture(autouse=True)
def _with_bfloat16(monkeypatch):
    """TensorFlow emulates it where the processor lacks it."""
    monkeypatch.setattr(Devices, "fast_precisions", lambda devices: ["bfloat16"])


@pytest.fixture(scope="module")
def model():
    return small_model(activation=None)


def run(model, labels=LABELS, images=IMAGES, **options):
    return tfpipe.evaluate(model, (images, labels), **{"runtime": "tensorflow"} | options)


def flipped(model):
    """The probabilities of the default views, in float32."""
    return special.softmax([model(IMAGES), model(IMAGES[:, :, ::-1])], -1)


def decisions(probabilities):
    return {
        "top1": np.mean(probabilities.argmax(1) == LABELS),
        "top5": metrics.top_k_accuracy_score(LABELS, probabilities, k=5),
        "macro_f1": metrics.f1_score(LABELS, probabilities.argmax(1), average="macro"),
    }


def answers(results):
    return np.array([int(row["prediction"]) for row in predictions(results)])


def assert_decides_as(figures, merged, single):
    for part, probabilities in (("metrics", merged), ("baseline", single)):
        expected = decisions(probabilities)
        assert {name: figures[part][name] for name in expected} == pytest.approx(expected)


def assert_is_mixed_and_decides_as(results, merged, single):
    assert (results.precision, 0 < results.rechecked < 750) == ("bfloat16", True)
    assert (answers(results) == merged.argmax(1)).all()
    assert_decides_as(results.summary, merged, single)


def test_auto_gives_the_decisions_of_float32_alone_and_in_shards(model):
    views, whole = flipped(model), run(model)
    assert (answers(run(model, precision="bfloat16")) != views.mean(0).argmax(1)).any()
    assert whole.metrics["nll"] == pytest.approx(metrics.log_loss(LABELS, views.mean(0)), rel=0.005)
    assert whole.per_view[0]["score"] == whole.baseline["top1"]
    run(model, output_dir="out", shard="0/2", batch_size=37)
    shared = run(model, output_dir="out", shard="1/2", batch_size=64)
    assert shared.rechecked == pytest.approx(whole.rechecked, rel=0.05)
    for results in (whole, shared):
        assert_is_mixed_and_decides_as(results, views.mean(0), views[0])


def test_so_do_a_median_and_a_temperature(model):
    views = np.stack([special.softmax(model(IMAGES[:, ::-1]), -1), *flipped(model)])
    results = run(model, views="vflip, identity, hflip", merge="median", temperature=3)
    assert_is_mixed_and_decides_as(results, np.median(views, 0), views[1])


def test_so_does_an_accelerators_step(model, monkeypatch):
    monkeypatch.setattr(runner, "find_devices", lambda *_: Devices("CPU", whole_step_xla=True))
    views = flipped(model)
    assert_is_mixed_and_decides_as(run(model, batch_size=100), views.mean(0), views[0])


def test_so_do_adaptive_views(model, monkeypatch):
    monkeypatch.setattr(runner.Runner, "calibrate", lambda _: 100.0)  # None stops early.
    views = flipped(model)
    assert_is_mixed_and_decides_as(run(model, adaptive=True), views.mean(0), views[0])


def test_so_do_labels_at_a_threshold(model):
    labels = np.eye(7)[LABELS]
    results = run(model, labels, task="multilabel", threshold=0.7)
    assert (results.precision, 0 < results.rechecked < 750) == ("bfloat16", True)
    views = special.expit([model(IMAGES), model(IMAGES[:, :, ::-1])])
    for found, shares in ((results.metrics, views.mean(0)), (results.baseline, views[0])):
        expected = metrics.f1_score(labels, shares > 0.7, average="micro")
        assert found["micro_f1"] == pytest.approx(expected)


def test_so_does_the_default_runtime_for_models_and_their_ensemble(model):
    both = [model, small_model(seed=3, activation=None)]
    results, views = run(both, runtime="auto", ensemble=True), list(map(flipped, both))
    assert results.runtime == "openvino"
    expected = [*views, np.mean(views, 0)]
    expected.sort(key=lambda own: -decisions(own.mean(0))["top1"])
    for entry, own in zip(results.models, expected, strict=True):
        assert_decides_as(entry, own.mean(0), own[0])


def test_what_overflows_in_float16_is_scored_again(model, monkeypatch):
    monkeypatch.setattr(Devices, "fast_precisions", lambda devices: ["float16"])
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Flatten(), keras.layers.Dense(16), keras.layers.Dense(7)]
    linear, images = keras.Sequential([keras.Input((9, 13, 3)), *layers]), IMAGES[:200].copy()
    images[101] *= 1e6
    results = run(linear, LABELS[:200], images, views="identity")
    assert results.precision == "float16"
    assert int(predictions(results)[101]["prediction"]) == np.argmax(linear(images[101:102]))


@pytest.mark.parametrize(("error", "precision"), [(0.05, "float32"), (3000, "bfloat16")])
def test_regression_is_mixed_only_where_its_own_error_dwarfs_that(error, precision):
    """Pixels in kelvin, whose bfloat16 is two degrees coarse."""
    draws = np.random.default_rng(0)
    heat = draws.uniform(295, 310, 400).astype(np.float32)
    images = np.broadcast_to(heat[:, None, None, None], (400, 4, 4, 1))
    layers = [
        keras.layers.Conv2D(1, 1),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(1),
    ]
    model = keras.Sequential([keras.Input((4, 4, 1)), *layers])
    model.set_weights([np.ones((1, 1, 1, 1)), np.zeros(1), np.ones((1, 1)), np.zeros(1)])
    labels = heat + draws.normal(0, error, 400)
    results = run(model, labels, images, task="regression", views="identity")
    assert results.precision == precision
    assert results.metrics["mae"] == pytest.approx(np.abs(heat - labels).mean(), rel=0.005)


def test_a_module_that_fails_in_mixed_precision_runs_in_float32():
    import torch

    class Picky(torch.nn.Linear):
        def forward(self, images):
            found = super().forward(images.mean((2, 3)))
            return torch.zeros(len(images), 7).index_put_((torch.arange(len(images)),), found)

    results = run(Picky(3, 7), runtime="torch", outputs="logits", limit=50)
    assert (results.precision, "cannot run the fast" in results.notes[0]) == ("float32", True)


@pytest.mark.parametrize("options", [{"merge": "vote"}, {"probabilities": True}])
def test_some_runs_need_float32(pets, options):
    assert make_plan(
        EvaluateOptions.of(pets.options | options), labelled=True
    ).pipeline.needs_float32


def test_where_no_error_can_be_measured_there_is_only_float32(model):
    assert tfpipe.predict(model, IMAGES[:300], task="regression").precision == "float32"
    predictor = tfpipe.Predictor(model, normalize="unit")
    predictor(noise(9, 13, 3))
    assert predictor.precision == "float32"


def scaled(factor):
    def broken(graph, *_):
        graph = graph.copy()
        name, value = next(iter(graph.weights().items()))
        graph.constant(name, value * np.float32(factor))
        return graph

    return broken


@pytest.mark.parametrize(("factor", "fault"), [(np.nan, "is not finite"), (-1, "drifts by")])
def test_a_faulty_mixed_path_falls_back_and_says_so(pets, monkeypatch, factor, fault):
    monkeypatch.setattr(tensorflow_graph, "to_mixed", scaled(factor))
    results = run(pets.model, pets.labels, pets.images / 255, precision="bfloat16")
    assert (results.precision, fault in results.notes[0]) == ("float32", True)
    assert results.metrics["top1"] == np.mean(pets.flip_mean().argmax(1) == pets.labels)


def test_exact_rewrites_are_held_to_the_tolerance_of_float32(pets, monkeypatch):
    from tfpipe.models import conversion

    monkeypatch.setattr(tensorflow_graph, "fuse", scaled(1.002))
    monkeypatch.setattr(conversion, "absorb_pools_padding", scaled(1.002))
    results = tfpipe.evaluate(**pets.options)
    assert ["other outputs" in note for note in results.notes] == [True, True]
    found = [float(row["confidence"]) for row in predictions(results)]
    np.testing.assert_allclose(found, pets.flip_mean().max(1), atol=1e-5)
