"""With `--cache_dir`, a run computes only what is missing, and gives a cold run's results."""

import random
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import tfpipe
from tests import jobs
from tests.samples import CLASSES, HEIGHT, WIDTH, noise, small_model
from tfpipe.data.feed import Feed
from tfpipe.engine import recall, runner
from tfpipe.engine.devices import Devices

VIEWS = ["identity", "hflip", "rotate(10)", "rotate(10.000001)", "noise(0.2)", "shift(x=0.2)"]


@pytest.fixture
def options(pets):
    shutil.copytree(pets.folder, "images")
    shutil.copy(pets.model_path, "m.keras")
    return pets.options | {"data": "images", "model": "m.keras", "overwrite": True}


def cached(options, **changes):
    return tfpipe.evaluate(**options | changes, cache_dir="cache", output_dir="warm")


def passes(options, **changes):
    return cached(options, **changes).timing["model_passes"]


def assert_as_cold(options):
    warm, cold = cached(options), tfpipe.evaluate(**options, output_dir="cold")
    jobs.assert_same_results("warm", "cold")
    assert (warm.precision, warm.rechecked) == (cold.precision, cold.rechecked)
    return warm.timing["model_passes"], cold.timing["model_passes"]


def test_only_what_is_missing_is_decoded_and_run(options, pets, monkeypatch):
    assert passes(options) == 120
    decoded, batches = [], Feed.batches

    def counted(feed, indices, size):
        decoded.append(len(indices))
        return batches(feed, indices, size)

    monkeypatch.setattr(Feed, "batches", counted)
    Path("images", pets.ids[0]).rename("images/hen/relabelled.png")
    shutil.copy(Path("images", pets.ids[1]), "images/cat/copy.png")
    Path("images", pets.ids[2]).touch()
    assert passes(options, merge="gmean", data=shutil.move("images", "moved")) == 0
    Image.fromarray(noise(HEIGHT, WIDTH, 3, seed=9)).save("moved/dog/new.png")
    options |= {"data": "moved"}
    assert passes(options) == 2
    assert decoded == [32, 32, 1]  # The warm-up's sample twice, and the new image.
    assert passes(options, views="flip, vflip") == 62
    small_model(seed=4).save("next.keras")
    assert passes(options, model="m.keras,next.keras", ensemble=True) == 124


def edit(rng, options):
    paths, seed = sorted(Path("images").glob("*/*")), rng.randrange(10**6)
    one, other = rng.sample(paths, 2)
    fresh = Path("images", rng.choice(CLASSES), f"{seed}.png")

    def swap():
        contents = one.read_bytes(), other.read_bytes()
        other.write_bytes(contents[0])
        one.write_bytes(contents[1])

    def damage():
        for path in rng.sample(sorted(Path("cache").glob("[od]*/*.npy")), 1):
            content = bytearray(path.read_bytes())
            content[rng.randrange(len(content))] ^= 1
            path.write_bytes(content)

    edits = [
        swap,
        damage,
        one.unlink,
        lambda: one.rename(fresh),
        lambda: Image.fromarray(noise(HEIGHT, WIDTH, 3, seed=seed)).save(rng.choice([one, fresh])),
        lambda: options.update(views=", ".join(rng.sample(VIEWS, rng.randint(1, 3)))),
        lambda: options.update(views="noise(0.2), hflip", seed=seed % 2),
        lambda: options.update(merge=rng.choice(["mean", "max"])),
        lambda: options.update(normalize=rng.choice(["unit", "signed"])),
        lambda: options.update(resize="crop", crop_fraction=rng.choice([0.8, 1])),
        lambda: options.update(restrict_classes=True, limit=rng.choice([20, None])),
        lambda: small_model(seed=seed % 2).save("m.keras"),
    ]
    rng.choice(edits)()


@pytest.mark.parametrize("seed", range(2))
def test_any_sequence_of_edits_gives_the_cold_runs_results(options, seed):
    rng, counts = random.Random(seed), [assert_as_cold(options)]
    for _ in range(5):
        for _ in range(3):
            edit(rng, options)
        counts.append(assert_as_cold(options))
    warm, cold = np.sum(counts, 0)
    assert 0 < warm < cold


def test_near_ties_that_new_labels_make_are_run_in_float32(monkeypatch):
    monkeypatch.setattr(Devices, "fast_precisions", lambda devices: ["bfloat16"])
    images, model = noise(1500, HEIGHT, WIDTH, 3) / np.float32(255), small_model(activation=None)
    options = {"model": model, "runtime": "tensorflow", "overwrite": True}
    first = cached(options, data=(images, np.arange(1500) % 7))
    assert (first.precision, first.timing["model_passes"] > 3000) == ("bfloat16", True)
    warm, cold = assert_as_cold(options | {"data": (images, np.arange(1500) % 5)})
    assert 0 < warm < cold - 3000


@pytest.mark.parametrize("adaptive", [False, True])
def test_an_accelerators_step_fills_the_cache_and_reads_it(options, monkeypatch, adaptive):
    monkeypatch.setattr(runner, "find_devices", lambda *_: Devices("CPU", whole_step_xla=True))
    monkeypatch.setattr(runner.Runner, "calibrate", lambda _: 1.0)
    options |= {"views": "hflip, vflip, identity", "adaptive": adaptive, "batch_size": 16}
    first = passes(options)
    assert assert_as_cold(options) == (0, first)
    for path in Path("cache").glob("outputs-*/*.npy"):
        np.load(path, mmap_mode="r+")["checksum"] += 1
    assert passes(options) > 0 == passes(options)


def test_a_users_view_or_function_is_always_run(options, pets):
    views = "identity, tests.job_views:darker"
    assert [passes(options, views=views) for _ in "12"] == [120, 60]
    function = {"model": lambda images: pets.model(images).numpy(), "image_size": (HEIGHT, WIDTH)}
    assert [passes(options | function) for _ in "12"] == [120, 120]


def test_an_image_swapped_during_a_run_leaves_no_output_under_the_old_content(
    options, pets, monkeypatch
):
    paths, batches = [Path("images", id_) for id_ in pets.ids], Feed.batches
    originals = [path.read_bytes() for path in paths]

    def swapping(feed, indices, size):
        for path in paths if len(indices) == 60 else ():
            path.write_bytes(originals[0])
        return batches(feed, indices, size)

    with monkeypatch.context() as patch:
        patch.setattr(Feed, "batches", swapping)
        cached(options)
    for path, content in zip(paths, originals, strict=True):
        path.write_bytes(content)
    assert_as_cold(options)


def test_a_stopped_run_keeps_its_outputs(options):
    saved = jobs.interrupt(options | {"cache_dir": "cache", "batch_size": 4}, after=20)
    assert passes(options) <= 2 * (60 - saved)


def test_no_run_gets_the_outputs_of_one_that_differs_a_little(options, monkeypatch):
    images = keras.Input((HEIGHT, WIDTH, 3))
    halves = keras.ops.split(small_model(14, activation=None)(images), 2, -1)
    named = keras.Model(images, dict(zip("ab", halves, strict=True)))
    options |= {"views": "identity", "limit": 7}
    for half in halves:
        assert passes(options, model=keras.Model(images, half)) == 7
    for name in "ab":
        assert passes(options, model=named, output_name=name, normalize="signed") == 7
    assert [passes(options, ignore_exif=ignore) for ignore in (False, True, True)] == [7, 7, 0]
    monkeypatch.setattr(recall, "software", lambda: ["newer"])
    assert passes(options) == 7
