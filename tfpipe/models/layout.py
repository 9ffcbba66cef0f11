"""Between tfpipe's images and a model's own: the order of the axes, and which output counts.

`library` is `tf` for tensors, and `np` for arrays.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import tensorflow as tf

from tfpipe.errors import InputError, suggestion
from tfpipe.models.model import Model


def in_own_layout(model: Model, images: Any, library: Any) -> Any:
    if model.channels_first:
        return library.transpose(images, [0, 3, 1, 2])
    return images[..., 0] if len(model.shape) == 3 else images


def from_own_layout(model: Model, output: Any, library: Any) -> Any:
    if not (dtype := tf.as_dtype(output.dtype)).is_floating:
        raise InputError(
            f"{model.name} returns {dtype.name} values, but views are merged by their "
            "scores. It must return logits, probabilities or other real numbers."
        )
    is_a_map = model.channels_first and len(output.shape) == 4
    return library.transpose(output, [0, 2, 3, 1]) if is_a_map else output


def chosen_output(outputs: Any, name: str | None) -> Any:
    named = dict(_named(outputs))
    return named[chosen_name(named, name)]


def chosen_name(names: Collection[str], name: str | None) -> str:
    if name is None and len(names) == 1:
        return next(iter(names))
    if name is None:
        raise InputError(
            f"The model's outputs are {', '.join(names)}. Pick one with --output_name."
        )
    if str(name) not in names:
        raise InputError(f"The model has no output {name!r}.{suggestion(str(name), names)}")
    return str(name)


def _named(result: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each tensor, under its key or position; nested ones as `head/logits`."""
    if not tf.nest.is_nested(result):
        yield "/".join(path) or "0", result
        return
    for key, inner in result.items() if isinstance(result, Mapping) else enumerate(result):
        if inner is not None:
            yield from _named(inner, (*path, str(key)))
