"""A PNG of labelled pictures, in titled rows."""

import io
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfpipe.report.page import as_image

_ACROSS = 8
LEAST_SIDE = 160
_GAP = 10
_LINE = 15
_CHARACTER = 6.5


class Tile(NamedTuple):
    pixels: np.ndarray  # uint8, [height, width, channels]
    label: str
    answer: str


def draw_sheet(rows: Sequence[tuple[str, Sequence[Tile]]]) -> bytes:
    """Pictures are never resampled: small ones are enlarged by a whole factor."""
    tiles = [tile for _, row in rows for tile in row]
    height, width = np.max([tile.pixels.shape[:2] for tile in tiles], 0).tolist()
    zoom = -(-LEAST_SIDE // max(height, width))
    cell_width = max(width * zoom, LEAST_SIDE) + _GAP

    def caption(tile: Tile) -> list[str]:
        characters = int((cell_width - _GAP) / _CHARACTER)
        return [line for text in tile[1:] for line in textwrap.wrap(text, characters, max_lines=6)]

    cell_height = height * zoom + _LINE * max(len(caption(tile)) for tile in tiles) + _GAP
    across = min(len(rows[0][1]), _ACROSS)
    row_height = 2 * _LINE + cell_height * -(-len(rows[0][1]) // across)
    sheet = Image.new("RGB", (_GAP + across * cell_width, len(rows) * row_height), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for number, (title, row) in enumerate(rows):
        pen.text((_GAP, number * row_height + _GAP), title, "navy", font)
        for position, tile in enumerate(row):
            x = _GAP + position % across * cell_width
            y = number * row_height + 2 * _LINE + position // across * cell_height
            sheet.paste(as_image(tile.pixels.repeat(zoom, 0).repeat(zoom, 1)), (x, y))
            for line, text in enumerate(caption(tile)):
                pen.text((x, y + height * zoom + 2 + line * _LINE), text, "black", font)
    content = io.BytesIO()
    sheet.save(content, "PNG")
    return content.getvalue()
