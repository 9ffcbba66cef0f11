"""Maps that are merged view by view give what all views at once give."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfpipe
from tests.samples import noise, snapshot
from tfpipe.config.commands import PredictOptions
from tfpipe.engine import map_scorer
from tfpipe.engine.devices import Devices
from tfpipe.engine.plan import make_plan
from tfpipe.engine.step import Step, plain_step
from tfpipe.engine.warmup import probe_of
from tfpipe.models.runtimes import openvino
from tfpipe.store.scores import take
from tfpipe.tasks import large_maps


def segmenter(classes, seed, stride):
    """Its logits depend on each pixel's place too, so that views differ."""
    weights = np.random.default_rng(seed).normal(size=(12, 16, 3, classes)).astype(np.float32)
    return lambda images: np.einsum("nyxc,yxck->nyxk", images, weights)[:, ::stride, ::stride]


@pytest.mark.parametrize(
    ("classes", "stride", "options"),
    [
        (4, 1, {"views": "hflip, rotate(uniform(5, 25))", "temperature": 2, "ensemble": True}),
        (1, 2, {"views": "vflip, zoom(1.5)", "merge": "max", "ensemble": True}),
        (4, 1, {"views": "flip", "merge": "gmean", "normalize": "none"}),  # A very sure model.
        (4, 1, {"views": "flip", "merge": "median", "ensemble": True, "view_weights": [3, 2]}),
    ],
)
def test_view_by_view_is_the_same_merge(monkeypatch, classes, stride, options):
    monkeypatch.setattr(large_maps, "_VALUES_AT_ONCE", 384)
    models = [segmenter(classes, seed, stride) for seed in range(1 + ("ensemble" in options))]
    given = {"model": models, "data": noise(2, 12, 16, 3), "normalize": "unit", "outputs": "logits"}
    given |= {"image_size": (12, 16)}
    plan = make_plan(PredictOptions.of(given | options | {"task": "segmentation"}), labelled=False)
    batch = take(probe_of(plan), slice(1, 2))
    whole = plain_step(plan.pipeline)
    expected = whole(batch)

    forwards = [lambda images, f=f: f(tf.constant(images)).numpy() for f in whole.forwards]
    step, devices = Step(plan.pipeline, forwards, jit=False), Devices("CPU", is_staged=True)
    found = map_scorer.MapScorer(step, devices).whole_result(plan.source, batch)
    np.testing.assert_allclose(found.merged, expected.merged, atol=2e-5)
    for name, column in expected.models[-1].tta.items():
        np.testing.assert_allclose(found.models[-1].tta[name], column, atol=2e-5)


def test_a_run_by_view_has_the_same_scores_and_masks(monkeypatch):
    monkeypatch.setattr(map_scorer, "MOST_MAP_VALUES", 1)
    monkeypatch.setattr(openvino, "_LARGE_OUTPUT", 1)
    keras.utils.set_random_seed(0)
    layer = keras.layers.Conv2D(4, 3, padding="same", activation="softmax")
    model, images = keras.Sequential([keras.Input((12, 16, 3)), layer]), noise(3, 12, 16, 3)
    alone, mirrored = (model(images[:, :, ::step] / 255).numpy()[:, :, ::step] for step in (1, -1))
    before, masks = (np.argmax(tf.image.resize(m, (24, 20)), -1) for m in (alone, alone + mirrored))
    options = {"task": "segmentation", "normalize": "unit", "save_masks": True}
    found = tfpipe.evaluate(
        [model] * 2, (images, masks), **options, ensemble=True, output_dir="run"
    )
    assert (found.summary["batch_size"], found.metrics["mean_iou"]) == (1, 1)
    assert found.baseline["pixel_accuracy"] == pytest.approx(np.mean(before == masks))
    saved = sorted(snapshot("run/models/ensemble/masks"))
    np.testing.assert_array_equal(list(map(Image.open, saved)), masks)
