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
from tfpipe.data.class_names import OwnNames
from tfpipe.data.class_words import words_for
from tfpipe.data.masks import palette
from tfpipe.data.opening import open_source
from tfpipe.data.sources import records
from tfpipe.report import figures, pictures, sections, terminal
from tfpipe.report.charts import Axis, bar_chart, line_chart, scatter_chart
from tfpipe.report.page import Code, Facts, Gallery, Picture, Section, Table, render_page
from tfpipe.tasks.classification import Classification
from tfpipe.tasks.figures import Histogram, Series

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;{{ 7*7 }}<script>"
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


def test_file_class_and_group_names_stay_text(pets, tmp_path):
    lines = ["path,label,site"]
    for at in range(12):
        shutil.copy(pets.folder / pets.ids[at], tmp_path / f"<b>{at}.png")
        lines.append(f"<b>{at}.png,{at % 7},<u>{at % 2}")
    (tmp_path / "test.csv").write_text("\n".join(lines))
    names = [f"{MARKUP}{at}" for at in range(7)]
    options = {**pets.options, "data": tmp_path / "test.csv"}
    page = pages.report(tfpipe.evaluate(**options, class_names=names, group_by="site"))
    assert sorted(row[0] for row in page.figure("Classes").rows()) == names
    assert sorted(row[:2] for row in page.figure("By site").rows()) == [
        ["<u>0", "6"],
        ["<u>1", "6"],
    ]
    assert page.figure("Confidently wrong").captions()[0][-1].startswith("<b>")
    assert not page.all("script") + page.all("u")
    assert all("onerror" not in element.attributes for element in page.all())


def test_every_kind_of_block_escapes_every_text():
    def page(text):
        blocks = [
            text,
            Table([text], [[text]], text),
            Facts([(text, text)], text),
            Code(text, text),
            Gallery([Picture(None, [text], text)], text),
            bar_chart(text, [text], [1], texts=[text]),
            line_chart(text, [Series(text, [1], [1])], x_label=text, y_label=text),
            scatter_chart(text, [(text, 1, 2, 3)], x_label=text, y_label=text, value_label=text),
        ]
        return pages.parse(render_page(text, [text], [Section(text, blocks)], cautions=[text]))

    plain, marked = page("PLAIN"), page(MARKUP[:30])
    assert marked.text == plain.text.replace("PLAIN", MARKUP[:30])
    assert [(e.tag, list(e.attributes)) for e in marked.all()] == [
        (e.tag, list(e.attributes)) for e in plain.all()
    ]


@pytest.mark.parametrize(("count", "folded"), [(15, 0), (16, 6), (500, 190)])
def test_a_long_table_is_folded_but_for_its_marked_row(count, folded):
    table = Table(["n"], [[at] for at in range(count)], marked=12)
    page = pages.parse(render_page("", [], [Section("", [table])]))
    hidden = [int(row.text) for row in page.all("tr") if row.attributes.get("class") == "more"]
    assert hidden == [at for at in range(10, 10 + folded) if at != 12]
    assert len(page.all("details")) == bool(folded)


@pytest.mark.parametrize(
    ("values", "first", "last"),
    [
        ([0.05301, 0.358, 1], "0 to 0.1", "0.9 to 1"),
        ([-31.7, 2, 18.2], "-35 to -30", "15 to 20"),
        ([100_000.5, 100_004.2], "100,000.5 to 100,001", "100,004 to 100,004.5"),
        ([0, 0], "-1 to -0.8", "0.8 to 1"),
    ],
)
def test_a_histogram_has_round_bins_that_hold_every_value(values, first, last):
    bars = figures.draw(Histogram("", np.array(values, np.float32))).bars
    assert (bars[0].label, bars[-1].label) == (first, last)
    assert sum(int(bar.text) for bar in bars) == len(values)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["n01440764", "n99999999"], "tench|n99999999"),
        (["n01440764 Schleie, Tinca tinca", "n99999999 yeti"], "Schleie|yeti"),
        (OwnNames(["n01440764", "n99999999"], ["n01440764", "yeti, snowman"]), "tench|yeti"),
        (["n01440764 crane", "n99999999 crane"], "crane (n01440764)|crane (n99999999)"),
        (None, "n01440764|n99999999"),
    ],
)
def test_synsets_get_the_lists_words_or_else_imagenets(names, expected):
    assert words_for(names)("n01440764|n99999999") == expected


def test_a_name_that_has_its_words_does_not_get_them_twice():
    names = ["background", "n01440764 tench, Tinca tinca"]
    assert list(map(words_for(names), names)) == names


def test_a_timm_models_class_numbers_get_words_only_if_it_is_imagenets():
    task = Classification(ClassificationOptions(), [1000])
    row = {"prediction": np.array([2]), "confidence": np.array([0.5])}
    shown = task.as_shown("resnet18.a1_in1k").presentation
    assert shown.in_words(row)[1] == "2 great white shark (0.50)"
    assert task.as_shown("birds.keras").presentation.in_words(row)[1] == "2 (0.50)"


def test_people_read_words_and_files_keep_synsets(pets, capsys):
    names = [f"n0000000{at} beast {at}, brute" for at in range(len(samples.CLASSES))]
    data = pets.images[:30], pets.labels[:30]
    old, new = (
        tfpipe.evaluate(model, data, class_names=names, views="identity", **QUIET)
        for model in (pets.model, samples.small_model(seed=1))
    )
    terminal.show(new)
    assert "beast" in capsys.readouterr().out
    page, compared = pages.report(new), tfpipe.compare(old, new)
    assert page.figure("Confusion matrix").rows()[0][0] == "beast 0"
    assert "beast 0 (n00000000)" in page.figure("Classes").text
    for one in (page, pages.report(compared)):
        assert one.captions()[0][0].startswith("label: beast")
    assert pages.report(compared).figure("By class").rows()[0][0].startswith("beast")
    assert new.per_class[0]["class"] == "n00000000"
    for path in (Path(new.output_dir, "predictions.csv"), Path(compared.output_dir, "changes.csv")):
        assert "beast" not in path.read_text()


def test_a_name_that_is_not_unicode_is_spelt_out():
    assert b"caf\\udce9" in render_page("caf\udce9", [], []).encode()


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


@pytest.mark.parametrize("values", [[0.8719, 0.9], [-3, 700], [5, 5], [0, 0], [1e-9, 2e-9], [1, 3]])
def test_an_axis_encloses_its_values_with_a_few_ticks(values):
    axis = Axis.around("", [*values, np.nan], 0, 100)
    assert 2 <= len(axis.ticks) <= 8
    assert all(0 <= axis.at(value) <= 100 for value in values)


def test_marks_stand_in_proportion_to_their_values():
    chart = bar_chart("", ["a", "b"], [-1, 2], intervals=[None, [1, 3]])
    assert (chart.zero, [bar.span for bar in chart.bars]) == (25, [(0, 25), (25, 50)])
    assert chart.bars[1].whisker == (50, 50)
    points = [("a", 0, 0, 5), ("b", 1, 1, 6), ("c", 4, 4, 7), ("unknown", 2, np.nan, 1)]
    dots = scatter_chart("", points, x_label="", y_label="", value_label="").traces[0].dots
    a, b, c = (np.array(dot.at) for dot in dots)
    np.testing.assert_allclose(b, a + (c - a) / 4, atol=0.1)
    assert c[0] > a[0]
    assert c[1] < a[1]
    assert [dot.colour for dot in dots] == ["#440154", "#21918c", "#fde725"]  # Viridis.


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


def test_a_stream_has_no_pictures_and_several_models_are_ranked(pets):
    data = tf.data.Dataset.from_tensor_slices((pets.images, pets.labels))
    results = tfpipe.evaluate([samples.small_model(seed=1), pets.model], data, **QUIET)
    page = pages.report(results)
    assert not page.all("img")
    assert [row[0] for row in page.figure("Models").rows()] == [m["model"] for m in results.models]
    assert "The best of 2" in page.answer


def test_an_adaptive_run_states_its_real_cost(pets, monkeypatch):
    monkeypatch.setattr("tfpipe.engine.runner.Runner.calibrate", lambda _: 3.5)
    results = tfpipe.evaluate(**pets.options, views="affine5", adaptive=True)
    assert results.mean_views < 5
    assert f"{results.mean_views:.3g} model passes" in pages.report(results).answer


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
