"""Loads weights into a Keras model. A variable left over on either side is an error."""

import collections
import os
import re
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from typing import IO, Any

import h5py
import keras
import tensorflow as tf
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from tfpipe import files
from tfpipe.errors import InputError, brief
from tfpipe.models.hdf5_checks import refuse_other_files, refuse_zeroed_heap
from tfpipe.models.keras2_models import is_keras2, keras_of

# What a checkpoint or a weights file holds besides the model's own variables.
_TRAINING_STATE = re.compile(
    r"_?(\w*optimizer|(compile_)?metrics|compile_loss|loss_tracker|save_counter|"
    r"seed_generators?|random_generator|generator_state|keras_api)"
)


def load_weights(model: keras.Model, path: str) -> None:
    try:
        if path.lower().endswith((".h5", ".hdf5", ".keras")):
            if not files.exists(path):
                raise ValueError("there is no such file")
            with files.as_local(path) as local:
                if h5py.is_hdf5(local):
                    refuse_zeroed_heap(local)
                if is_keras2(model):
                    refuse_other_files(local)
                model.load_weights(local)
                check_same_variables(model, local)
        else:
            folder, name = os.path.split(_latest(path) if files.is_folder(path) else path)
            with files.without_wildcards(folder) as plain:
                _Checkpoint(files.join(plain, name)).restore(model)
    except Exception as error:
        raise InputError(f"Cannot load --weights={path} into the model: {brief(error)}") from error


def _latest(folder: str) -> str:
    """By its name alone: the folder may have been moved or copied since its list was written."""
    state = tf.train.get_checkpoint_state(folder)
    if state is None:
        raise ValueError(
            "the folder has no `checkpoint` file and no .weights.h5 file. Name one checkpoint in "
            "it, or give whole models as --model='FOLDER/*.keras'"
        )
    return files.join(folder, os.path.basename(state.model_checkpoint_path))


def check_same_variables(model: keras.Model, path: str) -> None:
    """Keras passes over a file's spare layers in silence, except in its old format.

    It leaves layers in a list of lists random if the file lacks them, as older releases' do.
    """
    if path.endswith(".keras"):
        with zipfile.ZipFile(path) as archive, archive.open("model.weights.h5") as member:
            stored = _variables_in(member)
    else:
        stored = _variables_in(path)
    with tempfile.TemporaryDirectory() as folder:
        model.save_weights(own_path := os.path.join(folder, "own.weights.h5"))
        own = _variables_in(own_path)
    if len(stored) > len(own):
        raise ValueError(f"the model has no place for its variable {min(stored - own)}")
    if 0 < len(stored) < len(own):  # The old format has other names.
        raise ValueError(f"it has no value for the model's variable {min(own - stored)}")


def _variables_in(file: str | IO[bytes]) -> set[str]:
    names: list[str] = []
    with h5py.File(file) as opened:
        opened.visit(names.append)
    return {
        name
        for name in names
        if re.search(r"(^|/)vars/\d+$", name)
        and not any(map(_TRAINING_STATE.fullmatch, name.split("/")))
    }


class _Checkpoint:
    """Follows a checkpoint's tree of objects through the model.

    TensorFlow's own restore cannot: Keras 3 no longer has the paths that Keras 2 wrote.
    """

    def __init__(self, path: str) -> None:
        if not files.exists(f"{path}.index"):
            raise ValueError("it is neither a Keras file nor a checkpoint")
        self._reader = tf.train.load_checkpoint(path)
        graph = self._reader.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")
        self._nodes = TrackableObjectGraph.FromString(graph).nodes

    def restore(self, model: keras.Model) -> None:
        # The model was saved as the checkpoint's root, or under a name of its author's choice.
        roots = {**self._children(0), "": 0}
        pairs = {name: self._pairs(node, model) for name, node in roots.items()}
        faults = {name: self._fault(roots[name], pairs[name], model) for name in roots}
        fitting = [name for name in roots if not faults[name]]
        if not fitting:
            raise ValueError(faults[max(roots, key=lambda name: len(pairs[name]))])
        if len({frozenset(pairs[name]) for name in fitting}) > 1 and "model" not in fitting:
            raise ValueError(
                f"{' and '.join(fitting)} in it both fit. Restore one in --model=module:function."
            )
        for key, variable in pairs["model" if "model" in fitting else fitting[0]].items():
            variable.assign(tf.cast(self._reader.get_tensor(key), variable.dtype))
        for layer in model._flatten_layers():
            if isinstance(layer, keras_of(model).layers.Normalization):
                layer.finalize_state()  # It computes with copies of its variables.

    def _children(self, node: int) -> dict[str, int]:
        return {
            child.local_name: child.node_id
            for child in self._nodes[node].children
            if not _TRAINING_STATE.fullmatch(child.local_name)
        }

    def _key(self, node: int) -> str | None:
        """Of the node's value, if it is a variable."""
        attributes = self._nodes[node].attributes
        return next((a.checkpoint_key for a in attributes if a.name == "VARIABLE_VALUE"), None)

    def _pairs(self, root: int, model: keras.Model) -> dict[str, Any]:
        """The model's variable for each key that has one."""
        pairs, taken = {}, set()
        seen, queue = {root}, collections.deque([(root, model)])
        while queue:
            node, owner = queue.popleft()
            for name, child in self._children(node).items():
                if child in seen or (part := _part(owner, name)) is None:
                    continue
                if (key := self._key(child)) is None:
                    seen.add(child)
                    queue.append((child, part))
                elif isinstance(part, keras.Variable | tf.Variable) and id(part) not in taken:
                    seen.add(child)
                    taken.add(id(part))
                    pairs[key] = part
        return pairs

    def _fault(self, root: int, pairs: dict[str, Any], model: keras.Model) -> str | None:
        paired = set(map(id, pairs.values()))
        for variable in model.weights:
            if id(variable) not in paired:
                name = variable.name if is_keras2(model) else variable.path
                return f"it has no value for the model's variable {name}"
        seen, stack = {root}, [root]
        while stack:
            if (key := self._key(node := stack.pop())) and key not in pairs:
                return f"the model has no place for its variable {key.partition('/.ATTR')[0]}"
            stack += (unseen := set(self._children(node).values()) - seen)
            seen |= unseen
        return None


def _part(owner: Any, name: str) -> Any:
    """What a checkpoint means by `name`, under a model, a layer, a list or a dict."""
    if isinstance(owner, Mapping):
        return owner.get(name)
    if isinstance(owner, Sequence):
        return owner[int(name)] if name.isdigit() and int(name) < len(owner) else None
    if name.startswith("layer_with_weights-"):
        layers = [layer for layer in getattr(owner, "layers", []) if layer.weights]
        return _part(layers, name.rpartition("-")[2])
    if isinstance(owner, keras.layers.DepthwiseConv2D):
        name = name.removeprefix("depthwise_")
    if is_keras2(owner) and not hasattr(owner, name):
        return _keras2_part(owner, name)
    return getattr(owner, name, None)


def _keras2_part(layer: Any, name: str) -> Any:
    """By the name that Keras 3 wrote."""
    if name == "_functional":
        return layer
    if name in ("_operations", "_layers"):  # With the input layer, which `layers` may leave out.
        return list(layer._flatten_layers(include_self=False, recursive=False))
    name = name.removeprefix("_")
    return getattr(layer, name, getattr(layer, f"depthwise_{name}", None))
