"""Transformers' image processors, as defaults for the preprocessing options."""

import re
from typing import Any

import numpy as np
from PIL import Image

from tfpipe.errors import InputError
from tfpipe.models.hub import hub_model
from tfpipe.models.hub.hub_model import Config, Preset
from tfpipe.models.hub.repository import Repository
from tfpipe.models.preprocessing import Normalization

_VIT = {
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), True),
    **{"size": 224, "resample": 2, "rescale_factor": 1 / 255, "image_mean": 0.5, "image_std": 0.5},
}
# The defaults of the processors that are followed without importing Transformers.
_PLAIN: dict[str, Config] = {
    "ViT": _VIT,
    "Beit": _VIT | {"resample": 3, "crop_size": 224},
    "DeiT": _VIT | {"resample": 3, "crop_size": 224, "size": 256, "do_center_crop": True},
}
_MISSING = "it has no preprocessor_config.json, so only flags say how to prepare its images."


def plain_settings(repository: Repository) -> Config | None:
    """Those of a ViT or Swin, or None if it takes Transformers to know them. Empty for no file."""
    if (saved := _saved(repository)) is None:
        return {}
    kind = saved.get("image_processor_type") or saved.get("feature_extractor_type") or "ViT"
    defaults = _PLAIN.get(_family(kind))
    return defaults and defaults | {k: v for k, v in saved.items() if v is not None}


def plain_preset(repository: Repository, notes: list[str]) -> Preset:
    if not (settings := plain_settings(repository)):
        notes.append(_MISSING)
        return {}
    levels = 1 / settings["rescale_factor"] if settings["do_rescale"] else 1
    mean, deviation = settings["image_mean"], settings["image_std"]
    if not settings["do_normalize"]:
        mean, deviation = 0, 1
    scale = hub_model.standardising(mean, deviation, 3, notes, levels)
    return _geometry("ViT", settings, notes) | scale


def measured_preset(repository: Repository, channels: int, notes: list[str]) -> Preset:
    """From the real processor, which knows its defaults."""
    from transformers import AutoImageProcessor

    if _saved(repository) is None:
        notes.append(_MISSING)
        return {}
    processor = AutoImageProcessor.from_pretrained(
        repository.folder, local_files_only=True, trust_remote_code=False
    )
    scale = _measured_scale(repository.name, processor, channels)
    # Its `to_dict` may leave out what its class has set.
    settings = {name: getattr(processor, name, None) for name in dir(processor)}
    family = _family(type(processor).__name__)
    return _geometry(family, settings, notes) | {"normalize": scale}


def _saved(repository: Repository) -> Config | None:
    saved = repository.read("preprocessor_config.json")
    if saved is None:
        return (repository.read("processor_config.json") or {}).get("image_processor")
    return saved


def _family(class_name: str) -> str:
    return re.sub("(ImageProcessor|FeatureExtractor).*", "", class_name)


def _measured_scale(name: str, processor: Any, channels: int) -> Normalization:
    """From plain colours: processors differ in how they read the same settings."""

    def processed(colour: Any) -> np.ndarray:
        image = Image.fromarray(np.full((64, 64, channels), colour, np.uint8).squeeze())
        given = processor(image, return_tensors="pt")
        pixels = np.asarray(given.get("pixel_values", ()), float)
        if len(given) != 1 or pixels.ndim != 4 or pixels.shape[1] != channels:
            raise InputError(
                f"{name} does not take plain images of {channels} channel(s): its processor "
                f"gives {', '.join(f'{key} {tuple(value.shape)}' for key, value in given.items())}."
            )
        return pixels[0, :, pixels.shape[2] // 2, pixels.shape[3] // 2]

    colour = np.array([200, 120, 40][:channels])
    offset, found = processed(0), processed(colour)
    scale = (processed(255) - offset) / 255
    for bgr in (False, True):
        if np.allclose((found - offset) / scale, colour[::-1] if bgr else colour, atol=0.5):
            return hub_model.scaling(scale, offset, channels, bgr=bgr)
    raise InputError(f"The processor of {name} changes colours in a way that tfpipe cannot follow.")


def _sides(size: Any) -> dict[str, int]:
    if isinstance(size, int | list | tuple):
        return dict(zip(("height", "width"), np.broadcast_to(size, 2).tolist(), strict=True))
    return {name: side for name, side in dict(size or {}).items() if side}


def _geometry(family: str, settings: Config, notes: list[str]) -> Preset:
    size, crop = _sides(settings.get("size")), _sides(settings.get("crop_size"))
    window = (crop["height"], crop["width"]) if crop and settings.get("do_center_crop") else None
    if settings.get("do_pad"):
        notes.append("its processor pads images, and tfpipe does not.")
    if not settings.get("do_resize"):
        return {"image_size": window, "pre_crop": window, "rounds_down": True} if window else {}
    if size.keys() not in ({"height", "width"}, {"shortest_edge"}):
        notes.append(f"its processor's size, {size}, differs between images, so it is not used.")
        return {}
    edge = size.get("shortest_edge")
    how, resized = ("crop", (edge, edge)) if edge else ("stretch", (size["height"], size["width"]))
    if family == "ConvNext" and edge and edge >= 384:
        how = "stretch"
    elif family == "ConvNext" and edge:
        window, resized = window or resized, (int(edge / settings["crop_pct"]),) * 2
    elif family == "PoolFormer" and settings.get("crop_pct"):
        how = "crop" if resized[0] == resized[1] else how
        resized = (int(resized[0] / settings["crop_pct"]), int(resized[1] / settings["crop_pct"]))
    elif family == "Levit" and edge:
        resized = (int(256 / 224 * edge),) * 2
    elif family == "Perceiver" and window:
        notes.append("its processor crops and then resizes, and tfpipe resizes and then crops.")
        how, window, resized = "crop", resized, window
    if window is None and how == "crop":
        notes.append("its processor keeps each image's shape, and tfpipe takes the centre square.")
    window = window or resized
    fraction = window[0] / resized[0]
    if int(window[1] / fraction + 0.02) != resized[1]:
        notes.append(f"it crops {window} from {resized}, and tfpipe the same share of each side.")
    resample = settings.get("resample")
    interpolation = Image.Resampling(2 if resample is None else resample).name.lower()
    resizing = hub_model.resizing(how, fraction, interpolation, notes)
    return {"image_size": window, "rounds_down": True, **resizing}
