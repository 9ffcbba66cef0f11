"""Custom views for worker processes, which import them by name."""

import os
import time
from pathlib import Path


def darker(image):
    return image // 2


def held(image):
    """Waits for as long as the link `./hold` leads to a file, so that a test can end a worker."""
    if os.path.exists("hold"):
        Path(f"held-{os.getpid()}").touch()
    while os.path.exists("hold"):
        time.sleep(0.02)
    return image


def dimmed(image):
    """Depends on what no digest of its code sees."""
    return image // int(os.environ.get("DIMNESS", 2))
