"""`tfpipe evaluate`."""

from typing import Any

from tfpipe.commands.evaluation import run_evaluation
from tfpipe.config.commands import EvaluateOptions
from tfpipe.store.results import Results


def evaluate(model: Any = None, data: Any = None, **options: Any) -> Results | None:
    """Scores a model on labelled images, with test-time augmentation.

    Args:
        model: A Keras model, anything that `--model` takes, or a list of these.
        data: Anything that `--data` takes, `(images, labels)` as arrays, or a `tf.data.Dataset`.
        **options: Any flag of `tfpipe evaluate`, by the same name, and `functions`.

    Returns:
        The results; or None from a `shard` that leaves the rest of the run to others.

    Raises:
        InputError: The options, model or data are wrong.
    """
    checked = EvaluateOptions.of({"model": model, "data": data, **options})
    return run_evaluation(checked, labelled=True, repeat=checked.output.overwrite)
