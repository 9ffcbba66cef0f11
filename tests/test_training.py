"""The training routine: its batches, its state and its fingerprint."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests.trainings import STUDY
from tfpipe.config.training import StudyOptions
from tfpipe.training.batches import Examples
from tfpipe.training.job import TrainingJob
from tfpipe.training.trainer import unweighted
from tfpipe.views.augmentations import parse_augmentation, parse_augmentations


def job_of(**keywords):
    options = StudyOptions.of(keywords)
    return TrainingJob("study", options, {"data": options.data.data}, trained_on=["data"])


class Noisy(keras.layers.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, x, training=False):
        return tf.cond(x[0, 0, 0, 0] > 0, lambda: self.inner(x), lambda: x) if training else x


def scaled_gradient(factor):
    return Noisy(tf.custom_gradient(lambda x: (tf.identity(x), lambda slope: slope * factor)))


@pytest.mark.parametrize(
    ("make", "values"),
    [
        (keras.layers.Dropout, (0.1, 0.2)),
        (keras.layers.RandomFlip, ("vertical", "horizontal")),
        (keras.layers.RandomRotation, ((0, 0.1), (0, 0.2))),
        (lambda kind: keras.layers.Dense(1, kernel_regularizer=kind), ("l1", "l2")),
        (lambda kind: keras.layers.Dense(1, kernel_constraint=kind), ("non_neg", "unit_norm")),
        (lambda trains: keras.layers.Dense(1, trainable=trains), (True, False)),
        (lambda name: Noisy(getattr(tf, name)), ("sin", "cos")),
        (
            lambda factor: keras.Sequential([keras.layers.Dense(1), scaled_gradient(factor)]),
            (1, -1),
        ),
    ],
)
def test_what_acts_only_in_training_makes_another_study(make, values):
    def folder(value):
        def build():
            head = [keras.layers.Flatten(), keras.layers.Dense(2)]
            return keras.Sequential([keras.Input((4, 4, 1)), make(value), *head])

        return job_of(**STUDY | {"model": build}).folder.path

    assert folder(values[0]) == folder(values[0]) != folder(values[1])


def test_frozen_weights_are_kept_whatever_their_names():
    def block(name, units):
        pixels = keras.Input((16,))
        normalised = keras.layers.BatchNormalization(name="norm")(pixels)
        return keras.Model(pixels, keras.layers.Dense(units, name="dense")(normalised), name=name)

    backbone, head = block("backbone", 16), block("head", 2)
    backbone.trainable = False
    model = keras.Sequential([keras.Input((4, 4, 1)), keras.layers.Flatten(), backbone, head])
    model.set_weights([value + 3 for value in model.get_weights()])
    assert backbone.weights[0].path == head.weights[0].path
    trainer = job_of(**STUDY | {"model": model}).trainer
    is_kept = list(map(np.array_equal, trainer.afresh(0), trainer.given))
    assert is_kept[:12] == [True] * 6 + [False] * 6


@pytest.fixture(scope="module")
def bench():
    """A job whose image number i is all of the value 4 * i, on a live model with a frozen layer."""
    frozen = keras.layers.Dense(3, trainable=False)
    layers = [
        keras.layers.Flatten(),
        frozen,
        keras.layers.BatchNormalization(),
        keras.layers.Dropout(0.5),
    ]
    model = keras.Sequential([keras.Input((8, 8, 1)), *layers, keras.layers.Dense(20, "softmax")])
    images = np.broadcast_to(4 * np.arange(20, dtype=np.uint8)[:, None, None, None], (20, 8, 8, 1))
    job = job_of(model=model, data=(images, np.arange(20)), batch_size=8, steps=6, quiet=True)
    job.splits["data"].hold(None, job.reporter)
    return job, job.trainer


def epochs(job, augmentation, kind, seed=0):
    """The images and targets of two epochs, each [2, 20, ...]."""
    split = job.splits["data"]
    augmenter = job.augmenter(parse_augmentation(augmentation), split)
    stream = getattr(Examples(split, (seed,), size=8), kind)(augmenter)
    parts = zip(*map(stream, range(5)), strict=True)
    return [np.concatenate(part).reshape(2, 20, *part[0].shape[1:]) for part in parts]


def jitter(image, rng):
    return image + rng.uniform(20, 100, image.shape)


@pytest.mark.parametrize("augmentation", ["noise(0.1)", jitter])
def test_static_draws_once_an_image_and_dynamic_once_an_epoch(bench, augmentation):
    found = {}
    for kind in ("static", "dynamic"):
        images, targets = epochs(bench[0], augmentation, kind)
        order = targets.argmax(2)
        assert (np.sort(order) == np.arange(20)).all()
        assert (order[0] != order[1]).any()
        found[kind] = [images[epoch, np.argsort(order[epoch])] for epoch in (0, 1)]
    np.testing.assert_array_equal(*found["static"])
    np.testing.assert_array_equal(found["static"][0], found["dynamic"][0])
    assert np.not_equal(*found["dynamic"]).any((1, 2, 3)).all()


def test_a_crop_needs_a_margin(bench):
    with pytest.raises(tfpipe.InputError, match="needs a margin"):
        epochs(bench[0], "random_crop", "dynamic")


def test_mixup_blends_images_as_it_blends_labels(bench):
    images, targets = epochs(bench[0], "mixup(2)", "dynamic")
    np.testing.assert_allclose(images.mean((2, 3, 4)), targets @ (4 * np.arange(20)), atol=1e-3)
    assert (targets.max(2) < 0.95).mean() > 0.5
    np.testing.assert_array_equal(images, epochs(bench[0], "mixup(2)", "dynamic")[0])
    fixed, _ = epochs(bench[0], "mixup(2)", "static")
    np.testing.assert_array_equal(*np.sort(fixed.mean((2, 3, 4))))


def test_cutmix_gives_each_label_its_share_of_the_area(bench):
    images, targets = epochs(bench[0], "flip * cutmix", "dynamic")
    shares = (images.reshape(2, 20, -1, 1) == 4 * np.arange(20)).mean(2)
    # Keras takes the area of a box before rounding it to pixels.
    assert np.abs(shares - targets).max() < 0.25
    assert (targets.max(2) < 0.9).mean() > 0.4


def test_a_branch_equals_a_training_in_one_go(bench):
    job, trainer = bench
    split = job.splits["data"]
    augmenter = job.augmenter(parse_augmentation("noise(0.1)"), split)
    terms = [unweighted(Examples(split, (0,), size=8).dynamic(augmenter))]
    trainer.restore(trainer.given)
    trainer.train(terms, range(3), int)
    middle = trainer.state()
    trainer.train(terms, range(3, 6), int)
    whole = trainer.state()
    trainer.restore(middle)
    trainer.train(terms, range(3, 6), int)
    for branched, expected in zip(trainer.state(), whole, strict=True):
        np.testing.assert_array_equal(branched, expected)
    assert not np.array_equal(whole[2], middle[2])


def test_gradients_that_are_too_small_for_float16_still_train():
    layers = [keras.layers.Flatten(), keras.layers.Dense(2, dtype="mixed_float16")]
    model = keras.Sequential([keras.Input((4, 4, 1)), *layers])
    trainer = job_of(**STUDY | {"model": model}).trainer
    batch = np.zeros((1, 4, 4, 1), np.float32), np.float32([[1, 0]])
    trainer.train([(lambda step: batch, lambda step: 2e-8)], range(1), int)
    first, second = model.get_weights()[1]
    assert first > 0 > second


def test_a_ready_model_starts_afresh_but_for_its_frozen_layers(bench):
    _, trainer = bench
    before = random.getstate()
    first, again, second = map(trainer.afresh, (0, 0, 1))
    assert random.getstate() == before
    last = next(i for i, value in enumerate(trainer.given) if value.shape == (3, 20))
    np.testing.assert_array_equal(first[0], trainer.given[0])
    np.testing.assert_array_equal(first[last], again[last])
    assert not np.array_equal(first[last], second[last])
    assert not np.array_equal(first[last], trainer.given[last])


def test_a_list_is_split_at_its_outer_commas():
    found = parse_augmentations("rotate([-5, 5]), (hflip, vflip) * MixUp(alpha=.5), cutmix, cutmix")
    assert [(len(one.policy.views), one.mix) for one in found] == [
        (2, None),
        (2, ("mixup", 0.5)),
        (1, ("cutmix", 1.0)),
    ]
