from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from scipy.special import log_softmax

import tfpipe
from tests import jobs
from tests.samples import noise, predictions, read_csv, small_model
from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine import runner
from tfpipe.engine.adaptive import calibrate
from tfpipe.engine.devices import Devices
from tfpipe.engine.plan import make_plan
from tfpipe.engine.recall import Recall
from tfpipe.engine.runner import Runner
from tfpipe.engine.stopping import calibrated, sample_size

VIEWS = "shift_pixels([1, 2, 3, 4], fill=wrap), identity"
SHIFTS = [0, 3, 1, 4, 2]  # In running order.
IMAGES = noise(150, 9, 13, 3) / np.float32(255)


def replayed(views, strictness):
    """From probabilities, [views, systems, images, classes]: each image's stop, and the means."""
    count, seen = len(views), np.arange(1, len(views) + 1)[:, None]
    means = views.cumsum(0) / seen[..., None, None]
    ranked = np.sort(means, -1)
    leads = np.log(ranked[..., -1] / ranked[..., -2]).min(1)
    stops = (leads > strictness * np.sqrt((count - seen) / (seen * (count - 1)))).argmax(0)
    return stops, means[stops, :, np.arange(len(stops))].swapaxes(0, 1), means[-1]


def sure_model(seed=0):
    model = small_model(seed=seed)
    model.layers[-1].kernel.assign(model.layers[-1].kernel * 6)
    return model, np.array([model(np.roll(IMAGES, shift, 2)) for shift in SHIFTS])


def test_each_image_stops_where_the_rule_says(monkeypatch):
    monkeypatch.setattr(Runner, "calibrate", lambda _: 3.5)
    model, views = sure_model()
    stops, (expected,), (last,) = replayed(views[:, None], 3.5)
    assert set(stops) == {0, 1, 2, 3, 4}

    labels = last.argmax(1)
    options = {"views": VIEWS, "adaptive": True, "precision": "float32", "batch_size": 64}
    results = tfpipe.evaluate(model, (IMAGES, labels), **options, audit_share=1)
    rows = predictions(results)
    assert [int(row["views"]) for row in rows] == (stops + 1).tolist()
    np.testing.assert_allclose([float(r["confidence"]) for r in rows], expected.max(1), atol=1e-4)
    assert results.baseline["top1"] == np.mean(views[0].argmax(1) == labels)
    assert results.adaptive["mean_views_without_audit"] == pytest.approx(stops.mean() + 1)
    assert results.timing["model_passes"] == round(150 * results.mean_views)
    assert (results.adaptive["audited"], results.mean_views) == (150, 5)
    assert results.adaptive["disagreed"] == np.sum(expected.argmax(1) != labels) > 0


def test_models_and_their_ensemble_stop_together_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(runner, "find_devices", lambda *_: Devices("CPU", whole_step_xla=True))
    monkeypatch.setattr(Runner, "calibrate", lambda _: 1.0)
    models, views = zip(sure_model(0), sure_model(1), strict=True)
    stops, expected, _ = replayed(np.stack([*views, np.mean(views, 0)], 1), 1.0)
    options = {"views": VIEWS, "adaptive": True, "precision": "float32", "ensemble": True}
    options |= {"batch_size": 7, "audit_share": 0.05, "output_dir": "out"}
    labels = np.arange(150) % 7
    results = tfpipe.evaluate(list(models), (IMAGES, labels), **options)
    assert 0 < results.adaptive["audited"] < 20
    assert results.timing["model_passes"] == round(2 * 150 * results.mean_views)
    assert results.baseline["top1"] == np.mean(np.mean(views, 0)[0].argmax(1) == labels)
    tables = [read_csv(path) for path in Path("out").glob("models/*/predictions.csv")]
    found = np.array([[float(row["confidence"]) for row in rows] for rows in tables])
    distances = np.abs(found[:, None] - expected.max(-1)).max(-1)
    assert (distances.min(0) < 1e-4).tolist() == [True] * 3
    assert [int(row["views"]) for row in tables[0]] == (stops + 1).tolist()


@pytest.mark.parametrize(("scale", "spread"), [(1, 0.5), (5, 0.5), (0.2, 0.5), (1, 0.8)])
def test_a_calibrated_rule_keeps_its_agreement_on_other_images(scale, spread):
    rng, weights = np.random.default_rng(0), np.full(10, 0.1)
    logits = rng.normal(0, 2, (20000, 1, 1, 10)) + 5 * np.eye(10)[0]
    logs = log_softmax(scale * (logits + spread * rng.standard_t(8, (20000, 10, 1, 10))), -1)
    strictness = calibrated(logs[: sample_size(0.997)], weights, 0.997, has_ensemble=False)
    stops, early, last = replayed(np.exp(logs).transpose(1, 2, 0, 3), strictness)
    assert np.mean(early.argmax(-1) == last.argmax(-1)) > 0.996
    assert stops.mean() + 1 < 7


def test_all_views_run_where_no_saving_is_safe():
    model, views = sure_model()
    options = {"views": VIEWS, "adaptive": True, "precision": "float32"}
    results = tfpipe.evaluate(model, (IMAGES, np.arange(150) % 7), **options)
    assert "99.7%" in results.notes[-1]
    assert (results.mean_views, results.adaptive["strictness"]) == (5, None)
    answers = [int(row["prediction"]) for row in predictions(results)]
    assert answers == views.mean(0).argmax(1).tolist()


def test_all_views_run_where_the_images_are_few(pets):
    plan, notes = make_plan(EvaluateOptions.of(pets.options), labelled=True), []
    assert calibrate(mock.Mock(), Recall(None, plan), 0.997, notes.append) is None
    assert "would take 64" in notes[0]


def test_shards_and_resumes_keep_the_rule_of_the_first_to_begin(monkeypatch):
    options = {"model": small_model(), "data": (IMAGES, np.arange(150) % 7), "output_dir": "out"}
    options |= {"adaptive": True, "precision": "float32", "batch_size": 16}

    def overtaken(_):
        monkeypatch.setattr(Runner, "calibrate", lambda _: 2.0)
        jobs.interrupt(options | {"shard": "0/2"}, after=10)
        monkeypatch.setattr(Runner, "calibrate", mock.Mock(side_effect=AssertionError))
        return 9.0

    monkeypatch.setattr(Runner, "calibrate", overtaken)
    assert tfpipe.evaluate(**options, shard="1/2") is None
    assert tfpipe.evaluate(**options).adaptive["strictness"] == 2
