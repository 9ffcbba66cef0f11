"""A command never shows or reads what is no longer true of the files."""

import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tfpipe
from tests import jobs, samples
from tests.samples import COMMANDS, predictions, run_into, snapshot
from tfpipe.engine import runner
from tfpipe.engine.scorer import Scorer
from tfpipe.errors import InputError

_blank_reports = pytest.fixture(jobs.blank_reports, scope="module", autouse=True)


@pytest.fixture(autouse=True)
def _project():
    samples.tiny_project()


def test_a_file_that_arrives_during_a_run_is_in_neither_the_results_nor_the_cache():
    paths = sorted(Path("test").rglob("*.png"))
    Path("t.csv").write_text("".join(f"{path},{path.parent.name}\n" for path in paths))
    for path in paths[:5]:
        path.rename(path.name)
    options = {"data": "t.csv", "cache_dir": "cache"}
    score = runner.Runner.score_into

    def late(*arguments):
        shutil.copy(paths[0].name, paths[0])
        return score(*arguments)

    with mock.patch.object(runner.Runner, "score_into", late):
        assert run_into("first", "evaluate", **options).unreadable == 5
    paths[0].unlink()
    assert run_into("second", "evaluate", **options).unreadable == 5
    Path("t.csv").write_text(Path("t.csv").read_text().replace(paths[0].name, "another.png"))
    with pytest.raises(InputError, match="another run"):
        run_into("second", "evaluate", **options)


def test_what_tfpipe_wrote_among_the_data_is_not_data(monkeypatch):
    monkeypatch.chdir("test")
    here = {"data": ".", "model": "../m.keras"}
    first = tfpipe.evaluate(**COMMANDS["evaluate"][1] | here, cache_dir="cache", profile_dir="p")
    jobs.interrupt(COMMANDS["evaluate"][1] | here | {"output_dir": "stopped"}, 1)
    run_into("served", "export", **here)
    run_into(".", "preview", data=".")
    masks = run_into(".", "masks", data=".", model="../map.keras")
    assert [row["id"] for row in predictions(masks)] == [r["id"] for r in predictions(first)]
    assert tfpipe.evaluate(**COMMANDS["evaluate"][1] | here).timing == first.timing
    for emptied in (first.output_dir, *Path("cache").glob("*-v2")):
        shutil.rmtree(emptied)
    Path("made early").mkdir()
    assert run_into("made early", "evaluate", **here).metrics == pytest.approx(
        first.metrics, abs=1e-6
    )


def test_another_search_repeats_no_model_pass_but_new_groups_are_read():
    paths = sorted(Path("test").rglob("*.png"))
    Path("t.csv").write_text(
        "path,label,site\n" + "".join(f"{p},{p.parent.name},x\n" for p in paths)
    )
    options = {"data": "t.csv", "group_by": "site"}
    run_into("out", "analyze", **options)
    pool = snapshot("out/pool")
    with mock.patch.object(Scorer, "score", side_effect=AssertionError):
        assert run_into("out", "analyze", **options, max_views=1, overwrite=True).max_views == 1
    assert snapshot("out/pool") == pool
    Path("t.csv").write_text(Path("t.csv").read_text().replace(",x", ",y"))
    again = tfpipe.analyze(run="out/pool", output_dir="out", max_views=1)
    assert again.groups["site"][0]["value"] == "y"


def test_a_pool_that_is_kept_names_the_model_where_it_is_now():
    run_into("out", "analyze")
    os.rename("m.keras", "epoch3.keras")
    assert run_into("out", "analyze", model="epoch3.keras", overwrite=True).model == "epoch3.keras"
    assert "/epoch3.keras\n" in Path("out/policy.flags").read_text()


def test_labels_follow_a_folder_that_moved_and_a_deleted_table_comes_back():
    run_into("out", "label")
    os.rename("test", "batch1")
    table = Path(run_into("out", "label", data="batch1").output_dir, "pseudo_labels.csv")
    assert all(os.path.exists(row["path"]) for row in samples.read_csv(table))
    table.unlink()
    run_into("out", "label", data="batch1")
    assert table.exists()


def test_splits_may_differ_in_their_type_of_pixels():
    floats = np.float32(samples.noise(5, 4, 4, 3))
    assert run_into("out", "label", data=floats, validation_data="validation").labels["kept"] == 5
