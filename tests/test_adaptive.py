import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

import tfpipe
from tests import jobs
from tests.samples import noise, predictions, read_csv, small_model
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


@pytest.mark.parametrize("batch_size", [3, 64])
def test_each_image_stops_where_the_rule_says(batch_size, monkeypatch):
    monkeypatch.setattr(Runner, "calibrate", lambda _: 3.5)
    model, views = sure_model()
    stops, (expected,), (last,) = replayed(views[:, None], 3.5)
    assert set(stops) == {0, 1, 2, 3, 4}

    labels = last.argmax(1)
    options = {"views": VIEWS, "adaptive": True, "precision": "float32", "batch_size": batch_size}
    results = tfpipe.evaluate(model, (IMAGES, labels), **options, audit_share=batch_size / 64)
    rows = predictions(results)
    assert [int(row["views"]) for row in rows] == (stops + 1).tolist()
    np.testing.assert_allclose([float(r["confidence"]) for r in rows], expected.max(1), atol=1e-4)
    assert results.baseline["top1"] == np.mean(views[0].argmax(1) == labels)
    assert results.adaptive["mean_views_without_audit"] == pytest.approx(stops.mean() + 1)
    assert results.timing["model_passes"] == round(150 * results.mean_views)
    if batch_size == 64:
        assert (results.adaptive["audited"], results.mean_views) == (150, 5)
        assert results.adaptive["disagreed"] == np.sum(expected.argmax(1) != labels) > 0
    else:
        assert 0 < results.adaptive["audited"] < 20


def test_models_and_their_ensemble_stop_together(monkeypatch):
    monkeypatch.setattr(Runner, "calibrate", lambda _: 1.0)
    models, views = zip(sure_model(0), sure_model(1), strict=True)
    stops, expected, _ = replayed(np.stack([*views, np.mean(views, 0)], 1), 1.0)
    options = {"views": VIEWS, "adaptive": True, "precision": "float32", "ensemble": True}
    tfpipe.evaluate(list(models), (IMAGES, np.arange(150) % 7), **options, output_dir="out")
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


def test_all_views_run_where_no_saving_is_safe_or_the_images_are_few():
    model, views = sure_model()
    options = {"views": VIEWS, "adaptive": True, "precision": "float32"}
    for images, cause in ((IMAGES[:100], "would take 64"), (IMAGES, "99.7%")):
        results = tfpipe.evaluate(model, (images, np.arange(len(images)) % 7), **options)
        assert cause in results.notes[-1]
        assert (results.mean_views, results.adaptive["strictness"]) == (5, None)
        answers = [int(row["prediction"]) for row in predictions(results)]
        assert answers == views.mean(0).argmax(1).tolist()[: len(images)]


def test_a_shard_takes_the_rule_of_one_that_began_while_it_calibrated(monkeypatch):
    options = {"model": sure_model()[0], "data": (IMAGES, np.arange(150) % 7), "views": VIEWS}
    options |= {"adaptive": True, "precision": "float32", "output_dir": "out"}

    def slowly(_):
        monkeypatch.setattr(Runner, "calibrate", lambda _: 1.0)
        tfpipe.evaluate(**options, shard="0/2")
        return 1.1

    monkeypatch.setattr(Runner, "calibrate", slowly)
    assert tfpipe.evaluate(**options, shard="1/2").adaptive["strictness"] == 1


def test_a_resume_and_other_shards_keep_the_first_rule(monkeypatch):
    rules = iter([2.0, 9.0])
    monkeypatch.setattr(Runner, "calibrate", lambda _: next(rules))
    options = {"model": sure_model()[0], "data": (IMAGES, np.arange(150) % 7), "views": VIEWS}
    options |= {"adaptive": True, "precision": "float32", "batch_size": 16, "output_dir": "out"}
    jobs.interrupt(options, after=10)
    assert json.loads(Path("out/run.json").read_text())["strictness"] == 2
    tfpipe.evaluate(**options, shard="0/2")
    assert tfpipe.evaluate(**options, shard="1/2").adaptive["strictness"] == 2
