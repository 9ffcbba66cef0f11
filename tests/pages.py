"""Reads a report as a browser's parser would."""

import base64
import io
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="module", autouse=True)
def unhurried():
    """A busy machine must not cost a test its thumbnails."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfpipe.report.pictures._SECONDS_FOR_THUMBNAILS", 600)
        yield


class Element:
    def __init__(self, tag, attributes=()):
        self.tag, self.attributes, self.children = tag, dict(attributes), []

    @property
    def text(self):
        return "".join(c if isinstance(c, str) else c.text for c in self.children).strip()

    def all(self, tag=None):
        found = []
        for child in self.children:
            if isinstance(child, Element):
                found += [child] * (tag in (None, child.tag)) + child.all(tag)
        return found

    def titles(self):
        return [caption.text for caption in self.all("figcaption")]

    def figure(self, start):
        (found,) = (f for f in self.all("figure") if any(t.startswith(start) for t in f.titles()))
        return found

    def rows(self):
        return [[cell.text for cell in row.all("td")] for row in self.all("tr")[1:]]

    def captions(self):
        return [[line.text for line in item.all("span")] for item in self.all("li")]

    def images(self):
        contents = (base64.b64decode(i.attributes["src"].split(",")[1]) for i in self.all("img"))
        return [np.asarray(Image.open(io.BytesIO(content))) for content in contents]

    @property
    def answer(self):
        return self.all("p")[0].text


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("")]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, attributes)
        self.open[-1].children.append(element)
        if tag not in ("img", "meta"):
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(html):
    parser = _Parser()
    parser.feed(html)
    (root,) = parser.open
    return root


def report(results):
    return parse(Path(results.output_dir, "report.html").read_text(encoding="utf-8"))
