"""`tfpipe robustness`, against NumPy, SciPy and scikit-learn."""

from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

import tfpipe
from tests import jobs
from tests.samples import noise, read_csv, small_model
from tests.test_view_arguments import pillow_jpeg
from tfpipe.analysis import corruptions
from tfpipe.config import flags
from tfpipe.config.robustness import RobustnessOptions
from tfpipe.engine.devices import Devices
from tfpipe.report.robustness import show
from tfpipe.tasks import statistics

IMAGES = noise(60, 9, 13, 3)
QUICK = {"normalize": "unit", "runtime": "tensorflow", "quiet": True}
DIMMED = {"corruptions": "brightness([0.5, 0.8])", **QUICK}


def shifted(image, by):
    return np.roll(image, by, 1)


def test_models_and_their_ensemble_resume_and_match_numpy(pets, capsys):
    other, data = small_model(seed=3), Path("t.csv")
    other.save("other.keras")
    units = np.arange(60) // 3
    rows = [f"{pets.folder / i},{i[:3]},{unit}" for i, unit in zip(pets.ids, units, strict=True)]
    data.write_text("\n".join(["path,label,patient", *rows, "lost.png,cat,0"]))
    options = pets.options | QUICK | {"data": data, "unit_column": "patient", "ensemble": True}
    options |= {"model": [pets.model_path, "other.keras"], "output_dir": "out", "batch_size": 16}
    options["corruptions"] = ["jpeg([50, 10])", f"{__name__}:shifted(by=2)"]
    jobs.interrupt(options, 1, tfpipe.robustness)
    results = tfpipe.robustness(**options)
    assert results.unreadable == 1
    assert any("Resuming" in note for note in results.notes)

    views = [pets.images, *([pillow_jpeg(x, q) for x in pets.images] for q in (50, 10))]
    views.append(np.roll(pets.images, 2, 2))
    answers = {
        name: np.array([model(np.array(view) / 255) for view in views])
        for name, model in (("model.keras", pets.model), ("other.keras", other))
    }
    answers["ensemble"] = np.mean(list(answers.values()), 0)
    hits = {name: one.argmax(-1) == pets.labels for name, one in answers.items()}
    assert results.model == "model.keras"
    for at, entry in enumerate(results.corruptions, 1):
        for one in entry["models"]:
            own, nll = hits[one["model"]], metrics.log_loss(pets.labels, answers[one["model"]][at])
            assert one["metrics"]["top1"] == own[at].mean()
            assert one["metrics"]["nll"] == pytest.approx(nll, rel=1e-4)
            for pair, reference in (("clean", own[0]), ("best", hits["model.keras"][at])):
                if found := one[f"against_{pair}"]:
                    expected = statistics.compare(own[at], reference, units)
                    assert found["difference"] == pytest.approx(expected["gain"])
                    assert found["interval"] == pytest.approx(expected["interval"])

    table = read_csv("out/robustness.csv")
    assert [row["strength"] for row in table[::3]] == ["", "50.0", "10.0", ""]
    change = hits["model.keras"][2].mean() - hits["model.keras"][0].mean()
    assert float(table[6]["top1_against_clean"]) == pytest.approx(change)
    page = Path("out/report.html").read_text()
    assert (page.count("<svg"), page.count("<img")) == (1, 4)
    assert f"<td>jpeg(10)</td><td>{hits['model.keras'][2].mean():.4f}</td>" in results._repr_html_()
    show(results)
    assert "shifted(by=2)" in capsys.readouterr().out
    again = RobustnessOptions.of(flags.parse(["--flagfile=out/run.flags"], RobustnessOptions))
    assert again.views.policy == RobustnessOptions.of(options).views.policy


def test_regression_has_a_paired_t_test():
    model, labels = small_model(1, activation=None), np.linspace(-1, 1, 60)
    results = tfpipe.robustness(model, (IMAGES, labels), task="regression", **DIMMED)
    clean, dim = (np.abs(model(IMAGES / 255 * f).numpy()[:, 0] - labels) for f in (1, 0.5))
    found, test = results.corruptions[0]["models"][0], stats.ttest_rel(dim, clean)
    assert found["metrics"]["mae"] == pytest.approx(dim.mean(), rel=1e-4)
    assert found["against_clean"]["interval"] == pytest.approx(test.confidence_interval(), abs=1e-4)


def test_many_labels_are_read_a_view_at_a_time_from_shards(monkeypatch):
    monkeypatch.setattr(corruptions, "_MOST_BYTES", 1)
    monkeypatch.setattr(Devices, "fast_precisions", lambda devices: ["bfloat16"])
    model, labels = small_model(activation=None), noise(60, 7, seed=1) > 128
    model.save("m.keras")
    options = {"task": "multilabel", "metric": "mean_average_precision", "output_dir": "out"}
    options |= DIMMED | {"outputs": "logits", "thumbnails": False}
    assert tfpipe.robustness("m.keras", (IMAGES, labels), shard="0/2", **options) is None
    results = tfpipe.robustness("m.keras", (IMAGES, labels), shard="1/2", **options)
    for entry, factor in zip(results.corruptions, (0.5, 0.8), strict=True):
        found, shares = entry["models"][0], special.expit(model(IMAGES / 255 * factor).numpy())
        expected = metrics.average_precision_score(labels, shares)
        assert found["metrics"]["mean_average_precision"] == pytest.approx(expected)
        f1 = metrics.f1_score(labels, shares > 0.5, average="micro")
        assert found["metrics"]["micro_f1"] == pytest.approx(f1)
        assert found["against_clean"]["method"] == "bootstrap"
    assert results.precision == "float32"
    assert not Path("out/corruptions.png").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "segmentation"}, "not segmentation"),
        ({"views": "noise(0.1)"}, "--corruptions"),
        ({"corruptions": "identity"}, "other than identity"),
        ({"adaptive": True}, "no option 'adaptive'"),
    ],
)
def test_what_does_not_apply_is_refused(options, message):
    with pytest.raises(tfpipe.InputError, match=message):
        RobustnessOptions.of(options)
