"""Checks that segmentation and keypoints with `d4` merge as ttach does, on the same model."""

import argparse
import subprocess
import sys
import tempfile

import keras
import numpy as np

import tfpipe

TTACH = """
import sys, numpy as np, torch, ttach
given = {name: torch.tensor(array) for name, array in np.load(sys.argv[1]).items()}
kernel, images = given["kernel"].permute(3, 2, 0, 1), given["images"].permute(0, 3, 1, 2) / 255
masks = lambda images: torch.nn.functional.conv2d(images, kernel, padding="same").softmax(1)
points = lambda images: (images.permute(0, 2, 3, 1).flatten(1) @ given["dense"]).sigmoid()
d4 = ttach.aliases.d4_transform()
np.savez(
    sys.argv[2],
    segmentation=ttach.SegmentationTTAWrapper(masks, d4, "mean")(images).permute(0, 2, 3, 1),
    keypoints=ttach.KeypointsTTAWrapper(points, d4, "mean", scaled=True)(images).view(4, -1, 2),
)
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--torch_python", default=".venv-peers/bin/python")
python = parser.parse_args().torch_python
keras.utils.set_random_seed(0)
masks, points = (
    keras.Sequential([keras.Input((31, 31, 3)), *layers])
    for layers in (
        [keras.layers.Conv2D(6, 5, padding="same")],
        [keras.layers.Flatten(), keras.layers.Dense(10, "sigmoid")],
    )
)
images = np.random.default_rng(0).integers(0, 256, (4, 31, 31, 3), np.uint8)
with tempfile.TemporaryDirectory() as folder:
    kernel, dense = (model.weights[0].numpy() for model in (masks, points))
    np.savez(f"{folder}/in.npz", images=images, kernel=kernel, dense=dense)
    subprocess.run([python, "-c", TTACH, f"{folder}/in.npz", f"{folder}/out.npz"], check=True)
    expected = dict(np.load(f"{folder}/out.npz"))


def difference(model, task, unit=1, **more):
    options = {"views": "d4", "normalize": "unit", "precision": "float32", **more}
    predictor = tfpipe.Predictor(model, task=task, **options)
    return np.abs([predictor(image)["output"] / unit for image in images] - expected[task]).max()


of_masks = difference(masks, "segmentation")
# ttach mirrors x to 1 - x, and swaps no points.
of_points = difference(points, "keypoints", 31, point_format="fractions,xy,corner", flip_pairs=[])
print(f"The largest difference is {of_masks:.1e} in a probability, {of_points:.1e} in a point.")
sys.exit(not max(of_masks, of_points) < 1e-5)
