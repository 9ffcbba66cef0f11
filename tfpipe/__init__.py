"""Fast, exact evaluation of image models, with test-time augmentation.

TensorFlow loads on first use, so that importing tfpipe and checking settings take no time.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

from tfpipe.errors import InputError
from tfpipe.store.results import Results

if TYPE_CHECKING:
    from tfpipe.commands.analyze import analyze
    from tfpipe.commands.callback import EvaluationCallback
    from tfpipe.commands.compare import compare
    from tfpipe.commands.evaluate import evaluate
    from tfpipe.commands.export import export
    from tfpipe.commands.pack import pack
    from tfpipe.commands.predict import predict
    from tfpipe.commands.predictor import Predictor
    from tfpipe.commands.preview import preview
    from tfpipe.commands.pseudo_label import pseudo_label
    from tfpipe.commands.robustness import robustness
    from tfpipe.commands.study import study
    from tfpipe.commands.watch import watch

__all__ = [
    "EvaluationCallback",
    "InputError",
    "Predictor",
    "Results",
    "analyze",
    "compare",
    "evaluate",
    "export",
    "pack",
    "predict",
    "preview",
    "pseudo_label",
    "robustness",
    "study",
    "watch",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tfpipe' has no attribute {name!r}")
    module = name.lower().removeprefix("evaluation")  # EvaluationCallback is in callback.py.
    return getattr(importlib.import_module(f"tfpipe.commands.{module}"), name)
