"""`tfpipe.EvaluationCallback`."""

import dataclasses
import inspect
import math
import time
from collections.abc import Iterator
from typing import Any

import keras

from tfpipe.config.watching import CallbackOptions
from tfpipe.data.feed import Batch
from tfpipe.engine.plan import make_plan
from tfpipe.engine.runner import score_in_memory
from tfpipe.errors import InputError
from tfpipe.models.keras_models import has_diverged
from tfpipe.report.progress import Reporter
from tfpipe.store.cache import open_cache
from tfpipe.store.events import Events
from tfpipe.training.live import live_devices, live_forward, live_scorer
from tfpipe.training.splits import Split


class EvaluationCallback(keras.callbacks.Callback):
    """Adds the metrics with test-time augmentation to each epoch's logs, as `tta_top1` and so on.

    List it before the callbacks that read them.

    Args:
        data: As in `evaluate`.
        prefix: Starts the metrics' names.
        **options: Those of `evaluate` for the data, task, preprocessing and views; `batch_size`,
            `cache_dir`, `quiet` and `tensorboard_dir`.

    Raises:
        InputError: The options are wrong; or, as the training begins, the model or the data.
    """

    def __init__(self, data: Any, *, prefix: str = "tta_", **options: Any) -> None:
        super().__init__()
        self._prefix, self._options = prefix, CallbackOptions.of({"data": data, **options})
        self._reporter = Reporter(quiet=self._options.output.quiet)
        self._events = Events(path) if (path := self._options.tensorboard.tensorboard_dir) else None
        self._prepared_for = None
        self._names = list(self._options.task.METRICS)

    def on_train_begin(self, logs: Any = None) -> None:
        for other in self._earlier_callbacks():
            monitor = getattr(other, "monitor", None)
            if monitor in [self._prefix + name for name in self._names]:
                raise InputError(
                    f"{type(other).__name__} would not see {monitor}. Put EvaluationCallback "
                    "before it in the list of callbacks."
                )
        if self.model.built:  # So that a mistake does not cost an epoch.
            self._prepare()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._prepare()
        plan = self._split.plan
        try:
            scores = score_in_memory(plan, self._scorer, self._batches())
        except InputError:
            if not has_diverged(self.model):
                raise
            # Whether a diverged training goes on is for its own callbacks to say.
            found = dict.fromkeys(self._names)
        else:
            found = plan.pipeline.task.metrics(plan.answers(scores).tta(0))
        self._names = list(found)
        values = {self._prefix + name: value for name, value in found.items()}
        if logs is not None:
            logs.update({name: math.nan if one is None else one for name, one in values.items()})
        if self._events:
            self._events.add(epoch + 1, time.time(), values)

    def _prepare(self) -> None:
        if self._prepared_for is self.model:
            return
        options, note = self._options, self._reporter.note
        live = dataclasses.replace(options.model, model=self.model)
        plan = make_plan(
            dataclasses.replace(options, model=live), labelled=True, is_for_scoring=False
        )
        for text in plan.source.notes:
            note(text)
        self._split = Split("data", plan)
        if not plan.source.is_stream:
            self._split.hold(open_cache(options.run, note), self._reporter)
        for index, reason in sorted(self._split.unreadable.items())[:1]:
            count, name = len(self._split.unreadable), plan.source.name_of(index)
            note(f"{count:,} unreadable image(s) are not scored, such as {name}: {reason}.")
        forward = live_forward(plan.pipeline.models[0].runtime)
        self._scorer = live_scorer(plan, options.run, live_devices(note), forward)
        self._prepared_for = self.model

    def _batches(self) -> Iterator[Batch]:
        plan, size = self._split.plan, self._scorer.batch_size
        if plan.source.is_stream:
            return plan.batches(plan.feed(), plan.indices, size)
        return self._split.batches(size)

    def _earlier_callbacks(self) -> list[Any]:
        """Keras does not show a callback the others, so their list is found among its callers."""
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            caller = frame.f_locals.get("self")
            if isinstance(caller, keras.callbacks.CallbackList) and self in caller.callbacks:
                return list(caller.callbacks[: caller.callbacks.index(self)])
        return []
