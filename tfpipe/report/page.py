"""A report as one HTML file that works offline. All text is escaped, and no script runs."""

import base64
import dataclasses
import functools
import io
from collections.abc import Sequence
from typing import Any, ClassVar

import jinja2
import numpy as np
from PIL import Image

from tfpipe.report.charts import Bars, Plot
from tfpipe.report.progress import printable

THUMBNAIL_SIDE = 128
# These bound the size of a page, whatever the size of the data.
MOST_ROWS = 200
_MOST_CHARACTERS = 160
# A table of more rows than the first number shows the second, until it is unfolded.
_LONG_TABLE, _FOLDED_TABLE = 15, 10
GALLERY_ROW = 9  # The pictures that fit across a page.


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells are shown as text. `shades`, 0 to 1, tint the cells after each row's first."""

    kind: ClassVar[str] = "table"
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    title: str = ""
    shades: Sequence[Sequence[float]] | None = None
    marked: int | None = None  # A row to stress.

    @property
    def fold_after(self) -> int | None:
        return _FOLDED_TABLE if len(self.rows) > _LONG_TABLE and not self.shades else None


@dataclasses.dataclass(frozen=True)
class Facts:
    """Names and their values."""

    kind: ClassVar[str] = "facts"
    entries: Sequence[tuple[str, Any]]
    title: str = ""


@dataclasses.dataclass(frozen=True)
class Code:
    kind: ClassVar[str] = "code"
    text: str
    title: str = ""


@dataclasses.dataclass(frozen=True)
class Picture:
    """`source` is a data URI from `thumbnail`; without one, the caption stands alone."""

    source: str | None
    caption: Sequence[str]
    name: str = ""  # The image's own, which is kept to one line.


@dataclasses.dataclass(frozen=True)
class Gallery:
    kind: ClassVar[str] = "gallery"
    pictures: Sequence[Picture]
    title: str = ""
    fold_after: int | None = None


Block = str | Table | Facts | Code | Gallery | Plot | Bars


@dataclasses.dataclass(frozen=True)
class Section:
    """A string is a paragraph. None is left out, and so is a section with nothing in it."""

    title: str
    blocks: Sequence[Block | None]


def as_image(pixels: np.ndarray) -> Image.Image:
    """From uint8 [height, width, channels]: the first three bands, or else the first."""
    return Image.fromarray(pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0])


def thumbnail(pixels: np.ndarray) -> str:
    """Small images stay exact, and the rest become JPEGs."""
    image = as_image(pixels)
    form = "png" if max(image.size) <= 64 else "jpeg"
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    content = io.BytesIO()
    image.save(content, form, quality=80)
    return f"data:image/{form};base64,{base64.b64encode(content.getvalue()).decode()}"


def render_page(
    title: str,
    opening: Sequence[str],
    sections: Sequence[Section],
    *,
    cautions: Sequence[str] = (),
) -> str:
    """The first sentence of `opening` is the answer, and is set large."""
    kept = [Section(one.title, [block for block in one.blocks if block]) for one in sections]
    return _template().render(
        title=title,
        opening=opening,
        cautions=cautions,
        sections=[one for one in kept if one.blocks],
        most_rows=MOST_ROWS,
    )


def short(value: Any, most: int = _MOST_CHARACTERS) -> str:
    text, half = str(value), most // 2
    return printable(text if len(text) <= most else f"{text[:half]} ... {text[-half:]}")


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfpipe.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"short": short, "printable": printable}
    return environment.get_template("page.html")
