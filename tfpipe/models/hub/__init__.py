"""KerasHub presets, with the preprocessing that their authors evaluated with."""

import dataclasses
from typing import Any

import keras
import numpy as np

from tfpipe import files
from tfpipe.config.model_names import is_address
from tfpipe.errors import InputError, brief
from tfpipe.models.preprocessing import Normalization, normalization


@dataclasses.dataclass
class HubModel:
    network: Any  # A Keras model, or a `torch.nn.Module` from images to logits.
    preset: dict[str, Any]  # Defaults for the preprocessing options.
    class_names: list[str] | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    digest: str = ""  # Of all but the weights that decides what a module computes.


def open_hub_model(text: str, *, prefers_torch: bool) -> HubModel:
    return HubModel(*load(text))


def is_hub_model(text: str) -> bool:
    return is_address(text) or files.exists(files.join(text, "config.json"))


def load(preset: str) -> tuple[keras.Model, dict[str, Any]]:
    """The classifier, and defaults for the preprocessing settings."""
    if files.is_remote(preset) and not is_address(preset):
        with files.as_local(preset) as local:
            return load(local)
    try:
        import keras_hub
        from keras_hub.src.utils.preset_utils import load_json
    except ImportError as error:
        raise InputError(
            f"Presets need KerasHub: install tfpipe with its `hub` extra. {brief(error)}"
        ) from error
    try:
        model = keras_hub.models.ImageClassifier.from_preset(preset)
        config = load_json(preset)
        # KerasHub converts these models' weights, but not their preprocessing.
        if config.get("model_type") in ("vit", "deit"):
            return model, transformers_defaults(load_json(preset, "preprocessor_config.json"))
    except Exception as error:
        raise InputError(f"Cannot load the preset {preset}: {brief(error)}") from error
    converter = getattr(model.preprocessor, "image_converter", None)
    if converter is None:
        return model, {}
    scale, offset = (
        tuple(np.broadcast_to(default if value is None else value, 3).tolist())
        for value, default in ((converter.scale, 1.0), (converter.offset, 0.0))
    )
    defaults = {
        "image_size": tuple(converter.image_size or ()),
        "normalize": Normalization(scale, offset, name="the preset's"),
        "resize": "crop" if converter.crop_to_aspect_ratio else "stretch",
        "interpolation": converter.interpolation.replace("lanczos3", "lanczos"),
        "antialias": converter.antialias,
    }
    # KerasHub's converters lack Pillow's antialiasing and timm's crop, and change 10% of answers.
    if timm := config.get("pretrained_cfg"):
        defaults["resize"] = "stretch" if timm.get("crop_mode") == "squash" else "crop"
        defaults |= {"crop_fraction": min(timm.get("crop_pct", 0.875), 1.0), "antialias": True}
    return model, defaults


def transformers_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """Its ViT and DeiT processors stretch with Pillow, and may then crop the centre."""

    def sides(size: Any) -> tuple[int, int]:
        return (size["height"], size["width"]) if isinstance(size, dict) else (size, size)

    resized = sides(config["size"])
    size = sides(config["crop_size"]) if config.get("do_center_crop") else resized
    standardises = config.get("do_normalize", True)
    scale = (config["image_mean"], config["image_std"]) if standardises else "unit"
    return {
        "image_size": size,
        "normalize": dataclasses.replace(normalization(scale), name="the preset's"),
        "resize": "stretch",
        "crop_fraction": size[0] / resized[0],
        "interpolation": {0: "nearest", 1: "lanczos", 3: "bicubic"}.get(
            config.get("resample", 2), "bilinear"
        ),
        "antialias": True,
    }
