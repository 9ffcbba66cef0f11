"""What a hub gives, and the parts of a config that all its libraries have."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfpipe.errors import InputError
from tfpipe.models.preprocessing import Normalization

Config = dict[str, Any]
Preset = dict[str, Any]  # Defaults for the preprocessing options.


@dataclasses.dataclass
class HubModel:
    network: Any  # A Keras model, or a `torch.nn.Module` from images to logits.
    preset: Preset
    class_names: list[str] | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    digest: str = ""  # Of all but the weights that decides what a module computes.


def config_digest(config: Config, version: str) -> str:
    return hashlib.sha256(json.dumps([config, version], sort_keys=True).encode()).hexdigest()


def names_in_order(given: Any) -> list[str] | None:
    """From a list, or a table by index. None for placeholders, and for a table with gaps."""
    if isinstance(given, Mapping):
        given = [given.get(str(index)) for index in range(len(given))]
    if not given or None in given:
        return None
    names = [" ".join(str(name).split()) for name in given]
    if all(re.fullmatch(f"(?i)((label|class)[_ ]?)?{at}", name) for at, name in enumerate(names)):
        return None
    return names


def scaling(scale: Any, offset: Any, channels: int, *, bgr: bool = False) -> Normalization:
    scales, offsets = (tuple(np.broadcast_to(v, channels).tolist()) for v in (scale, offset))
    return Normalization(scales, offsets, bgr, name="the preset's")


def standardising(
    mean: Any, deviation: Any, channels: int, notes: list[str], levels: float = 255
) -> Preset:
    if {np.size(mean), np.size(deviation)} - {1, channels}:
        notes.append(f"its mean and deviation are not for {channels} channel(s), and are not used.")
        return {}
    mean, deviation = np.array(mean, float), np.array(deviation, float)
    return {"normalize": scaling(1 / levels / deviation, -mean / deviation, channels)}


def resizing(how: str, fraction: float, interpolation: str, notes: list[str]) -> Preset:
    """As Pillow does it, which antialiases."""
    if fraction > 1:
        notes.append(f"its crop is {fraction:.3g} of the resized image. tfpipe pads nothing: 1.")
    if interpolation not in ("nearest", "bilinear", "bicubic", "lanczos"):
        notes.append(f"it resizes with the {interpolation} filter, and tfpipe with bilinear.")
        interpolation = "bilinear"
    return {
        "resize": how,
        "crop_fraction": min(fraction, 1.0),
        "interpolation": interpolation,
        "antialias": True,
    }


def check_channels(name: str, channels: int) -> None:
    if channels not in (1, 3):
        raise InputError(f"{name} takes {channels} channels, but its processor reads grey or RGB.")


def finished(
    name: str, network: Any, preset: Preset, names: list[str] | None, notes: list[str], digest: str
) -> HubModel:
    return HubModel(network, preset, names, [f"{name}: {note}" for note in notes], digest)
