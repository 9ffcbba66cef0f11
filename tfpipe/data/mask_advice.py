"""What to say of masks whose classes are in doubt. A flag is spelt out only with its condition."""

from collections.abc import Iterable

import numpy as np

from tfpipe.config.mask_values import COLOUR, shown
from tfpipe.data.stored_masks import Mask
from tfpipe.errors import InputError

_MOST_SHOWN = 12
_IN_ORDER = "as --mask_values, in the order of the model's outputs"


def not_classes(
    mask: Mask, value: int, seen: list[int], strange: list[int], outputs: int
) -> InputError:
    """`seen` has the values of this mask and of the sample, and `strange` those of no class."""
    if seen[-1] >= COLOUR:
        return InputError(
            f"The mask {mask.name} is in colour. Give each class's colour {_IN_ORDER}, or a file "
            f"of names and colours. The masks have {_listed(seen, as_colours=True)}."
        )
    from_one = f"--mask_values=1..{outputs}"
    as_void = f"If {value} marks pixels to ignore, add --void_label={value}."
    if strange == [outputs] and seen[0] > 0:
        advice = f"No mask that was read has 0. If their classes count from 1, add {from_one}."
    elif strange == [outputs]:
        advice = (
            f"{as_void} If 0 does, and the classes count from 1 as in ADE20K, "
            f"add {from_one},void=0."
        )
    elif len(strange) == 1 and any(0 < one < outputs for one in seen):
        advice = as_void
    else:
        advice = (
            f"The masks have {_listed(seen)}. Give each class's value {_IN_ORDER}, with + between "
            "values of one class, and void= before any to ignore."
        )
    return InputError(
        f"The mask {mask.name} has the value {value}, but the model's classes are 0 to "
        f"{outputs - 1}. {advice}"
    )


def not_listed(mask: Mask, unknown: list[int]) -> InputError:
    return InputError(
        f"The mask {mask.name} has {_listed(unknown)}, which --mask_values lacks. Join a value to "
        "its class's with +, or list it after void= if it marks pixels to ignore."
    )


def is_lossy(mask: Mask) -> InputError:
    return InputError(
        f"The mask {mask.name} is a JPEG or a lossy WebP, whose compression changes class numbers, "
        f"and is not two classes in black and white. If its classes have greys or colours that "
        f"are far apart, give them {_IN_ORDER}."
    )


def palettes_differ(odd: Mask, masks: list[Mask], outputs: int) -> InputError:
    return _about_palettes(
        f"The masks' palettes differ: {odd.name} numbers its colours otherwise than the others",
        masks,
        outputs,
    )


def black_is_not_first(masks: list[Mask], outputs: int, index: int) -> InputError:
    return _about_palettes(
        f"The palette of the mask {masks[0].name} has black, the usual background, at index "
        f"{index} and not at 0",
        masks,
        outputs,
    )


def _about_palettes(fault: str, masks: list[Mask], outputs: int) -> InputError:
    colours = np.unique(np.concatenate([mask.by_colour().present for mask in masks]))
    return InputError(
        f"{fault}, so the indices may not be classes. Give each class's colour {_IN_ORDER}; among "
        f"them are {_listed(colours.tolist(), as_colours=True)}. Only if the colours mean nothing "
        f"and the indices are the classes, add --mask_values=0..{outputs - 1}."
    )


def _listed(values: Iterable[int], *, as_colours: bool = False) -> str:
    texts = [shown(value, as_colour=as_colours) for value in list(values)[: _MOST_SHOWN + 1]]
    return ", ".join(texts[:_MOST_SHOWN]) + " and more" * (len(texts) > _MOST_SHOWN)
