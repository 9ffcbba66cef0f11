"""`study`, and its verdicts."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import tfpipe
from tests import samples
from tests.trainings import STUDY, TINY
from tfpipe.cli.main import execute
from tfpipe.config import flags
from tfpipe.config.training import PseudoLabelOptions, StudyOptions
from tfpipe.training import findings
from tfpipe.training.trainer import Trainer


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    return tfpipe.study(**STUDY, output_dir=tmp_path_factory.mktemp("study"))


def test_the_measures_of_flips_are_the_known_ones(studied):
    wrong, harmless, half = studied.augmentations
    assert studied.clean["test_top1"]["by_seed"] == [1, 1]
    assert (wrong["affinity"]["mean"], wrong["affinity_ratio"]) == (-1, 0)
    assert (harmless["affinity"]["mean"], harmless["affinity_ratio"]) == (0, 1)
    assert half["affinity"]["mean"] == pytest.approx(-0.5, abs=0.1)
    assert (wrong["test_top1"]["mean"], harmless["test_top1"]["mean"]) == (0, 1)
    # Half of its labels are wrong, so nothing can be learnt.
    assert half["diversity"]["mean"] == pytest.approx(np.log(2), abs=0.05)
    clean_loss = studied.clean["training_loss"]["mean"]
    assert half["diversity_ratio"] == pytest.approx(half["diversity"]["mean"] / clean_loss)
    assert harmless["diversity"]["mean"] < 0.02


def test_switching_off_early_undoes_a_harmful_augmentation(studied):
    wrong, harmless, _ = (entry["switch_off"] for entry in studied.augmentations)
    assert (wrong["step"], wrong["lift"]["by_seed"]) == (5, [1, 1])
    assert (harmless["step"], harmless["lift"]["mean"]) == (29, 0)


def test_a_study_writes_its_files(studied):
    folder = Path(studied.output_dir)
    assert [bool(entry["static"]) for entry in studied.augmentations] == [False, False, True]
    assert len(samples.read_csv(folder / "trainings.csv")) == 2 * (1 + 3 * 3 + 1)
    assert "log10 of Diversity" in (folder / "report.html").read_text()
    assert not (folder / "parts").exists()


def test_a_stopped_study_repeats_no_finished_training(studied, monkeypatch):
    train, spans = Trainer.train, []
    smaller = STUDY | {"augmentations": "hflip", "seeds": 1}

    def counted(self, terms, steps, advance):
        spans.append(steps)
        if len(spans) == 6:  # After the clean, the dynamic, and the first switched-off training.
            raise KeyboardInterrupt
        train(self, terms, steps, advance)

    monkeypatch.setattr(Trainer, "train", counted)
    with pytest.raises(KeyboardInterrupt):
        tfpipe.study(**smaller)
    resumed = tfpipe.study(**smaller)
    assert spans[5] == spans[6] == range(29, 30)
    assert sum(map(len, spans)) - 1 == 30 + 30 + 25 + 1
    assert resumed.trainings[1:] == studied.trainings[1:4]
    spans.clear()
    assert tfpipe.study(**smaller).summary == resumed.summary
    assert not spans


def records(table):
    """From each augmentation's Affinity, Diversity, and accuracy in three modes."""
    found = []
    for seed, wobble in enumerate((0.0, 0.001, 0.003)):

        def record(name, mode, loss, test, step=0, validation=0.5, seed=seed):
            scores = {"training_loss": loss, "test_top1": test, "validation_top1": validation}
            return {"seed": seed, "augmentation": name, "mode": mode, "switch_step": step, **scores}

        affinity = {name: {"difference": row[0], "ratio": 1} for name, row in table.items()}
        found.append(record("clean", "clean", 0.1, 0.8) | {"affinity": affinity})
        for name, (_, loss, dynamic, switched, static) in table.items():
            found += [
                record(name, "dynamic", loss, dynamic),
                record(name, "switch_off", loss, switched + wobble, 10, validation=0.6),
                record(name, "switch_off", loss, 0.99, 20),
                record(name, "static", loss, static),
            ]
    return found


def test_findings_are_judged_either_way_and_the_step_ignores_the_test_set():
    table = {"a": (-0.1, 0.5, 0.9, 0.92, 0.95), "b": (-0.2, 0.2, 0.8, 0.82, 0.85)}
    summary = findings.summarize(records(table))
    verdicts = {name: one["verdict"] for name, one in summary["findings"].items()}
    assert verdicts == {"both_high": "held", "switch_off": "held", "dynamic": "reversed"}
    assert summary["augmentations"][0]["switch_off"]["step"] == 10
    expected = stats.ttest_1samp([0.02, 0.021, 0.023], 0).confidence_interval()
    assert summary["findings"]["switch_off"]["gain"]["interval"] == pytest.approx(list(expected))

    table["b"] = (-0.2, 0.2, 0.95, 0.927, 0.9)
    judged = findings.summarize(records(table))["findings"]
    assert (judged["both_high"]["verdict"], judged["both_high"]["above_best"]) == (
        "reversed",
        ["a"],
    )
    assert judged["switch_off"]["verdict"] == "unclear"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"augmentations": "mixup * hflip"}, "ends an augmentation"),
        ({"augmentations": "cutmix(2)"}, "from 0.01 to 1"),
        ({"augmentations": "rotat(5)"}, "Did you mean 'rotate'"),
        ({"augmentations": "size(8)"}, "size cannot"),
        ({"augmentations": None}, "needs --augmentations"),
        ({"switch_steps": 30}, "below --steps"),
        ({"test_data": TINY["data"]}, "64 image.* of --test_data are also in --data"),
    ],
)
def test_wrong_input_is_named_before_anything_is_written(changes, cause):
    with pytest.raises(tfpipe.InputError, match=cause):
        tfpipe.study(**STUDY | changes)
    assert not Path("runs").exists()


def test_the_command_trains_a_model_file_afresh_and_leaves_it(pets, capsys):
    before = pets.model_path.read_bytes()
    for seed, name in enumerate(("validation_data", "test_data"), 1):
        samples.write_folders(Path(name), samples.noise(7, 9, 13, 3, seed=seed), range(7))
    given = [flag for flag in pets.flags if "precision" not in flag]
    given += ["--validation_data=validation_data", "--test_data=test_data", "--output_dir=out"]
    assert execute(["study", *given, "--augmentations=mixup", "--steps=4", "--seeds=1"]) == 0
    assert "One seed gives no interval" in capsys.readouterr().out
    assert pets.model_path.read_bytes() == before
    assert execute(["study", "--flagfile=out/run.flags", "--output_dir=out"]) == 0
    assert "finished before" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "options"), [("study", StudyOptions), ("pseudo_label", PseudoLabelOptions)]
)
def test_the_example_flagfiles_are_valid(name, options):
    keywords = flags.parse([f"--flagfile={samples.ROOT}/examples/{name}.flags"], options)
    assert (keywords["model"], keywords["seeds"]) == ("examples.fashion_model:small_cnn", 3)
