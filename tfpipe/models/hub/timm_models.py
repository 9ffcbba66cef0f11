"""timm's classifiers, from a config.json with an `architecture`."""

from typing import Any

import keras

from tfpipe.data.class_names import OwnNames
from tfpipe.errors import InputError
from tfpipe.models.hub import hub_model, keras_presets
from tfpipe.models.hub.hub_model import Config, HubModel, Preset
from tfpipe.models.hub.repository import Repository

TORCH_MODULES = ("torch", "timm")

# Those for which KerasHub 0.32 gives timm's logits. It also loads EfficientNet-V2, the Edge TPU
# EfficientNets and HGNetV2, but gives other logits.
_CONVERTED = {
    *(f"resnet{depth}" for depth in (18, 26, 34, 50, 101, 152)),
    *(f"resnetv2_{depth}" for depth in (50, 101, 152)),
    *(f"densenet{depth}" for depth in (121, 169, 201)),
    *(f"vgg{depth}" for depth in (11, 13, 16, 19)),
    *(f"efficientnet_{size}" for size in ("b0", "b1", "b2", "b3", "b4", "b5", "lite0")),
    *(f"mobilenetv3_{size}" for size in ("small_050", "small_100", "large_100")),
    *("cspresnet50", "cspresnext50", "cspdarknet53", "darknet53"),
}
_RESIZE = {"center": "crop", "squash": "stretch", "border": "border"}


def check(repository: Repository) -> None:
    config = repository.config
    classes = _settings(config).get("num_classes")
    if classes == 0:
        raise InputError(f"{repository.name} has no classifier head: it only gives features.")
    # timm would make a new head.
    if classes and (asked := _arguments(config).get("num_classes", classes)) != classes:
        raise InputError(f"{repository.name} has weights for {classes} classes, not its {asked}.")


def suits_keras(repository: Repository) -> bool:
    """KerasHub reads nothing but the architecture's name and the number of classes."""
    config, settings = repository.config, _settings(repository.config)
    usual = {"in_chans": 3, "global_pool": "avg", "num_classes": config.get("num_classes")}
    return (
        config["architecture"] in _CONVERTED
        and "num_classes" in config
        and _input_size(config)[0] == 3
        and settings.get("global_pool", "avg") == "avg"
        and not settings.get("label_offset")
        and all(
            name in ("drop_rate", "drop_path_rate") or (name, value) in usual.items()
            for name, value in _arguments(config).items()
        )
    )


def with_keras(repository: Repository) -> HubModel:
    config, architecture = repository.config, repository.config["architecture"]
    if architecture.startswith("mobilenetv3"):
        # KerasHub takes this for the head's width, which timm no longer writes there.
        config = config | {"num_features": 1280 if "large" in architecture else 1024}
    mend = _with_even_padding if architecture.startswith("densenet") else None
    return _described(repository, keras_presets.convert(repository, config, mend), [], "")


def _with_even_padding(densenet: Any) -> Any:
    """KerasHub's stem pads as TensorFlow does, which shifts the image against timm's weights."""

    def call(layer: Any, *inputs: Any, **keywords: Any) -> Any:
        if padding := {"conv1_conv": 3, "pool1": 1}.get(layer.name):
            layer.padding = "valid"
            return layer(keras.layers.ZeroPadding2D(padding, name=f"{layer.name}_pad")(*inputs))
        return layer(*inputs, **keywords)

    plain = keras.Model(densenet.input, densenet.output, name=densenet.name)
    return keras.models.clone_model(plain, clone_function=lambda layer: layer, call_function=call)


def with_torch(repository: Repository) -> HubModel:
    import timm

    config, notes = repository.config, []
    if not timm.is_model(config["architecture"]):
        raise InputError(
            f"{repository.name} is a {config['architecture']}, which timm {timm.__version__} "
            "does not have. A newer timm may."
        )
    # timm reads the second with PyTorch's `weights_only` loader.
    repository.need("model.safetensors", "pytorch_model.bin")
    source = f"local-dir:{repository.folder}"
    module = timm.create_model(source, pretrained=True)
    pool = getattr(module, "global_pool", None)
    pool = getattr(getattr(module, "head", None), "global_pool", None) if pool is None else pool
    built, saved = getattr(pool, "pool_type", pool), config.get("global_pool")
    if (
        saved
        and isinstance(built, str)
        and built != saved
        and "global_pool" not in _arguments(config)
    ):
        notes.append(f"it pools with its config's {saved}, where timm would use {built}.")
        module = timm.create_model(source, pretrained=True, global_pool=saved)
    digest = hub_model.config_digest(config, timm.__version__)
    return _described(repository, module.eval(), notes, digest)


def _described(repository: Repository, network: Any, notes: list[str], digest: str) -> HubModel:
    preset, names = _preset(repository.config, notes), _names(_settings(repository.config))
    return hub_model.finished(repository.name, network, preset, names, notes, digest)


def _settings(config: Config) -> Config:
    """Old configs are flat."""
    merged = (config.get("pretrained_cfg") or {}) | config
    return {name: value for name, value in merged.items() if value is not None}


def _arguments(config: Config) -> Config:
    return config.get("model_args") or {}


def _input_size(config: Config) -> tuple[int, int, int]:
    settings, arguments = _settings(config), _arguments(config)
    channels, height, width = settings.get("input_size", (3, 224, 224))
    if settings.get("fixed_input_size") and (size := arguments.get("img_size")):
        height, width = size if isinstance(size, list) else (size, size)
    return arguments.get("in_chans") or channels, height, width


def _preset(config: Config, notes: list[str]) -> Preset:
    """With timm's defaults where the config is silent."""
    settings, (channels, height, width) = _settings(config), _input_size(config)
    mean = settings.get("mean", (0.485, 0.456, 0.406))
    deviation = settings.get("std", (0.229, 0.224, 0.225))
    fraction, mode = settings.get("crop_pct") or 0.875, settings.get("crop_mode", "center")
    if mode not in _RESIZE:
        notes.append(f"its crop_mode {mode} is unknown, so the centre is cropped.")
    interpolation = settings.get("interpolation", "bicubic")
    preset = {
        "image_size": (height, width),
        "channels": channels,
        **hub_model.standardising(mean, deviation, channels, notes),
        **hub_model.resizing(_RESIZE.get(mode, "crop"), fraction, interpolation, notes),
    }
    if mode == "border":
        preset["border"] = tuple(round(255 * value) for value in mean[:channels])
    tested = tuple(settings.get("test_input_size", (height, width))[-2:])
    tested_fraction = min(settings.get("test_crop_pct") or fraction, 1.0)
    if (tested, tested_fraction) != ((height, width), preset["crop_fraction"]):
        size = "x".join(map(str, dict.fromkeys(tested)))
        notes.append(
            f"its default is its training size, {height}x{width}. timm would test it with "
            f"--image_size={size} --crop_fraction={tested_fraction:g}."
        )
    return preset


def _names(settings: Config) -> OwnNames | None:
    described = settings.get("label_descriptions") or {}
    names = hub_model.names_in_order(settings.get("label_names") or settings.get("labels"))
    if names is None:
        numbered = settings.get("label_names")
        if isinstance(numbered, list) and isinstance(described, dict):
            described = [described.get(str(name)) for name in numbered]
        names = hub_model.names_in_order(described)
        return OwnNames(names) if names else None
    if isinstance(described, dict):
        described = [described.get(name, name) for name in names]
    return OwnNames(names, map(str, described[: len(names)]))
