"""`flagfile=` in Python."""

from pathlib import Path

import pytest

import tfpipe
from tests import jobs
from tests.samples import noise, tiny_model

_blank_reports = pytest.fixture(jobs.blank_reports, scope="module", autouse=True)


def test_python_takes_a_flagfile_and_a_set_has_its_answer():
    tiny_model().save("m.keras")
    flags = "--model=m.keras --normalize=unit --views=d4 --threshold=0 --set_threshold=1"
    Path("my.flags").write_text(flags.replace(" ", "\n"))
    predictor = tfpipe.Predictor(flagfile=Path("my.flags"), views="identity")
    answers = [predictor(image) for image in noise(8, 4, 4, 3)]
    assert {(one["prediction"], one["disagreement"]) for one in answers} == {(1, 0)}
    assert [one["set"] for one in answers] == [
        "0|1" if one["output"][0] > 0.5 else "1" for one in answers
    ]


def test_preview_and_compare_take_all_from_a_flagfile(pets):
    pets.model.save("m.keras")
    options = {"model": "m.keras", "data": pets.folder, "normalize": "unit", "resize": "stretch"}
    Path("my.flags").write_text("".join(f"--{name}={value}\n" for name, value in options.items()))
    sheet = Path(tfpipe.preview(**options)).read_bytes()
    assert Path(tfpipe.preview(flagfile="my.flags")).read_bytes() == sheet
    tfpipe.evaluate(flagfile="my.flags", limit=6, output_dir="run")
    Path("pair.flags").write_text("--baseline=run\n--candidate=run")
    assert tfpipe.compare(flagfile="pair.flags").examples == 6
    with pytest.raises(tfpipe.InputError, match="--candidate"):
        tfpipe.compare("run")
