"""The options that say what the data is."""

import dataclasses
from typing import Any

from tfpipe.config.layers import by_content
from tfpipe.config.options import Options, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    data: Any = by_content(None, "path", "Class folders, a CSV (path,label) or a TFRecord glob.")
    image_dir: str | None = by_content(
        None, "path", "The folder that a CSV's paths are relative to. Default: the CSV's own."
    )
    mask_dir: str | None = by_content(
        None, "path", "Segmentation: the folder of masks, which are named after their images."
    )
    path_column: str | None = option(None, "text", "The CSV column of image paths.")
    label_column: tuple[str, ...] = option(
        (), "texts", "The CSV column of labels, or one column for each of the model's outputs."
    )
    group_by: tuple[str, ...] = option((), "texts", "CSV columns to break the metrics down by.")
    image_key: str | None = option(None, "text", "The TFRecord feature with the encoded image.")
    label_key: str | None = option(None, "text", "The TFRecord feature with the label.")
    limit: int | None = option(None, "int", "Score a sample of this many images.", least=1)
    ignore_exif: bool = option(False, "bool", "Ignore EXIF orientation, as timm and Keras do.")
