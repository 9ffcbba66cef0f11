"""What this machine offers."""

import contextlib
import functools
import os
import re
import subprocess
from pathlib import Path

import joblib

# Among the workers that see the same GPUs.
place_among_sharers = 0


@functools.cache
def cores() -> int:
    """Those that this process may use, also by a container's quota."""
    return int(joblib.cpu_count())


@functools.cache
def nvidia_gpus() -> list[str]:
    """As the driver lists them, each with its unique id, whether or not TensorFlow can use them."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
        return re.findall(r"UUID: ([^)]+)", listed.stdout)
    return []


def has_fast_bfloat16() -> bool:
    """Without the instructions, or without oneDNN to use them, bfloat16 is slower than float32."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    information = Path("/proc/cpuinfo")
    return (
        os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
        and bool(re.search("ALL|DEFAULT|BF16|FP16|AMX|AVX10", limit))
        and information.exists()
        and bool(re.search(r"\b(avx512|amx)_bf16\b", information.read_text()))
    )
