"""Words in place of synsets such as n01440764, for people. Stored files keep the synsets."""

import collections
import re
from collections.abc import Callable, Sequence
from typing import Any

from tfpipe.data import imagenet
from tfpipe.data.class_names import short_names

Words = Callable[[Any], str]

_SYNSET = re.compile(r"\bn[0-9]{8}\b")
_ENTRY = re.compile(r"(n[0-9]{8})(?:[\s,;:]+(.*))?")


def words_for(names: Sequence[Any] | None) -> Words:
    """Rewrites a class, or a text of classes, by the list, its descriptions or ImageNet's words."""
    lines = list(map(str, names or ()))
    entries = list(map(_ENTRY.fullmatch, lines))
    described = dict(enumerate(getattr(names, "descriptions", ())))
    is_shortened = short_names(lines) is not lines  # Or a line's words are in its class's name.
    words = {}
    for at, entry in enumerate(entries):
        if entry and (is_shortened or not entry[2]):
            own = (entry[2] or described.get(at, "")).partition(",")[0].strip()
            is_telling = own not in ("", entry[1])
            words[entry[1]] = own if is_telling else imagenet.word_for(entry[1])
    counts = collections.Counter(words.values())
    # ImageNet has two classes named crane.
    shown = {s: w if counts[w] == 1 else f"{w} ({s})" for s, w in words.items() if w}
    return lambda text: _SYNSET.sub(lambda found: shown.get(found[0], found[0]), str(text))
