"""The numbers of a run, as Python and a notebook get them, whatever becomes of its report."""

from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tfpipe
from tests import pages, samples
from tests.samples import CLASSES, COMMANDS, run_into
from tfpipe import files
from tfpipe.store.claim import Claim
from tfpipe.store.run_folder import RunFolder
from tfpipe.store.tables import read_table, write_table
from tfpipe.store.view_outputs import SHEET


def test_a_table_reads_back_the_same():
    columns = {
        "id": np.array(["007", "1", "=2"]),
        "label": np.array(["01", "1", "1e3"]),
        "count": np.array([1, -2, 3]),
        "set_size": np.array([1, 1, 1]),
        "value": np.float32([1234567, 1234568, 0.12345678]),
    }
    write_table(Path("t.csv"), columns)
    found = read_table("t.csv", ["01", "1", "1e3"])
    for name, column in columns.items():
        assert found[name].astype(column.dtype).tolist() == column.tolist()
    assert found["count"].dtype == found["set_size"].dtype == np.int64


def test_results_give_arrays_and_a_report_can_lose_its_pictures(pets):
    results = tfpipe.evaluate(**pets.options, save_outputs=True, output_dir="<out>")
    frame = pd.DataFrame(results.predictions).set_index("id")
    assert frame.loc[pets.ids, "label"].tolist() == [CLASSES[at] for at in pets.labels]
    np.testing.assert_allclose(frame["confidence"], pets.flip_mean().max(1), atol=1e-5)
    np.testing.assert_allclose(results.outputs["identity"], pets.probabilities(), atol=1e-5)
    shown = results._repr_html_()
    assert f"<td>{results.metrics['top1']:.4f}</td>" in shown
    assert "<out>" not in shown

    report = Path("<out>/report.html")
    assert "data:image" in report.read_text()
    tfpipe.evaluate(**pets.options, save_outputs=True, output_dir="<out>", thumbnails=False)
    assert "data:image" not in report.read_text()
    assert not Path("<out>/outputs/view_sheet.json").exists()

    files.write_json("<out>/results.json", results.summary | {"fingerprint": "another"})
    with pytest.raises(tfpipe.InputError, match="replaced"):
        _ = results.predictions


@pytest.mark.parametrize("command", ["analyze", "label"])  # An analysis starts with an evaluation.
def test_a_report_that_fails_costs_no_results(command):
    samples.tiny_project()
    with mock.patch("tfpipe.report.page._template", side_effect=ZeroDivisionError("no page")):
        run_into("out", command)
    assert tfpipe.Results.load("out").unreadable == 0
    assert not Path("out/report.html").exists()


def test_odd_exif_tags_leave_the_report_its_pictures():
    samples.tiny_project()
    exif = (
        b"Exif\0\0II*\0\x08\0\0\0\x02\0"
        b"\x12\x01\x03\0\x01\0\0\0\x06\0\0\0"  # Orientation 6.
        b"\x1a\x01\x02\0\x03\0\0\x0072\0\0\0\0\0\0"  # XResolution as text.
    )
    Image.new("RGB", (40, 20)).save("odd.jpg", exif=exif)
    results = tfpipe.predict(**COMMANDS["evaluate"][1] | {"data": "odd.jpg", "resize": "crop"})
    assert pages.report(results).figure("Most confident").images()[0].shape == (40, 20, 3)


def test_a_sheet_of_views_shows_too_much_even_without_its_report():
    def folder(**options):
        return RunFolder("out", Claim("0" * 64), **options)

    def write_sheet(stage):
        files.write(str(stage / SHEET), "{}")

    first = folder()
    first.take(print)
    first.publish({}, write_sheet, lambda: "", print)
    Path("out/report.html").unlink()
    assert not folder().has_work([SHEET])
    assert folder(thumbnails=False).has_work([SHEET])
