"""The cache's files and its canvases. test_stored_outputs.py has the models' outputs."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tfpipe
from tests import jobs
from tests.jobs import assert_same_results
from tfpipe import files
from tfpipe.config.data import DataOptions
from tfpipe.data.canvas import Canvas
from tfpipe.data.feed import Feed
from tfpipe.data.host_views import Input
from tfpipe.data.opening import open_source
from tfpipe.store import shelf
from tfpipe.store.cache import Cache
from tfpipe.store.canvases import CanvasCache

_blank_reports = pytest.fixture(jobs.blank_reports, scope="module", autouse=True)


def read(folder, *, ignore_exif=False, interpolation="bicubic", limit=1):
    """Each image's canvas by its id, and the cache's notes."""
    source, notes = (
        open_source(DataOptions(data=folder, ignore_exif=ignore_exif), labelled=True),
        [],
    )
    canvas = Canvas((6, 6), 3, "stretch", 1.0, interpolation, True, None)
    cache = CanvasCache(Cache("cache", limit, notes.append), source, [canvas])
    batches = Feed(source, [Input(canvas)], cache=cache).batches(np.arange(len(source)), 16)
    pairs = [pair for b in batches for pair in zip(b["index"], b["inputs"][0], strict=True)]
    assert len(pairs) == len(source)
    return {source.ids[index]: pixels.tolist() for index, pixels in pairs}, " ".join(notes)


@pytest.fixture
def folder(pets, monkeypatch):
    monkeypatch.setattr(shelf, "_FILE_BYTES", 1000)
    return Path(shutil.copytree(pets.folder, "images"))


def test_a_warm_cache_gives_the_same_pixels_without_decoding(folder):
    cold, notes = read(folder)
    assert "Caching 60 images" in notes
    assert read(folder) == (cold, "")
    assert "Caching 60" in read(folder, interpolation="bilinear")[1]
    assert "Caching 60" in read(folder, ignore_exif=True)[1]


def test_an_edited_or_moved_image_is_never_stale(folder, pets):
    edited = folder / pets.ids[5]
    Image.new("RGB", (9, 9), (1, 2, 3)).save(edited, "BMP")
    cold, _ = read(folder)
    before = edited.stat()
    Image.new("RGB", (9, 9), (4, 5, 6)).save(edited, "BMP")
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    (folder / pets.ids[0]).rename(folder / "hen/moved.png")
    warm, notes = read(folder)
    assert "Caching 2 images" in notes
    assert warm.pop(pets.ids[5])[0][0] == [4, 5, 6]
    assert warm.pop("hen/moved.png") == cold[pets.ids[0]]
    assert warm.items() <= cold.items()


def test_cut_and_doubled_files_leave_it_usable(folder):
    cold, _ = read(folder)
    first, second, *_ = sorted(Path("cache").glob("*/*.npy"))
    first.write_bytes(first.read_bytes()[:-20])
    shutil.copy(second, second.with_name("twin.npy"))
    second.with_name("empty.npy").touch()
    assert read(folder)[0] == cold


def test_a_full_disk_does_not_stop_the_run(folder, monkeypatch):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files, "writing", full)
    pixels, notes = read(folder)
    assert (len(pixels), notes.count("No space left")) == (60, 1)


def test_results_are_identical(pets):
    options = {
        **pets.options,
        "cache_dir": "cache",
        "views": "flip, examples.sector_view:grey_sector",
    }
    cold, warm = (tfpipe.evaluate(**options, output_dir=name) for name in ("cold", "warm"))
    assert_same_results(warm.output_dir, cold.output_dir)
    assert (len(cold.notes), warm.notes) == (1, [])


@pytest.mark.parametrize("field", ["key", "row"])
def test_altered_bytes_are_decoded_again_once(folder, field):
    cold, _ = read(folder)
    records = np.load(min(Path("cache").glob("*/*.npy")), mmap_mode="r+")
    records[field][:2] = records[field][1::-1].copy()
    records.flush()
    warm, notes = read(folder)
    assert (warm, notes.split(" images")[0]) == (cold, "Caching 2")
    assert read(folder) == (cold, "")


def test_stray_files_are_passed_over_and_kept(folder):
    cold, _ = read(folder)
    (inside,) = Path("cache").glob("*-v2")
    strays = [inside / f"{number}-{'0' * 32}.npy" for number in range(4)]
    np.save(strays[0], np.zeros(3))
    np.save(strays[1], np.zeros(3, [("key", "<u8")]))
    strays[2].write_bytes(b"\x93NUMPY\x01\x00\x04\x00{'a\n")
    strays[3].mkdir()
    assert read(folder) == (cold, "")
    assert all(path.exists() for path in strays)


def test_a_file_swapped_after_the_listing_is_not_cached_under_the_old_stamp(folder, monkeypatch):
    shutil.copytree(folder / "cat", "blank")
    for path in Path("blank").iterdir():
        Image.new("RGB", (9, 9)).save(path)

    def swap(*_):
        for old, new in ((folder / "cat", "away"), ("blank", folder / "cat"), ("away", "blank")):
            os.rename(old, new)

    with monkeypatch.context() as patch:
        patch.setattr(CanvasCache, "announce", swap)
        read(folder)
    swap()
    assert all(np.any(pixels) for pixels in read(folder)[0].values())


def test_the_limit_evicts_what_was_unused_for_longest_and_only_tfpipes_own(folder):
    def sizes():
        return {path: path.stat().st_size for path in Path("cache").glob("*/*.npy")}

    cold, _ = read(folder, interpolation="nearest")
    used = sizes()
    read(folder, interpolation="bilinear")
    damaged, *_ = unused = sorted(sizes().keys() - used.keys())
    damaged.write_bytes(b"\0" * damaged.stat().st_size)
    foreign = damaged.with_name(f"1-{'0' * 32}.npy")
    foreign.write_bytes(bytes(10**5))
    for path in sizes():
        os.utime(path, (0, 1000 if path in used else 2000))
    read(folder, interpolation="nearest")
    read(folder, limit=2 * sum(used.values()) / 1e9 + 1e-6)
    assert all(path.exists() for path in (foreign, *used))
    assert not any(path.exists() for path in unused)
    assert list(damaged.parent.iterdir()) == [foreign]
    assert read(folder, interpolation="nearest") == (cold, "")


def test_a_damaged_entry_is_replaced_and_the_cache_goes_on_growing():
    entry, notes = Path("cache/models-v1/ab.zip"), []
    for _ in range(2):
        Cache("cache", 1, notes.append).write(entry, lambda draft: draft.write_text("whole"))
        assert (entry.read_text(), notes) == ("whole", [])
        entry.write_text("cut")


def test_canvases_give_way_to_older_outputs_and_a_killed_runs_draft_goes(folder):
    outputs = shelf.Shelf(Cache("cache", 1, print), "outputs", "any", 4000)
    outputs.add(np.ones(1, np.uint64), np.zeros((1, 1000), np.float32))
    (kept,) = outputs.folder.glob("*.npy")
    old, young = (outputs.folder / f".tfpipe-cache-{digit * 32}.draft" for digit in "01")
    old.mkdir(), young.mkdir()
    for path in (kept, old):
        os.utime(path, (0, 0))
    read(folder, limit=8000 / 1e9)
    assert [path.exists() for path in (kept, old, young)] == [True, False, True]
    assert 5000 < sum(path.stat().st_size for path in Path("cache").glob("*/*.npy")) <= 8000
