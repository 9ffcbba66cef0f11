"""Masks as people have them. Each must read as the classes that it was drawn from."""

import itertools
import json
import re
import shlex
from pathlib import Path

import cv2
import keras
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter
from sklearn.metrics import confusion_matrix

import tfpipe
from tfpipe import files
from tfpipe.config.commands import EvaluateOptions
from tfpipe.config.data import DataOptions
from tfpipe.config.tasks import SegmentationOptions
from tfpipe.data import masks
from tfpipe.data.opening import open_source
from tfpipe.engine.plan import data_digest
from tfpipe.errors import InputError
from tfpipe.tasks.metrics.segmentation import count_pixels
from tfpipe.tasks.segmentation import _own_size
from tfpipe.tasks.task import make_task

COLOURS = np.array([[0, 0, 0], [200, 30, 10], [20, 190, 30]], np.uint8)
HEX = "000000,#C81E0A,14be1e"


def regions(classes, count=3):
    blocks = (np.random.default_rng(seed).permutation(12).reshape(3, 4) for seed in range(count))
    return [np.kron(one % classes, np.ones((8, 8))).astype(np.uint8) for one in blocks]


TWO, THREE = regions(2), regions(3)


def save(path, picture):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(path)


def table(stored, ending="png", truth=None):
    for n, mask in enumerate(stored):
        save(f"i{n}.png", (truth[n] if truth else TWO[0]) * 20)
        save(f"m{n}.{ending}", mask)
    rows = "".join(f"i{n}.png,m{n}.{ending}\n" for n in range(len(stored)))
    Path("t.csv").write_text(f"image,mask\n{rows}")
    return "t.csv"


def opened(data, outputs, **options):
    source = open_source(DataOptions.of({"data": data, **options}), labelled=True)
    own = {k: v for k, v in options.items() if k not in DataOptions.declared()}
    task = make_task(SegmentationOptions(**own), [8, 8, outputs])
    return task, source, task.read_labels(source)


def read(data, outputs, **options):
    task, source, labels = opened(data, outputs, **options)
    given = [None] * len(source) if labels is None else labels
    return np.array([task.true_mask(source, at, one) for at, one in enumerate(given)])


def refusal(data, outputs, **options):
    """At the start, before any image is scored."""
    with pytest.raises(InputError) as caught:
        opened(data, outputs, **options)
    return str(caught.value)


def advised(text):
    return shlex.split(re.search(r"--mask_values=(\S+?)\.?(\s|$)", text)[1])[0]


def indexed(mask, palette):
    image = Image.fromarray(mask)
    image.putpalette(np.asarray(palette, np.uint8).tobytes())
    return image


@pytest.mark.parametrize("count", [12, 300])
def test_a_written_mask_reads_back(count):
    classes = np.random.default_rng(0).integers(0, count, (10, 14))
    data = table(TWO[:1])
    Path("m0.png").write_bytes(masks.encode_mask(classes, count))
    assert (read(data, count, void_label=-5) == classes).all()


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P", "I;16"])
def test_greys_are_classes(mode):
    assert (read(table([Image.fromarray(m).convert(mode) for m in THREE]), 3) == THREE).all()


def test_masks_that_pillow_misreads():
    data, rgb = table(THREE[:1], "tif"), np.dstack([THREE[0]] * 3).astype(np.uint16)
    for values in (THREE[0].astype(np.int64), THREE[0].astype(np.float64), rgb, rgb * 257):
        tifffile.imwrite("m0.tif", values)
        assert (read(data, 3) == THREE[0]).all()
    tifffile.imwrite("m0.tif", TWO[0] > 0)
    assert (read(data, 2) == TWO[0]).all()
    for axis in (0, -1):
        tifffile.imwrite("m0.tif", np.stack([1 - TWO[0], TWO[0]], axis))
        assert "several bands" in refusal(data, 2)
    Image.fromarray(TWO[0]).save("m0.tif", compression="jpeg")
    assert "is a JPEG" in refusal(data, 2)
    data = table(THREE[:1])
    cv2.imwrite("m0.png", rgb * 150)
    assert (read(data, 301) == THREE[0] * np.int32(150)).all()


def test_a_mask_in_alpha_is_not_taken_for_a_blank():
    assert "alpha" in refusal(table([TWO[0][..., None] * np.uint8([0, 0, 0, 255])]), 2)


def test_palettes_that_differ_need_the_colours():
    truth = [THREE[0], TWO[1], TWO[2] * 2]
    data = table([Image.fromarray(COLOURS[mask]).quantize() for mask in truth])
    assert re.search("palettes differ.*#000000, #14be1e, #c81e0a", refusal(data, 3))
    assert (read(data, 3, mask_values=HEX) == truth).all()


def test_a_palette_must_start_with_the_background():
    data = table([indexed(2 - mask, COLOURS[::-1]) for mask in THREE])
    assert "black, the usual background, at index 2" in refusal(data, 3)
    assert (read(data, 3, mask_values=COLOURS) == THREE).all()
    assert (read(data, 3, mask_values="0..2") == 2 - np.array(THREE)).all()
    assert (read(data, 2, void_label=2).max(), read(data, 2, void_label=2).min()) == (1, -1)


def test_a_palette_beyond_the_sample_is_checked_too():
    task, source, _ = opened(table([indexed(mask, COLOURS) for mask in THREE]), 3)
    save("m1.png", indexed(THREE[1], COLOURS[[0, 2, 1]]))
    with pytest.raises(InputError, match=r"m1\.png numbers its colours otherwise"):
        task.true_mask(source, 1, None)


def test_palettes_of_greys():
    truth = [THREE[0], TWO[1] * 2, TWO[2] * 0 + 1]
    optimised = [Image.fromarray(mask).convert("RGB").quantize() for mask in truth]
    assert (read(table(optimised), 3) == truth).all()
    white_first = [indexed(1 - mask, [[255] * 3, [0] * 3]) for mask in TWO]
    assert (read(table(white_first, "gif"), 2) == TWO).all()
    for greys in ([0, 128, 255], [0, 0, 0], [0, 1, 255]):
        shown = [indexed(mask, np.repeat(greys, 3)) for mask in THREE]
        assert (read(table(shown), 3) == THREE).all()


def test_values_from_one():
    data = table([mask + 1 for mask in THREE])
    assert "void_label" not in (message := refusal(data, 3))
    assert (read(data, 3, mask_values=advised(message)) == THREE).all()
    data = table(with_void := regions(4))
    assert "--void_label=3" in (message := refusal(data, 3))
    assert (read(data, 3, mask_values=advised(message)) == np.int8(with_void) - 1).all()


@pytest.mark.parametrize(
    ("stored", "values", "expected"),
    [
        ([0, 128, 255], "0, 128, 255", [0, 1, 2]),
        ([0, 128, 255], [255, 0, 128], [1, 2, 0]),
        ([1, 2, 3], "2,1+3,none", [1, 0, 1]),
        ([7, 26, 30], "7,8,20-27,void=other", [0, 2, -1]),
        ([5, 6, 255], "5..7", [0, 1, -1]),
        (COLOURS, HEX, [0, 1, 2]),
        (COLOURS, "void=0,none,14be1e,c81e0a", [-1, 2, 1]),
    ],
)
def test_listed_values(stored, values, expected):
    data = table([np.array(stored, np.uint8)[mask] for mask in THREE])
    message = refusal(data, 3)
    assert "--mask_values" in message
    assert "--void_label" not in message
    assert (read(data, 3, mask_values=values) == np.array(expected)[THREE]).all()


@pytest.mark.parametrize(
    "text",
    [
        "name,r,g,b\nRoad,200, 30, 10\nVoid,0,0,0\nSky 2b,20,190,30\n",
        "# label:color_rgb:parts:actions\nroad:200,30,10::\nsky 2b:20,190,30::\nvoid:0,0,0::\n",
        "0 0 0\tVoid\n200 30 10\tRoad\n20 190 30\tSky_2b\n",
    ],
)
def test_a_file_of_colours(text):
    data = table([COLOURS[mask] for mask in THREE])
    Path("colours.txt").write_text(text)
    assert (read(data, 2, mask_values="colours.txt") == np.int8(THREE) - 1).all()
    by_name = read(data, 2, mask_values="colours.txt", class_names=["sky 2b", "road"])
    assert (by_name == np.array([-1, 1, 0])[THREE]).all()
    task, source, _ = opened(data, 2, mask_values="colours.txt")
    before = data_digest(source, task)
    Path("colours.txt").write_text(text + "\n")
    assert data_digest(source, task) != before


def test_wrong_lists_are_refused():
    for values, cause in [("0,red", "'red'"), ("0,0-3", "0 twice"), ([(1, 2)], "three numbers")]:
        with pytest.raises(InputError, match=cause):
            SegmentationOptions(mask_values=values)
    data = table(THREE)
    assert "has 2 classes, but the model has 3" in refusal(data, 3, mask_values="0,1")
    assert "has 2, which --mask_values lacks" in refusal(data, 2, mask_values="0,1")


def test_nearly_black_and_white():
    blurred = [Image.fromarray(mask * 255).filter(ImageFilter.BoxBlur(1)) for mask in TWO]
    for stored, ending in [
        (blurred, "png"),
        ([mask * 249 for mask in TWO], "png"),
        ([mask * np.uint16(65535) for mask in TWO], "png"),
        ([mask > 0 for mask in TWO], "png"),
        ([np.roll(mask, 3, 1) * 255 for mask in TWO], "jpg"),
        ([Image.fromarray(mask * 255).convert("RGB") for mask in TWO], "jpg"),
    ]:
        found = read(table(stored, ending), 2)
        whites = [np.array(Image.open(f"m{n}.{ending}").convert("L")) > 127 for n in range(3)]
        assert (found == whites).all()
        assert 0.4 < found.mean() < 0.6


def test_a_third_grey_is_never_rounded_away():
    border = TWO[0] * 255
    border[5] = 128
    assert "0, 128, 255" in refusal(table([border]), 2)
    assert (
        read("t.csv", 2, void_label=128)[0] == np.where(border == 128, -1, np.int8(TWO[0]))
    ).all()
    assert "0, 1, 2, 3, 255" in refusal(table([np.uint8([0, 1, 2, 3, 255])[regions(5)[0]]]), 2)
    assert "JPEG" in refusal(table(TWO, "jpg"), 2)
    assert "JPEG" in refusal("t.csv", 2, mask_values="0,1")
    assert "JPEG" in refusal(table([np.uint8([0, 128, 255])[m] for m in THREE], "jpg"), 2)
    assert (read("t.csv", 3, mask_values="0,128,255") == THREE).all()


def test_masks_that_cannot_be_read_stop_the_run_at_its_start():
    assert "fractions" in refusal(table([TWO[0] / np.float32(3)], "tif"), 2)
    data = table(regions(2, 60))
    Path("m59.png").unlink()
    assert re.search(r"1 mask\(s\) are missing.*m59\.png", refusal(data, 2))
    Path("i59.png").unlink()
    assert len(opened(data, 2)[1]) == 60
    table(TWO)
    Path("m1.png").write_bytes(b"")
    assert "m1.png: empty file" in refusal(data, 2)


def test_arrays_of_colours():
    images = np.zeros((3, 8, 8, 3), np.uint8)
    assert "in colour" in refusal((images, COLOURS[THREE]), 3)
    assert (read((images, COLOURS[THREE]), 3, mask_values=HEX) == THREE).all()
    assert (read((images, np.eye(3, dtype=np.uint8)[THREE] * 255), 3) == THREE).all()


def runs(is_set, order="F"):
    start, found = 1, []
    for value, group in itertools.groupby(is_set.ravel(order)):
        length = len(list(group))
        found += [start, length] * bool(value)
        start += length
    return " ".join(map(str, found))


def run_table(header, rows):
    table(TWO)
    Path("t.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return "t.csv"


def test_run_lengths():
    truth = [TWO[0], TWO[1] * 0, TWO[2]]
    data = run_table("ImageId,EncodedPixels", [(f"i{n}.png", runs(m)) for n, m in enumerate(truth)])
    assert (read(data, 2) == truth).all()
    assert "--label_column=EncodedPixels,ClassId" in refusal(data, 3)
    disc = np.hypot(*(np.indices(TWO[0].shape) - 11)) < 6
    data = run_table("img,rle_mask", [("i0.png", runs(disc, "C"))])
    assert "--rle_order=rows" in refusal(data, 2)
    assert (read(data, 2, rle_order="rows") == disc).all()
    for cell, cause in [
        ("0 4", "from 1"),
        ("1 4 9", "odd"),
        ("9 4 2 1", "back"),
        ("768 2", "past"),
    ]:
        assert cause in refusal(run_table("img,rle", [("i0.png", cell)]), 2)


@pytest.mark.parametrize("layout", ["contig", None])
def test_masks_have_the_size_of_an_image_of_many_bands(layout):
    bands = np.ones((24, 32, 5), np.float32)
    tifffile.imwrite("bands.tif", bands, photometric="minisblack", planarconfig=layout)
    data = run_table("img,rle", [("bands.tif", runs(TWO[0]))])
    assert (read(data, 2) == TWO[0]).all()
    assert _own_size(opened(data, 2)[1], 0) == (24, 32)


def test_several_rows_of_runs_for_one_image():
    rows = [(f"i{n}.png", k, runs(THREE[n] == k)) for k in (1, 2) for n in range(3)]
    data, both = run_table("ImageId,ClassId,EncodedPixels", rows), "EncodedPixels,ClassId"
    assert (read(data, 3, label_column=both) == THREE).all()
    assert (read(data, 2, label_column="EncodedPixels") == np.minimum(THREE, 1)).all()
    tfpipe.pack(data, "packed", label_column=both, quiet=True)
    assert (read("packed", 3, label_column=both) == THREE).all()
    run_table("ImageId,ClassId,EncodedPixels", [(id_, "_ab"[k], cell) for id_, k, cell in rows])
    named = read(data, 3, label_column=both, class_names=["none", "b", "a"])
    assert (named == np.array([0, 2, 1])[THREE]).all()
    run_table("ImageId,ClassId,EncodedPixels", [*rows, ("i0.png", 2, "1 768")])
    assert "two classes on one pixel" in refusal(data, 3, label_column=both)


@pytest.mark.parametrize(
    ("image", "mask", "data", "mask_dir"),
    [
        ("images/{}.jpg", "masks/{}.png", "images", "masks"),
        ("set/{}.jpg", "set/truth/{}_mask.png", "set", "set/truth"),
        ("set/{}.tif", "set/{}_mask.tif", "set", "set"),
        ("set/{}.jpg", "set/{}.png", "set", "set"),
        ("set/{}_L.png", "set/{}_L_mask.png", "set", "set"),
        ("set/{}_L.jpg", "set/{}_L.png", "set", "set"),
        ("set/{}/images/a.png", "set/{}/masks/a.png", "set", "set"),
        ("set/images/{}.png", "set/{}.png.png", "set/images", "set"),
        ("a/{}/0.png", "b/val/{}/0_gt.png", "a", "b"),
        ("a/x/{}_leftImg8bit.png", "b/x/{}_gtFine_labelIds.png", "a", "b"),
        ("a/image_{}.png", "b/mask_{}.png", "a", "b"),
        ("test/a/{}.png", "b/{}.png", "t.csv", "b"),
    ],
)
def test_a_folder_of_masks(image, mask, data, mask_dir):
    for n in range(3):
        save(image.format(n), TWO[0])
        save(mask.format(n), THREE[n])
    Path("t.csv").write_text("path\n" + "\n".join(map(image.format, range(3))))
    assert (read(data, 3, mask_dir=mask_dir) == THREE).all()
    assert len(open_source(DataOptions(data=data, mask_dir=mask_dir), labelled=False)) == 3


def test_a_mask_is_matched_once_or_not_at_all():
    for path in ("a/x/0.png", "a/x/1.png", "b/x/0.png", "b/y/1.png"):
        save(path, TWO[0])
    assert re.search("1 of 2 images have no mask.*x/1.png", refusal("a", 2, mask_dir="b"))
    save("b/x/0_mask.png", TWO[0])
    assert "could be x/0.png or x/0_mask.png" in refusal("a", 2, mask_dir="b")
    save("a/x/1.jpg", TWO[0])
    Path("a/x/0.png").unlink()
    assert "of x/1.jpg or of x/1.png" in refusal("a", 2, mask_dir="b/y")
    with pytest.raises(InputError, match="--mask_dir does not apply"):
        EvaluateOptions.of({"data": "a", "mask_dir": "b"})


def test_a_pack_holds_masks(monkeypatch, tmp_path):
    monkeypatch.setattr("tfpipe.commands.pack._MASK_FILE_BYTES", 200)
    data = table(truth := regions(3, 7))
    remote = f"ram://{tmp_path.name}/packed"
    for folder in ("packed", remote):
        shards = tfpipe.pack(data, folder, shard_images=3, quiet=True).shards
        assert (read(folder, 3) == truth).all()
    assert (read(f"{remote}/00001-*.tfrecord", 3) == truth[3:6]).all()
    assert len(shards) == 3
    manifest = files.read_json("packed/pack.json")
    assert (manifest["format_version"], len(manifest["masks"]) > 1) == (2, True)

    before = opened("packed", 3)[1].digest()
    save("m6.png", truth[0])
    tfpipe.pack(data, "packed", overwrite=True, quiet=True)
    assert opened("packed", 3)[1].digest() != before
    damaged = Path("packed", files.read_json("packed/pack.json")["masks"][1]["name"])
    damaged.write_bytes(damaged.read_bytes()[::-1])
    assert "is damaged" in refusal("packed", 3)
    tfpipe.pack(data, "bare", unlabelled=True, quiet=True)
    assert json.loads(Path("bare/pack.json").read_text())["format_version"] == 1


def test_pixel_counts():
    mask, answers = np.random.default_rng(0).integers(0, 6, (2, 30, 40), np.int32)
    mask[mask == 2] = -1
    confusion = confusion_matrix(mask[mask >= 0], answers[mask >= 0], labels=range(7))
    row, mistakes = count_pixels(mask, answers, 7), confusion * (1 - np.eye(7))
    expected = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    assert np.array_equal(list(row.values()), [*expected, mistakes.argmax(1), mistakes.max(1)])
    assert not np.any(list(count_pixels(mask * 0 - 1, answers, 7).values()))


def better_order(data, answers, outputs, **options):
    task = opened(data, outputs, **options)[0]
    pairs = zip(read(data, outputs, **options), answers, strict=True)
    counts = [count_pixels(mask, answer, outputs) for mask, answer in pairs]
    rows = {name: np.array([one[name] for one in counts]) for name in counts[0]}
    return task.better_order(rows, None)


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        ([2, 0, 1], {}),
        ([1, 2, 0], {}),
        ([0, 2, 1], {}),
        ([1, 2, 3], {"void_label": 3}),
        ([255, 0], {}),
        ([250, 0], {}),
        (COLOURS[[1, 2, 0]], {"mask_values": HEX}),
    ],
)
def test_following_the_better_order_gives_the_right_classes(stored, options):
    truth = regions(len(stored))
    data = table([np.array(stored, np.uint8)[mask] for mask in truth])
    better = better_order(data, truth, len(stored), **options)
    assert better["score"] == 1 > better["now"]
    assert ("without --void_label" in better["advice"]) == ("void_label" in options)
    values = advised(better["advice"])
    assert (read(data, len(stored), mask_values=values) == truth).all()
    assert better_order(data, truth, len(stored), mask_values=values) is None


def test_zero_is_void_in_an_offset_and_luck_is_no_order():
    stored = regions(4, 6)
    answers = [
        np.where(mask, mask - 1, other % 3)
        for mask, other in zip(stored, stored[::-1], strict=True)
    ]
    assert advised(better_order(table(stored), answers, 5)["advice"]) == "1..5,void=0"
    assert better_order("t.csv", stored[::-1], 4) is None
    assert better_order("t.csv", [mask * 0 + 1 for mask in stored], 4) is None


def test_a_run_says_the_order_and_a_pack_scores_alike():
    centres = 20.0 * np.arange(3)
    model = keras.Sequential([keras.Input((24, 32, 3)), keras.layers.Dense(3, "softmax")])
    model.set_weights([np.tile(2 * centres / 30, (3, 1)), -(centres**2) / 10])
    data = table([COLOURS[mask] for mask in THREE], truth=THREE)
    options = {"task": "segmentation", "normalize": "none", "views": "identity", "quiet": True}
    wrong = tfpipe.evaluate(model, data, **options, mask_values=COLOURS[[1, 2, 0]])
    advice = files.read_json(f"{wrong.output_dir}/results.json")["better_order"]["advice"]
    tfpipe.pack(data, "packed", quiet=True)
    right = tfpipe.evaluate(model, "packed", **options, mask_values=advised(advice))
    assert (wrong.metrics["mean_iou"], right.metrics["mean_iou"]) == (0, 1)
