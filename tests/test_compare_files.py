"""The runs that `compare` reads, and the files that it writes."""

import json
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import keras
import numpy as np
import pytest

import tfpipe
from tests import pages, samples
from tests.made_up_runs import guesses, run, says
from tests.samples import read_csv, run_into, snapshot
from tfpipe import files
from tfpipe.errors import InputError


def test_a_users_text_stays_text():
    old, new, label = guesses(40)
    names = ["<script>x</script>", "a|b\\", "=SUM(1)", "@me [x](http://y) *z*\n# h"]
    given = {"names": names, "ids": [f"=<b>{n}" for n in range(40)]}
    run("a", old, label, **given, groups={"<i>": np.array(names)[label]})
    found = tfpipe.compare("a", run("b", new, label, **given, old=True), markdown=True)
    assert found.examples == 40
    assert not any(
        text in found.markdown for text in ("<", "a|b", "@me", "[x]", "://", "*z", "\n# ")
    )
    page = pages.report(found)
    assert not page.all("script") + page.all("b") + page.all("i")
    assert names[0] in page.text
    cells = [cell for row in read_csv(f"{found.output_dir}/changes.csv") for cell in row.values()]
    assert "'=SUM(1)" in cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)


def test_nothing_but_an_earlier_comparison_is_replaced():
    samples.unpack_version1()
    tfpipe.compare("run", "two", output_dir="out")
    files.write("mine/report.html", "mine")
    before = snapshot()
    for folder in ("run", "two/models/0-m.keras", "analysis", "stopped", "mine"):
        with pytest.raises(InputError, match=r"never replaces|not tfpipe's"):
            tfpipe.compare("run", "two", output_dir=folder, overwrite=True)
    with pytest.raises(InputError, match="other runs"):
        tfpipe.compare("two", "run", output_dir="out")
    with pytest.raises(InputError, match="results of analyze"):
        tfpipe.compare("analysis", "run")
    assert snapshot() == before
    tfpipe.compare("two", "run", output_dir="out", overwrite=True)
    assert len(list(Path("out").iterdir())) == 4


def test_a_damaged_or_newer_run_is_refused():
    old, _, label = guesses()
    run("a", old, label)
    shutil.copy("a/scores.npz", run("b", old, label))
    Path(run("c", old, label), "scores.npz").write_bytes(Path("a/scores.npz").read_bytes()[:999])
    Path(run("d", old, label, old=True), "predictions.csv").write_text("id,label\n0.png,1\n")
    header = np.frombuffer(json.dumps({"format_version": 2}).encode(), np.uint8)
    np.savez(Path(run("e", old, label), "scores.npz"), header=header)
    for name in "bcde":
        with pytest.raises(InputError, match="newer" if name == "e" else "damaged"):
            tfpipe.compare("a", name)


def test_runs_of_both_releases_are_compared_without_tensorflow():
    samples.unpack_version1()
    shutil.copy("n.keras", "M.keras")
    new = run_into("new", "evaluate", model="m.keras,M.keras", views="flip", ensemble=True)
    assert {path.name for path in Path("new/models").iterdir()} == {
        "m.keras",
        "M.keras-2",
        "ensemble",
    }
    script = """if True:
        import sys
        from tfpipe.cli.main import execute
        flags = ["compare", "--baseline=two/models/0-m.keras", "--candidate=new/models/M.keras-2"]
        flags += ["--markdown", "--max_drop=0", "--metric=nll", "--output_dir=o"]
        assert execute(flags) == 4
        assert not {"tensorflow", "keras", "sklearn", "scipy.stats"} & sys.modules.keys()
    """
    process = subprocess.run(
        [sys.executable, "-c", script], env={"PYTHONPATH": str(samples.ROOT)}, capture_output=True
    )
    assert (process.returncode, process.stderr) == (0, b"")
    assert b"| top1 | 0.5000 | 0.5312 | +0.0312 |" in process.stdout
    found = tfpipe.Results.load("o")
    assert {entry["name"] for entry in found.settings} - {"runtime"} == {"model", "tfpipe"}
    assert pages.report(found).figure("Fixed: 1").images()[0].shape == (4, 4, 3)
    assert tfpipe.compare("run", "new/models/m.keras").changed == 0
    remote = f"ram://{uuid.uuid4().hex}"
    for name in ("results.json", "scores.npz"):
        files.write(f"{remote}/new/{name}", files.read(f"new/{name}"))
    assert tfpipe.compare(new, f"{remote}/new", output_dir=f"{remote}/out").changed == 0
    assert tfpipe.compare("masks", "masks").changed is None


def test_limited_and_unlabelled_runs_say_so():
    samples.tiny_project()
    rows = [f"{path},{path.parent.name},{n % 3}" for n, path in enumerate(Path("test").glob("*/*"))]
    Path("t.csv").write_text("\n".join(["path,label,site", *rows]))
    whole = run_into("whole", "evaluate")
    part = run_into("part", "evaluate", data="t.csv", group_by="site", limit=12, views="hflip")
    found = tfpipe.compare(whole, part)
    assert found.metrics["nll"]["candidate"] == pytest.approx(part.metrics["nll"])
    assert says(found, "--limit=12")
    assert says(found, "the 12 images that they share")
    assert {"data", "views", "limit"} <= {entry["name"] for entry in found.settings}
    sizes = ({one["value"]: one["examples"] for one in r.groups["site"]} for r in (found, part))
    assert next(sizes) == next(sizes)

    model = samples.tiny_model(keras.layers.Flatten(), keras.layers.Dense(2), seed=1)
    options = samples.COMMANDS["evaluate"][1] | {"model": model}
    answers = tfpipe.predict(**options, output_dir="part", overwrite=True)
    pairs = zip(*map(samples.predictions, (whole, answers)), strict=True)
    changed = sum("ab".index(a["prediction"]) != int(b["prediction"]) for a, b in pairs)
    assert tfpipe.compare(whole, answers).changed == changed
    with pytest.raises(InputError, match="need labels"):
        tfpipe.compare(whole, answers, max_drop=0.9)
    with pytest.raises(InputError, match="has replaced"):
        tfpipe.compare(whole, part)
