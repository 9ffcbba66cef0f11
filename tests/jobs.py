"""Small jobs of every kind, ways to interrupt them, and a comparison of their result files."""

import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
from PIL import Image

import tfpipe
from tests import samples
from tfpipe.store.progress import ProgressWriter, SavedProgress
from tfpipe.store.run_folder import RunFolder

_PREPARED = {}


def make_jobs(root, pets):
    """Options by name. In the first, only the last worker's share has unreadable files."""
    images = shutil.copytree(pets.folder, root / "images")
    for id_ in pets.ids[-2:]:
        (images / id_).write_bytes(b"not an image")
    samples.small_model(seed=1).save(root / "second.keras")
    samples.small_model(3, activation="sigmoid").save(root / "tags.keras")
    samples.small_model(1, activation=None).save(root / "age.keras")
    pixels = keras.Input((samples.HEIGHT, samples.WIDTH, 3))
    keras.Model(pixels, keras.layers.Conv2D(3, 3, padding="same")(pixels)).save(root / "map.keras")
    rows = ["path,tags,age,mask,side"]
    for number, id_ in enumerate(pets.ids[:14]):
        mask = samples.noise(samples.HEIGHT, samples.WIDTH, seed=number) % 3
        Image.fromarray(mask).save(root / f"mask{number}.png")
        tags = ["0|1", "2", "1|2"][number % 3]
        rows.append(f"images/{id_},{tags},{number / 7},mask{number}.png,{'ab'[number % 2]}")
    (root / "table.csv").write_text("\n".join(rows))
    many = samples.noise(140, samples.HEIGHT, samples.WIDTH, 3)
    many[:, :, -4:] = many[:, :, 3::-1]  # Partly symmetric, so that a flip seldom matters.
    samples.write_folders(root / "many", many, np.arange(140) % 7)
    usual = {**pets.options, "batch_size": 4, "quiet": False}
    table = {**usual, "data": root / "table.csv"}
    return {
        "models": {
            **usual,
            "data": images,
            "model": f"{pets.model_path},{root / 'second.keras'}",
            "views": "noise(uniform(0, 0.2))",
            "ensemble": True,
            "save_outputs": True,
        },
        "adaptive": {
            **usual,
            "data": root / "many",
            "adaptive": True,
            "agreement": 0.9,
            "audit_share": 0.3,
            "batch_size": 8,
        },
        "multilabel": {
            **table,
            "task": "multilabel",
            "model": root / "tags.keras",
            "label_column": "tags",
            "views": "identity",
        },
        "regression": {
            **table,
            "task": "regression",
            "model": root / "age.keras",
            "label_column": "age",
            "group_by": "side",
            "views": "identity",
        },
        "segmentation": {
            **table,
            "task": "segmentation",
            "model": root / "map.keras",
            "label_column": "mask",
            "views": "identity",
            "save_masks": True,
        },
    }


def prepared(job, pets):
    """Its options, a run of it that was stopped, and a whole one. Tests share them: copy first."""
    if not _PREPARED:
        root = Path(tempfile.mkdtemp(dir=pets.folder.parent.parent))
        _PREPARED.update({name: [one, root / name] for name, one in make_jobs(root, pets).items()})
    options, folder = _PREPARED[job]
    if not (folder / "whole/results.json").exists():
        interrupt(options | {"output_dir": folder / "stopped"}, after=3)
        tfpipe.evaluate(**options, output_dir=folder / "whole")
    return options, folder / "stopped", folder / "whole"


def blank_reports():
    """A fixture's body. Drawing the report is a fifth of a small run."""
    publish = RunFolder.publish

    def without_drawing(folder, summary, write_files, report, *rest):
        publish(folder, summary, write_files, str, *rest)

    with mock.patch.object(RunFolder, "publish", without_drawing):
        yield


def as_flags(options):
    return [f"--{name}={value}" for name, value in options.items()]


def interrupt(options, after, command=None):
    """Runs until Ctrl-C comes, once `after` images are scored. Returns how many that were."""
    add, scored = ProgressWriter.add, []

    def add_then_stop(writer, scores):
        add(writer, scores)
        scored.extend(scores.indices)
        if len(scored) >= after:
            raise KeyboardInterrupt

    with mock.patch.object(ProgressWriter, "add", add_then_stop), pytest.raises(KeyboardInterrupt):
        (command or tfpipe.evaluate)(**options)
    return len(scored)


def saved(output_dir):
    return sum(len(SavedProgress(str(folder)).index) for folder in Path(output_dir).glob("parts/*"))


def assert_same_results(found, expected):
    """Counts, answers and masks are equal. Sums may differ by float32's rounding."""
    found, expected = Path(found), Path(expected)
    names = sorted(path.relative_to(expected) for path in expected.rglob("[!.]*.*"))
    assert sorted(path.relative_to(found) for path in found.rglob("[!.]*.*")) == names
    for name in names:
        ours, theirs = found / name, expected / name
        if name.suffix == ".csv":
            assert _cells(ours) == pytest.approx(_cells(theirs), abs=2e-5), name
        elif name.suffix == ".npy":
            np.testing.assert_allclose(np.load(ours), np.load(theirs), atol=2e-5)
        elif name.suffix == ".png":
            assert ours.read_bytes() == theirs.read_bytes()
    assert _scores(found) == pytest.approx(_scores(expected), abs=2e-5)


def _cells(path):
    def value(text):
        try:
            return float(text)
        except ValueError:
            return text

    return [value(text) for row in samples.read_csv(path) for text in row.values()]


def _scores(folder):
    def leaves(value):
        inner = value.values() if isinstance(value, dict) else value
        is_nested = isinstance(value, dict | list)
        return [leaf for one in inner for leaf in leaves(one)] if is_nested else [value]

    summary = json.loads((folder / "results.json").read_text())
    kept = ("examples", "unreadable", "metrics", "baseline", "groups", "adaptive", "per_class")
    return leaves([summary.get(name) for name in kept])
