"""Augmentations for training, as text: views of the policy language, then Mixup or CutMix."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfpipe.errors import InputError
from tfpipe.views import language
from tfpipe.views.policy import Policy, parse_policy

# The default and the largest alpha. Keras's CutMix takes none above 1.
_ALPHAS = {"mixup": (0.2, 100.0), "cutmix": (1.0, 1.0)}
_MIX = re.compile(r"(?<![\w.:])(mixup|cutmix)(?![\w.:])", re.IGNORECASE)
_ALPHA = re.compile(r"\s*(?:\(\s*(?:alpha\s*=\s*)?([0-9]*\.?[0-9]+)?\s*\))?")

Functions = Mapping[str, Callable[..., Any]] | None


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Each image gets one of the policy's views. `mix` then blends the images of a batch."""

    name: str
    policy: Policy
    mix: tuple[str, float] | None = None

    @property
    def is_random(self) -> bool:
        has_choice = len(self.policy.views) > 1
        return bool(self.mix) or has_choice or any(p.is_random for p in self.policy.steps)


CLEAN = Augmentation("clean", parse_policy("identity"))


def parse_augmentation(given: Any, functions: Functions = None) -> Augmentation:
    if not isinstance(given, str):
        policy = parse_policy(given, functions=functions)
        return Augmentation(", ".join(policy.names), policy)
    name = views = " ".join(given.split())
    mix = None
    if found := _MIX.search(name):
        kind, before = found[1].lower(), name[: found.start()].strip()
        argument = _ALPHA.fullmatch(name[found.end() :])
        if not argument or (before and not before.endswith("*")):
            raise InputError(f"{kind} ends an augmentation, as in 'flip * {kind}(0.5)': {name!r}.")
        default, most = _ALPHAS[kind]
        alpha = float(argument[1] or default)
        if not 0.01 <= alpha <= most:
            raise InputError(f"{kind}'s alpha must be from 0.01 to {most:g}, not {alpha:g}.")
        views, mix = before.removesuffix("*") or "identity", (kind, alpha)
    policy = parse_policy(views, functions=functions)
    if any(placed.is_size for placed in policy.steps):
        raise InputError(f"size cannot be in an augmentation, as a batch has one size: {name!r}.")
    return Augmentation(name, policy, mix)


def parse_augmentations(given: Any, functions: Functions = None) -> list[Augmentation]:
    """From a comma-separated text, or a list of texts and functions. A repeat counts once."""
    items = given if isinstance(given, list | tuple) else [given]
    entries = [e for item in items for e in (_entries(item) if isinstance(item, str) else [item])]
    language.check_count(len(entries))
    found: dict[str, Augmentation] = {}
    for number, entry in enumerate(entries):
        one = parse_augmentation(entry, functions)
        name = one.name if isinstance(entry, str) else f"{one.name.removesuffix('_0 * key(0)')}"
        if name in found and not isinstance(entry, str):
            name = f"{name}_{number}"
        found.setdefault(name, dataclasses.replace(one, name=name))
    return list(found.values())


def _entries(text: str) -> Iterator[str]:
    """Splits at the commas that are outside all brackets."""
    depth = start = 0
    for position, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            yield text[start:position]
            start = position + 1
    yield text[start:]
