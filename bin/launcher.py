"""Finds a Python with tfpipe's dependencies, and builds `.venv` once if there is none."""

import ctypes.util
import fcntl
import hashlib
import importlib.util
import os
import platform
import runpy
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import NoReturn

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("tfpipe needs Python 3.11 or newer.")

import tomllib

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
RUNTIME = PROJECT["project"]["dependencies"]
EXTRAS = PROJECT["project"]["optional-dependencies"]
GROUPS = PROJECT["dependency-groups"]

# Other distributions of the same import package.
_STAND_INS = {"tensorflow": ["tensorflow-cpu", "tensorflow-tpu", "tf-nightly"]}


def launch(arguments: list[str], also_needed: list[str]) -> NoReturn:
    """Replaces this process with Python, run on the checkout's code."""
    is_enough = _has(RUNTIME + also_needed) and (not _is_gpu_host() or _has_cuda())
    python = sys.executable if is_enough else _own_environment(also_needed)
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    # -P: a file such as keras.py in the current folder must not hide the real module.
    os.execve(python, [python, "-P", *arguments], {**os.environ, "PYTHONPATH": path})


def _has(requirements: list[str]) -> bool:
    try:
        from packaging.requirements import Requirement
    except ImportError:  # TensorFlow needs it, so TensorFlow is missing too.
        return False
    return all(
        any(
            wanted.specifier.contains(found.version, prereleases=True)
            for name in [wanted.name, *_STAND_INS.get(wanted.name, [])]
            for found in metadata.distributions(name=name)
        )
        for wanted in map(Requirement, requirements)
    )


def _is_gpu_host() -> bool:
    return sys.platform == "linux" and bool(shutil.which("nvidia-smi"))


def _has_cuda() -> bool:
    """Without importing TensorFlow, which takes seconds. The libraries may be the system's."""
    spec = importlib.util.find_spec("tensorflow")
    about = (
        Path(spec.origin if spec and spec.origin else "").parent / "python/platform/build_info.py"
    )
    is_cuda_build = about.exists() and runpy.run_path(str(about))["build_info"]["is_cuda_build"]
    return bool(
        is_cuda_build and (_has(["nvidia-cudnn-cu12"]) or ctypes.util.find_library("cudnn"))
    )


def _own_environment(also_needed: list[str]) -> str:
    folder = ROOT / ".venv"
    python = str(folder / "bin" / "python")
    constraints = ROOT / "constraints.txt"
    gpu = EXTRAS["cuda"] if _is_gpu_host() else []
    wanted = [*RUNTIME, *EXTRAS["hub"], *EXTRAS["keras2"], *gpu, *also_needed]
    digest = hashlib.sha256(repr(wanted).encode() + constraints.read_bytes()).hexdigest()
    # Written last, so an install that was interrupted is never taken for a whole one.
    done = folder / f"installed-{digest[:16]}"
    if done.exists():
        return python
    if sys.version_info >= (3, 14) or (sys.platform, platform.machine()) == ("darwin", "x86_64"):
        sys.exit(
            "The pinned dependencies have wheels for Python 3.11 to 3.13, on Linux and on Macs "
            "with Apple silicon. Run this with such a Python."
        )
    with open(ROOT / ".venv.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            print(
                f"This Python lacks what tfpipe needs here; installing them in {folder}, once.",
                file=sys.stderr,
            )
            install = [python, "-m", "pip", "install", "--quiet", "-c", str(constraints), *wanted]
            for command in ([sys.executable, "-m", "venv", str(folder)], install):
                if subprocess.run(command, stdout=sys.stderr).returncode:
                    sys.exit(f"Could not build {folder}; the reason is above.")
            done.touch()
    return python
