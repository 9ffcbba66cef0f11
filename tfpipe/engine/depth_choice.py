"""How a run scales its deep images. `data/depth.py` has the choices."""

import tensorflow as tf

from tfpipe.config.preprocessing import RAW
from tfpipe.data.depth import AUTO, FULL
from tfpipe.data.pixels import bands_for
from tfpipe.data.survey import Survey
from tfpipe.errors import InputError
from tfpipe.models.own_scaling import DIVIDES_DEEP
from tfpipe.models.preprocessing import Normalization
from tfpipe.models.runtime import Runtime
from tfpipe.views.policy import Policy
from tfpipe.views.steps import COLOUR


def scaled_depth(found: Survey) -> str | None:
    """For a model that takes white as 255."""
    return (FULL if found.fills_16_bits else AUTO) if found.has_deep else None


def depth_for(found: Survey, runtime: Runtime, normalization: Normalization) -> str | None:
    """`--normalize=none` leaves deep values as stored, unless they or the model show a white."""
    if not found.has_deep or found.has_8_bits or not normalization.keeps_values:
        return scaled_depth(found)
    own, model = runtime.own_scaling(), runtime.model
    takes_8_bits = own or model.dtype in (tf.uint8, tf.int8) or model.input_range
    has_no_white = bands_for(model.image_shape[2]) or not found.tells_white
    is_raw = own == DIVIDES_DEEP or (has_no_white and not takes_8_bits)
    return RAW if is_raw else scaled_depth(found)


def check_raw(normalization: Normalization, policy: Policy) -> None:
    if not normalization.keeps_values:
        raise InputError(
            f"--normalize={normalization.name} needs to know which value is white, and "
            f"--bit_depth={RAW} does not say. Give the number of bits, or --normalize=none."
        )
    for placed in policy.steps:
        if placed.step.name in COLOUR:
            raise InputError(
                f"{placed.step} needs pixels from 0 to 255, but the model gets the images' values "
                "as stored. Leave it out."
            )


def note_on(bit_depth: str | None, normalization: Normalization) -> str | None:
    """For a choice that `--bit_depth` did not make."""
    if bit_depth == RAW:
        return (
            "The images have more than 8 bits, and the model gets their values as stored. If it "
            "takes 0 to 255, give their --bit_depth."
        )
    if bit_depth and normalization.keeps_values:
        return (
            "Images of more than 8 bits are scaled to 0-255. If the model takes their values as "
            f"stored, give --bit_depth={RAW}."
        )
    return None
