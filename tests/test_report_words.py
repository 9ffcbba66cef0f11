"""People read words in place of synsets, and files keep the synsets."""

import numpy as np
import pytest

from tests import pages
from tfpipe.config.tasks import ClassificationOptions
from tfpipe.data.class_names import OwnNames
from tfpipe.data.class_words import words_for
from tfpipe.report import (
    analysis_decisions,
    figures,
    pseudo_labels,
    verdict,
)
from tfpipe.report.page import Section
from tfpipe.tasks.classification import Classification
from tfpipe.tasks.figures import Curves, Series

TENCH, GOLDFISH = "n01440764", "n01443537"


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


def test_a_curves_title_and_legend_have_words():
    curves = Curves(f"ROC curve of {TENCH}", [Series(GOLDFISH, [0, 1], [0, 1])], "", "")
    plot = figures.draw(curves, words_for([TENCH, GOLDFISH]))
    assert (plot.title, plot.traces[0].name) == ("ROC curve of tench", "goldfish")


def test_advice_on_the_order_keeps_the_synsets_to_copy_and_explains_them():
    advice = f"List the classes in that order as --class_names: {GOLDFISH}, {TENCH}."
    summary = {"class_names": [TENCH, GOLDFISH], "unreadable": 0}
    summary["better_order"] = {"score": 0.9, "now": 0.1, "advice": advice}
    (said,) = verdict.cautions(summary)
    assert said.endswith(f"{advice} In words, {GOLDFISH} is goldfish, {TENCH} is tench.")


def test_an_analysis_names_each_thresholds_class_in_words():
    entry = {"class": TENCH, "threshold": 0.5, "chosen_by": 0, "positives": 0}
    for rate in ("sensitivity", "specificity"):
        entry |= {rate: None, f"{rate}_interval": None}
    summary = {
        "operating_point": {"metric": "sensitivity", "target": 0.9, "per_class": [entry]},
        "recommended": {"views": ["identity"]},
    }
    assert analysis_decisions.tables(summary)[0].rows[0][0] == "tench"
    for sentences in (analysis_decisions.sentences, analysis_decisions.cautions):
        assert "class tench" in sentences(summary)[0]


def test_the_pseudo_labels_are_counted_by_words(monkeypatch):
    monkeypatch.setattr(pseudo_labels, "run_section", lambda _: Section("", []))
    labels = {"per_class": [3, 4], "kept": 7, "cutoff": 0.9, "quality": {}}
    summary = {"class_names": [TENCH, GOLDFISH], "labels": labels, "examples": {"data": 9}}
    summary |= {"model": "", "shared_images": [], "unreadable": 0}
    summary |= dict.fromkeys(["retraining", "curves", "target_precision"])
    chart = pages.parse(pseudo_labels.page(summary)).figure("Labels of each class")
    assert [span.text for span in chart.all("span") if span.text] == ["tench", "3", "goldfish", "4"]
