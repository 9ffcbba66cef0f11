"""The page of a run has that run's figures and pictures."""

import dataclasses
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.metrics import confusion_matrix

import tfpipe
from tests import pages, samples
from tests.pages import unhurried  # noqa: F401
from tfpipe.config.data import DataOptions
from tfpipe.config.tasks import ClassificationOptions
from tfpipe.data.masks import palette
from tfpipe.data.opening import open_source
from tfpipe.data.sources import records
from tfpipe.report import figures, pictures, sections, terminal
from tfpipe.report.page import render_page
from tfpipe.tasks.classification import Classification

QUIET = {"precision": "float32", "quiet": True, "normalize": "unit"}


@pytest.fixture(scope="module")
def flipped(pets, tmp_path_factory):
    results = tfpipe.evaluate(**pets.options, output_dir=tmp_path_factory.mktemp("run"))
    return results, pages.report(results)


def test_it_opens_with_the_score_the_gain_its_significance_and_the_cost(pets, flipped):
    results, page = flipped
    single, both = (
        (p.argmax(1) == pets.labels).mean() for p in (pets.probabilities(), pets.flip_mean())
    )
    assert f"top1 {both:.4f}" in page.answer
    assert f"loss of {single - both:.4f}" in page.answer
    assert ("not significant" in page.answer) == (results.comparison["p_value"] >= 0.05)
    assert "2 model passes an image" in page.answer
    assert page.all("header")[0].text.count("model passes") == 1


@pytest.mark.parametrize(
    ("gain", "p_value", "words"),
    [
        (0.02, 0.01, "a significant gain of 0.0200"),
        (-0.02, 0.01, "a significant loss of 0.0200"),
        (0.0, 1.0, "no gain"),
        (0.02, 0.06, "a gain of 0.0200 against the single view, which is not significant"),
    ],
)
def test_the_answer_claims_no_more_than_the_test(gain, p_value, words):
    assert words in sections.answer({"top1": 0.5}, {"gain": gain, "p_value": p_value}, 2)


def test_it_needs_nothing_outside_itself(flipped):
    elements = flipped[1].all()
    addresses = [v for e in elements for k, v in e.attributes.items() if k in ("src", "href")]
    assert addresses
    assert all(address.startswith("data:image/") for address in addresses)
    assert not {"script", "link", "iframe"} & {element.tag for element in elements}
    assert "url(" not in flipped[1].all("style")[0].text


def test_the_view_sheet_shows_what_the_model_gets(pets, flipped):
    sheet = flipped[1].figure(pets.ids[0])
    assert sheet.captions() == [["identity"], ["hflip"]]
    np.testing.assert_array_equal(sheet.images(), [pets.images[0], pets.images[0, :, ::-1]])


def test_the_confusion_matrix_is_scikit_learns(pets, flipped):
    rows = flipped[1].figure("Confusion matrix").rows()
    assert [row[0] for row in rows] == samples.CLASSES
    expected = confusion_matrix(pets.labels, pets.flip_mean().argmax(1))
    assert [[int(cell or 0) for cell in row[1:]] for row in rows] == expected.tolist()


def test_each_gallery_has_the_right_images_under_their_own_names(pets, flipped):
    merged = pets.flip_mean()
    before, now = (p.argmax(1) == pets.labels for p in (pets.probabilities(), merged))
    kinds = {
        "Confidently wrong": (~now, merged[np.arange(len(merged)), pets.labels], 27),
        "Fixed": (now & ~before, -merged.max(1), 9),
        "Broken": (before & ~now, -merged.max(1), 9),
    }
    assert flipped[1].all("figure")[0].titles()[0].startswith("Confidently wrong")
    assert len(flipped[1].all("section")[0].all("figure")) == len(kinds)
    for title, (qualifies, rank, most) in kinds.items():
        surest = [at for at in np.argsort(rank) if qualifies[at]][:most]
        gallery = flipped[1].figure(title)
        assert [lines[-1] for lines in gallery.captions()] == [pets.ids[at] for at in surest]
        np.testing.assert_array_equal(gallery.images(), pets.images[surest])


def test_many_classes_show_their_top_confusions_in_a_small_page():
    random = np.random.default_rng(0)
    label = random.integers(0, 20_000, 200_000)
    prediction = np.where(random.random(len(label)) < 0.5, label, np.roll(label, 1))
    label[:50], prediction[:50] = 7, 9
    rows = {"label": label, "prediction": prediction, "confidence": random.random(len(label))}
    names = [f"{at} {'<' * 500}" for at in range(20_000)]
    task = Classification(ClassificationOptions(class_names=names), [len(names)])
    parts = [sections.breakdown(task.metrics.details(rows)), figures.errors(task, rows, None)]
    html = render_page("", [], parts)
    assert len(html) < 500_000
    first = pages.parse(html).figure("The most frequent confusions").rows()[0]
    assert [cell.split()[0] for cell in first] == ["7", "9", "50"]


def test_regression_shows_its_largest_errors_from_float_arrays(pets):
    model, images = samples.small_model(1, activation=None), pets.images[:20] / 255
    labels = model(images).numpy()[:, 0]
    labels[[3, 11]] += [100, -50]
    results = tfpipe.evaluate(model, (images, labels), task="regression", quiet=True)
    page = pages.report(results)
    worst = page.figure("Largest errors")
    assert [lines[-1] for lines in worst.captions()[:2]] == ["image 3", "image 11"]
    np.testing.assert_allclose(worst.images()[0], pets.images[3], atol=3)
    assert len(page.figure("Prediction against label").all("g")[0].all("circle")) == 20
    assert f"mae {results.metrics['mae']:.4f}" in page.answer


def test_multilabel_shows_the_image_with_most_labels_wrong(pets):
    model, images = samples.small_model(3, activation="sigmoid"), pets.images[:20]
    labels = (model(images / 255).numpy() > 0.5).astype(np.int32)
    labels[5] = 1 - labels[5]
    options = {"task": "multilabel", "views": "identity", **QUIET}
    page = pages.report(tfpipe.evaluate(model, (images, labels), **options))
    assert [lines[-1] for lines in page.figure("Most labels wrong").captions()] == ["image 5"]
    assert len(page.figure("Classes, the lowest average_precision").rows()) == 3


def test_segmentation_draws_the_true_and_the_predicted_mask():
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Softmax()])
    images = np.zeros((4, 8, 8, 3), np.uint8)
    images[..., 1] = 255
    masks = np.ones((4, 8, 8), np.int32)
    masks[2, :, :4] = 2
    page = pages.report(tfpipe.evaluate(model, (images, masks), task="segmentation", **QUIET))
    worst = page.figure("Lowest IoU")
    assert worst.captions()[0] == ["IoU 0.25", "image 2"]
    _, true, predicted = worst.images()
    np.testing.assert_allclose(true, 0.75 * palette()[masks[2]], atol=1)
    np.testing.assert_allclose(predicted, 0.75 * palette()[masks[0]], atol=1)


def test_predict_counts_its_answers_and_claims_no_score(pets):
    page = pages.report(tfpipe.predict(**pets.options, views="flip"))
    assert "no score" in page.answer
    counts = np.bincount(pets.flip_mean().argmax(1))
    shown = [span.text for span in page.figure("The most frequent answers").all("span")]
    assert shown[0:3:2] == [str(counts.argmax()), str(counts.max())]
    least = pets.ids[pets.flip_mean().max(1).argmin()]
    assert page.figure("Least confident").captions()[0][-1] == least


@pytest.fixture(scope="module")
def sweep(pets, tmp_path_factory):
    """Two models and a broken one. The names of files, classes and groups are markup or synsets."""
    folder, lines = tmp_path_factory.mktemp("sweep"), ["path,label,site"]
    for at in range(30, 60):
        shutil.copy(pets.folder / pets.ids[at], folder / f"<b>{at}.png")
        lines.append(f"<b>{at}.png,n0000000{pets.labels[at]},<u>{at % 2}")
    (folder / "test.csv").write_text("\n".join(lines))
    samples.small_model(seed=1).save(folder / "worse.keras")
    (folder / "broken.keras").write_text("not a model")
    return tfpipe.evaluate(
        [folder / "worse.keras", pets.model_path, folder / "broken.keras"],
        folder / "test.csv",
        class_names=[f"n0000000{at} <script>beast {at}, brute" for at in range(7)],
        group_by="site,label",
        views="identity",
        output_dir=folder / "run",
        **QUIET,
    )


def test_several_models_are_ranked_and_a_broken_one_is_named_at_the_top(sweep):
    page = pages.report(sweep)
    assert "The best of 2, model.keras" in page.answer
    ranked = [Path(row[0]).name for row in page.figure("Models").rows()]
    assert ranked == ["model.keras", "worse.keras", "broken.keras"]
    assert "broken.keras is not scored" in page.all("header")[0].text


def test_file_class_and_group_names_stay_text(sweep):
    page = pages.report(sweep)
    sites = sorted(row[:2] for row in page.figure("By site").rows())
    assert sites == [["<u>0", "15"], ["<u>1", "15"]]
    assert page.figure("Confidently wrong").captions()[0][-1].startswith("<b>")
    assert not page.all("script") + page.all("u")


def test_people_read_words_and_files_keep_synsets(sweep, capsys):
    terminal.show(sweep)
    printed = capsys.readouterr().out
    assert "beast" in printed
    assert "n0000000" not in printed
    old, new = (Path(sweep.output_dir, "models", name) for name in ("model.keras", "worse.keras"))
    compared = tfpipe.compare(old, new, max_drop=0, each_group=True)
    page, comparison = pages.report(sweep), pages.report(compared)
    assert page.figure("Confusion matrix").rows()[0][0].startswith("<script>beast")
    assert "<script>beast 4 (n00000004)" in page.figure("Classes").text
    for one in (page, comparison):
        assert one.captions()[0][0].startswith("label: <script>beast")
    assert "top1 for label=<script>beast" in comparison.all("header")[0].text
    assert "n0000000" not in comparison.text
    assert sweep.per_class[-1]["class"] == "n00000006"
    for path in (new / "predictions.csv", Path(compared.output_dir, "changes.csv")):
        assert "beast" not in path.read_text()


def test_an_adaptive_run_states_its_real_cost_and_a_stream_has_no_pictures(pets, monkeypatch):
    monkeypatch.setattr("tfpipe.engine.runner.Runner.calibrate", lambda _: 1.0)
    data = tf.data.Dataset.from_tensor_slices((pets.images, pets.labels))
    results = tfpipe.evaluate(pets.model, data, adaptive=True, **QUIET)
    page = pages.report(results)
    assert 1 < results.mean_views < 2
    assert f"{results.mean_views:.3g} model passes" in page.answer
    assert not page.all("img")


def test_pictures_are_upright_and_a_missing_or_late_one_is_left_out(tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in "abc":
        Image.new("RGB", (1600, 800)).save(tmp_path / f"{name}.jpg", exif=exif)
    found = open_source(DataOptions(data=tmp_path), labelled=False)
    (tmp_path / "a.jpg").unlink()
    assert {k: v.shape for k, v in pictures.read_pictures(found, [0, 1]).items()} == {
        1: (400, 200, 3)
    }
    assert pictures.read_pictures(dataclasses.replace(found, ignore_exif=True), [1])[1].shape == (
        200,
        400,
        3,
    )
    monkeypatch.setattr(pictures, "_SECONDS_FOR_THUMBNAILS", -1)
    assert list(pictures.read_pictures(found, [1, 2])) == [1]


def test_records_give_their_own_pictures_from_near_their_start(pets, tmp_path, monkeypatch):
    path = str(tmp_path / "pets.tfrecord")
    with tf.io.TFRecordWriter(path) as writer:
        for id_ in pets.ids:
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(
                (pets.folder / id_).read_bytes()
            )
            writer.write(example.SerializeToString())
    found = open_source(DataOptions(data=path), labelled=False)
    np.testing.assert_array_equal(pictures.read_pictures(found, [40, 3])[40], pets.images[40])
    monkeypatch.setattr(
        records, "_QUICKLY_SCANNED_BYTES", (tmp_path / "pets.tfrecord").stat().st_size / 2
    )
    assert found.is_near(np.array([3, 40])).tolist() == [True, False]
