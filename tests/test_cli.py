import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tfpipe
from tests.samples import ROOT, command
from tfpipe.cli.commands import COMMANDS
from tfpipe.cli.main import execute
from tfpipe.config import flags
from tfpipe.report import verdict


def test_the_demo_runs_from_any_folder_without_noise(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    launch = [sys.executable, ROOT / "bin/evaluate", f"--flagfile={ROOT}/eval.flags"]
    done = subprocess.run(launch, capture_output=True, text=True, check=True)
    assert done.stderr == "Training the demo's model, once.\n"
    (path,) = Path("runs").glob("digits-*/results.json")
    results = json.loads(path.read_text())
    top1 = results["metrics"]["top1"]
    assert top1 > 0.9
    assert results["comparison"]["interval"][0] > 0
    assert f"{top1:.4f}" in done.stdout


def test_unreadable_images_end_with_status_3_and_run_flags_replays_the_run(pets):
    folder = Path(shutil.copytree(pets.folder, "my images"))
    (folder / "cat/[red]=1.jpg").write_text("not an image")
    done = command("evaluate", *pets.flags, "--data=my images", "--views", "identity, rotate(5)")
    assert done.returncode == 3
    assert "1 unreadable" in done.stdout
    (run,) = Path("runs").glob("model*")
    replay = command("evaluate", f"--flagfile={run}/run.flags", "--max_unreadable=1")
    assert (replay.returncode, replay.stdout) == (0, done.stdout)
    assert "finished before" in replay.stderr


def test_help_and_flag_errors_do_not_load_tensorflow():
    script = f"""
import sys
from tfpipe.cli.main import execute
for name in {list(COMMANDS)}:
    assert (execute([name, "--help"]), execute([name, "--nonsense=1"])) == (0, 2)
assert execute(["evaluate", "--views=hflp"]) == 2
assert not {{"tensorflow", "keras", "scipy"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluat"], "Did you mean 'evaluate'"),
        (["evaluate", "--modle=a"], "Did you mean 'model'"),
        (["evaluate", "--views=hflp"], "Did you mean 'hflip'"),
        (["evaluate", "--merge=maen"], "Did you mean 'mean'"),
        (["evaluate", "--batch_size=0"], "at least 1"),
        (["evaluate", "--model=a.keras"], "--data is missing"),
    ],
)
def test_wrong_flags_end_with_one_line(arguments, message, capsys):
    assert execute(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("gain", "p_value", "opening"),
    [(0.02, 0.001, "TTA helps"), (-0.02, 0.001, "TTA hurts"), (0.02, 0.2, "TTA does not clearly")],
)
def test_the_verdict_is_plain(gain, p_value, opening):
    comparison = {"metric": "top1", "gain": gain, "p_value": p_value, "interval": [0, 0]}
    summary = {"comparison": comparison, "views": ["identity", "hflip"], "mean_views": 2}
    assert verdict.gain_sentence(summary).startswith(opening)


def test_a_score_at_chance_is_called_so(pets):
    right, shuffled = (
        tfpipe.evaluate(pets.model, (pets.images / 255, labels), views="identity").summary
        for labels in (pets.labels, pets.labels[::-1])
    )
    assert verdict.cautions(right) == []
    assert "at chance" in verdict.cautions(shuffled)[0]


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_commands_parse_and_their_links_lead_somewhere(page, monkeypatch):
    text = page.read_text()
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    monkeypatch.chdir(ROOT)
    calls = re.findall(
        r"^ *(?:tfpipe |bin/(?=evaluate))([a-z-]+) (--.*)", text.replace("\\\n", ""), re.M
    )
    for name, rest in calls:
        # A flagfile that an earlier command of the page writes does not exist here.
        arguments = [
            word
            for word in shlex.split(rest, comments=True)
            if not word.startswith("--flagfile=") or Path(word.partition("=")[2]).exists()
        ]
        flags.parse(arguments, COMMANDS[name].options)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/serving.md"])
def test_the_docs_python_runs(page, pets):
    shutil.copy(pets.model_path, "model.keras")
    shutil.copytree(pets.folder, "test")
    shutil.copy(pets.folder / pets.ids[0], "cat.png")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
    assert blocks
    names = {"model": pets.model, "images": pets.images / 255, "labels": pets.labels}
    for block in blocks:
        exec(block, names)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_starts_with_an_example_that_parses_and_lists_a_flag_once(name, capsys):
    execute([name, "--help"])
    lines = capsys.readouterr().out.splitlines()
    _, _, *example = shlex.split(lines[2])
    listed = [line[4:].partition("=")[0] for line in lines if line.startswith("  --")]
    assert listed[: len(example)] == [flag[2:].partition("=")[0] for flag in example]
    assert len(flags.parse(example, COMMANDS[name].options)) == len(example)
    assert len(listed) == len(set(listed))
    assert ("dask" in listed) == (name in ("evaluate", "predict", "analyze", "robustness"))
    if name == "export":  # Its --data is labelled.
        assert {"label_column", "restrict_classes"} <= set(listed)


def test_help_into_a_closed_pipe_is_no_error():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "tfpipe", "evaluate", "--help"]
    done = subprocess.run(command, cwd=ROOT, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")
