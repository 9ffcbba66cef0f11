"""Folders that release 0.1.0 wrote. `version1/make.py` made them."""

import os
import re
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfpipe
from tests import jobs, samples
from tests.samples import run_into, snapshot
from tfpipe import files
from tfpipe.cli.main import execute
from tfpipe.errors import InputError
from tfpipe.store.claim import Claim
from tfpipe.store.run_folder import TRAINED_MODEL, RunFolder
from tfpipe.store.view_outputs import open_outputs

MINE = ["models/mine.h5", "masks/truth.png", "outputs/log.txt", "searched/9.flags", "parts/a.npz"]

_blank_reports = pytest.fixture(jobs.blank_reports, scope="module", autouse=True)


@pytest.fixture(autouse=True)
def _unpacked():
    samples.unpack_version1()


def probabilities(model="m.keras"):
    images = np.array([Image.open(path) for path in sorted(Path("test").rglob("*.png"))])
    return tf.nn.softmax(keras.saving.load_model(model)(images / 255)).numpy()


def test_results_and_outputs_open_whole():
    top1 = np.mean(probabilities().argmax(1) == np.arange(32) // 16)
    assert tfpipe.Results.load("run").baseline["top1"] == top1
    assert tfpipe.Results.load("analysis").single_view["all_images"]["top1"] == top1
    assert len(tfpipe.Results.load("study").trainings) == 4
    assert tfpipe.Results.load("labels").labels["kept"] == 3
    with open_outputs("two/models/1-n.keras") as saved:
        np.testing.assert_allclose(np.exp(saved.values[:, 0]), probabilities("n.keras"), atol=1e-5)


def assert_keeps(metrics, old):
    assert {name: metrics[name] for name in old} == pytest.approx(old, abs=1e-5)


def test_outputs_are_analysed_with_their_runs_options():
    old, new = tfpipe.Results.load("analysis"), tfpipe.analyze(run="run", max_views=2)
    assert_keeps(new.whole_pool["metrics"], old.whole_pool["metrics"])
    policies = (Path(one.output_dir, "policy.flags").read_text() for one in (old, new))
    classes = f"--class_names={new.output_dir}/policy_classes.json"
    assert sorted([*next(policies).splitlines(), classes]) == sorted(next(policies).splitlines())
    second = Path(tfpipe.analyze(run="two/models/1-n.keras").output_dir, "policy.flags")
    assert f"--model={os.getcwd()}/n.keras\n" in second.read_text()


def test_a_policy_and_a_pack_give_their_figures_beside_the_old_cache():
    old, cache = tfpipe.Results.load("analysis"), snapshot("cache")
    for name, data in (("a", "test"), ("b", "pack")):
        flags = ["--flagfile=analysis/policy.flags", f"--data={data}", "--cache_dir=cache"]
        assert execute(["evaluate", *flags, f"--output_dir={name}"]) == 0
        assert_keeps(tfpipe.Results.load(name).metrics, old.recommended["all_images"])
    assert cache.items() <= snapshot("cache").items()


def test_a_run_is_replayed_in_its_own_folder():
    old = tfpipe.Results.load("run")
    assert execute(["evaluate", "--flagfile=run/run.flags", "--output_dir=run", "--overwrite"]) == 0
    assert_keeps(tfpipe.Results.load("run").metrics, old.metrics)


@pytest.mark.parametrize(
    "folder", ["run", "two", "masks", "analysis", "labels", "study", "stopped"]
)
def test_overwriting_removes_its_files_and_no_others(folder):
    for name in MINE:
        files.write(f"{folder}/{name}", "mine")
    run = RunFolder(os.path.abspath(folder), Claim("f" * 64, "evaluate", "float32"))
    with pytest.raises(InputError, match="another run"):
        run.has_work([])
    run.overwrite = True
    assert run.has_work([TRAINED_MODEL])  # Which a new training may replace.
    run.take(print)
    left = {str(path.relative_to(folder)) for path in snapshot(folder) if "/." not in str(path)}
    assert left == {"run.json", *MINE, *[TRAINED_MODEL] * (folder == "labels")}


def test_a_file_that_was_edited_since_is_kept():
    Path("run/predictions.csv").write_text("corrected by hand")
    os.utime("run/predictions.csv", (time.time() + 5,) * 2)
    with pytest.raises(InputError, match=re.escape("predictions.csv would be replaced")):
        run_into("run", "evaluate", overwrite=True)


def test_an_edit_that_its_time_does_not_show_is_set_aside():
    for path in ("labels/pseudo_labels.csv", "exported/variables/variables.index"):
        Path(path).write_text(f"{path}, by hand")
        os.utime(path, (0, 0))
    assert ".tfpipe-replaced" in run_into("labels", "evaluate", overwrite=True).notes[0]
    run_into("exported", "export", overwrite=True)
    assert sum(content.endswith(b", by hand") for content in snapshot().values()) == 2


def test_a_pack_and_an_export_are_replaced_by_their_own_commands():
    for folder in ("pack", "exported"):
        Path(folder, "notes.txt").write_text("mine")
    packed = run_into("pack", "pack", shard_images=99, overwrite=True)
    assert list(map(str, Path("pack").absolute().glob("*.tfrecord"))) == packed.shards
    before = snapshot()
    run_into("exported", "export", overwrite=True)
    changed = {str(path) for path, content in snapshot().items() if before.get(path) != content}
    assert "exported/saved_model.pb" in changed
    assert len(list(Path().rglob("notes.txt"))) == 2
