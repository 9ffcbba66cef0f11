"""A model's files: in a folder, or on a hub from which each is fetched when it is first needed."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from tfpipe import files
from tfpipe.config.model_names import is_address
from tfpipe.errors import InputError, brief
from tfpipe.models.hub.hub_model import Config
from tfpipe.models.runtime import from_extra

_ADDRESS = re.compile(r"hf://([\w.-]+(?:/[\w.-]+)?)/?(?:@(\S+))?")
_CONFIG = "config.json"
_SAFETENSORS = ("model.safetensors", "model.safetensors.index.json")

# From a file's name to its local path; None if there is no such file.
Fetch = Callable[[str], str | None]


class Repository:
    def __init__(self, name: str, fetch: Fetch) -> None:
        self.name, self.fetch = name, functools.cache(fetch)
        self.folder = os.path.dirname(self.need(_CONFIG))
        self.config = self.read(_CONFIG) or {}

    def read(self, file: str) -> Config | None:
        if not (path := self.fetch(file)):
            return None
        with files.reading_text(path) as text, contextlib.suppress(json.JSONDecodeError):
            if isinstance(content := json.load(text), dict):
                return content
        raise InputError(f"The {file} of {self.name} is not a JSON object.")

    def need(self, *choices: str) -> str:
        """The first of them that there is. An index of shards brings the shards."""
        file = next(filter(self.fetch, choices), None)
        if file is None:
            offline = ", or it is not cached and the hub is out of reach" * is_address(self.name)
            raise InputError(f"{self.name} has no {choices[0]}{offline}.")
        if file.endswith((".index.json", ".weights.json")):
            for shards in (self.read(file) or {})["weight_map"].values():
                for shard in [shards] if isinstance(shards, str) else shards:
                    self.need(shard)
        return str(self.fetch(file))

    def has_safetensors(self) -> bool:
        return any(map(self.fetch, _SAFETENSORS))

    def need_weights(self) -> str:
        return self.need(*_SAFETENSORS, "pytorch_model.bin", "pytorch_model.bin.index.json")


@contextlib.contextmanager
def open_repository(text: str) -> Iterator[Repository]:
    if text.startswith("hf://"):
        with _private_client(text) as client:
            yield Repository(text, _on_hugging_face(client, text))
    elif is_address(text):
        yield Repository(text, functools.partial(_through_keras_hub, text))
    else:
        with files.as_local(text) as folder:
            yield Repository(text, functools.partial(_in_folder, os.path.abspath(folder)))


def _in_folder(folder: str, file: str) -> str | None:
    return path if os.path.isfile(path := os.path.join(folder, file)) else None


def _through_keras_hub(address: str, file: str) -> str | None:
    presets = from_extra("keras_hub.src.utils.preset_utils", "hub", address)
    try:
        return presets.get_file(address, file)
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def _private_client(address: str) -> Iterator[Any]:
    """Without progress bars or telemetry. It reads the environment only once, on import."""
    client = from_extra("huggingface_hub", "hub", address)
    constants = from_extra("huggingface_hub.constants", "hub", address)
    bars = from_extra("huggingface_hub.utils", "hub", address)
    was_private, had_bars = (
        constants.HF_HUB_DISABLE_TELEMETRY,
        not bars.are_progress_bars_disabled(),
    )
    constants.HF_HUB_DISABLE_TELEMETRY = True
    if had_bars:
        bars.disable_progress_bars()
    try:
        yield client
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = was_private
        if had_bars:
            bars.enable_progress_bars()


def _on_hugging_face(client: Any, address: str) -> Fetch:
    """One request finds the revision's commit. What the cache knows of that takes no other."""
    from huggingface_hub import errors

    if not (parts := _ADDRESS.fullmatch(address)):
        raise InputError(
            f"{address} is not of the form hf://OWNER/NAME or hf://OWNER/NAME@REVISION."
        )
    repository, revision = parts.groups()
    try:
        config = client.hf_hub_download(repository, _CONFIG, revision=revision)
    except errors.RevisionNotFoundError:
        raise InputError(f"hf://{repository} has no branch, tag or commit {revision}.") from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"{address} does not exist, or is private or gated. For access, run `hf auth login`."
        ) from None
    except errors.LocalEntryNotFoundError as error:
        cause = brief(error.__cause__ or error)
        raise InputError(f"{address} is not cached, and cannot be fetched: {cause}") from error
    except errors.EntryNotFoundError:
        return lambda file: None
    commit = os.path.basename(os.path.dirname(config))

    def fetch(file: str) -> str | None:
        if cached := client.try_to_load_from_cache(repository, file, revision=commit):
            return cached if isinstance(cached, str) else None  # The cache notes absences too.
        try:
            return client.hf_hub_download(repository, file, revision=commit)
        except errors.EntryNotFoundError:
            return None

    return fetch
