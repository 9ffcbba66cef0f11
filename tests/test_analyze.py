"""`analyze` on saved outputs."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats
from sklearn.metrics import log_loss

import tfpipe
from tests import pages, samples
from tests.analyses import (
    calibrate,
    held_out,
    keywords,
    noisy_views,
    save,
)
from tfpipe import InputError
from tfpipe.analysis import pool
from tfpipe.config.commands import AnalyzeOptions, EvaluateOptions, SearchOptions
from tfpipe.config.tasks import ClassificationOptions
from tfpipe.store.view_outputs import open_outputs
from tfpipe.tasks.task import make_task


@pytest.fixture(scope="module")
def helped(tmp_path_factory):
    logs, labels = noisy_views([1.5] * 7 + [9])
    folder = save(logs, labels, folder=tmp_path_factory.mktemp("helped"))
    return tfpipe.analyze(run=folder), logs, labels


def test_views_that_help_are_found_and_scored_on_the_held_out_images(helped):
    results, logs, labels = helped
    policy, unseen = results.recommended, held_out(results)
    assert 1 < len(policy["views"]) < 7
    assert "rotate(7)" not in policy["views"] + results.learned_weights["views"]
    assert policy["comparison"]["interval"][0] > 0
    names = [entry["view"] for entry in results.per_view]
    for one in (policy, results.learned_weights, results.whole_pool, *results.searched):
        used = [names.index(view) for view in one["views"]]
        mean = np.average(np.exp(logs[:, used]), 1, one["view_weights"])
        merged = special.softmax(np.log(mean + 1e-30) / one["temperature"], -1)
        assert one["temperature"] == pytest.approx(
            calibrate(mean[~unseen] + 1e-30, labels[~unseen])[1], rel=2e-3
        )
        assert one["metrics"]["top1"] == (merged.argmax(1) == labels)[unseen].mean()
        expected = log_loss(labels[unseen], merged[unseen].astype(np.float32))
        assert one["metrics"]["nll"] == pytest.approx(expected, rel=1e-4)


def test_each_view_and_each_merge_is_scored_on_all_images(helped):
    results, logs, labels = helped
    hits = logs.argmax(-1) == labels[:, None]
    table = samples.read_csv(Path(results.output_dir, "views.csv"))
    np.testing.assert_allclose([float(row["top1"]) for row in table], hits.mean(0))
    gains = [float(row["affinity"]) for row in table]
    np.testing.assert_allclose(gains, hits.mean(0) - hits[:, 0].mean(), atol=1e-9)
    p = np.exp(logs.astype(np.float64))
    expected = {
        "mean": p.mean(1),
        "gmean": stats.gmean(p, 1),
        "logits": logs.mean(1),
        "max": p.max(1),
        "median": np.median(p, 1),
        "vote": (p == p.max(-1, keepdims=True)).sum(1) + p.mean(1) / 10,
        "sharpen": np.sqrt(p).mean(1),
    }
    found = {entry["merge"]: entry["whole_pool"]["metrics"]["top1"] for entry in results.merges}
    assert found == {merge: (v.argmax(1) == labels).mean() for merge, v in expected.items()}


def test_the_held_out_images_have_no_say_in_any_choice(helped):
    results, logs, labels = helped
    changed, unseen = logs.copy(), held_out(results)
    changed[unseen] = logs[unseen][::-1, ::-1]
    other = tfpipe.analyze(run=save(changed, labels))
    for name in ("recommended", "learned_weights", "whole_pool", "calibrated_single_view"):
        for key in ("views", "view_weights", "temperature"):
            assert other[name][key] == results[name][key]
        assert other[name]["metrics"]["top1"] < 0.3


def test_blocks_and_compilation_change_no_figure(helped, monkeypatch):
    recipes = [pool.Recipe((0, 2, 0, 1, 0, 0, 0, 0), temperature=1.5), pool.Recipe((1,) * 8, "max")]
    with open_outputs(helped[0].run) as saved:
        own = pool.open_pool(saved, SearchOptions())
        expected, each_view = own.score(recipes)
        monkeypatch.setattr(pool, "_BLOCK_VALUES", 8 * 5 * 1000)
        monkeypatch.setattr(pool, "_COMPILED_VALUES", 0)
        found, each_view_compiled = own.score(recipes)
    np.testing.assert_array_equal(each_view_compiled, each_view)
    for recipe, rows in expected.items():
        for name, column in rows.items():
            np.testing.assert_allclose(found[recipe][name], column, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        *((5, {"merge": merge, "temperature": 20}) for merge in ClassificationOptions.MERGES),
        (5, {"merge": "sharpen"}),
        (2, {"threshold": 0.2, "set_threshold": 0.1}),
        (11, {"set_threshold": 0.01}),
        (200, {"set_threshold": 0.3}),
    ],
)
def test_arrays_get_the_scores_of_tensors(classes, options):
    """Some of the probabilities are too small for float32, which a temperature magnifies."""
    logs, labels = noisy_views([0.1] * 3, count=100, classes=classes)
    logs[:20, :, 0] = -95
    values, weights = logs.swapaxes(0, 1), np.float32([0.5, 0.3, 0.2])[:, None, None]
    scoring = make_task(ClassificationOptions(**options), [classes]).scoring
    found, expected = (
        scoring.score(scoring.merge(own, weights), labels)
        | {"each_view": scoring.score_each_view(own, labels)}
        for own in (values, tf.constant(values))
    )
    for name, column in expected.items():
        np.testing.assert_allclose(found[name], column, rtol=1e-4, atol=1e-6, err_msg=name)


def test_where_no_view_helps_no_gain_is_reported():
    """Identity is the truth, so other views can win only by luck, as they do on their own half."""
    lucky, honest, advised = [], [], []
    for seed in range(12):
        logs, labels = noisy_views([0] + [0.5] * 29, count=300, seed=seed, sharpness=1)
        results = tfpipe.analyze(run=save(logs, labels, folder=f"run{seed}"), max_views=5)
        single, largest = results.calibrated_single_view, results.searched[-1]
        gain = {k: single[k]["nll"] - largest[k]["nll"] for k in ("metrics", "all_images")}
        lucky.append(2 * gain["all_images"] - gain["metrics"])
        honest.append(gain["metrics"])
        advised.append(results.recommended["views"])
        assert results.recommended["comparison"]["interval"][0] <= 0
        assert "significant gain" not in pages.report(results).answer
    assert np.mean(honest) < 0 < np.mean(lucky)
    assert advised.count(["identity"]) >= 11


def test_calibration_alone_is_not_taken_for_a_gain_from_views():
    logs, labels = noisy_views([0, 0, 0], sharpness=3)
    results = tfpipe.analyze(run=save(logs, labels))
    assert results.recommended["temperature"] == pytest.approx(3, rel=0.1)
    assert keywords(results) == {
        "task": "classification",
        "views": "identity",
        "temperature": results.recommended["temperature"],
    }
    assert "use no TTA" in pages.report(results).answer


@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_regression_weighs_views_by_their_precision_in_any_unit(unit):
    random = np.random.default_rng(0)
    labels = random.normal(30, 10, (4000, 2))
    values = labels[:, None] + random.normal(size=(4000, 4, 2)) * np.c_[[2, 1, 1, 30]]
    results = tfpipe.analyze(run=save(values * unit, np.float32(labels * unit), "regression"))
    assert results.learned_weights["view_weights"] == pytest.approx([1 / 9, 4 / 9, 4 / 9], abs=0.03)
    policy = results.recommended
    assert policy["views"] == ["identity", "rotate(1)", "rotate(2)"]
    errors = np.abs(np.average(values[:, :3], 1, policy["view_weights"]) - labels) * unit
    assert policy["metrics"]["mae"] == pytest.approx(errors[held_out(results)].mean(), rel=1e-4)
    assert [entry["merge"] for entry in results.merges] == ["mean", "max", "median"]
    assert EvaluateOptions.of(keywords(results)).task.name == "regression"


def test_the_command_prints_the_answer(helped):
    done = samples.command("analyze", f"--run={helped[0].run}", "--max_views=2", "--output_dir=a")
    assert done.returncode == 0, done.stderr
    assert "for 2 model passes an image" in done.stdout
    assert sorted(path.name for path in Path("a/searched").iterdir()) == ["1.flags", "2.flags"]


def test_another_analysis_or_a_users_file_is_replaced_only_when_asked(pets, helped):
    run = helped[0].run
    first = tfpipe.analyze(run=run, output_dir="out")
    assert tfpipe.analyze(run=run, output_dir="out") == first
    with pytest.raises(InputError, match="--overwrite"):
        tfpipe.analyze(run=run, output_dir="out", max_views=2)
    assert tfpipe.analyze(run=run, output_dir="out", max_views=2, overwrite=True).max_views == 2
    assert not Path("out/searched/3.flags").exists()
    Path("policy.flags").write_text("mine")
    for options in ({"run": run}, pets.options):
        with pytest.raises(InputError, match=r"policy\.flags would be replaced"):
            tfpipe.analyze(**options, output_dir=".")
    assert Path("policy.flags").read_text() == "mine"
    assert not Path("pool").exists()


def test_a_run_on_another_file_system_is_analysed_there(helped):
    results, logs, labels = helped
    remote = tfpipe.analyze(run=save(logs, labels, folder="ram://analyze/run"))
    assert remote.output_dir.startswith("ram://analyze/run/analysis-")
    assert remote.recommended == results.recommended


def test_outputs_that_cannot_be_analysed_are_refused():
    logs, labels = noisy_views([1, 1], count=40)
    cut = save(logs, labels, folder="cut")
    Path(cut, "outputs/values.npy").write_bytes(Path(cut, "outputs/values.npy").read_bytes()[:300])
    newer = save(logs, labels, folder="newer")
    Path(newer, "outputs/outputs.json").write_text(json.dumps({"format_version": 99}))
    for message, run in {
        "no folder": "nowhere",
        "--save_outputs": ".",
        "no labels": save(logs, None, folder="a"),
        "compared with identity": save(logs, labels, folder="b", views=["hflip", "vflip"]),
        "at least 30 images": save(logs[:9], labels[:9], folder="c"),
        "not segmentation": save(logs, labels, "segmentation", folder="d"),
        "not finite": save(logs * np.nan, labels, folder="e"),
        "damaged": cut,
        "newer tfpipe": newer,
    }.items():
        with pytest.raises(InputError, match=message):
            tfpipe.analyze(run=run)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"run": "a", "views": "flip"}, "--views does not apply"),
        ({"views": "hflip, vflip"}, "add that to --views"),
        ({"task": "segmentation"}, "not segmentation"),
        ({"adaptive": True}, "needs every view"),
    ],
)
def test_wrong_settings_are_refused_before_any_work(options, message):
    with pytest.raises(InputError, match=message):
        AnalyzeOptions.of(options)


def test_the_default_pool_has_thirty_views_with_identity():
    policy = AnalyzeOptions.of({}).for_pool(None).views.policy
    assert (len(policy.views), policy.names[:2]) == (30, ["identity", "hflip"])
