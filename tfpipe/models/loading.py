"""Opens a model of any kind as a function of one batch of images."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tfpipe import demo, files, imports
from tfpipe.config.layers import ModelOptions
from tfpipe.config.model_names import expand, is_address, is_builder
from tfpipe.errors import InputError, brief, suggestion
from tfpipe.models import presets
from tfpipe.models.keras_files import read_keras_file
from tfpipe.models.weights import load_weights

_KERAS_FILES = (".keras", ".h5", ".hdf5")
_KEEPS_THE_SCALE = ("InputLayer", "Resizing", "CenterCrop", "Random")


@dataclasses.dataclass
class Model:
    name: str
    call: Callable[..., Any]  # Takes the images; a Keras model's also takes `training`.
    shape: tuple[int | None, ...]  # Of the input, batch first, in the model's own layout.
    dtype: tf.DType
    is_live: bool = False
    rescales: bool = False  # It divides pixels by 255, or about that, itself.
    preset: dict[str, Any] = dataclasses.field(default_factory=dict)
    keras_model: Any = None

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 4 and self.shape[1] in (1, 3) and self.shape[3] not in (1, 3)

    @property
    def image_shape(self) -> tuple[int | None, int | None, int]:
        """Height, width and channels."""
        sides = (*self.shape[2:], self.shape[1]) if self.channels_first else self.shape[1:]
        return sides[0], sides[1], (sides[2] or 3) if len(sides) == 3 else 1


def load_models(options: ModelOptions, image_size: tuple[int, ...] = ()) -> list[Model]:
    """`image_size` is for a model that does not say which size it takes."""
    if options.model is None:
        raise InputError("--model is missing: give a model file, a SavedModel or a preset.")
    models, weights = expand(options.model), expand(options.weights)
    if not models or not weights:
        raise InputError("The list of models or weights is empty.")
    if len(models) > 1 and len(weights) > 1:
        raise InputError("Give several --model or several --weights, not both.")
    loaded = [_load(model, one, options, image_size) for model in models for one in weights]
    _name_apart(loaded)
    return loaded


def load_keras(given: Any, custom_objects: str | None) -> keras.Model:
    """From a file or a function that builds it; a live model is returned as it is."""
    if isinstance(given, keras.Model):
        return given
    if isinstance(given, str) and given.lower().endswith(_KERAS_FILES):
        return read_keras_file(given, custom_objects)
    if given == demo.ADDRESS:
        return read_keras_file(demo.model(), None)
    if isinstance(given, str) and not is_builder(given):
        fault = "is of no known kind" if files.exists(given) else "does not exist"
        raise InputError(
            f"--model={given} {fault}. Give a .keras or .h5 file, a SavedModel folder, a preset, "
            "or module:function with --weights."
        )
    builder = imports.load(given) if isinstance(given, str) else given
    try:
        built = builder if isinstance(builder, keras.Model) else builder()
    except Exception as error:
        raise InputError(f"Cannot build a model from {given}: {brief(error)}") from error
    if not isinstance(built, keras.Model):
        raise InputError(f"{given} returned a {type(built).__name__}, not a Keras model.")
    return built


def _load(
    given: Any, weights: str | None, options: ModelOptions, image_size: tuple[int, ...]
) -> Model:
    is_text = isinstance(given, str)
    is_demo = is_text and given == demo.ADDRESS
    is_path = is_text and not is_demo and not is_address(given)
    if hasattr(given, "signatures") or (is_path and tf.saved_model.contains_saved_model(given)):
        if weights:
            raise InputError("--weights cannot be loaded into a SavedModel.")
        return _from_saved_model(given)
    preset: dict[str, Any] = {"normalize": "unit"} if is_demo else {}
    if is_text and not is_demo and presets.is_preset(given):
        model, preset = presets.load(given)
    else:
        model = load_keras(given, options.custom_objects)
    is_live = model is given
    shape, dtype = _keras_input(model, image_size)
    if weights:
        if is_live:
            raise InputError("weights would change the live model. Load them into it yourself.")
        if not model.built:
            _build(model, image_size or (64,), dtype)
        load_weights(model, weights)
    structure = getattr(model, "input", None) if isinstance(model, keras.Function) else None
    names = getattr(model, "output_names", None) or []

    def call(images: tf.Tensor, training: bool = False) -> Any:
        wrapped = images if structure is None else tf.nest.pack_sequence_as(structure, [images])
        result = model(wrapped, training=training)
        named = isinstance(result, list | tuple) and len(result) == len(set(names))
        return dict(zip(names, result, strict=True)) if named else result

    return Model(
        name=weights or (given if is_text else model.name),
        call=call,
        shape=shape,
        dtype=dtype,
        is_live=is_live,
        rescales=_rescales(model),
        preset=preset,
        keras_model=model,
    )


def _build(model: keras.Model, size: tuple[int, ...], dtype: tf.DType) -> None:
    try:
        model(tf.zeros([1, size[0], size[-1], 3], dtype))
    except Exception as error:
        raise InputError(
            f"{model.name} fails on RGB images of {size[0]}x{size[-1]}. Give --image_size, or "
            f"call the model once in the function that builds it. {brief(error)}"
        ) from error


def _keras_input(
    model: keras.Model, image_size: tuple[int, ...]
) -> tuple[tuple[int | None, ...], tf.DType]:
    inputs = getattr(model, "inputs", None)
    if inputs:
        return _image_input(model.name, inputs)
    # A subclassed model has no symbolic input, but remembers the shape that it was built for.
    built_for = list((model.get_build_config() or {}).values())
    if (
        len(built_for) == 1
        and isinstance(built_for[0], tuple | list)
        and len(built_for[0]) in (3, 4)
    ):
        sides = [None] * 2 if image_size else built_for[0][1:3]
        return (None, *sides, *built_for[0][3:]), tf.float32
    return (None, None, None, 3), tf.float32


def _image_input(name: str, inputs: list[Any]) -> tuple[tuple[int | None, ...], tf.DType]:
    shapes = [tf.TensorShape(tensor.shape) for tensor in inputs]
    if len(inputs) != 1 or shapes[0].rank not in (3, 4):
        raise InputError(
            f"{name} must take one batch of images, but takes {', '.join(map(str, shapes))}."
        )
    return tuple(shapes[0].as_list()), tf.as_dtype(inputs[0].dtype)


def _from_saved_model(given: Any) -> Model:
    """From its folder, or from what `tf.saved_model.load` returned."""
    name, loaded = "saved_model", given
    if isinstance(given, str):
        try:
            with files.without_wildcards(given) as folder:
                name, loaded = given, tf.saved_model.load(folder)
        except Exception as error:
            raise InputError(f"Cannot load the SavedModel {given}: {brief(error)}") from error
    keys = list(loaded.signatures)
    key = keys[0] if len(keys) == 1 else "serving_default"
    if key not in keys:
        others = suggestion(key, keys) if keys else " Save it again with `signatures=`."
        raise InputError(f"{name} has no signature {key!r}.{others}")
    inputs = loaded.signatures[key].structured_input_signature[1]
    shape, dtype = _image_input(name, list(inputs.values()))
    return Model(
        name, lambda images: loaded.signatures[key](**dict.fromkeys(inputs, images)), shape, dtype
    )


def _rescales(model: keras.Model) -> bool:
    """Whether the first thing that it does to the pixels' values is to divide them."""
    for step in _steps(model):
        if isinstance(step, keras.layers.Rescaling):
            return bool(tf.reduce_max(tf.cast(step.scale, tf.float32)) < 0.02)
        if not type(step).__name__.startswith(_KEEPS_THE_SCALE):
            break
    return False


def _steps(model: keras.Model) -> Iterator[Any]:
    """Layers and operations in running order; a subclassed model's order is not known."""
    if not isinstance(model, keras.Sequential | keras.Function):
        yield model
        return
    for step in model.layers if isinstance(model, keras.Sequential) else model.operations:
        yield from _steps(step)


def _name_apart(models: list[Model]) -> None:
    """Shortens the names to the last parts of their paths that tell them apart."""
    paths = [model.name.rstrip("/").split("/") for model in models]
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["/".join(path[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            break
    else:
        names = [f"{path[-1]}-{number + 1}" for number, path in enumerate(paths)]
    for model, name in zip(models, names, strict=True):
        model.name = name
