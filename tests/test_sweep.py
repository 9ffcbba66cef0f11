"""`evaluate` on a folder of checkpoints."""

import json
import os
from pathlib import Path

import pytest
from sklearn.metrics import log_loss

import tfpipe
from tests.test_watch import drifted, probabilities
from tfpipe.cli.main import execute
from tfpipe.config.tasks import TASKS
from tfpipe.store.image_scores import read_scores


def test_a_sweep_ranks_by_the_metric_and_pays_only_for_a_new_checkpoint(pets):
    os.mkdir("run")
    Path("run/config.json").write_text("{}")
    models = {"a": drifted(pets, 0), "b": drifted(pets, 0.05), "c": drifted(pets, 0)}
    head = models["a"].layers[-1]
    head.set_weights([weight * 20 for weight in head.get_weights()])  # As right, but too sure.
    options = pets.options | {"weights": "run", "metric": "nll", "cache_dir": "cache"}
    for names, passes in (("ab", 2 * 120), ("c", 120)):
        for name in names:
            models[name].save_weights(f"run/{name}.weights.h5")
        results = tfpipe.evaluate(**options)
        assert results.timing["model_passes"] == passes
    losses = {name: log_loss(pets.labels, probabilities(pets, models[name])) for name in models}
    ranked = sorted(losses, key=losses.get)
    assert [one["model"][0] for one in results.models] == ranked
    second, last = (one["metrics"]["top1"] for one in results.models[1:])
    assert second < last
    against = results.models[-1]["against_best"]
    assert against["metric"] == "nll"
    assert against["gain"] == pytest.approx(losses[ranked[0]] - losses[ranked[-1]], rel=1e-3)
    assert set(results.metrics) <= set(TASKS[results.task].METRICS)


def test_an_unreadable_file_is_named_and_is_no_clean_exit(pets, capsys):
    os.mkdir("run")
    Path("run/1.keras").write_bytes(pets.model_path.read_bytes()[:999])
    pets.model.save("run/2.keras")
    flags = ["evaluate", *pets.flags, "--model=run/*.keras", "--output_dir=out"]
    for wrong in ("--ensemble", "--model=run/2.keras,run/typo.keras", "--metric=sensitivity"):
        assert execute([*flags, wrong]) == 2
    status = execute([*flags, "--save_outputs", "--max_unreadable=5"])
    results = tfpipe.Results.load("out")
    assert [one["model"] for one in results.unreadable_models] == ["run/1.keras"]
    for text in (" ".join(results.notes), capsys.readouterr().out):
        assert "run/1.keras is not scored" in text
    assert read_scores("out").header["options"]["model"] == [os.path.abspath("run/2.keras")]
    saved = json.loads(Path("out/outputs/outputs.json").read_text())
    assert (status, saved["run"]["options"]["model"]) == (3, [os.path.abspath("run/2.keras")])
