import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # It would ask the network for its newest version.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # For the tests that call ONNX Runtime themselves.

import pytest
import tensorflow as tf
from hypothesis import settings

from tests import samples
from tfpipe import remote
from tfpipe.imports import keep_triton_apart

keep_triton_apart()  # Some tests import timm themselves.

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    """Default output folders are made under the current one."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _ram_replaces_files(monkeypatch):
    """In TensorFlow 2.20, writing to a `ram://` file again appends to it. No real store does."""
    if tf.__version__.startswith("2.20."):

        def replace(local, path, upload=remote.upload):
            remote.remove(path)
            upload(local, path)

        monkeypatch.setattr(remote, "upload", replace)


@pytest.fixture(scope="session")
def pets(tmp_path_factory):
    """Shared by all tests: copy it before changing a file."""
    return samples.Pets.make(tmp_path_factory.mktemp("pets"))
