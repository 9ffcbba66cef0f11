"""No command removes or replaces a user's file, or its own input."""

import contextlib
import errno
import os
import random
import re
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import tensorflow as tf

import tfpipe
from tests import jobs, samples
from tests.samples import COMMANDS, run_into, snapshot
from tfpipe import files
from tfpipe.cli.main import execute
from tfpipe.errors import InputError
from tfpipe.store.output_folder import OutputFolder

# A file that each command writes.
WRITES = {
    "robustness": "robustness.csv",
    "evaluate": "outputs/values.npy",
    "two models": "models/m.keras-2/predictions.csv",
    "masks": "masks/a/0000.png.png",
    "analyze": "searched/1.flags",
    "label": "pseudo_labels.csv",
    "retrain": "models/best.keras",
    "study": "trainings.csv",
    "pack": "pack.json",
    "export": "saved_model.pb",
    "preview": "preview.png",
}
BESIDE = ["models/mine.h5", "masks/truth.png", "outputs/log.txt", "parts/a.npz", "searched/9.flags"]
# Set it for a long search, through every command.
SEQUENCES = int(os.environ.get("TFPIPE_SEQUENCES", 0))
QUICK = ["evaluate", "two models", "analyze", "label", "pack", "preview"]

_blank_reports = pytest.fixture(jobs.blank_reports, scope="module", autouse=True)


@pytest.fixture(autouse=True)
def _project():
    samples.tiny_project()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_file_in_the_way_is_refused_before_any_work(command):
    # The other commands open their folder as one of these does.
    shared = ["run.json", "results.json"] * (command in ("evaluate", "analyze"))
    for number, name in enumerate([WRITES[command], *shared]):
        files.write(f"out{number}/{name}", '{"fingerprint": "of another tool"}')
        before = snapshot()
        with pytest.raises(InputError, match=f"{re.escape(name)} would be replaced"):
            run_into(f"out{number}", command, overwrite=True)
        assert snapshot() == before
    if command in QUICK or command == "export":
        with pytest.raises(InputError, match=r"m\.keras is a file"):
            run_into("m.keras/inside", command)


@pytest.mark.parametrize("seed", range(1, max(SEQUENCES, 1) + 1))
def test_a_random_sequence_of_commands_loses_none_of_a_users_files(seed):
    """Every second one starts from a folder of release 0.1.0."""
    draw, theirs, done = random.Random(seed), {}, set()
    if seed % 2:
        with contextlib.chdir(tempfile.mkdtemp(dir=".")):
            samples.unpack_version1()
            os.rename(draw.choice(["run", "two", "masks", "labels", "analysis"]), "../out")
    for name in BESIDE:
        files.write(f"out/{name}", text := f"{name} is mine")
        theirs[Path("out", name)] = text.encode()
    inputs = {path: content for path, content in snapshot().items() if path.parts[0] != "out"}
    commands = list(COMMANDS) if SEQUENCES else QUICK
    sequence = [*commands, *draw.sample(commands, 2)]
    draw.shuffle(sequence)
    for step, command in enumerate(sequence):
        results = (p for p in snapshot("out") if "/." not in str(p) and "parts" not in p.parts)
        ours = sorted(path for path in results if path not in theirs)
        edited = draw.choice(ours) if ours and draw.random() < 0.4 else None
        if edited:
            edited.write_bytes(theirs.setdefault(edited, f"edited before {step}".encode()))
        best = Path("out/models/best.keras")
        reads = {"model": best} if best.exists() and command in ("evaluate", "retrain") else {}
        read = {path: path.read_bytes() for path in reads.values()}
        # Some runs are stopped half way through putting their files in place.
        fates = [mock.DEFAULT] * draw.choice([2, 999, 999, 999]) + [KeyboardInterrupt]
        with (
            mock.patch.object(files, "move", wraps=files.move, side_effect=fates),
            contextlib.suppress(InputError, KeyboardInterrupt),
        ):
            run_into("out", command, overwrite=draw.random() < 0.85, **reads)
            done.add(command)
        assert (theirs | inputs | read).items() <= snapshot().items(), sequence[: step + 1]
        if edited and draw.random() < 0.8:  # As the message advises.
            theirs[edited.rename(f"moved{step}")] = theirs.pop(edited)
    assert done
    # Whatever happened, the folder is still of use once the user's files have gone.
    for path in theirs.keys() & snapshot("out").keys():
        path.unlink()
    assert run_into("out", "evaluate", overwrite=True).examples == 32


def test_a_trained_model_outlives_other_runs_and_inputs_are_kept():
    run_into("out", "label", class_names=["a", "b"])
    with OutputFolder("out", "results").staging() as stage:  # As a retraining would.
        files.copy("m.keras", str(stage / "models/best.keras"))
    model, labels = Path("out/models/best.keras"), Path("out/pseudo_labels.csv")
    names = {"class_names": "out/class_names.txt"}
    before = model.read_bytes(), labels.read_bytes()
    run_into("out", "evaluate", model=model, data=labels, **names, overwrite=True)
    assert (model.read_bytes(), labels.read_bytes()) == before
    with pytest.raises(InputError, match=r"pseudo_labels\.csv .* is an input"):
        run_into("out", "label", data=labels, overwrite=True)
    run_into("out", "label", **names, overwrite=True)
    assert model.read_bytes() == before[0]
    assert not Path("out/outputs").exists()


def test_a_users_class_list_of_the_same_content_stays_theirs():
    Path("class_names.txt").write_text("a\nb\n")
    run_into(".", "label", class_names="class_names.txt")
    run_into(".", "evaluate", overwrite=True)
    assert Path("class_names.txt").exists()
    assert not Path("pseudo_labels.csv").exists()


def test_a_run_is_not_replaced_by_its_analysis_or_for_a_run_that_cannot_start():
    run_into("out", "evaluate")
    Path("out/run.json").unlink()
    before = snapshot()
    with pytest.raises(InputError, match="never replaces"):
        tfpipe.analyze(run="out", output_dir="out", overwrite=True)
    with pytest.raises(InputError, match="is a file"):
        run_into("out", "evaluate", profile_dir="m.keras")
    assert snapshot() == before


def test_two_labelling_jobs_with_the_same_work_both_succeed():
    others = [lambda: run_into("out", "label")]

    def outrun(page, thumbnails):
        return repr(others and others.pop()()).encode()

    with mock.patch("tfpipe.store.run_folder.page_bytes", outrun):
        assert run_into("out", "label").labels["kept"] == 32


def test_a_flagfile_is_an_input(capsys):
    run_into("out", "evaluate", cache_dir="cache")
    replay = ["evaluate", "--flagfile=out/run.flags", "--output_dir=out", "--overwrite"]
    assert execute([*replay, "--cache_dir=cache"]) == 0
    before = snapshot()
    assert execute([*replay, "--views=flip"]) == 2
    assert "run.flags would be replaced, but it is an input" in capsys.readouterr().err
    assert snapshot() == before


def test_a_sheet_or_an_export_replaces_an_earlier_one_but_not_its_input():
    run_into(".", "preview", sheet="other.png")
    first = Path(run_into(".", "preview")).read_bytes()
    assert Path(run_into(".", "preview", images=1)).read_bytes() != first
    run_into("served [1]", "export")
    run_into("served [1]", "export", views="flip", overwrite=True)
    samples.tiny_model().export("saved", verbose=False)
    before = snapshot()
    for folder, command, changes in (
        (".", "preview", {"data": "preview.png"}),
        (".", "preview", {"data": "test/a/0000.png", "sheet": "test/a/0000.png"}),
        ("served [1]", "export", {"model": "served [1]"}),
        ("saved", "export", {"model": "saved"}),
        ("saved", "export", {}),
    ):
        with pytest.raises(InputError, match="would be replaced"):
            run_into(folder, command, **changes, overwrite=True)
    assert snapshot() == before
    assert Path("other.png").exists()


@pytest.mark.parametrize("command", ["evaluate", "pack", "export", "preview"])
def test_a_full_disk_is_one_line_and_leaves_no_cut_file(command):
    full = OSError(errno.ENOSPC, "No space left on device")
    in_tensorflow = tf.errors.ResourceExhaustedError(None, None, "No space left on device")
    with (
        mock.patch("tfpipe.store.output_folder._synced", side_effect=full),
        mock.patch.object(tf.saved_model, "save", side_effect=in_tensorflow),
        pytest.raises(OSError, match=r"Cannot write in .*out: No space left"),
    ):
        run_into("out", command)
    assert {path.parts[1] for path in snapshot("out")} <= {"run.json", "parts"}


@pytest.mark.parametrize("flag", ["model", "class_names", "data", "output_dir"])
def test_a_name_that_is_not_utf8_is_refused(flag):
    name = os.fsdecode(b"caf\xe9.keras")
    shutil.copy("m.keras", name)
    for given in [name, *["caf*.keras"] * (flag in ("model", "data"))]:
        with pytest.raises(InputError, match=r"caf\\udce9.keras' is not UTF-8"):
            tfpipe.evaluate(**COMMANDS["evaluate"][1] | {flag: given})
