import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.metrics import log_loss

import tfpipe
from tests import pages, samples
from tests.pages import unhurried  # noqa: F401
from tfpipe import InputError, files
from tfpipe.analysis import objectives, pool, search
from tfpipe.config import flags
from tfpipe.config.commands import AnalyzeOptions, EvaluateOptions, ExportOptions
from tfpipe.store.output_folder import OutputFolder
from tfpipe.store.view_outputs import write_outputs
from tfpipe.tasks.affinity import affinity

MIXED_POOL = "identity, hflip, hflip, repeat(2, rotate(uniform(-20, 20)) * noise(0.1)), zoom(1.1)"


def save(values, labels, task="classification", folder="run", views=None):
    """As `evaluate --save_outputs` would, with no model."""
    count, size = values.shape[:2]
    views = views or ["identity", *(f"rotate({n})" for n in range(1, size))]
    header = {"task": task, "views": views, "view_weights": [1 / size] * size, "class_names": None}
    rows = {"index": np.arange(count)} | ({} if labels is None else {"label": labels})
    with OutputFolder(files.absolute(str(folder)), "results").staging() as stage:
        write_outputs(stage, header, rows["index"].astype(str), rows, iter([values]))
    return folder


def noisy_views(noise, count=2000, classes=5, seed=0, sharpness=2.0):
    """Each view sees the same evidence through noise of its own."""
    random = np.random.default_rng(seed)
    evidence = random.normal(0, 2, (count, 1, classes))
    labels = (evidence[:, 0] + random.gumbel(size=(count, classes))).argmax(1).astype(np.int32)
    logits = evidence + random.normal(size=(count, len(noise), classes)) * np.c_[list(noise)]
    return special.log_softmax(sharpness * logits, -1).astype(np.float32), labels


def likelihood(logs, labels):
    values, labels = objectives.condense(logs, labels)
    sizes = objectives.class_sizes(logs.shape[-1]).astype(np.float32)
    return objectives.CalibratedLikelihood(np.moveaxis(values, 0, -1), labels, sizes)


def calibrate(probabilities, labels):
    """SciPy's least log loss, and its temperature."""
    logs = np.log(probabilities.astype(np.float64))
    fit = optimize.minimize_scalar(
        lambda t: -special.log_softmax(logs / t, -1)[np.arange(len(labels)), labels].mean(),
        bounds=(0.1, 20),
    )
    return fit.fun, fit.x


def held_out(results):
    rows = samples.read_csv(Path(results.output_dir, "split.csv"))
    return np.array([row["part"] == "held_out" for row in rows])


def keywords(results, name="policy.flags", options=EvaluateOptions):
    found = flags.parse([f"--flagfile={results.output_dir}/{name}"], options)
    return {name: value for name, value in found.items() if name != "read_from"}


def test_affinity_is_the_difference_and_the_ratio_with_a_bootstraps_intervals():
    random = np.random.default_rng(0)
    clean = random.random(2000) < 0.8
    view = np.where(random.random(2000) < 0.2, random.random(2000) < 0.5, clean)
    found = affinity(view, clean)
    assert (found["fixed"], found["broken"]) == ((view > clean).sum(), (view < clean).sum())
    for value, interval, how in (
        (found["difference"], found["interval"], np.subtract),
        (found["ratio"], found["ratio_interval"], np.divide),
    ):
        assert value == pytest.approx(how(view.mean(), clean.mean()))
        resampled = random.integers(0, 2000, (1000, 2000))
        values = how(view[resampled].mean(1), clean[resampled].mean(1))
        assert interval == pytest.approx(np.percentile(values, [2.5, 97.5]), abs=0.003)


def test_affinity_is_lower_for_larger_errors_and_has_no_ratio_to_nothing():
    found = affinity(-np.array([2.0, 4, 6]), -np.array([1.0, 2, 3]))
    assert (found["difference"], found["ratio"]) == pytest.approx((-2, 0.5))
    assert affinity(np.array([True, False]), np.zeros(2, bool))["ratio"] is None


@pytest.mark.parametrize("sharpness", [0.2, 1, 6])
def test_greedy_search_makes_the_picks_of_a_plain_one(sharpness):
    logs, labels = noisy_views([0.8, 0.5, 1, 3, 1.2], count=300, sharpness=sharpness)
    probabilities, picks, expected = np.maximum(np.exp(logs), 1e-30), [], {}
    while len(picks) < 12:
        fits = [calibrate(probabilities[:, [*picks, v]].mean(1), labels) for v in range(5)]
        picks.append(fits.index(min(fits)))
        expected[len(set(picks))] = np.bincount(picks, minlength=5) / len(picks), min(fits)[1]
    expected.pop(5, None)
    choices = search.greedy(likelihood(logs, labels), 4)
    assert any(choice.weights.max() > 1 for choice in choices)  # With replacement.
    for choice, (weights, temperature) in zip(choices, expected.values(), strict=True):
        np.testing.assert_allclose(choice.weights / choice.weights.sum(), weights)
        assert choice.temperature == pytest.approx(temperature, rel=2e-3)


@pytest.mark.parametrize("sharpness", [0.5, 3])
def test_many_classes_are_condensed_with_next_to_no_change_in_the_fit(sharpness):
    logs, labels = noisy_views([1, 1, 1], count=300, classes=1000, sharpness=sharpness)
    objective = likelihood(logs, labels)
    assert objective.values.shape == (3, 32, 300)
    loss, temperature = calibrate(np.exp(logs.astype(np.float64)).mean(1), labels)
    fitted = objective.temperature(np.ones(3))
    assert fitted == pytest.approx(temperature, rel=0.02)
    assert objective.slope(objective.mean(np.ones(3)), fitted)[0] == pytest.approx(loss, rel=0.01)


def test_learned_weights_are_those_of_a_general_optimiser():
    logs, labels = noisy_views([0.7, 1, 1.4, 2], count=1000, sharpness=1)
    logs[:, 3] = logs[::-1, 3]

    def loss(x):
        mean = np.einsum("v,ivc->ic", x[:4], np.exp(logs))
        return -special.log_softmax(np.log(mean) / x[4], -1)[np.arange(1000), labels].mean()

    best = optimize.minimize(loss, np.ones(5), bounds=[(1e-9, 9)] * 4 + [(0.1, 9)]).x[:4]
    weights = search.learn_weights(likelihood(logs, labels))
    np.testing.assert_allclose(weights, best / best.sum(), atol=0.02)
    assert weights[3] == 0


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
    results, *_ = helped
    monkeypatch.setattr(pool, "_BLOCK_VALUES", 8 * 5 * 700)
    monkeypatch.setattr(pool, "_COMPILED_VALUES", 0)
    other = tfpipe.analyze(run=results.run, output_dir="other")
    assert other.per_view == results.per_view
    assert other.recommended["metrics"] == pytest.approx(results.recommended["metrics"], abs=1e-6)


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


@pytest.fixture(scope="module")
def analysed(pets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("it's # analysed")
    options = {**pets.options, "model": shutil.copy(pets.model_path, folder), "seed": 3}
    return tfpipe.analyze(**options, views=MIXED_POOL, output_dir=folder / "out")


def test_a_flagfile_reproduces_its_figures_through_evaluate(analysed):
    policy = analysed.searched[-1]
    assert any("key(1)" in view for view in policy["views"])
    assert len(set(policy["view_weights"])) > 1
    results = tfpipe.evaluate(**keywords(analysed, f"searched/{len(policy['views'])}.flags"))
    assert results.metrics == pytest.approx(policy["all_images"], abs=1e-5)
    hits = np.array([row["label"] == row["prediction"] for row in samples.predictions(results)])
    assert hits[held_out(analysed)].mean() == policy["metrics"]["top1"]
    assert analysed.whole_pool["view_weights"] == pytest.approx(np.array([1, 2, 1, 1, 1]) / 6)


def test_predict_and_export_take_the_flagfile_as_it_is(analysed):
    assert tfpipe.predict(**keywords(analysed)).views == analysed.recommended["views"]
    assert Path(
        tfpipe.export(**keywords(analysed, options=ExportOptions)), "saved_model.pb"
    ).exists()


def test_the_report_has_the_pools_pictures_with_no_model(pets, analysed):
    results = tfpipe.analyze(run=analysed.run, output_dir="again", seed=3)
    assert results.recommended == analysed.recommended
    page = pages.report(results)
    sheet = page.figure(pets.ids[0])
    assert sheet.captions() == [[entry["view"]] for entry in results.per_view]
    np.testing.assert_array_equal(sheet.images()[1], pets.images[0, :, ::-1])
    shown = {lines[-1] for lines in page.figure("Confidently wrong").captions()}
    assert shown
    assert shown <= set(np.array(pets.ids)[held_out(results)])
    assert "trained without augmentation" in page.text


def test_one_of_several_models_gets_its_own_flagfile(pets, tmp_path):
    samples.small_model(seed=1).save(tmp_path / "other.keras")
    options = {**pets.options, "model": [pets.model_path, tmp_path / "other.keras"], "limit": 40}
    with pytest.raises(InputError, match="one model at a time"):
        tfpipe.analyze(**options)
    tfpipe.evaluate(**options, save_outputs=True, output_dir="both")
    with pytest.raises(InputError, match=r"--run=.*both/models/model\.keras"):
        tfpipe.analyze(run="both")
    found = keywords(tfpipe.analyze(run="both/models/other.keras"))
    assert found["model"] == str(tmp_path / "other.keras")
    assert "limit" not in found


def test_the_command_prints_the_answer(helped):
    done = samples.command("analyze", f"--run={helped[0].run}", "--max_views=2", "--output_dir=a")
    assert done.returncode == 0, done.stderr
    assert "for 2 model passes an image" in done.stdout
    assert sorted(path.name for path in Path("a/searched").iterdir()) == ["1.flags", "2.flags"]


def test_no_reuse_of_the_output_folder_destroys_a_run(pets, analysed):
    def content():
        return {path: path.read_bytes() for path in Path(analysed.run).rglob("*.*")}

    before = content()
    for options in ({"run": analysed.run}, pets.options):
        with pytest.raises(InputError, match="never replaces"):
            tfpipe.analyze(**options, output_dir=analysed.run, overwrite=True)
    assert content() == before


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
