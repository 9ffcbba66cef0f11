"""TensorFlow, imported on its first use. That takes seconds, which saved outputs need not wait.

A module that takes `tf` from here postpones its annotations, and uses `tf` only inside functions.
"""

import importlib
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["before_import", "tf"]

# The command line's way to load it. A library call makes no such process-wide choices.
before_import: list[Callable[[], None]] = []
_importing = threading.Lock()


class _TensorFlow:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Tools that look through a module's names ask for these.
            raise AttributeError(name)
        if "tensorflow" not in sys.modules:
            with _importing:
                while before_import:
                    before_import.pop()()
        return getattr(importlib.import_module("tensorflow"), name)


if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = _TensorFlow()
