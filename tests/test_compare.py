"""How `compare` pairs runs, against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as reference

import tfpipe
from tests.made_up_runs import guesses, run, says
from tests.samples import read_csv
from tfpipe.errors import InputError

NAMES = ["ant", "bee", "cow", "doe"]


def figures(entry):
    return pytest.approx((entry["baseline"], entry["candidate"]), abs=1e-5)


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


@pytest.mark.parametrize(("positives", "has_interval"), [(3, False), (30, True)])
def test_a_rank_metric_needs_some_positives_for_its_interval(positives, has_interval):
    old, new, _ = guesses(200, 2)
    label = (np.arange(200) < positives).astype(np.int32)
    found = tfpipe.compare(run("a", old, label), run("b", new, label)).metrics["auc"]
    assert bool(found["interval"]) == has_interval
