"""The manual's examples run and give the right values, its commands parse, and its links resolve.

A Python example needs a check, which `@checks` ties to it by a piece of its text.
"""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats

import tfpipe
from tests.samples import CLASSES, ROOT, noise, small_model
from tfpipe.cli.commands import COMMANDS
from tfpipe.cli.main import execute
from tfpipe.config import flags
from tfpipe.report import terminal, verdict
from tfpipe.report.tables import metrics as metrics_table

README = ROOT / "README.md"
MANUAL = [README, *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
CHECKS = {}


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def python_examples(page):
    return [code for language, code in FENCED.findall(page.read_text()) if language == "python"]


def command_lines(page):
    """The words after `tfpipe`, of each line and each span of code that gives it flags."""
    text = page.read_text().replace("\\\n", "")
    start = r"(?:tfpipe +|python -m tfpipe +|bin/(?=evaluate))"
    lines = re.finditer(rf"^ *{start}([a-z-]+ +-.*)|`{start}([a-z-]+ +-[^`]*=[^`]*)`", text, re.M)
    return [shlex.split(line[1] or line[2], comments=True) for line in lines]


def checks(piece):
    return lambda check: CHECKS.setdefault(piece, check)


def assert_scores(metrics, probabilities, labels):
    assert metrics["top1"] == pytest.approx(np.mean(probabilities.argmax(1) == labels))
    nll = -np.log(probabilities[np.arange(len(labels)), labels]).mean()
    assert metrics["nll"] == pytest.approx(nll, rel=0.005)  # The bound of --precision=auto.


def fixed_and_broken(pets, merged):
    before, now = (one.argmax(1) == pets.labels for one in (pets.probabilities(), merged))
    return np.sum(now & ~before), np.sum(before & ~now)


@checks('results.comparison["interval"]')
def _top1_and_the_gains_interval(example, pets):
    assert_scores(example.results.metrics, pets.flip_mean(), pets.labels)
    # Bonett and Price (2012).
    count = len(pets.labels) + 2
    fixed, broken = (np.array(fixed_and_broken(pets, pets.flip_mean())) + 1) / count
    gain = fixed - broken
    interval = stats.norm.interval(0.95, gain, np.sqrt((fixed + broken - gain**2) / count))
    assert example.printed == [(example.results.metrics["top1"], pytest.approx(interval))]


def warped(images, matrix=((1, 0), (0, 1)), down=0):
    """`matrix` leads from an output pixel's (row, column) to the input's, about the centre."""
    whole = np.eye(4)
    whole[1:3, 1:3] = matrix
    centre = (np.array(images.shape) - 1) / 2
    offset = centre - whole @ centre - [0, down, 0, 0]
    return ndimage.affine_transform(images.astype(float), whole, offset, order=1, mode="nearest")


@checks("tfpipe.Results.load(")
def _affine5_and_its_p_value(example, pets):
    cos, sin, tan = (function(np.radians(10)) for function in (np.cos, np.sin, np.tan))
    matrices = np.eye(2), [[cos, sin], [-sin, cos]], [[1, 0], [tan, 1]], np.eye(2) / 1.1
    views = [warped(pets.images, matrix) for matrix in matrices]
    views.append(warped(pets.images, down=0.05 * pets.images.shape[1]))
    merged = np.mean([pets.probabilities(view) for view in views], 0)
    assert_scores(example.results.metrics, merged, pets.labels)
    fixed, broken = fixed_and_broken(pets, merged)
    p_value = pytest.approx(stats.binomtest(fixed, fixed + broken).pvalue)
    assert example.printed == [(example.results.metrics["top1"], p_value, example.again.output_dir)]
    assert example.again.metrics == example.results.metrics


@checks("tf.data.Dataset.from_tensor_slices(")
def _arrays_and_a_data_set(example, pets):
    assert len(example.runs) == 2
    for run in example.runs:
        assert_scores(run.metrics, pets.flip_mean(), pets.labels)


@checks("def inverted(")
def _custom_views(example, pets):
    plain, flipped = pets.images, pets.images[:, :, ::-1]
    policies = [plain, 255 - plain], [plain, 255 - plain, flipped, 255 - flipped]
    for run, views in zip(example.runs, policies, strict=True):
        merged = np.mean([pets.probabilities(view) for view in views], 0)
        assert_scores(run.metrics, merged, pets.labels)


@checks("tfpipe.Predictor(")
def _one_answer(example, pets):
    merged, answer = pets.flip_mean()[0], example.answer
    assert int(answer["prediction"]) == merged.argmax()
    assert answer["confidence"] == pytest.approx(merged.max(), abs=1e-5)
    np.testing.assert_allclose(answer["output"], merged, atol=1e-5)
    distance = np.abs(pets.probabilities()[0] - merged).sum() / 2  # The same for both views.
    assert answer["disagreement"] == pytest.approx(distance, abs=1e-5)


@checks("tf.saved_model.load(")
def _the_exports_answer(example, pets):
    merged = pets.flip_mean()[:1]
    np.testing.assert_array_equal(example.served["prediction"], merged.argmax(1))
    np.testing.assert_allclose(example.served["output"], merged, atol=1e-5)


@checks("tfpipe.EvaluationCallback(")
def _the_best_epoch_is_saved(example, pets):
    logs = example.model.history.history
    best = {name: logs[f"tta_{name}"][np.argmax(logs["tta_top1"])] for name in ("top1", "nll")}
    saved = keras.saving.load_model("best.keras")
    merged = (saved(example.images) + saved(example.images[:, :, ::-1])).numpy() / 2
    assert_scores(best, merged, pets.labels)


def test_each_python_example_has_a_check_and_each_check_an_example():
    examples = [code for page in MANUAL for code in python_examples(page)]
    assert [code for code in examples if not any(piece in code for piece in CHECKS)] == []
    assert [piece for piece in CHECKS if not any(piece in code for code in examples)] == []
    for page in MANUAL:  # Only a block that is marked as Python is run.
        rest = re.sub(r"^```python\n.*?^```", "", page.read_text(), flags=re.M | re.S)
        assert (
            re.findall(r"^ *(?:>>> .*|import [\w.]+$|(?:\w+ = )?tfpipe\.\w+\(.*)", rest, re.M) == []
        )


@each_of([page for page in MANUAL if python_examples(page)])
def test_the_python_examples_give_the_right_values(page, pets, monkeypatch):
    shutil.copy(pets.model_path, "model.keras")
    shutil.copytree(pets.folder, "test")
    shutil.copy(pets.folder / pets.ids[0], "cat.png")
    model = small_model()
    model.compile("sgd", "sparse_categorical_crossentropy")
    printed, runs, evaluate = [], [], tfpipe.evaluate

    def recording(*arguments, **keywords):
        runs.append(evaluate(*arguments, **keywords))
        return runs[-1]

    monkeypatch.setattr(tfpipe, "evaluate", recording)
    names = {"model": model, "images": pets.images / 255, "labels": pets.labels}
    names |= {"print": lambda *values: printed.append(values), "printed": printed, "runs": runs}
    for code in python_examples(page):
        printed.clear()
        runs.clear()
        exec(code, names)
        for piece, check in CHECKS.items():
            if piece in code:
                check(SimpleNamespace(**names), pets)


def test_the_readme_scores_a_model_gates_it_and_reruns_only_what_is_new(pets):
    _, score, compare, rerun = command_lines(README)
    shutil.copytree(pets.folder, "test")
    worse = small_model(seed=1)
    worse.save("model.keras")
    tfpipe.evaluate(**pets.options, views="identity", output_dir="runs/last_week")

    assert execute(score) == 0
    new, answers = tfpipe.Results.load("runs/new"), worse(pets.images / 255).numpy()
    assert_scores(new.metrics, answers, pets.labels)
    assert new.predictions["prediction"].tolist() == [CLASSES[at] for at in answers.argmax(1)]
    assert Path("runs/new/report.html").is_file()

    assert execute(compare) == 4
    (folder,) = Path("runs").glob("compare-*")
    old = np.mean(pets.probabilities().argmax(1) == pets.labels)
    difference = tfpipe.Results.load(folder).metrics["top1"]["difference"]
    assert difference == pytest.approx(new.metrics["top1"] - old)
    assert execute([*compare, "--baseline=runs/new", "--candidate=runs/last_week"]) == 0

    Path("test", pets.ids[0]).rename(f"test/{CLASSES[1]}/mended.png")
    added = noise(1, *pets.images.shape[1:], seed=1)
    Image.fromarray(added[0]).save(f"test/{CLASSES[2]}/added.png")
    assert execute(rerun) == 0
    mended, answers = tfpipe.Results.load("runs/mended"), np.r_[answers, worse(added / 255)]
    assert_scores(mended.metrics, answers, np.r_[1, pets.labels[1:], 2])
    assert mended.timing["model_passes"] - mended.rechecked <= 1 < new.timing["model_passes"]


def test_the_readmes_sample_has_the_words_that_a_run_prints(capsys):
    """The demo's own test holds the figures to the demo's."""
    sample = re.search(r"^    metric +single view.*?(?=\n\n\S)", README.read_text(), re.M | re.S)[0]
    figures = map(float, re.findall(r"(?<![\w.])[-+]?\d[\d.e-]*(?<!\.)(?![%\w])", sample))
    single, top1, low, high, gain, *interval, p_value, passes, fixed, broken = figures
    assert gain == pytest.approx(top1 - single, abs=1e-4)
    summary = {
        "views": ["identity", "another"],
        "mean_views": passes,
        "metrics": {"top1": top1},
        "baseline": {"top1": single},
        "interval": {"metric": "top1", "bounds": [low, high]},
        "comparison": {"metric": "top1", "gain": gain, "interval": interval, "p_value": p_value}
        | {"fixed": int(fixed), "broken": int(broken)},
    }
    terminal.show_table(metrics_table(summary))
    _title, *words = capsys.readouterr().out.replace("─", "").split()
    assert sample.split() == words + verdict.gain_sentence(summary).split()


def test_following_a_training_leads_from_its_checkpoint_to_the_gate(monkeypatch):
    folder, images, labels = Path("runs/fashion"), noise(20, 28, 28), np.arange(20) % 10
    folder.mkdir(parents=True)
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number}.png")
    for name, first in ("pool", 0), ("validation", 0), ("test", 5):
        rows = "".join(f"{number}.png,{labels[number]}\n" for number in range(first, 20))
        (folder / f"{name}.csv").write_text(f"path,label\n{rows}")
    train = keras.Model.fit
    monkeypatch.setattr(keras.Model, "fit", lambda *a, **k: train(*a, **k | {"epochs": 1}))
    runpy.run_module("examples.fashion_training")
    for line in command_lines(ROOT / "docs/following.md"):
        assert execute(line + ["--idle_seconds=0"] * (line[0] == "watch")) == 0
    model = keras.saving.load_model(folder / "checkpoints/epoch-1.keras")
    test = images[5:, ..., None] / 255
    merged = np.mean([keras.ops.softmax(model(view)) for view in (test, test[:, :, ::-1])], 0)
    for name in ("baseline", "candidate"):
        assert_scores(tfpipe.Results.load(f"runs/{name}").metrics, merged, labels[5:])
    (compared,) = Path("runs").glob("compare-*")
    assert tfpipe.Results.load(compared).passed


@each_of(MANUAL)
def test_the_command_lines_parse(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("tfpipe.cli.process.start_tensorflow", lambda **_: None)
    for name, *arguments in command_lines(page):
        # The reader's own flagfile, or one that an earlier command writes, does not exist here.
        known = [
            word
            for word in arguments
            if not re.fullmatch(r"--flagfile=(?!examples/|eval\.flags).*", word)
        ]
        flags.parse(known, COMMANDS[name].options)
        if known == arguments:  # Then no flag may be missing either.
            monkeypatch.setattr(tfpipe, name.replace("-", "_"), lambda **_: sys.exit("reached"))
            with pytest.raises(SystemExit, match="reached"):
                execute([name, *arguments])


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_of([*MANUAL, ROOT / "CHANGELOG.md", ROOT / "BUILD_NOTES.md"])
def test_the_links_and_their_anchors_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCED.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_leads_to_every_page():
    text = README.read_text()
    assert [page.name for page in MANUAL[1:] if f"(docs/{page.name})" not in text] == []
