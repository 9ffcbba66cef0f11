"""The gate of `compare`."""

from pathlib import Path

import numpy as np
import pytest

import tfpipe
from tests.made_up_runs import guesses, run, says
from tfpipe.analysis.gate import judge
from tfpipe.cli.main import execute
from tfpipe.config.comparison import GateOptions
from tfpipe.errors import InputError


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


def test_an_unreadable_image_fails_the_gate_when_runs_are_paired_by_path():
    old, _, label = guesses(32)
    ids = [f"{n}.png" for n in range(32)]
    run("a", old, label, ids=[f"test/{one}" for one in ids], image_dir="/data")
    run("b", old[1:], label[1:], ids=ids[1:], image_dir="/data/test", summary={"unreadable": 1})
    Path("b/unreadable.csv").write_text("id,reason\n0.png,cut short\n")
    assert not tfpipe.compare("a", "b", max_drop=0.5).passed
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
