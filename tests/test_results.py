"""The numbers of a run, as Python and a notebook get them, and a report without pictures."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfpipe
from tests.samples import CLASSES, noise, small_model, tiny_model
from tfpipe.store.tables import read_table, write_table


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

    tfpipe.evaluate(**pets.options, limit=5, output_dir="<out>", overwrite=True)
    with pytest.raises(tfpipe.InputError, match="replaced"):
        _ = results.predictions


def test_a_submission_has_the_tables_own_ids_and_the_folds_mean(pets):
    names = [id_.rpartition("/")[2].removesuffix(".png") for id_ in pets.ids[::-7]]
    own = [f"-a{name}" for name in names]
    pd.DataFrame({"image_id": own, "file": names}).to_csv("sample.csv", index=False)
    folds = [pets.model, small_model(seed=1)]
    options = {**pets.options, "model": folds, "data": "sample.csv", "image_dir": pets.folder}
    results = tfpipe.predict(**options, class_names=CLASSES, ensemble=True, probabilities=True)
    found = pd.read_csv(f"{results.output_dir}/submission.csv", dtype={"image_id": str})
    assert (list(found), list(found["image_id"])) == (["image_id", *CLASSES], own)
    expected = np.mean([fold(pets.images[::-7] / 255) for fold in folds], 0)
    np.testing.assert_allclose(found[CLASSES], expected, atol=1e-5)


def test_a_submission_passes_over_an_id_that_images_share(pets):
    pd.DataFrame({"Image": pets.ids[:4], "Id": "new_whale"}).to_csv("sample.csv", index=False)
    options = {**pets.options, "data": "sample.csv", "image_dir": pets.folder}
    results = tfpipe.predict(**options, probabilities=True)
    found = pd.read_csv(f"{results.output_dir}/submission.csv")
    assert list(found["Image"]) == list(pets.ids[:4])


def test_pooled_units_imply_a_submission(pets):
    pd.DataFrame({"path": pets.ids[:4], "case": list("aabb")}).to_csv("cases.csv", index=False)
    options = {**pets.options, "data": "cases.csv", "image_dir": pets.folder}
    results = tfpipe.predict(**options, unit_column="case", pool_units=True)
    assert list(pd.read_csv(f"{results.output_dir}/submission.csv")["case"]) == ["a", "b"]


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
