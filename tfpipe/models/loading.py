"""Opens a model of any kind as a function of one batch of images."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfpipe import demo, files, imports
from tfpipe.config.layers import ModelOptions
from tfpipe.config.model_names import expand, expand_weights, is_address, is_builder
from tfpipe.errors import InputError, brief, suggestion
from tfpipe.models import hub
from tfpipe.models.keras_models import (
    KERAS_FILES,
    from_keras,
    has_diverged,
    is_keras_model,
    load_keras,
)
from tfpipe.models.model import Model, image_input
from tfpipe.models.runtime import while_loading
from tfpipe.models.runtimes import litert, onnx_runtime, pytorch

_DEPLOYED_FILES = {".onnx": onnx_runtime.read, ".tflite": litert.read}
_LFS_POINTER = b"version https://git-lfs"


def load_models(
    options: ModelOptions,
    image_size: tuple[int, ...] = (),
    through: Callable[[Any, Any, Callable[[], Model]], Model] = lambda model, weights, load: load(),
    unreadable: dict[str, str] | None = None,
) -> list[Model]:
    """`image_size` is for a model that does not say which size it takes. `through` is a cache.

    Given `unreadable`, a file that fails among several is left out, with its reason put there.
    """
    if options.model is None:
        raise InputError("--model is missing: give a model file, a SavedModel or a preset.")
    models, weights = expand(options.model), expand_weights(options.weights)
    if not models or not weights:
        raise InputError("The list of models or weights is empty.")
    if len(models) > 1 and len(weights) > 1:
        raise InputError("Give several --model or several --weights, not both.")
    pairs = [(model, one) for model in models for one in weights]
    swept = weights if len(weights) > 1 else models
    # Asked first, as a file may be rotated away meanwhile. One that never was is a wrong flag.
    may_fail = [unreadable is not None and len(pairs) > 1 and _is_stored(one) for one in swept]
    loaded, faults = [], {}
    for place, pair in enumerate(pairs):
        try:
            model = through(*pair, functools.partial(_load, *pair, options, image_size))
            if may_fail[place]:
                check_weights(model)
        except (InputError, FileNotFoundError, PermissionError) as error:
            if not may_fail[place]:
                raise
            faults[swept[place]] = str(error)
        else:
            model.place = place
            loaded.append(model)
    if not loaded:
        raise InputError(next(iter(faults.values())))
    if unreadable is not None:
        unreadable |= faults
    _name_apart(loaded)
    return loaded


def _is_stored(given: Any) -> bool:
    is_path = isinstance(given, str) and not is_address(given) and given != demo.ADDRESS
    return is_path and bool(
        files.exists(given) or files.exists(f"{given}.index") or files.glob(f"{given}.data-*")
    )


def check_weights(model: Model) -> None:
    if model.keras_model is not None and has_diverged(model.keras_model):
        raise InputError("Some weights are NaN or infinite, as after a training that diverged.")


def _load(
    given: Any, weights: str | None, options: ModelOptions, image_size: tuple[int, ...]
) -> Model:
    if isinstance(given, str):
        model = _from_text(given, weights, options, image_size)
        model.name = weights or given
        return model
    network = _built(given, given)
    if weights and network is given:
        raise InputError("weights would change the live model. Load them into it yourself.")
    model = _from_object(network, weights, image_size)
    model.name, model.is_live = weights or model.name, network is given
    return model


def _from_text(
    given: str, weights: str | None, options: ModelOptions, image_size: tuple[int, ...]
) -> Model:
    if given == demo.ADDRESS:
        model = from_keras(load_keras(given, None), weights)
        model.preset = {"normalize": "unit"}
        return model
    if not is_address(given) and tf.saved_model.contains_saved_model(given):
        _refuse_weights(weights, "a SavedModel")
        return _from_saved_model(given, _read_saved_model(given))
    if hub.is_hub_model(given):
        found = hub.open_hub_model(given, prefers_torch=options.runtime == "torch")
        model = _from_object(found.network, weights, image_size, is_own=True)
        model.preset, model.class_names, model.notes = found.preset, found.class_names, found.notes
        if not model.keras_model:
            model.digest += found.digest
            model.is_opaque, model.outputs = False, "logits"
        return model
    suffix = "." + given.lower().rpartition(".")[2]
    if suffix in (*KERAS_FILES, *_DEPLOYED_FILES):
        _check_file(given)
        if suffix in KERAS_FILES:
            return from_keras(load_keras(given, options.custom_objects), weights, image_size)
        _refuse_weights(weights, f"a {suffix} file")
        return _DEPLOYED_FILES[suffix](given)
    if is_builder(given):
        return _from_object(_built(imports.load(given), given), weights, image_size)
    if suffix in (".pt", ".pth", ".bin", ".ckpt", ".safetensors") and files.exists(given):
        raise InputError(
            f"{given} holds PyTorch's weights or a pickled model, which tfpipe does not run. Build "
            "the model with --model=module:function, and give its state_dict as --weights."
        )
    fault = "is of no known kind" if files.exists(given) else "does not exist"
    raise InputError(
        f"--model={given} {fault}. Give a .keras, .h5, .onnx or .tflite file, a SavedModel "
        "folder, hf://OWNER/NAME, or module:function."
    )


def _check_file(path: str) -> None:
    if not files.exists(path):
        raise InputError(f"There is no model file {path}.")
    with files.reading(path) as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull`.")


def _built(given: Any, name: Any) -> Any:
    """What a function without arguments returns. Anything else is the model itself."""
    if not callable(given) or _is_network(given) or not _needs_no_argument(given):
        return given
    try:
        built = given()
    except Exception as error:
        raise InputError(f"Cannot build a model from {name}: {brief(error)}") from error
    if not (_is_network(built) or callable(built)):
        raise InputError(f"{name} returned a {type(built).__name__}, not a model.")
    return built


def _is_network(given: Any) -> bool:
    return is_keras_model(given) or pytorch.is_module(given) or hasattr(given, "signatures")


def _needs_no_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return False
    return True


def _from_object(
    network: Any, weights: str | None, image_size: tuple[int, ...], *, is_own: bool = False
) -> Model:
    """`is_own` says that nobody else holds it."""
    if is_keras_model(network):
        return from_keras(network, weights, image_size)
    if pytorch.is_module(network):
        return pytorch.from_module(network, weights, is_own=is_own)
    if hasattr(network, "signatures"):
        _refuse_weights(weights, "a SavedModel")
        return _from_saved_model("saved_model", network)
    if not callable(network):
        raise InputError(f"A {type(network).__name__} is no model, and no function of images.")
    _refuse_weights(weights, "a function of images")
    name = getattr(network, "__name__", type(network).__name__).strip("<>")
    if not isinstance(network, tf.types.experimental.PolymorphicFunction):
        return Model(name, network, (None,) * 4, tf.float32, "python", is_opaque=True)
    specs = network.input_signature or [tf.TensorSpec([None] * 4)]
    return Model(name, network, image_input(name, [s.shape for s in specs]), specs[0].dtype)


def _refuse_weights(weights: str | None, kind: str) -> None:
    if weights:
        raise InputError(f"--weights cannot be loaded into {kind}.")


def _read_saved_model(path: str) -> Any:
    with while_loading(f"the SavedModel {path}"), files.without_wildcards(path) as folder:
        return tf.saved_model.load(folder)


def _from_saved_model(name: str, loaded: Any) -> Model:
    keys = list(loaded.signatures)
    key = keys[0] if len(keys) == 1 else "serving_default"
    if key not in keys:
        others = suggestion(key, keys) if keys else " Save it again with `signatures=`."
        raise InputError(f"{name} has no signature {key!r}.{others}")
    inputs = loaded.signatures[key].structured_input_signature[1]
    shape = image_input(name, [spec.shape for spec in inputs.values()])
    dtype = next(iter(inputs.values())).dtype
    return Model(
        name, lambda images: loaded.signatures[key](**dict.fromkeys(inputs, images)), shape, dtype
    )


def _name_apart(models: list[Model]) -> None:
    """Shortens the names to the last parts of their paths that tell them apart."""
    paths = []
    for model in models:
        name, *revision = model.name.split("@", is_address(model.name))  # It may have slashes.
        *folders, last = name.rstrip("/").split("/")
        paths.append([*folders, "@".join([last, *revision])])
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["/".join(path[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            break
    else:
        names = [f"{path[-1]}-{number + 1}" for number, path in enumerate(paths)]
    for model, name in zip(models, names, strict=True):
        model.name = name
