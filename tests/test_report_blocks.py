"""Tables, charts and the page that holds them, from plain values."""

import numpy as np
import pytest

from tests import pages
from tfpipe.report import figures
from tfpipe.report.charts import Axis, bar_chart, line_chart, scatter_chart
from tfpipe.report.page import Code, Facts, Gallery, Picture, Section, Table, render_page
from tfpipe.tasks.figures import Histogram, Series

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;{{ 7*7 }}<script>"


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


def test_a_name_that_is_not_unicode_is_spelt_out():
    assert b"caf\\udce9" in render_page("caf\udce9", [], []).encode()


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
