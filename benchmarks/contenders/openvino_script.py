"""The best peer on a CPU: Pillow, OpenCV's warps, and OpenVINO's queue with the throughput hint.

The model takes uint8 and normalises inside. `peer_model` is from make_models.py.
"""

import json
import sys
import time
from pathlib import Path

from common import class_indices, job, report, transforms

sys.modules["openvino_telemetry"] = None  # Its import would otherwise report to its makers.

import cv2  # noqa: E402
import numpy as np  # noqa: E402
import openvino as ov  # noqa: E402
from PIL import Image  # noqa: E402

SIDE = 224
cv2.setNumThreads(0)
task = job()
about = json.loads(Path(task["peer_model"]).with_suffix(".json").read_text())
warps = [np.float32(row[:6]).reshape(2, 3) for row in transforms("affine5", SIDE)[1:]]


def canvas(path):
    image, side = Image.open(path).convert("RGB"), int(SIDE / about["crop_fraction"])
    size = [int(side * length / min(image.size)) for length in image.size]
    side = side if task["views"] == "ten_crop" else SIDE
    left, top = (round((length - side) / 2) for length in size)
    return np.asarray(image.resize(size, Image.BICUBIC))[top : top + side, left : left + side]


def ten_crop(image):
    far = len(image) - SIDE
    corners = [(far // 2, far // 2), (0, 0), (0, far), (far, 0), (far, far)]
    crops = [image[y : y + SIDE, x : x + SIDE] for y, x in corners]
    return [*crops, *(cv2.flip(crop, 1) for crop in crops)]


def affine5(image):
    how = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REPLICATE}
    return [image, *(cv2.warpAffine(image, matrix, (SIDE, SIDE), **how) for matrix in warps)]


views, count = {
    "identity": (lambda image: [image], 1),
    "flip": (lambda image: [image, cv2.flip(image, 1)], 2),
    "affine5": (affine5, 5),
    "ten_crop": (ten_crop, 10),
}[task["views"]]
together = max(5 // count, 1)  # Images in a request. About five views is the fastest.

core = ov.Core()
model = core.read_model(task["peer_model"])
model.reshape([together * count, 3, SIDE, SIDE])
steps = ov.preprocess.PrePostProcessor(model)
steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
steps.input().model().set_layout(ov.Layout("NCHW"))
mean, deviation = ([255 * value for value in about[key]] for key in ("mean", "deviation"))
steps.input().preprocess().convert_element_type(ov.Type.f32).mean(mean).scale(deviation)
settings = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": task["precision"]}
queue = ov.AsyncInferQueue(core.compile_model(steps.build(), "CPU", settings))
logits = {}
queue.set_callback(lambda request, at: logits.update({at: request.output_tensors[0].data.copy()}))

paths = sorted(Path(task["data"]).glob("*/*"))
untimed = 4 * together
for at in range(0, len(paths), together):
    if at == untimed:
        queue.wait_all()
        began = time.perf_counter()
    batch = [view for path in paths[at : at + together] for view in views(canvas(path))]
    queue.start_async([np.stack(batch)], at)
queue.wait_all()
rate = (len(paths) - untimed) / (time.perf_counter() - began)

found = np.concatenate([logits[at] for at in sorted(logits)]).reshape(len(paths), count, -1)
found = np.exp(found - found.max(-1, keepdims=True))
answers = (found / found.sum(-1, keepdims=True)).mean(1).argmax(-1)
folders = sorted(path.name for path in Path(task["data"]).iterdir())
label = dict(zip(folders, class_indices(task), strict=True))
report(rate=rate, top1=float(np.mean(answers == [label[path.parent.name] for path in paths])))
