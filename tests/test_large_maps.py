"""Maps that are merged view by view give what all views at once give."""

import keras
import numpy as np
import pytest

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


def segmenter(classes, seed, stride, activation=None):
    keras.utils.set_random_seed(seed)
    layer = keras.layers.Conv2D(classes, 3, stride, padding="same", activation=activation)
    return keras.Sequential([keras.Input((12, 16, 3)), layer])


@pytest.mark.parametrize(
    ("classes", "stride", "options"),
    [
        (4, 1, {"views": "flip, rotate(uniform(5, 25))", "view_weights": [1, 2, 3]}),
        (1, 2, {"views": "vflip, zoom(1.5)", "merge": "max", "ensemble": True}),
        (4, 2, {"views": "flip", "merge": "gmean", "temperature": 2, "ensemble": True}),
        (4, 1, {"views": "flip", "merge": "gmean", "normalize": "none"}),  # A very sure model.
    ],
)
def test_view_by_view_is_the_same_merge(monkeypatch, classes, stride, options):
    monkeypatch.setattr(large_maps, "_VALUES_AT_ONCE", 384)
    models = [segmenter(classes, seed, stride) for seed in range(1 + ("ensemble" in options))]
    given = {"model": models, "data": noise(2, 12, 16, 3), "normalize": "unit", "outputs": "logits"}
    plan = make_plan(PredictOptions.of(given | options | {"task": "segmentation"}), labelled=False)
    batch = take(probe_of(plan), slice(1, 2))
    whole = plain_step(plan.pipeline)
    expected = whole(batch)

    forwards = [lambda images, f=f: f(images).numpy() for f in whole.forwards]
    step, devices = Step(plan.pipeline, forwards, jit=False), Devices("CPU", is_staged=True)
    found = map_scorer.MapScorer(step, devices).whole_result(plan.source, batch)
    np.testing.assert_allclose(found.merged, expected.merged, atol=2e-5)
    for name, column in expected.models[-1].tta.items():
        np.testing.assert_allclose(found.models[-1].tta[name], column, atol=2e-5)


def test_a_run_by_view_has_the_same_scores_and_masks(monkeypatch):
    data = noise(3, 12, 16, 3), noise(3, 24, 20) % 4
    options = {"task": "segmentation", "normalize": "unit", "save_masks": True}
    model = segmenter(4, 0, 1, "softmax")
    expected = tfpipe.evaluate(model, data, **options, output_dir="whole")
    monkeypatch.setattr(map_scorer, "MOST_MAP_VALUES", 1)
    monkeypatch.setattr(openvino, "_LARGE_OUTPUT", 1)
    found = tfpipe.evaluate(model, data, **options, output_dir="by_view")
    assert found.summary["batch_size"] == 1 < expected.summary["batch_size"]
    assert found.metrics == pytest.approx(expected.metrics)
    assert found.baseline == pytest.approx(expected.baseline)
    ours, theirs = (sorted(snapshot(f"{name}/masks").values()) for name in ("by_view", "whole"))
    assert ours == theirs != []
