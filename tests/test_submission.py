"""`submission.csv`, which has the ids of the table that was given."""

import numpy as np
import pandas as pd
import pytest

import tfpipe
from tests import jobs
from tests.samples import CLASSES, small_model

_blank_reports = pytest.fixture(jobs.blank_reports, scope="module", autouse=True)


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
