"""KerasHub's own presets, and its converters for the weights of other libraries."""

from collections.abc import Callable
from typing import Any

from tfpipe.errors import InputError
from tfpipe.models.hub.hub_model import Config, HubModel, scaling
from tfpipe.models.hub.repository import Repository
from tfpipe.models.runtime import from_extra


def load(repository: Repository) -> HubModel:
    keras_hub = from_extra("keras_hub", "hub", repository.name)
    # KerasHub would leave the head random.
    if not (repository.fetch("task.json") and repository.fetch("task.weights.h5")):
        raise InputError(f"{repository.name} has no trained head: it has no task.weights.h5.")
    repository.need("model.weights.h5", "model.weights.json")
    model = keras_hub.models.ImageClassifier.from_preset(repository.folder)
    converter = getattr(model.preprocessor, "image_converter", None)
    if converter is None:
        return HubModel(model, {})
    scale = 1.0 if converter.scale is None else converter.scale
    offset = 0.0 if converter.offset is None else converter.offset
    preset = {
        "image_size": tuple(converter.image_size or ()),
        "normalize": scaling(scale, offset, model.backbone.input_shape[-1] or 3),
        "resize": "crop" if converter.crop_to_aspect_ratio else "stretch",
        "interpolation": converter.interpolation.replace("lanczos3", "lanczos"),
        "antialias": converter.antialias,
    }
    return HubModel(model, preset)


def convert(
    repository: Repository,
    config: Config,
    mend: Callable[[Any], Any] | None = None,
    **backbone_settings: Any,
) -> Any:
    """As `ImageClassifier.from_preset`, which has no way to set or to mend the backbone."""
    import keras_hub
    from keras_hub.src.utils import preset_utils

    repository.need_weights()
    loader = preset_utils.get_preset_loader(repository.folder)
    loader.config = config
    kind = loader.check_backbone_class()
    backbone = loader.load_backbone(kind, load_weights=True, **backbone_settings)
    return loader.load_task(
        preset_utils.find_subclass(repository.name, keras_hub.models.ImageClassifier, kind),
        load_weights=True,
        load_task_weights=True,
        backbone=mend(backbone) if mend else backbone,
        preprocessor=None,
    )
