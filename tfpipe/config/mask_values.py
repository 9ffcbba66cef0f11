"""`--mask_values`: which greys, palette indices or colours in a mask stand for each class.

A value is held as one number: a grey or an index as itself, and any other colour above `COLOUR`.
"""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tfpipe import files
from tfpipe.errors import InputError

COLOUR = 2**24
_MOST_VALUES = 2**17
_FILE_ENDINGS = (".csv", ".tsv", ".txt")
_VOID_NAMES = ("void", "unlabeled", "unlabelled", "ignore", "ignored")
_HEX = "#?[0-9a-f]{6}"  # No number has six digits.
_NUMBER = r"(-?[0-9]{1,5})"


@dataclasses.dataclass(frozen=True)
class MaskValues:
    """`entries` has each class's text, and `void` that of the values which are not scored."""

    entries: tuple[str, ...]
    void: str = ""

    def __str__(self) -> str:
        return ",".join([*self.entries, *([f"void={self.void}"] if self.void else [])])

    @property
    def has_colours(self) -> bool:
        return bool(re.search(_HEX, str(self)))

    @property
    def ignores_others(self) -> bool:
        return self.void == "other"

    def classes(self) -> dict[int, int | None]:
        """By value. None is void."""
        found: dict[int, int | None] = {}
        void = [] if self.ignores_others or not self.void else [(None, self.void)]
        for number, entry in [*enumerate(self.entries), *void]:
            for value in _values(entry):
                if found.setdefault(value, number) != number:
                    raise InputError(f"--mask_values has {shown(value)} twice.")
        return found

    def reordered(self, order: Sequence[int]) -> "MaskValues":
        """`order` has each class's new place."""
        entries = (entry for _, entry in sorted(zip(order, self.entries, strict=True)))
        return MaskValues(tuple(entries), self.void)


def code_of(red: Any, green: Any, blue: Any) -> Any:
    """Of numbers, or of arrays of 32 bits."""
    is_colour = (red != green) | (green != blue)
    return blue + is_colour * (COLOUR + (red << 16) + (green << 8))


def shown(value: int, *, as_colour: bool = False) -> str:
    if value >= COLOUR:
        return f"#{value - COLOUR:06x}"
    return f"#{value * 0x010101:06x}" if as_colour else str(value)


def is_file(given: str | None) -> bool:
    return (given or "").lower().endswith(_FILE_ENDINGS)


def checked(given: Any) -> str:
    """The flag's text, also from a Python list of numbers, texts and (red, green, blue)."""
    if not isinstance(given, str):
        if isinstance(given, dict | set) or not isinstance(given, Iterable):
            raise InputError("mask_values must be a list, in the order of the model's outputs.")
        given = ",".join(map(_as_entry, given))
    if is_file(given):
        return files.absolute(given)
    _parse(given)
    return given


def read(given: str, outputs: int, class_names: Sequence[str] | None) -> MaskValues:
    values = _from_file(given, outputs, class_names) if is_file(given) else _parse(given)
    if len(values.entries) != outputs:
        raise InputError(
            f"--mask_values has {len(values.entries)} classes, but the model has {outputs}. "
            "It needs one entry for each, the background too."
        )
    return values


def _as_entry(item: Any) -> str:
    if isinstance(item, str) or not isinstance(item, Iterable):
        return str(item)
    parts = list(item)
    if len(parts) != 3 or not all(part in range(256) for part in parts):
        raise InputError(f"A colour in --mask_values is three numbers of 0 to 255, not {parts}.")
    return "#" + bytes(map(int, parts)).hex()


def _parse(text: str) -> MaskValues:
    entries: list[str] = []
    void = []
    for entry in re.sub(r"\s*([,+=])\s*", r"\1", text.lower()).split(","):
        if entry.startswith("void="):
            void.append(entry.removeprefix("void="))
        elif series := re.fullmatch(rf"{_NUMBER}\.\.{_NUMBER}", entry):
            entries += map(str, range(int(series[1]), int(series[2]) + 1))
        else:
            entries.append(entry)
        if len(entries) > _MOST_VALUES:
            raise InputError(f"--mask_values has more than {_MOST_VALUES:,} classes.")
    values = MaskValues(tuple(entries), "+".join(void))
    values.classes()
    return values


def _values(entry: str) -> Iterable[int]:
    for part in entry.split("+") if entry != "none" else ():
        span = re.fullmatch(rf"{_NUMBER}(?:-{_NUMBER})?", part)
        if span and (values := range(int(span[1]), int(span[2] or span[1]) + 1)):
            yield from values
        elif re.fullmatch(_HEX, part):
            yield code_of(*bytes.fromhex(part[-6:]))
        else:
            raise InputError(
                f"--mask_values cannot have {part!r}. It takes a .csv or .txt file of colours, or "
                "each class's value, as in 0,128,255 or 1..150 or 000000,ff0000+fe0000."
            )


def _from_file(path: str, outputs: int, class_names: Sequence[str] | None) -> MaskValues:
    """A name and a colour on each line, as in CamVid's class_dict.csv or CVAT's labelmap.txt."""
    rows: list[tuple[str, str]] = []
    with files.reading_text(path) as text:
        for number, line in enumerate(text, 1):
            words = re.findall(r"[^\s,;:\"'()\[\]]+", line)
            numbers = [int(word) for word in words if re.fullmatch("[0-9]{1,3}", word)]
            colours = [word for word in words if re.fullmatch("#[0-9a-fA-F]{6}", word)]
            name = " ".join(word for word in words if not word.isdigit() and word not in colours)
            if name.startswith("#") or not (words and (rows or numbers or colours)):
                continue  # A comment, or the header.
            if len(colours) != 1 and len(numbers) != 3:
                raise InputError(f"Line {number} of {path} needs a name, and red, green and blue.")
            rows.append((_plain(name), colours[0].lower() if colours else _as_entry(numbers)))
    wanted = list(map(_plain, class_names or ()))
    is_by_name = bool(wanted) and set(wanted) <= {name for name, _ in rows}
    spare = set(_VOID_NAMES) - set(wanted) if is_by_name or len(rows) > outputs else set()
    void = "+".join(colour for name, colour in rows if name in spare)
    if is_by_name:
        return MaskValues(tuple("+".join(c for n, c in rows if n == name) for name in wanted), void)
    return MaskValues(tuple(colour for name, colour in rows if name not in spare), void)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
