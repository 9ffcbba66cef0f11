import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from tests.samples import ROOT, command
from tfpipe.cli import process
from tfpipe.cli.commands import COMMANDS
from tfpipe.cli.main import execute
from tfpipe.config import flags


def test_the_demo_runs_from_any_folder_without_noise(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    launch = [sys.executable, ROOT / "bin/evaluate", f"--flagfile={ROOT}/eval.flags"]
    done = subprocess.run(launch, capture_output=True, text=True, check=True)
    lines = done.stderr.splitlines()
    if metadata.version("tensorflow").startswith("2.20."):  # No setting hides its first XLA line.
        lines = [line for line in lines if not re.search("InitializeLog|Compiled cluster", line)]
    assert lines == ["Training the demo's model, once."]
    (path,) = Path("runs").glob("digits-*/results.json")
    results = json.loads(path.read_text())
    top1 = results["metrics"]["top1"]
    shown = re.search(r"^ +top1 +(\S+) +(\S+)", (ROOT / "README.md").read_text(), re.M).groups()
    assert [results["baseline"]["top1"], top1] == pytest.approx(list(map(float, shown)), abs=0.01)
    assert results["comparison"]["interval"][0] > 0
    assert f"{top1:.4f}" in done.stdout


def test_unreadable_images_end_with_status_3_and_run_flags_replays_the_run(
    pets, monkeypatch, capsys
):
    monkeypatch.setattr(process, "start_tensorflow", lambda **_: None)
    folder = Path(shutil.copytree(pets.folder, "my images"))
    (folder / "cat/[red]=1.jpg").write_text("not an image")
    given = [*pets.flags, "--data=my images", "--views", "identity, rotate(5)"]
    assert execute(["evaluate", *given]) == 3
    shown = capsys.readouterr().out
    assert "1 unreadable" in shown
    (run,) = Path("runs").glob("model*")
    assert execute(["evaluate", f"--flagfile={run}/run.flags", "--max_unreadable=1"]) == 0
    replay = capsys.readouterr()
    assert replay.out == shown
    assert "finished before" in replay.err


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
        (["analyze", "--model=a.keras"], "--data or --run is missing"),
    ],
)
def test_wrong_flags_end_with_one_line(arguments, message, capsys):
    assert execute(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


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


def test_the_process_ends_with_the_commands_status():
    assert command("evaluate", "--nonsense").returncode == 2
