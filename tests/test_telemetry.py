"""No runtime reports to its makers, or keeps anything to report later."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests import samples
from tests.subjects import subject

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="Sockets are blocked with seccomp."),
    pytest.mark.filterwarnings("ignore"),
]

EVERY_RUNTIME = """
import os, sys, numpy, timm, tfpipe
images = numpy.random.default_rng(0).integers(0, 256, (2, 9, 13, 3), numpy.uint8)
network = timm.create_model("test_convnext", num_classes=7)
timm.models.save_for_hf(network, "hub", safe_serialization=True)
options = dict(normalize="unit", views="identity", precision="float32", quiet=True)
found = tfpipe.evaluate("m.keras,m.onnx,m.tflite", (images, [0, 1]), **options).runtime
assert found == "openvino, onnxruntime, litert", found
assert tfpipe.predict("hub", images, image_size=32, **options).runtime == "openvino"
assert "ORT_DISABLE_TELEMETRY" not in os.environ
assert "openvino_telemetry" not in sys.modules
"""


def offline(code):
    """In a home of its own, and without the variables that would turn telemetry off anyway."""
    Path("home").mkdir()
    environment = {"HOME": os.path.abspath("home"), "PYTHONPATH": str(samples.ROOT)}
    command = [sys.executable, samples.ROOT / "tests/offline.py", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)


def test_a_socket_would_be_noticed():
    assert offline("import socket; socket.socket()").returncode == -signal.SIGSYS


def test_no_runtime_opens_a_socket_or_leaves_a_record():
    samples.small_model().save("m.keras")
    for suffix in ("onnx", "tflite"):
        shutil.copy(subject(suffix).model, f"m.{suffix}")
    done = offline(EVERY_RUNTIME)
    assert done.returncode == 0, done.stderr[-2000:]
    assert list(samples.snapshot("home")) == [Path("home/.keras/keras.json")]
