"""The training that docs/following.md follows. Run fashion_data.py first."""

import csv
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import tfpipe
from examples.fashion_model import small_cnn

FOLDER = Path("runs/fashion")

with open(FOLDER / "pool.csv", newline="") as file:
    rows = list(csv.DictReader(file))
images = np.array([np.asarray(Image.open(FOLDER / row["path"])) for row in rows])[..., None]
labels = np.array([int(row["label"]) for row in rows])

keras.utils.set_random_seed(0)
model = small_cnn()
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
callbacks = [
    tfpipe.EvaluationCallback(FOLDER / "validation.csv", normalize="unit", views="flip"),
    keras.callbacks.EarlyStopping("tta_nll", mode="min", patience=2),
    keras.callbacks.ModelCheckpoint(FOLDER / "checkpoints/epoch-{epoch}.keras"),
]
# Half are mirrored, as the views will be.
images[::2] = images[::2, :, ::-1]
model.fit(
    images / np.float32(255), labels, batch_size=64, epochs=12, callbacks=callbacks, verbose=2
)
