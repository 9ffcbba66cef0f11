import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # It would ask the network for its newest version.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # For the tests that call ONNX Runtime themselves.

import pytest
from hypothesis import settings

from tests import samples
from tfpipe.imports import keep_triton_apart

keep_triton_apart()  # Some tests import timm themselves.

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    """Default output folders are made under the current one."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def pets(tmp_path_factory):
    """Shared by all tests: copy it before changing a file."""
    return samples.Pets.make(tmp_path_factory.mktemp("pets"))
