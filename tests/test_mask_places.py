"""Masks in a folder of their own, and in a pack."""

import json
import re
from pathlib import Path

import pytest

import tfpipe
from tests.masks import (
    THREE,
    TWO,
    opened,
    read,
    refusal,
    regions,
    save,
    table,
)
from tfpipe import files
from tfpipe.config.commands import EvaluateOptions
from tfpipe.config.data import DataOptions
from tfpipe.data.opening import open_source
from tfpipe.errors import InputError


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
