"""Training batches. A batch depends only on the seed and the step, so a training can branch."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpipe.config.preprocessing import RAW
from tfpipe.data.host_views import HostViews, Input
from tfpipe.engine.depth_choice import check_raw
from tfpipe.engine.failures import with_xla_fallback
from tfpipe.engine.prepared_model import PreparedModel
from tfpipe.errors import InputError, brief
from tfpipe.training.splits import Split, in_batches, on_disk
from tfpipe.views import render
from tfpipe.views.augmentations import Augmentation
from tfpipe.views.draws import Draws
from tfpipe.views.pixel_scale import check_colour_steps

# The model's inputs, and each one's target as probabilities over the classes.
Pair = tuple[Any, Any]
Stream = Callable[[int], Pair]

_PLAIN = {"seed": 0, "data_format": "channels_last", "dtype": "float32"}
_MIXERS: dict[str, Callable[[float], Any]] = {
    "mixup": lambda alpha: keras.layers.MixUp(alpha, **_PLAIN),
    # A single number would be the upper end of a range of alphas.
    "cutmix": lambda alpha: keras.layers.CutMix((alpha, alpha), **_PLAIN),
}


def _traced(function: Callable[..., Any], *, jit: bool = False) -> Callable[..., Any]:
    """Traced for each kind of batch. TensorFlow would take many augmenters for retracing."""
    compiled = tf.function(function, jit_compile=jit, autograph=False)
    traces: dict[Any, Any] = {}

    def call(images: tf.Tensor, *others: Any) -> Any:
        if (kind := (images.dtype, len(images))) not in traces:
            traces[kind] = compiled.get_concrete_function(images, *others)
        return traces[kind](images, *others)

    return call


class Augmenter:
    """Applies an augmentation. `keys`, a whole number an image, decide all that is random."""

    def __init__(self, augmentation: Augmentation, model: PreparedModel, classes: int) -> None:
        self.augmentation = augmentation
        self._model = model
        self._classes = classes
        self._steps = [render.split(view) for view in augmentation.policy.views]
        self._hosts = {at: host for at, (host, _) in enumerate(self._steps) if host}
        inputs = [Input(model.canvas, host) for host in self._hosts.values()]
        self._on_host = HostViews(inputs, 0, self._report)
        self._render = with_xla_fallback(lambda jit: _traced(self._views, jit=jit), jit=True)
        self._blend = _traced(self._mix)
        self._mixer = (
            _MIXERS[augmentation.mix[0]](augmentation.mix[1]) if augmentation.mix else None
        )

    def check(self, canvases: np.ndarray) -> None:
        """Tries a batch, so that a fault shows before any training."""
        names = {placed.step.name for placed in self.augmentation.policy.steps}
        name = self.augmentation.name
        if "crop" in names and not any(self._model.canvas.frame.margin):
            raise InputError(f"{name} needs a margin. Add one, such as --crop_fraction=0.875.")
        if self._model.canvas.bit_depth == RAW:
            check_raw(self._model.normalization, self.augmentation.policy)
        check_colour_steps(self.augmentation.policy.steps, canvases)
        zeros = np.zeros(len(canvases), np.int32)
        try:
            self(canvases, zeros, zeros)
        except tf.errors.OpError as error:
            raise InputError(f"{name} cannot run here: {brief(error)}") from error

    def __call__(self, canvases: np.ndarray, labels: np.ndarray, keys: np.ndarray) -> Pair:
        on_host = self._on_host(keys.astype(np.int32), [canvases]) if self._hosts else ()
        changed = dict(zip(self._hosts, map(tf.constant, on_host), strict=True))
        keys, labels = tf.constant(keys.astype(np.int32)), tf.constant(labels, tf.int32)
        plain = tf.constant(canvases)
        images, targets = self._render(plain, changed, labels, keys)
        return self._blend(images, targets, keys) if self._mixer else (images, targets)

    def _choice(self, keys: tf.Tensor) -> tf.Tensor:
        edges = np.cumsum(self.augmentation.policy.weights[:-1], dtype=np.float32)
        share = Draws(0, keys).uniform("choice")
        return tf.reduce_sum(tf.cast(share[:, None] > edges, tf.int32), 1)

    def _report(self, function: str, key: int, error: Exception) -> None:
        raise InputError(f"The augmentation {function} failed: {brief(error)}") from error

    def _views(self, plain: Any, changed: dict[int, Any], labels: Any, keys: Any) -> Pair:
        images = self._chosen(plain, changed, keys)
        return self._model.normalization(images), tf.one_hot(labels, self._classes)

    def _chosen(self, plain: Any, changed: dict[int, Any], keys: Any) -> tf.Tensor:
        frame, draws, choice = self._model.canvas.frame, Draws(0, keys), self._choice(keys)
        if len(self._steps) > render.MOST_VIEWS and not changed:
            return render.one_each(plain, [steps for _, steps in self._steps], choice, frame, draws)
        views = [
            render.render(changed.get(position, plain), [steps], frame, draws)[0]
            for position, (_, steps) in enumerate(self._steps)
        ]
        images = views[0]
        for position, view in enumerate(views[1:], 1):
            images = tf.where(choice[:, None, None, None] == position, view, images)
        return images

    def _mix(self, images: tf.Tensor, targets: tf.Tensor, keys: tf.Tensor) -> Pair:
        mixer: Any = self._mixer
        # With one seed for all its draws, CutMix would put every box on the diagonal.
        state = mixer.generator.state
        state.assign(tf.cast(tf.stack([keys[0], 0]), state.dtype))
        mixed = mixer({"images": images, "labels": targets}, training=True)
        return mixed["images"], mixed["labels"]


class Examples:
    """Images of a held split with a label each, in the order and the draws of one seed."""

    def __init__(
        self, split: Split, seed: tuple[int, ...], labelled: Pair | None = None, *, size: int
    ) -> None:
        """`labelled` has some of the split's indices, and labels to use in place of its own."""
        self._split, self._seed, self._size = split, seed, size
        self._index: np.ndarray
        self._index, self._labels = labelled or (split.index, split.labels[split.index])
        self._first_key = int(np.random.default_rng(seed).integers(2**31))
        self._order = functools.lru_cache(2)(self._shuffle)

    def __len__(self) -> int:
        return len(self._index)

    def dynamic(self, augmenter: Augmenter) -> Stream:
        """Each epoch draws the augmentation anew."""
        return lambda step: self._augmented(augmenter, *self._at(step))

    def static(self, augmenter: Augmenter) -> Stream:
        """Every epoch shows the first one's images, in its own order."""
        stored: list[np.ndarray] = []
        for places, pair in self.one_pass(augmenter, epoch=0):
            stored = stored or [on_disk((len(self), *part.shape[1:]), np.float32) for part in pair]
            for array, part in zip(stored, pair, strict=True):
                array[places] = part

        def batch(step: int) -> Pair:
            places, _ = self._at(step)
            return stored[0][places], stored[1][places]

        return batch

    def one_pass(self, augmenter: Augmenter, *, epoch: int) -> Iterator[tuple[np.ndarray, Pair]]:
        """Each example once, as that epoch draws it, with its place among the examples."""
        order = self._order(epoch)
        # Filled up from the start, so that every batch has the traced shape and partners to mix.
        filled = np.resize(order, -(-len(order) // self._size) * self._size)
        for places, own in zip(*(in_batches(a, self._size) for a in (filled, order)), strict=True):
            images, targets = self._augmented(augmenter, places, np.full(len(places), epoch))
            yield own, (images.numpy()[: len(own)], targets.numpy()[: len(own)])

    def _shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([epoch + 1, *self._seed]).permutation(len(self))

    def _at(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The places and epochs of a step's examples. A batch may span epochs."""
        epochs, offsets = np.divmod(np.arange(self._size) + step * self._size, len(self))
        places = [self._order(e)[offsets[epochs == e]] for e in range(epochs[0], epochs[-1] + 1)]
        return np.concatenate(places), epochs

    def _augmented(self, augmenter: Augmenter, places: np.ndarray, epochs: np.ndarray) -> Pair:
        keys = (self._first_key + epochs * len(self) + places) % 2**31
        return augmenter(self._split.canvases(self._index[places]), self._labels[places], keys)
