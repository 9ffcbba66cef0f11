"""Uses an installed tfpipe for what one extra is for. `.ci/install` runs it in a scratch folder.

Each job scores a tiny model with the installed command, and compares with a plain computation.
"""

import csv
import importlib.resources
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import tfpipe

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (12, 8, 8, 3), np.uint8)
KERNEL = RANDOM.normal(0, 0.1, (8 * 8 * 3, 2)).astype(np.float32)


def confidences(logits):
    exponentials = np.exp(logits)
    return exponentials / exponentials.sum(1, keepdims=True)


def check(model, *flags, logits=None, save=None):
    """Scores IMAGES with the installed command. Without `logits`, the model is KERNEL's."""
    for at, image in enumerate(IMAGES):
        path = Path("images", "ab"[at // 6], f"{at:02}.{'tif' if save else 'png'}")
        path.parent.mkdir(parents=True, exist_ok=True)
        save(path, image) if save else Image.fromarray(image).save(path)
    command = [Path(sys.executable).with_name("tfpipe"), "evaluate", f"--model={model}"]
    flags = ["--data=images", "--views=identity", "--normalize=unit", "--output_dir=run", *flags]
    subprocess.run([*command, *flags, "--precision=float32", "--quiet"], check=True)
    expected = confidences(IMAGES.reshape(12, -1) / 255 @ KERNEL if logits is None else logits)
    with open("run/predictions.csv") as file:
        found = [float(row["confidence"]) for row in csv.DictReader(file)]
    np.testing.assert_allclose(found, expected.max(1), atol=1e-3)
    return json.loads(Path("run/results.json").read_text())


def linear_model(library="keras", last=lambda logits: logits):
    keras = importlib.import_module(library)
    images = keras.Input((8, 8, 3))
    model = keras.Model(images, last(keras.layers.Dense(2)(keras.layers.Flatten()(images))))
    model.set_weights([KERNEL, np.zeros(2)])
    return model


def keras_file():
    linear_model().save("model.keras")
    return "model.keras"


def bare():
    demo = tfpipe.Results.load("../demo")
    assert demo.baseline["top1"] > 0.9, demo
    assert demo.comparison["interval"][0] > 0, demo.comparison
    assert importlib.resources.files("tfpipe").joinpath("py.typed").is_file()
    check(keras_file())


def cuda():
    """CUDA's libraries must do no harm on a host without a GPU."""
    check(keras_file())


def dask():
    import distributed

    here = "127.0.0.1"
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": f"{here}:0"}
    with distributed.LocalCluster(host=here, **options) as cluster:
        check(Path(keras_file()).resolve(), f"--dask={cluster.scheduler_address}")


def hub():
    import keras
    from keras_hub import models

    sizes = {"num_layers": 1, "num_heads": 1, "hidden_dim": 8, "mlp_dim": 8}
    backbone = models.ViTBackbone(image_shape=(8, 8, 3), patch_size=4, **sizes)
    model = models.ViTImageClassifier(backbone, 2)
    model.set_weights([RANDOM.normal(0, 0.5, one.shape) for one in model.weights])
    model.save_to_preset("preset")
    check("preset", logits=keras.ops.convert_to_numpy(model(IMAGES / 255)))


def keras2():
    linear_model("tf_keras", lambda logits: logits + 1).save("model.h5")
    check("model.h5")


def litert():
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(linear_model())
    Path("model.tflite").write_bytes(converter.convert())
    assert check("model.tflite")["runtime"] == "litert"


def onnx():
    import onnx

    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        linear (float[N, 8, 8, 3] images) => (float[N, 2] logits) {
            flat = Flatten(images)
            logits = MatMul(flat, kernel)
        }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(KERNEL, "kernel"))
    onnx.save(model, "model.onnx")
    assert check("model.onnx", "--runtime=onnxruntime")["runtime"] == "onnxruntime"


def tiff():
    import tifffile

    def save(path, image):
        tifffile.imwrite(path, image * np.uint16(257), photometric="rgb", compression="lzw")

    check(keras_file(), save=save)


def torch():
    import timm
    import torch

    model = timm.create_model("test_vit", num_classes=2, img_size=8, patch_size=4).eval()
    torch.nn.init.normal_(model.head.weight, std=0.2)
    model.pretrained_cfg |= {"input_size": (3, 8, 8), "crop_pct": 1.0}
    arguments = {"img_size": 8, "patch_size": 4}
    timm.models._hub.save_for_hf(model, "timm", None, arguments, safe_serialization=True)
    check("timm", logits=model(torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255).detach().numpy())


if __name__ == "__main__":
    os.mkdir(folder := f"{sys.argv[1]}-job")
    os.chdir(folder)
    globals()[sys.argv[1]]()
    print(f"{sys.argv[1]}: right")
