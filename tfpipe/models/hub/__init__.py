"""Models of timm, Transformers and KerasHub, with the preprocessing that their authors used."""

import contextlib
import importlib.util
import io
import logging
from collections.abc import Iterator

from tfpipe import files
from tfpipe.config.model_names import is_address
from tfpipe.errors import InputError, recorded_warnings
from tfpipe.imports import keep_triton_apart
from tfpipe.models.hub import keras_presets, timm_models, transformers_models
from tfpipe.models.hub.hub_model import HubModel
from tfpipe.models.hub.repository import Repository, open_repository
from tfpipe.models.runtime import from_extra, while_loading


def is_hub_model(text: str) -> bool:
    return is_address(text) or files.exists(files.join(text, "config.json"))


def open_hub_model(text: str, *, prefers_torch: bool) -> HubModel:
    keep_triton_apart()
    with while_loading(text), _quietly(), open_repository(text) as repository:
        return _open(repository, prefers_torch)


def _open(repository: Repository, prefers_torch: bool) -> HubModel:
    name, config = repository.name, repository.config
    if "registered_name" in config:
        return keras_presets.load(repository)
    is_timms = config.get("model_type", "timm_wrapper") == "timm_wrapper"
    library = timm_models if is_timms else transformers_models
    if is_timms and "architecture" not in config:
        raise InputError(f"The config.json of {name} is not timm's, Transformers' or KerasHub's.")
    library.check(repository)
    has_torch = all(map(importlib.util.find_spec, library.TORCH_MODULES))
    if not prefers_torch and library.suits_keras(repository) and repository.has_safetensors():
        try:
            from_extra("keras_hub", "hub", name)
            return library.with_keras(repository)
        except Exception:
            # PyTorch may load it, and else names the fault better.
            if not has_torch:
                raise
    for module in library.TORCH_MODULES:
        from_extra(module, "torch", name)
    return library.with_torch(repository)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """KerasHub prints each weight that it ports, and Transformers logs a table of them."""
    with recorded_warnings(), contextlib.redirect_stdout(io.StringIO()):
        before = logging.root.manager.disable
        logging.disable(max(before, logging.WARNING))
        try:
            yield
        finally:
            logging.disable(before)
