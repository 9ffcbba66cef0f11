"""With `--cache_dir`, a run computes only what is missing, and gives a cold run's results."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import tfpipe
from tests import jobs
from tests.samples import HEIGHT, WIDTH, noise, predictions, small_model
from tfpipe.config.commands import EvaluateOptions
from tfpipe.data.feed import Feed
from tfpipe.engine import recall, runner
from tfpipe.engine.devices import Devices
from tfpipe.engine.plan import make_plan
from tfpipe.store.cache import open_cache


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
    small_model(seed=4).save("next.keras")
    more = {"model": "m.keras,next.keras", "ensemble": True, "views": "flip, vflip"}
    assert passes(options | more) == 62 * (1 + 3)


def test_edits_and_damage_give_the_cold_runs_results(options, pets):
    options |= {"views": "noise(0.2), hflip"}
    cached(options)
    one, other, gone, moved, replaced = (Path("images", id_) for id_ in pets.ids[20:45:5])
    contents = one.read_bytes(), other.read_bytes()
    other.write_bytes(contents[0])
    one.write_bytes(contents[1])
    gone.unlink()  # The later images get other indices, and so other noise.
    moved.rename("images/hen/moved.png")
    Image.fromarray(noise(HEIGHT, WIDTH, 3, seed=7)).save(replaced)
    for path in Path("cache").glob("[od]*/*.npy"):
        content = bytearray(path.read_bytes())
        content[-1] ^= 1
        path.write_bytes(content)
    warm, cold = assert_as_cold(options | {"merge": "max", "restrict_classes": True})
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
    assert passes(options) > 0
    shutil.copytree("warm", "cold")
    if not adaptive:
        for path in Path("cache").glob("outputs-*/*.npy"):
            np.load(path, mmap_mode="r+")["checksum"] += 1
        assert passes(options) > 0
    assert passes(options) == 0
    jobs.assert_same_results("warm", "cold")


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
    confidences = [float(row["confidence"]) for row in predictions(cached(options))]
    assert confidences == pytest.approx(pets.flip_mean().max(1), abs=1e-5)


def test_a_stopped_run_keeps_its_outputs(options):
    saved = jobs.interrupt(options | {"cache_dir": "cache", "batch_size": 4}, after=20)
    assert passes(options) <= 2 * (60 - saved)


def found_then_kept(options, **changes):
    """Whether the cache has the first view's output for any image. Afterwards it has all."""
    checked = EvaluateOptions.of(options | {"cache_dir": "cache", "views": "identity"} | changes)
    plan = make_plan(checked, labelled=True)
    own = recall.Recall(open_cache(checked.run, print), plan)
    if not (stored := own.outputs(0, "float32")):
        return False
    (batch,), views = own.without_pixels(plan.indices, 60), plan.pipeline.policy.views[:1]
    found = stored.holds(views, batch)
    stored.add(views, batch, ~found, np.zeros((*found.shape, *stored.shape)))
    own.flush()
    return found.any()


def test_no_run_gets_the_outputs_of_one_that_differs_a_little(options, monkeypatch):
    images = keras.Input((HEIGHT, WIDTH, 3))
    halves = keras.ops.split(small_model(14, activation=None)(images), 2, -1)
    named = keras.Model(images, dict(zip("ab", halves, strict=True)))
    for changes in (
        {},
        *({"model": keras.Model(images, half)} for half in halves),
        *({"model": named, "output_name": name, "normalize": "signed"} for name in "ab"),
        *({"views": view} for view in ("rotate(10)", "rotate(10.000001)")),
        *({"views": "noise(0.2)", "seed": seed} for seed in (0, 1)),
        *({"resize": "crop", "crop_fraction": share} for share in (0.8, 1)),
        {"model": small_model(seed=1)},
        {"normalize": "signed"},
        {"ignore_exif": True},
    ):
        assert not found_then_kept(options, **changes), changes
    assert found_then_kept(options, seed=1)
    monkeypatch.setattr(recall, "software", lambda: ["newer"])
    assert not found_then_kept(options)


def test_a_users_view_or_function_is_always_run(options, pets):
    views = "identity, tests.job_views:darker"
    assert [passes(options, views=views) for _ in "12"] == [120, 60]
    function = {"model": lambda images: pets.model(images).numpy(), "image_size": (HEIGHT, WIDTH)}
    assert [found_then_kept(options | function) for _ in "12"] == [False, False]
