"""`compare`, against scikit-learn and SciPy. Most runs are made from given outputs."""

import json
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats
from sklearn import metrics as reference

import tfpipe
from tests import pages, samples
from tests.samples import read_csv, run_into, snapshot
from tfpipe import files
from tfpipe.analysis.gate import judge
from tfpipe.cli.main import execute
from tfpipe.config.comparison import GateOptions
from tfpipe.config.tasks import TASKS
from tfpipe.data.source import TEXT
from tfpipe.errors import InputError
from tfpipe.store.image_scores import ImageScores, write_scores
from tfpipe.store.tables import write_table
from tfpipe.tasks.task import make_task

NAMES = ["ant", "bee", "cow", "doe"]


def run(folder, merged, label, task="classification", *, old=False, **changes):
    """A finished run with these outputs; for masks, these counts. `old` is as in release 0.1.0."""
    count, is_mask = len(label), isinstance(merged, dict)
    given = {"ids": [f"{n}.png" for n in range(count)], "groups": {}, "names": None} | changes
    outputs = (label if is_mask else merged).shape[1]
    shape = [2, 2, outputs] if is_mask else [outputs]
    made = make_task(TASKS[task](class_names=given["names"]), shape)
    if is_mask:
        rows = merged | {"actual": label, "confidence": np.ones(count)}
    else:
        scores = made.scoring.score(tf.constant(merged, tf.float32), tf.constant(label))
        rows = {"label": label, **{name: column.numpy() for name, column in scores.items()}}
    Path(folder).mkdir()
    files.write_json(
        f"{folder}/results.json",
        {"format_version": 1, "task": task, "model": folder, "examples": count, "unreadable": 0}
        | {"fingerprint": folder, "metrics": made.metrics(rows), "class_names": given["names"]}
        | {"views": ["identity"], "view_weights": [1], "merge": "mean", "precision": "float32"}
        | {"preprocessing": {}, "versions": {"tfpipe": "0"}, "groups": {}}
        | given.get("summary", {}),
    )
    table = {"id": np.array(given["ids"], TEXT), **made.presentation.predictions(rows)}
    write_table(Path(folder, "predictions.csv"), table)
    if not old:
        header = {"fingerprint": folder, "model": folder, "outputs": outputs, "image_dir": None}
        header |= {"options": {}, "preprocessing": {}}
        found = {name: np.unique(one, return_inverse=True) for name, one in given["groups"].items()}
        groups = {name: (values.tolist(), codes) for name, (values, codes) in found.items()}
        kept = ImageScores(header, given["ids"], made.pairing.kept(rows), groups, np.empty(0))
        write_scores(Path(folder), kept)
    return folder


def guesses(count=300, classes=4):
    """A baseline's probabilities, a worse candidate's, and the labels."""
    generator = np.random.default_rng(0)
    label = generator.integers(0, classes, count).astype(np.int32)
    logits = generator.normal(size=(count, classes)) + 2 * np.eye(classes)[label]
    worse = logits + generator.normal(size=logits.shape)
    return special.softmax(logits, 1), special.softmax(worse, 1), label


def figures(entry):
    return pytest.approx((entry["baseline"], entry["candidate"]), abs=1e-5)


def says(results, text):
    return any(text in note for note in results.notes)


def assert_like_scipys_bootstrap(entry, metric, label, old, new):
    def difference(rows):
        return metric(label[rows], new[rows]) - metric(label[rows], old[rows])

    assert (metric(label, old), metric(label, new)) == figures(entry)
    options = {"n_resamples": 200, "vectorized": False, "method": "percentile"}
    error = stats.bootstrap([np.arange(len(label))], difference, **options, random_state=0)
    half = 1.96 * error.standard_error
    expected = [entry["difference"] - half, entry["difference"] + half]
    assert entry["interval"] == pytest.approx(expected, abs=0.25 * half)


@pytest.mark.parametrize("count", [300, 3000])
def test_classes_are_paired_as_scikit_learn_and_scipy_would(count):
    old, new, label = guesses(count, 7)
    site = np.arange(count) % 2
    groups = {"site": np.array(["north", "south"])[site]}
    found = tfpipe.compare(run("a", old, label, groups=groups), run("b", new, label))
    was, now = old.argmax(1) == label, new.argmax(1) == label
    fixed, broken = (now & ~was).sum(), (was & ~now).sum()
    assert (found.fixed, found.broken, found.passed) == (fixed, broken, None)
    assert found.metrics["top1"]["p_value"] == pytest.approx(
        stats.binomtest(fixed, fixed + broken).pvalue
    )
    losses = (-np.log(p[np.arange(count), label]) for p in (new, old))
    expected = list(stats.ttest_rel(*losses).confidence_interval())
    assert found.metrics["nll"]["interval"] == pytest.approx(expected, abs=1e-5)
    answers = old.argmax(1), new.argmax(1)
    assert_like_scipys_bootstrap(
        found.metrics["kappa"], reference.cohen_kappa_score, label, *answers
    )
    recalls = np.transpose([reference.recall_score(label, one, average=None) for one in answers])
    for entry in found.per_class:
        assert tuple(recalls[int(entry["class"])]) == figures(entry)
    south = next(entry for entry in found.groups["site"] if entry["value"] == "south")
    assert (was[site == 1].mean(), now[site == 1].mean()) == figures(south)
    changes = read_csv(f"{found.output_dir}/changes.csv")
    listed = {row["id"] for row in changes if row["change"] == "broken"}
    assert listed == {f"{n}.png" for n in np.flatnonzero(was & ~now)}
    assert tfpipe.compare("a", "b").summary == found.summary


def test_two_classes_in_the_other_order_keep_their_auc():
    old, new, label = guesses(classes=2)
    run("a", old, label, names=["no", "yes"])
    found = tfpipe.compare("a", run("b", new[:, ::-1], 1 - label, names=["Yes", "No"]))
    assert found.examples == 300
    assert says(found, "number their classes differently")
    auc = found.metrics["auc"]
    assert_like_scipys_bootstrap(auc, reference.roc_auc_score, label, old[:, 1], new[:, 1])


@pytest.mark.parametrize("names", [NAMES[::-1], list("wxyz"), None])
@pytest.mark.parametrize("old", [False, True])
def test_classes_are_matched_by_name_or_by_their_images(names, old):
    first, _, label = guesses()
    run("a", first, label, names=NAMES, old=old)
    found = tfpipe.compare("a", run("b", first[:, ::-1], 3 - label, names=names, old=old))
    assert (found.examples, found.changed) == (300, 0)
    assert max(abs(entry["difference"]) for entry in found.metrics.values()) < 1e-8


def test_a_class_that_one_run_lacks_is_still_a_wrong_answer():
    old, new, label = guesses()
    kept = label < 3
    run("a", old[kept, :3], label[kept], names=NAMES[:3])
    found = tfpipe.compare("a", run("b", new[kept], label[kept], names=NAMES))
    assert found.metrics["top1"]["candidate"] == np.mean((new.argmax(1) == label)[kept])
    assert says(found, "'doe', are in only one")


def test_only_shared_images_with_the_same_label_count():
    old, new, label = guesses()
    ids = [f"={n}.png" for n in range(300)]
    ids[150:154] = ["twice", "twice", "uneven", "uneven"]
    other = label.copy()
    other[100:110] = (other[100:110] + 1) % 4
    theirs = np.delete(np.arange(100, 300), 53)
    run("a", old[:200], label[:200], ids=ids[:200], old=True)
    run("b", new[theirs], other[theirs], ids=[ids[n] for n in theirs])
    found = tfpipe.compare("a", "b")
    shared = np.delete(np.arange(110, 200), [42, 43])
    expected = tuple(np.mean((p.argmax(1) == label)[shared]) for p in (old, new))
    assert (found.examples, expected) == (88, figures(found.metrics["top1"]))
    for text in (
        "the 98 images that they share",
        "10 of the 98",
        "repeat an id",
        "nll, brier, auc cannot",
    ):
        assert says(found, text)
    assert "nll" not in found.metrics
    with pytest.raises(InputError, match="nll is not known"):
        tfpipe.compare("a", "b", metric="nll", max_drop=0.9)


@pytest.mark.parametrize("old", [False, True])
def test_label_sets_are_paired_on_the_labels_that_both_have(old):
    generator = np.random.default_rng(0)
    label = (generator.random((300, 4)) < 0.3).astype(np.int8)
    yes = special.expit(generator.normal(size=(2, 300, 4)) + 2 * label - 1).round(2)
    merged, order = np.stack([1 - yes, yes], -1), [2, 0]
    run("a", merged[0], label, "multilabel", names=NAMES, old=old)
    run("b", merged[1][:, order], label[:, order], "multilabel", names=["cow", "ant"])
    found, label, yes = tfpipe.compare("a", "b"), label[:, order], yes[..., order]
    entry = found.metrics["mean_average_precision"]
    assert_like_scipys_bootstrap(entry, reference.average_precision_score, label, *yes)
    expected = tuple(reference.f1_score(label, one > 0.5, average="micro") for one in yes)
    assert expected == figures(found.metrics["micro_f1"])
    cow = next(entry for entry in found.per_class if entry["class"] == "cow")
    assert tuple(reference.f1_score(label[:, 0], one[:, 0] > 0.5) for one in yes) == figures(cow)


@pytest.mark.parametrize("old", [False, True])
def test_a_larger_error_is_a_drop(old):
    generator = np.random.default_rng(0)
    label = generator.uniform(-40, 40, (300, 1)).astype(np.float32)
    near, far = (label + generator.normal(0, spread, label.shape) for spread in (4, 6))
    runs = run("a", near, label, "regression", old=old), run("b", far, label, "regression")
    found = tfpipe.compare(*runs, max_drop=0.5)
    errors = np.abs(far - label)[:, 0], np.abs(near - label)[:, 0]
    expected = list(stats.ttest_rel(*errors).confidence_interval())
    assert found.metrics["mae"]["interval"] == pytest.approx(expected, abs=1e-4)
    assert_like_scipys_bootstrap(found.metrics["r2"], reference.r2_score, label, near, far)
    assert found.broken == np.sum((errors[0] > 5) & (errors[1] <= 5))
    assert (found.passed, found.worse) == (False, np.sum(errors[0] > errors[1]))
    assert tfpipe.compare(*runs[::-1], max_drop=0, require_proof=True).passed
    same = tfpipe.compare("a", run("c", near, label, "regression"))
    assert {entry["difference"] for entry in same.metrics.values()} == {0}


def test_groups_of_two_old_runs_are_gated_by_their_own_figures():
    *outputs, label = guesses()
    for name, merged, top1 in zip("ab", outputs, (0.9, 0.5), strict=True):
        groups = {"site": [{"value": "x", "examples": 9, "metrics": {"top1": top1}}]}
        run(name, merged, label, old=True, summary={"groups": groups})
    found = tfpipe.compare("a", "b", max_drop=0.3, each_group=True)
    assert found.gate["failures"] == ["top1 for site=x is worse by 0.4."]
    assert says(found, "groups by site have the runs' own figures")
    with pytest.raises(InputError, match="cannot judge"):
        tfpipe.compare("a", run("c", merged[:99], label[:99]), max_drop=0.9, each_group=True)


def test_masks_are_paired_by_their_counts_or_by_each_images_iou():
    generator = np.random.default_rng(0)
    truth = generator.integers(0, 3, (30, 64))
    answers = [np.where(generator.random(truth.shape) < p, 0, truth) for p in (0.1, 0.3)]

    def counts(classes):
        return np.stack([(classes == one).sum(1) for one in range(3)], 1)

    for name, answer, old in zip("abc", [*answers, answers[0]], [0, 0, 1], strict=True):
        found = {"right": counts(np.where(answer == truth, truth, -1)), "predicted": counts(answer)}
        run(name, found, counts(truth), "segmentation", old=old)
    ious = tuple(
        reference.jaccard_score(truth.ravel(), a.ravel(), average="macro") for a in answers
    )
    new, mixed = (
        tfpipe.compare("a", "b"),
        tfpipe.compare("c", "b", max_drop=0.9, require_proof=True),
    )
    assert ious == figures(new.metrics["mean_iou"])
    assert ious == figures(mixed.metrics["mean_iou"])
    assert (new.fixed, new.worse, len(new.per_class)) == (None, mixed.worse, 3)
    assert new.metrics["mean_dice"]["interval"][1] < 0
    assert mixed.metrics["mean_image_iou"]["interval"][1] < 0
    assert mixed.passed is False


def test_the_gate_is_exact_and_never_passes_by_default(capsys):
    label = np.arange(200, dtype=np.int32) % 2
    site = np.where(np.arange(200) < 20, "small", "large")
    right = np.eye(2)[label] * 0.8 + 0.1
    worse = np.concatenate([1 - right[:2], right[2:]])
    run("a", right, label, groups={"site": site, "side": label.astype(str)})
    run("b", worse, label)

    def status(*flags, runs="ab"):
        return execute(["compare", f"--baseline={runs[0]}", f"--candidate={runs[1]}", *flags])

    assert [status(), status("--max_drop=0.01"), status("--max_drop=0")] == [0, 0, 4]
    assert status("--max_drop=0.02", "--require_proof") == 4
    assert status("--max_drop=0.04", "--require_proof") == 0
    assert status("--max_drop=0.04", "--each_group") == 4
    assert "top1 for site=small is worse by 0.1." in capsys.readouterr().out
    assert status("--max_drop=0.1", "--each_group") == 0
    assert status("--max_drop=0.01", "--metric=nll") == 4
    assert status("--max_drop=0", "--metric=nll", runs="ba") == 0
    assert status("--max_drop=0.9", "--metric=auc", "--each_group") == 4
    assert "auc for side=0 is not defined" in capsys.readouterr().out
    run("c", right[:3], label[:3])
    assert status("--max_drop=0", "--metric=nll", "--require_proof", runs="ac") == 4
    run("d", right, label, summary={"groups": {"site": [{"value": "gone"}]}}, groups={"site": site})
    assert status("--max_drop=0.9", "--each_group", runs="db") == 4
    run("e", right, label, ids=list(map(str, range(200))))
    run("f", right, 1 - label)
    run("g", right, right.astype(np.float32), "regression")
    for flags, runs, message in (
        (["--each_group"], "ab", "needs --max_drop"),
        (["--max_drop=nan"], "ab", "must be"),
        (["--max_drop=0.9", "--each_group"], "bb", "finds no groups"),
        (["--metric=top"], "ab", "Did you mean"),
        ([], "ae", "share no image"),
        ([], "af", "nothing to compare"),
        ([], "ag", "task is"),
        ([], "az", "no finished run"),
    ):
        assert status(*flags, runs=runs) == 2
        assert message in capsys.readouterr().err


def test_a_users_text_stays_text():
    old, new, label = guesses(40)
    names = ["<script>x</script>", "a|b\\", "=SUM(1)", "@me [x](http://y) *z*\n# h"]
    given = {"names": names, "ids": [f"=<b>{n}" for n in range(40)]}
    run("a", old, label, **given, groups={"<i>": np.array(names)[label]})
    found = tfpipe.compare("a", run("b", new, label, **given, old=True), markdown=True)
    assert found.examples == 40
    assert not any(
        text in found.markdown for text in ("<", "a|b", "@me", "[x]", "://", "*z", "\n# ")
    )
    page = pages.report(found)
    assert not page.all("script") + page.all("b") + page.all("i")
    assert names[0] in page.text
    cells = [cell for row in read_csv(f"{found.output_dir}/changes.csv") for cell in row.values()]
    assert "'=SUM(1)" in cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)


def test_nothing_but_an_earlier_comparison_is_replaced():
    samples.unpack_version1()
    tfpipe.compare("run", "two", output_dir="out")
    files.write("mine/report.html", "mine")
    before = snapshot()
    for folder in ("run", "two/models/0-m.keras", "analysis", "stopped", "mine"):
        with pytest.raises(InputError, match=r"never replaces|not tfpipe's"):
            tfpipe.compare("run", "two", output_dir=folder, overwrite=True)
    with pytest.raises(InputError, match="other runs"):
        tfpipe.compare("two", "run", output_dir="out")
    with pytest.raises(InputError, match="results of analyze"):
        tfpipe.compare("analysis", "run")
    assert snapshot() == before
    tfpipe.compare("two", "run", output_dir="out", overwrite=True)
    assert len(list(Path("out").iterdir())) == 4


def test_a_damaged_or_newer_run_is_refused():
    old, _, label = guesses()
    run("a", old, label)
    shutil.copy("a/scores.npz", run("b", old, label))
    Path(run("c", old, label), "scores.npz").write_bytes(Path("a/scores.npz").read_bytes()[:999])
    Path(run("d", old, label, old=True), "predictions.csv").write_text("id,label\n0.png,1\n")
    header = np.frombuffer(json.dumps({"format_version": 2}).encode(), np.uint8)
    np.savez(Path(run("e", old, label), "scores.npz"), header=header)
    for name in "bcde":
        with pytest.raises(InputError, match="newer" if name == "e" else "damaged"):
            tfpipe.compare("a", name)


def test_runs_of_both_releases_are_compared_without_tensorflow():
    samples.unpack_version1()
    shutil.copy("n.keras", "M.keras")
    new = run_into("new", "evaluate", model="m.keras,M.keras", views="flip", ensemble=True)
    assert {path.name for path in Path("new/models").iterdir()} == {
        "m.keras",
        "M.keras-2",
        "ensemble",
    }
    script = """if True:
        import sys
        from tfpipe.cli.main import execute
        flags = ["compare", "--baseline=two/models/0-m.keras", "--candidate=new/models/M.keras-2"]
        flags += ["--markdown", "--max_drop=0", "--metric=nll", "--output_dir=o"]
        assert execute(flags) == 4
        assert not {"tensorflow", "keras", "sklearn", "scipy.stats"} & sys.modules.keys()
    """
    process = subprocess.run(
        [sys.executable, "-c", script], env={"PYTHONPATH": str(samples.ROOT)}, capture_output=True
    )
    assert (process.returncode, process.stderr) == (0, b"")
    assert b"| top1 | 0.5000 | 0.5312 | +0.0312 |" in process.stdout
    found = tfpipe.Results.load("o")
    assert {entry["name"] for entry in found.settings} - {"runtime"} == {"model", "tfpipe"}
    assert pages.report(found).figure("Fixed: 1").images()[0].shape == (4, 4, 3)
    assert tfpipe.compare("run", "new/models/m.keras").changed == 0
    remote = f"ram://{uuid.uuid4().hex}"
    for name in ("results.json", "scores.npz"):
        files.write(f"{remote}/new/{name}", files.read(f"new/{name}"))
    assert tfpipe.compare(new, f"{remote}/new", output_dir=f"{remote}/out").changed == 0
    assert tfpipe.compare("masks", "masks").changed is None


def test_limited_and_unlabelled_runs_say_so():
    samples.tiny_project()
    rows = [f"{path},{path.parent.name},{n % 3}" for n, path in enumerate(Path("test").glob("*/*"))]
    Path("t.csv").write_text("\n".join(["path,label,site", *rows]))
    whole = run_into("whole", "evaluate")
    part = run_into("part", "evaluate", data="t.csv", group_by="site", limit=12, views="hflip")
    found = tfpipe.compare(whole, part)
    assert found.metrics["nll"]["candidate"] == pytest.approx(part.metrics["nll"])
    assert says(found, "--limit=12")
    assert says(found, "the 12 images that they share")
    assert {"data", "views", "limit"} <= {entry["name"] for entry in found.settings}
    sizes = ({one["value"]: one["examples"] for one in r.groups["site"]} for r in (found, part))
    assert next(sizes) == next(sizes)

    model = samples.tiny_model(keras.layers.Flatten(), keras.layers.Dense(2), seed=1)
    options = samples.COMMANDS["evaluate"][1] | {"model": model}
    answers = tfpipe.predict(**options, output_dir="part", overwrite=True)
    pairs = zip(*map(samples.predictions, (whole, answers)), strict=True)
    changed = sum("ab".index(a["prediction"]) != int(b["prediction"]) for a, b in pairs)
    assert tfpipe.compare(whole, answers).changed == changed
    with pytest.raises(InputError, match="need labels"):
        tfpipe.compare(whole, answers, max_drop=0.9)
    with pytest.raises(InputError, match="has replaced"):
        tfpipe.compare(whole, part)


def test_the_gate_fails_on_what_it_cannot_see():
    old, _, label = guesses(80)
    groups = {"kind": label.astype(str)}
    run("a", old, label, groups=groups), run("b", old, label, groups=groups)
    gate = {"max_drop": 0.01, "overwrite": True}
    assert tfpipe.compare("a", "b", **gate, each_group=True).passed
    assert not tfpipe.compare("a", "b", **gate, each_group=True, metric="kappa").passed
    assert not tfpipe.compare("a", "b", **gate, metric="macro_f1", require_proof=True).passed

    with pytest.raises(InputError, match=r"--max_drop=0\.05"):
        tfpipe.compare("a", "b", max_drop=5)

    kept = label > 0
    ids = [f"{n}.png" for n in np.flatnonzero(kept)]
    run("fewer", old[kept], label[kept], ids=ids)
    assert tfpipe.compare("a", "fewer", **gate).passed
    assert not tfpipe.compare("a", "fewer", **gate, each_group=True).passed
    run("failed", old[kept], label[kept], ids=ids, summary={"unreadable": 1})
    Path("failed/unreadable.csv").write_text(f"id,reason\n{kept.argmin()}.png,cut short\n")
    assert "could not read 1" in tfpipe.compare("a", "failed", **gate).gate["failures"][0]


@pytest.mark.parametrize(("positives", "has_interval"), [(3, False), (30, True)])
def test_a_rank_metric_needs_some_positives_for_its_interval(positives, has_interval):
    old, new, _ = guesses(200, 2)
    label = (np.arange(200) < positives).astype(np.int32)
    found = tfpipe.compare(run("a", old, label), run("b", new, label)).metrics["auc"]
    assert bool(found["interval"]) == has_interval


def test_an_unreadable_image_fails_the_gate_when_runs_are_paired_by_path():
    samples.tiny_project()
    paths = sorted(Path("test").glob("*/*"))
    Path("t.csv").write_text("path,label\n" + "".join(f"{p},{p.parent.name}\n" for p in paths))
    baseline = run_into("a", "evaluate", data="t.csv")
    paths[0].write_bytes(b"cut")
    assert not tfpipe.compare(baseline, run_into("b", "evaluate"), max_drop=0.5).passed
    Path("b/unreadable.csv").unlink()
    assert tfpipe.compare("a", "b").examples == 31


def test_few_positives_that_all_agree_prove_little():
    same = {"difference": 0.0, "interval": [0.0, 0.0], "method": "bootstrap"}
    summary = {"metric": "precision", "examples": 5000}
    summary["metrics"] = {"precision": same | {"lower_is_better": False}}
    options = GateOptions(max_drop=0.01, require_proof=True)
    for positives, passes in ((12, False), (2500, True)):
        classes = [{"examples": positives}, {"examples": 5000 - positives}]
        assert judge(summary | {"per_class": classes}, options, list)["passed"] == passes
