"""Transformers' image classifiers, from a config.json with a `model_type`."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tfpipe.data.class_names import OwnNames
from tfpipe.errors import InputError
from tfpipe.models.hub import hub_model, image_processors, keras_presets
from tfpipe.models.hub.hub_model import Config, HubModel, Preset
from tfpipe.models.hub.repository import Repository

TORCH_MODULES = ("torch", "transformers")

# Those for which KerasHub 0.32 gives Transformers' logits, and the settings that it assumes.
# Of a distilled DeiT it takes only one of the two heads.
_USUAL = {"hidden_act": "gelu", "num_channels": 3}
_CONVERTED: dict[str, Config] = {
    "ViTForImageClassification": _USUAL | {"qkv_bias": True},
    "SwinForImageClassification": _USUAL
    | {"layer_norm_eps": 1e-5, "use_absolute_embeddings": False},
}


def check(repository: Repository) -> None:
    name, config = repository.name, repository.config
    if (kind := _kind(config)) and "ForImageClassification" not in kind:
        raise InputError(f"{name} is a {kind}: it has no trained head that classifies images.")
    if config.get("quantization_config"):
        raise InputError(
            f"{name} is quantised for another runtime. Give the model it is made from."
        )
    hub_model.check_channels(name, _channels(config))


def suits_keras(repository: Repository) -> bool:
    config = repository.config
    assumed = _CONVERTED.get(_kind(config))
    return (
        assumed is not None
        and all(config.get(name, value) == value for name, value in assumed.items())
        and all(isinstance(config.get(name), int) for name in ("image_size", "patch_size"))
        and config["image_size"] % config["patch_size"] == 0
        and ("window_size" not in config or _has_whole_windows(config))
        and image_processors.plain_settings(repository) is not None
    )


def _has_whole_windows(swin: Config) -> bool:
    last_side = swin["image_size"] / swin["patch_size"] / 2 ** (len(swin["depths"]) - 1)
    return last_side % swin["window_size"] == 0


def with_keras(repository: Repository) -> HubModel:
    # Transformers leaves its defaults out.
    config = {"qkv_bias": True, "id2label": {"0": "0", "1": "1"}} | repository.config
    is_vit = config["model_type"] == "vit"
    settings = {"layer_norm_epsilon": config.get("layer_norm_eps", 1e-12)} if is_vit else {}
    network = keras_presets.convert(repository, config, None, **settings)
    notes: list[str] = []
    preset = image_processors.plain_preset(repository, notes)
    return _described(repository, network, preset, notes, "")


def with_torch(repository: Repository) -> HubModel:
    import transformers

    name, kind = repository.name, repository.config["model_type"]
    if kind not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"{name} is a {kind}, which Transformers {transformers.__version__} does not have. "
            "tfpipe never runs a repository's own code."
        )
    local = {"local_files_only": True, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(repository.folder, **local)
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise InputError(f"{name} is a {kind}, which is no image classifier.")
    config._attn_implementation = None  # It may name a kernel on the hub, which is code.
    notes: list[str] = []
    preset = image_processors.measured_preset(repository, _channels(repository.config), notes)
    repository.need_weights()
    with _without_progress_bar(transformers.logging):
        module, report = transformers.AutoModelForImageClassification.from_pretrained(
            repository.folder,
            config=config,
            dtype="float32",
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # To have them in the report.
            **local,
        )
    lacking = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if lacking := {key for key in lacking if not key.endswith("num_batches_tracked")}:
        raise InputError(
            f"{name} has no fitting weights for {', '.join(sorted(lacking)[:3])}"
            f"{', ...' * (len(lacking) > 3)}, which would be random."
        )
    digest = hub_model.config_digest(repository.config, transformers.__version__)
    return _described(repository, _only_logits(module).eval(), preset, notes, digest)


def _only_logits(classifier: Any) -> Any:
    import torch

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.classifier = classifier

        def load_state_dict(self, *arguments: Any, **keywords: Any) -> Any:
            """--weights has the classifier's own names."""
            return self.classifier.load_state_dict(*arguments, **keywords)

        def forward(self, images: Any) -> Any:
            return self.classifier(images, return_dict=True).logits

    return Logits()


@contextlib.contextmanager
def _without_progress_bar(logging: Any) -> Iterator[None]:
    """Its public switch also resets those of huggingface_hub."""
    before, logging._tqdm_active = logging._tqdm_active, False
    try:
        yield
    finally:
        logging._tqdm_active = before


def _described(
    repository: Repository, network: Any, preset: Preset, notes: list[str], digest: str
) -> HubModel:
    config = repository.config
    names = hub_model.names_in_order(config.get("id2label"))
    preset["channels"] = _channels(config)
    if size := config.get("image_size"):
        preset.setdefault("image_size", tuple(size) if isinstance(size, list) else (size, size))
    if config.get("problem_type") == "multi_label_classification":
        preset["is_multilabel"] = True
    own_names = OwnNames(names) if names else None
    return hub_model.finished(repository.name, network, preset, own_names, notes, digest)


def _kind(config: Config) -> str:
    return (config.get("architectures") or [""])[0]


def _channels(config: Config) -> int:
    return (config.get("vision_config") or config).get("num_channels", 3)
