"""`--precision=auto` gives float32's decisions, and faulty fast paths are found."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests.samples import noise, predictions, small_model
from tfpipe.engine import runner
from tfpipe.engine.devices import Devices
from tfpipe.models.runtimes import tensorflow_graph

IMAGES = noise(1500, 9, 13, 3) / np.float32(255)
LABELS = np.arange(1500) % 7
DECISIONS = ("top1", "top5", "macro_f1", "micro_f1", "exact_match")


@pytest.fixture(autouse=True)
def _with_bfloat16(monkeypatch):
    """TensorFlow emulates it where the processor lacks it."""
    monkeypatch.setattr(Devices, "fast_precisions", lambda devices: ["bfloat16"])


@pytest.fixture(scope="module")
def model():
    return small_model(activation=None)


def run(model, labels=LABELS, images=IMAGES, **options):
    return tfpipe.evaluate(model, (images, labels), **{"runtime": "tensorflow"} | options)


def decisions(results):
    entries = getattr(results, "models", None) or [vars(results)["summary"]]
    figures = {
        (entry["model"], part, name): entry[part][name]
        for entry in entries
        for part in ("metrics", "baseline")
        for name in DECISIONS
        if name in (entry[part] or ())
    }
    return [row["prediction"] for row in predictions(results)], figures


CASES = {
    "flip": {},
    "the median": {"views": "affine5", "merge": "median"},
    "a temperature": {"temperature": 3, "views": "hflip, identity", "batch_size": 37},
    "adaptive": {"views": "affine5", "adaptive": True},
    "labels at a threshold": {"task": "multilabel", "threshold": 0.7},
}


@pytest.mark.parametrize("case", CASES)
def test_auto_gives_the_decisions_of_float32(model, case):
    labels = np.eye(7)[LABELS] if "task" in CASES[case] else LABELS
    auto, exact = (run(model, labels, precision=p, **CASES[case]) for p in ("auto", "float32"))
    assert (auto.precision, exact.rechecked) == ("bfloat16", 0)
    assert 0 < auto.rechecked < 750
    found, expected = decisions(auto), decisions(exact)
    if case == "adaptive":  # The top five depend on the view at which an image stops.
        for _, figures in (found, expected):
            del figures[auto.model, "metrics", "top5"]
    assert found == expected
    if case == "flip":
        assert decisions(run(model, precision="bfloat16")) != decisions(exact)
        assert auto.metrics["nll"] == pytest.approx(exact.metrics["nll"], rel=0.005)
        assert auto.per_view[0]["score"] == exact.baseline["top1"]


def test_so_does_the_default_runtime_for_models_and_their_ensemble(model):
    both = [model, small_model(seed=3)]
    auto, exact = (
        run(both, precision=p, runtime="auto", ensemble=True) for p in ("auto", "float32")
    )
    assert auto.runtime == "openvino"
    assert decisions(auto) == decisions(exact)


def test_so_does_an_accelerators_step(model, monkeypatch):
    exact = run(model, precision="float32")
    monkeypatch.setattr(runner, "find_devices", lambda *_: Devices("CPU", whole_step_xla=True))
    auto = run(model, batch_size=100)
    assert (auto.precision, auto.rechecked > 0) == ("bfloat16", True)
    assert decisions(auto) == decisions(exact)


def test_shards_give_the_answers_and_the_count_of_one_run(model):
    whole = run(model)
    run(model, output_dir="out", shard="0/2", batch_size=11)
    shared = run(model, output_dir="out", shard="1/2", batch_size=64)
    assert decisions(shared) == decisions(whole)
    assert shared.rechecked == pytest.approx(whole.rechecked, rel=0.05)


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


def test_where_no_margin_can_be_set_there_is_only_float32(model):
    assert run(model, merge="vote").precision == "float32"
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
    results = tfpipe.evaluate(**pets.options | {"precision": "bfloat16"}, runtime="tensorflow")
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


def test_openvinos_rounding_keeps_each_kernels_sum():
    from tfpipe.models.rounding import _rounded_together

    kernel = np.random.default_rng(0).normal(size=(16, 8, 3, 3)).astype(np.float32)
    rounded = _rounded_together(kernel)
    nearest = tf.cast(tf.cast(kernel, tf.bfloat16), tf.float32).numpy()
    assert (tf.cast(tf.cast(rounded, tf.bfloat16), tf.float32).numpy() == rounded).all()
    together, apart = ((one - kernel).sum((2, 3)).std() for one in (rounded, nearest))
    assert together < apart / 5


def test_centring_keeps_the_model_and_spares_bfloat16_a_large_mean():
    from tfpipe.models.centring import centre, typical_pixels
    from tfpipe.models.runtimes import openvino

    ov, rng = openvino.library(), np.random.default_rng(0)
    ops, images = ov.opset13, noise(1, 3, 32, 32).astype(np.float32)

    def convolution(x, outputs, size, pad):
        kernel = rng.normal(0, 0.01, (outputs, x.shape[1], size, size)).astype(np.float32)
        return ops.convolution(x, kernel, [1, 1], [pad] * 2, [pad] * 2, [1, 1])

    given = ops.parameter(images.shape, np.float32)
    raised = ops.relu(ops.add(convolution(given, 8, 3, 1), np.float32(500)))
    pooled = ops.max_pool(raised, [2, 2], [1, 1], [1, 1], [1, 1], [3, 3]).output(0)
    reader, other = convolution(pooled, 4, 1, 0), convolution(pooled, 4, 3, 0)
    padded = convolution(ops.add(reader, np.float32(500)), 4, 3, 1)
    model = ov.Model([reader, other, padded], [given])

    def values(images, tensors):
        return openvino._values(model, images, tensors)

    tensors = [result.input_value(0) for result in model.get_results()]
    expected = values(images, tensors)
    typical = typical_pixels((32, 32, 3)).transpose(2, 0, 1)[None]
    centre(ov, model, lambda tensors: values(typical, tensors))
    *found, read = values(images, [*(r.input_value(0) for r in model.get_results()), pooled])
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert abs(read).max() < 50
