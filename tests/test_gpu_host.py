"""What a GPU's host needs, with the driver and XLA's errors made up."""

import os
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests import samples
from tfpipe import host
from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine import devices, runner, warmup
from tfpipe.engine.devices import Devices, OnDevice
from tfpipe.engine.failures import is_out_of_memory
from tfpipe.engine.plan import make_plan
from tfpipe.engine.scorer import Scorer
from tfpipe.report import verdict
from tfpipe.store.scores import Scores
from tfpipe.training import live, trainer

GPU = Devices("GPU", whole_step_xla=True)
AUTOTUNING = "Failed to determine best cudnn convolution algorithm. Original error: "


@pytest.fixture
def on_a_gpu(monkeypatch):
    for module in (runner, live):
        monkeypatch.setattr(module, "find_devices", lambda *_: GPU)


@pytest.fixture
def driver(monkeypatch):
    Path("nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Tesla V100 (UUID: GPU-1a)'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.getcwd()}:{os.environ['PATH']}")
    host.nvidia_gpus.cache_clear()
    yield
    host.nvidia_gpus.cache_clear()


@pytest.mark.usefixtures("driver")
def test_a_gpu_that_is_not_used_is_explained(pets, monkeypatch):
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    results = tfpipe.evaluate(**pets.options, views="identity")
    assert "cannot load CUDA's libraries" in results.notes[0]
    assert verdict.speed_sentence(results.summary).startswith("Ran on the CPU in float32")
    notes = []
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: False)
    devices.find_devices(None, notes.append)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    devices.find_devices(None, notes.append)
    assert ("without CUDA" in notes[0], "CUDA_VISIBLE_DEVICES=-1" in notes[1]) == (True, True)


@pytest.mark.usefixtures("driver")
@pytest.mark.parametrize(
    ("is_cuda_build", "cudnn"), [(True, "cudnn.so"), (True, None), (False, "cudnn.so")]
)
def test_the_launcher_takes_only_a_tensorflow_that_can_use_the_gpu(
    monkeypatch, is_cuda_build, cudnn
):
    monkeypatch.syspath_prepend(samples.ROOT / "bin")
    import launcher

    about = {"build_info": {"is_cuda_build": is_cuda_build}}
    monkeypatch.setattr(launcher.runpy, "run_path", lambda path: about)
    monkeypatch.setattr(launcher.ctypes.util, "find_library", lambda name: cudnn)
    monkeypatch.setattr(launcher, "_has", lambda names: "cudnn" not in names[0])
    monkeypatch.setattr(launcher, "_own_environment", lambda also_needed: "own")
    with mock.patch.object(os, "execve") as execve:
        launcher.launch([], [])
    assert execve.call_args[0][0] == (sys.executable if is_cuda_build and cudnn else "own")


@pytest.mark.parametrize(
    ("gpus", "place", "sharers", "own"), [("abcd", 1, 2, "bd"), ("ab", 2, 4, "a"), ("a", 1, 2, "a")]
)
def test_workers_divide_the_gpus_that_they_share_and_take_memory_as_needed(
    gpus, place, sharers, own
):
    with (
        mock.patch.object(devices, "_gpus", return_value=list(gpus)),
        mock.patch.object(tf.config, "set_visible_devices") as visible,
        mock.patch.object(tf.config.experimental, "set_memory_growth") as growth,
    ):
        devices.share_gpus(place, sharers)
    visible.assert_called_once_with(list(own), "GPU")
    growth.assert_any_call(own[0], True)


def test_the_batch_follows_the_models_largest_tensor():
    pixels = keras.Input((512, 512, 3))
    wide = keras.layers.Concatenate()([keras.layers.Conv2D(64, 1)(pixels) for _ in "ab"])
    images = np.broadcast_to(np.uint8(0), (100, 512, 512, 3))
    options = {"model": keras.Model(pixels, keras.layers.Conv2D(2, 1)(wide)), "data": images}
    notes = []

    def size(**changes):
        checked = EvaluateOptions.of(options | changes | {"task": "segmentation"})
        return warmup._batch_size(
            make_plan(checked, labelled=False), checked.run, GPU, notes.append
        )

    image = 2 * 512 * 512 * 128
    assert size() == 2**29 // image
    assert (size(batch_size=100), len(notes)) == ((2**31 - 1) // image, 1)


def test_a_lack_of_memory_is_known_under_xlas_other_names():
    assert is_out_of_memory(tf.errors.ResourceExhaustedError(None, None, "full"))
    assert is_out_of_memory(tf.errors.InternalError(None, None, "Failed to allocate 9 bytes"))
    assert not is_out_of_memory(tf.errors.UnknownError(None, None, AUTOTUNING + "no valid config"))
    assert not is_out_of_memory(tfpipe.InputError("oom.keras ends in a softmax"))


@pytest.mark.usefixtures("on_a_gpu")
def test_the_batch_shrinks_when_memory_runs_out(pets, monkeypatch):
    probe, checked_at = Scorer.probe, []

    def tight(scorer, *images):
        if not scorer.devices.whole_step_xla:
            checked_at.append(scorer.batch_size)
        elif scorer.batch_size > 40:
            raise tf.errors.UnknownError(None, None, AUTOTUNING + "RESOURCE_EXHAUSTED")
        return probe(scorer, *images)

    monkeypatch.setattr(Scorer, "probe", tight)
    results = tfpipe.evaluate(**pets.options, batch_size=50)
    assert (results.batch_size, checked_at[0]) == (25, 4)
    assert "Memory ran out" in results.notes[0]
    confidences = [float(row["confidence"]) for row in samples.predictions(results)]
    assert confidences == pytest.approx(pets.flip_mean().max(1), abs=1e-5)


def test_tf32_is_off_while_a_training_is_scored():
    def score(source, batches):
        is_on = tf.config.experimental.tensor_float_32_execution_enabled()
        yield Scores({"index": np.zeros(1, int), "tf32": np.array([is_on])}, ())

    scores = runner.score_in_memory(mock.Mock(), mock.Mock(score=score, devices=GPU), iter([]))
    assert scores.shared["tf32"].tolist() == [False] * GPU.streams
    assert tf.config.experimental.tensor_float_32_execution_enabled()


@pytest.mark.usefixtures("on_a_gpu")
def test_only_classes_of_a_segmentation_are_copied(pets, monkeypatch):
    numpy, copied = OnDevice.numpy, []
    score = Scorer.score

    def counted(*arguments):
        monkeypatch.setattr(
            OnDevice, "numpy", lambda one: copied.append(one.parts[0].ndim) or numpy(one)
        )
        return score(*arguments)

    monkeypatch.setattr(Scorer, "score", counted)
    model = keras.Sequential([keras.Input((9, 13, 3)), keras.layers.Softmax()])
    results = tfpipe.evaluate(
        model,
        (pets.images, pets.images.argmax(-1)),
        task="segmentation",
        views="identity",
        precision="float32",
    )
    assert (results.metrics["mean_iou"], set(copied)) == (1, {1})


@pytest.mark.usefixtures("on_a_gpu")
def test_a_training_that_xla_cannot_compile_runs_without_it(monkeypatch):
    asked, fallback = [], trainer.with_xla_fallback

    def watched(compile_, jit):
        return fallback(lambda jit: asked.append(jit) or compile_(jit), jit=jit)

    monkeypatch.setattr(trainer, "with_xla_fallback", watched)

    def build():
        odd = keras.layers.RandomRotation(0.1), keras.layers.Resizing(2, 2, "bicubic")
        return samples.tiny_model(*odd, keras.layers.Flatten(), keras.layers.Dense(2))

    samples.tiny_project()
    assert len(samples.run_into("out", "study", model=build).trainings) == 2
    assert asked == [True, False]
