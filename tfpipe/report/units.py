"""What a report says of `--unit_column`."""

from typing import Any

import numpy as np

from tfpipe.report.verdict import number

_FEW = 20


def facts(column: str | None, units: np.ndarray | None, *, pooled: bool) -> dict[str, Any] | None:
    """The entry `units` of `results.json`."""
    if units is None:
        return None
    sizes = np.unique(units, return_counts=True)[1]
    return {
        "column": column,
        "count": len(sizes),
        "most_images": int(sizes.max()),
        "pooled": pooled,
    }


def counted(summary: dict[str, Any]) -> str:
    """What a row of the results is, in the plural."""
    return "units" if (summary.get("units") or {}).get("pooled") else "images"


def extent(summary: dict[str, Any]) -> str:
    """For a title."""
    images, units = f"{summary['examples']:,} images", summary.get("units")
    return f"{images} in {units['count']:,} unit{'s' * (units['count'] > 1)}" if units else images


def sentences(summary: dict[str, Any]) -> list[str]:
    if not (units := summary.get("units")):
        return []
    found = [f"The column {units['column']} groups the images into units."]
    if units["pooled"]:
        found.append("Each unit has one answer, and all figures count units.")
    elif summary["metrics"]:
        found.append("Intervals and tests take only the units as independent.")
    else:
        return []
    if of_images := units.get("image_metrics"):
        name = summary["headline"]
        found.append(f"Image by image, {name} is {number(of_images[name])}.")
    if summary["metrics"] and units["count"] < _FEW:
        found.append("With so few units, an interval is only a rough guide.")
    return [" ".join(found)]
