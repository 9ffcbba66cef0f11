"""The options that say what the data is."""

import dataclasses
from typing import Any

from tfpipe.config.layers import by_content
from tfpipe.config.options import Options, option
from tfpipe.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    data: Any = by_content(
        None,
        "path",
        "Class folders, also zipped; a table (path,label); or Parquet, tar or TFRecord shards.",
    )
    image_dir: str | None = by_content(
        None, "path", "The folder that a table's paths are relative to. Default: its own."
    )
    mask_dir: str | None = by_content(
        None, "path", "Segmentation: the folder of masks, which are named after their images."
    )
    path_column: str | None = option(None, "text", "The column of image paths.")
    label_column: tuple[str, ...] = option(
        (), "texts", "The column of labels, or one column for each of the model's outputs."
    )
    group_by: tuple[str, ...] = option((), "texts", "Columns to break the metrics down by.")
    unit_column: str | None = option(
        None, "text", "The column, such as a patient, whose images are not independent."
    )
    pool_units: bool = option(
        False,
        "bool",
        "Give each unit one answer, from the mean of its images, and score the units.",
    )
    image_key: str | None = option(None, "text", "In shards, the feature with the image.")
    label_key: str | None = option(None, "text", "In shards, the feature with the label.")
    record_shape: tuple[int, ...] = option(
        (), "ints", "The shape of raw pixels, for TFRecords that do not give it.", least=1
    )
    limit: int | None = option(None, "int", "Score a sample of this many images.", least=1)
    ignore_exif: bool = option(False, "bool", "Ignore EXIF orientation, as timm and Keras do.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.record_shape) not in (0, 2, 3):
            raise InputError("--record_shape is a height, a width and channels, such as 32,32,3.")
        if self.pool_units and not self.unit_column:
            raise InputError(
                "--pool_units needs --unit_column, and goes to the run that is scored."
            )

    @property
    def columns(self) -> dict[str, str]:
        """Those that are read beside the paths and labels, each with the flag that names it."""
        unit = {self.unit_column: "unit_column"} if self.unit_column else {}
        return unit | dict.fromkeys(self.group_by, "group_by")
