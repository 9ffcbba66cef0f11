"""ImageNet's 1,000 classes, from the files of timm or KerasHub. Importing either takes seconds."""

import functools
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path

from tfpipe.data.class_names import loose

_CLASSES = 1000


def classes_for(labels: Sequence[str], outputs: int) -> list[str] | None:
    """All the synsets in text order, if the labels are some of them."""
    if outputs != _CLASSES or not _are_synsets(labels) or not set(labels) <= _words().keys():
        return None
    return list(_words())


def are_synsets_of(labels: Sequence[str], names: list[str]) -> bool:
    """Whether the labels are synsets, and the names may be their words in the synsets' order."""
    if len(names) < _CLASSES or not _are_synsets(labels) or _are_synsets(names):
        return False
    if has_order(names):
        return len(labels) == len(names) or classes_for(labels, len(names)) is not None
    is_reordered = len(set(map(_first_word, names)) & set(_words().values())) > len(names) / 2
    return len(labels) == len(names) and not is_reordered


def has_order(names: list[str]) -> bool:
    """Whether they are ImageNet's classes in the usual order. Lists differ in a few words."""
    if len(names) != _CLASSES:
        return False
    pairs = zip(names, _words().items(), strict=False)
    return sum(_first_word(name) in known for name, known in pairs) > 0.9 * _CLASSES


def numbered_words(model: str, outputs: int) -> list[str] | None:
    """For a model that timm tags as trained on ImageNet. Its config lists no classes."""
    if outputs != _CLASSES or not re.search(r"[._]in1k(_[0-9]+)?$", model):
        return None
    return [f"{at} {word}" for at, word in enumerate(_words().values())] or None


def word_for(synset: str) -> str | None:
    return _words().get(synset)


def _are_synsets(labels: Sequence[str]) -> bool:
    return all(re.fullmatch("n[0-9]{8}", label) for label in labels)


def _first_word(name: str) -> str:
    return loose(name.partition(",")[0])


@functools.cache
def _words() -> dict[str, str]:
    """By synset, in order. Empty without those libraries."""
    keras_hubs = _text_of("keras_hub", "src/utils/imagenet/imagenet_utils.py")
    words = dict(re.findall(r'"(n[0-9]{8})",\s*"(.+)"', keras_hubs))
    if len(words) != _CLASSES:
        lemmas = _text_of("timm", "data/_info/imagenet_synset_to_lemma.txt")
        wanted = set(_text_of("timm", "data/_info/imagenet_synsets.txt").split())
        words = {s: text for s, text in re.findall(r"(n[0-9]{8})\t(.+)", lemmas) if s in wanted}
    return {s: _first_word(words[s]) for s in sorted(words)} if len(words) == _CLASSES else {}


def _text_of(package: str, name: str) -> str:
    spec = importlib.util.find_spec(package)
    path = Path(spec.origin).parent / name if spec and spec.origin else None
    return path.read_text("utf-8") if path and path.is_file() else ""
