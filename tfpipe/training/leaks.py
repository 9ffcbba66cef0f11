"""Held-out images and units that are also in another split. Training on them is refused."""

from collections.abc import Iterator, Sequence
from typing import Any

from tfpipe.errors import InputError
from tfpipe.store.run_folder import Note
from tfpipe.training.splits import Split


def find_leaks(
    trained: Sequence[Split], held_out: Sequence[Split], *, allowed: bool
) -> list[dict[str, Any]]:
    """Images are told by their pixels."""
    contents = {split.flag: split.contents() for split in [*trained, *held_out]}
    leaks = []
    for later, earlier, is_trained in _pairs(trained, held_out):
        known = {digest: index for index, digest in contents[earlier.flag].items()}
        shared = [(known[d], index) for index, d in contents[later.flag].items() if d in known]
        if not shared:
            continue
        if is_trained and not allowed:
            raise InputError(
                f"{len(shared):,} image(s) of --{later.flag} are also in --{earlier.flag}, "
                f"which is trained on: {later.plan.source.name_of(shared[0][1])} has the "
                f"pixels of {earlier.plan.source.name_of(shared[0][0])}. Remove them, or add "
                "--transductive."
            )
        flags = {"held_out": later.flag, "also_in": earlier.flag}
        leaks.append({**flags, "images": len(shared), "trained_on": is_trained})
    return leaks


def find_shared_units(
    trained: Sequence[Split], held_out: Sequence[Split], note: Note, *, allowed: bool
) -> list[dict[str, Any]]:
    """A model may know a patient from other images."""
    leaks = []
    for later, earlier, is_trained in _pairs(trained, held_out):
        if not (shared := later.unit_names() & earlier.unit_names()):
            continue
        use = "which is trained on" if is_trained else "on which choices are made"
        fact = (
            f"{len(shared):,} unit(s) of --{later.flag}, such as {min(shared)!r}, are also in "
            f"--{earlier.flag}, {use}"
        )
        if is_trained and not allowed:
            raise InputError(f"{fact}. Split the data by unit, or add --transductive.")
        note(f"{fact}, so the scores do not speak for new units.")
        flags = {"held_out": later.flag, "also_in": earlier.flag}
        leaks.append({**flags, "units": len(shared), "trained_on": is_trained})
    return leaks


def _pairs(
    trained: Sequence[Split], held_out: Sequence[Split]
) -> Iterator[tuple[Split, Split, bool]]:
    """Each held-out split, each that is used before it, and whether that one is trained on."""
    for position, later in enumerate(held_out):
        yield from ((later, earlier, True) for earlier in trained)
        yield from ((later, earlier, False) for earlier in held_out[:position])
