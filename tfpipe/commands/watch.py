"""`tfpipe watch`."""

import contextlib
import gc
import inspect
import math
import os
import time
from typing import Any

from tfpipe import files, imports
from tfpipe.config.model_names import expand
from tfpipe.config.watching import WatchOptions
from tfpipe.data.source import Source
from tfpipe.engine.pipeline import import_code, open_models
from tfpipe.engine.plan import open_data
from tfpipe.errors import InputError, brief
from tfpipe.models.checkpoint_files import Checkpoint, find_checkpoints
from tfpipe.models.loading import check_weights
from tfpipe.report import watching
from tfpipe.report.progress import Reporter
from tfpipe.store.events import Events
from tfpipe.store.fingerprint import Fingerprint, fingerprint
from tfpipe.store.results import Results
from tfpipe.store.run_folder import open_run_folder
from tfpipe.training.checkpoint_scorer import CheckpointScorer
from tfpipe.training.history import Entry, History

_SETTLING_SECONDS = 1.0  # A file is read once it has stayed the same for this long.


def watch(model: Any = None, data: Any = None, **options: Any) -> Results:
    """Scores each new checkpoint of a training, until `max_checkpoints` or `idle_seconds`.

    Args:
        model: A folder or a glob of checkpoints; or, with those as `weights`, one model.
        data: As in `evaluate`, but not a `tf.data.Dataset`.
        **options: Any flag of `tfpipe watch`, by the same name, and `functions`.

    Raises:
        InputError: The options, model or data are wrong, or no checkpoint could be scored.
    """
    return _Watch(WatchOptions.of({"model": model, "data": data, **options})).run()


class _Watch:
    def __init__(self, options: WatchOptions) -> None:
        self.options, self.reporter = options, Reporter(quiet=options.output.quiet)
        self.note, pattern = self.reporter.note, options.pattern
        source = open_data(options.data, labelled=True, outputs=options.output_folders)
        if source.is_stream:
            raise InputError("watch reads the data many times, so pass files or arrays.")
        import_code(options)
        # A wrong model is refused now, and not taken for a fault of each checkpoint.
        if options.watched == "weights" and len(open_models(options.for_checkpoint(None))) > 1:
            raise InputError("watch loads --weights into one model.")
        folder = open_run_folder(
            options,
            "watch",
            _fingerprint(options, source),
            name=f"watch-{os.path.basename(pattern.partition('*')[0].rstrip('/'))}",
            repeat=True,
            inputs=source.input_files,
        )
        self.history = History(folder, options, source, self.note)
        self.events = Events(path) if (path := options.tensorboard.tensorboard_dir) else None
        self.scorer = CheckpointScorer(options, source, self.reporter)
        self.broken: dict[Checkpoint, str] = {}
        self.source = source
        self.note_the_data()

    def note_the_data(self) -> None:
        for text in self.source.notes:
            if text not in self.reporter.notes:
                self.note(text)

    def run(self) -> Results:
        history, waiting = self.history, self.options.waiting
        for entry in sorted(history.entries, key=lambda entry: entry["time"]):
            self.log(entry)
        earlier = f", after {len(history.entries):,} checkpoint(s)" * bool(history.entries)
        self.note(
            f"Watching {self.options.pattern}{earlier}. The table is in {history.folder.path}"
        )
        idle = math.inf if waiting.idle_seconds is None else waiting.idle_seconds
        before: list[Checkpoint] = []
        active = time.monotonic()
        while not self.is_full():
            new = [one for one in self.look() if not (history.has(one) or one in self.broken)]
            for checkpoint in new:
                # A later one that is ready does not wait for one that keeps changing.
                if checkpoint in before and not self.is_full():
                    self.attend(checkpoint)
            if new:
                active = time.monotonic()
            elif time.monotonic() - active >= idle:
                break
            if not new:
                time.sleep(max(0, min(waiting.poll_seconds, active + idle - time.monotonic())))
            elif not set(new) <= set(before) and not self.is_full():
                time.sleep(min(waiting.poll_seconds, _SETTLING_SECONDS))
            before = new
        if not history.entries:
            reasons = (f" {one.name}: {reason}" for one, reason in self.broken.items())
            raise InputError(
                f"No checkpoint of {self.options.pattern} was scored.{next(reasons, '')}"
            )
        return Results(history.folder.path, self.publish())

    def is_full(self) -> bool:
        return len(self.history.entries) >= (self.options.waiting.max_checkpoints or math.inf)

    def look(self) -> list[Checkpoint]:
        """A broken checkpoint is forgotten once it changes or goes."""
        options = self.options
        found = find_checkpoints(options.pattern, options.watched)
        if options.watched == "weights" and isinstance(options.model.model, str):
            found = [one for one in found if one.path != files.absolute(options.model.model)]
        self.broken = {one: self.broken[one] for one in found if one in self.broken}
        return found

    def attend(self, checkpoint: Checkpoint) -> None:
        with contextlib.ExitStack() as stack:
            try:
                copy, content = stack.enter_context(checkpoint.copied())
            except (FileNotFoundError, PermissionError) as error:
                return self.pass_over(checkpoint, brief(error))
            if not checkpoint.is_unchanged():
                return self.pass_over(checkpoint, "")
            if self.history.recognises(checkpoint, content):
                return None
            is_loaded = False
            try:
                (model,) = open_models(self.options.for_checkpoint(copy))
                check_weights(model)
                is_loaded, model.name = True, "The model"
                scores = self.scorer.score(model)
            except InputError as error:
                # Until one is scored, nothing shows that the flags are right.
                if is_loaded and not self.history.entries:
                    raise
                return self.pass_over(checkpoint, str(error).replace(copy, checkpoint.path))
        self.note_the_data()  # Its labels are read with the first model.
        entry = self.history.add(checkpoint, content, scores, self.scorer)
        if self.events and len(self.history.entries) == 1:
            self.events.remove(one["time"] for one in self.history.replaced)
        self.log(entry)
        self.note(watching.line(self.publish(), entry))
        self.reporter.notes.pop()  # The table has it.
        gc.collect()  # Models and their traces are cycles, which a long wait would not free.
        return None

    def pass_over(self, checkpoint: Checkpoint, reason: str) -> None:
        if not checkpoint.is_unchanged():
            self.note(f"{checkpoint.name} was deleted or written again before it was scored.")
            return
        self.broken[checkpoint] = reason
        self.note(f"{checkpoint.name} is not scored, unless it changes. {reason}")
        if self.history.entries:
            self.publish()

    def publish(self) -> dict[str, Any]:
        present = self.look()
        broken = {one.name: reason for one, reason in self.broken.items()}
        return self.history.publish(present, broken, self.reporter.notes)

    def log(self, entry: Entry) -> None:
        if self.events:
            values = {f"tta_{name}": value for name, value in entry["metrics"].items()}
            self.events.add(entry["step"], entry["time"], values)


def _fingerprint(options: WatchOptions, source: Source) -> Fingerprint:
    """Of all that is known before there is a checkpoint."""
    policy, names = options.views.policy, options.task.class_names
    is_file = isinstance(names, str) and files.exists(names)
    settings = {
        **options.changed("value"),
        **options.preprocessing.values(),
        "views": (policy.names, policy.weights),
        "class_names": files.read(names) if is_file else names,
        options.watched: options.pattern,
    }
    models = [imports.source_digest(options.model_code, with_imports=False)]
    if options.watched == "weights":
        models.append(_identity(expand(options.model.model)[0]))
    return fingerprint(
        "watch", settings, data=source.digest(), models=models, customs=options.custom_views
    )


def _identity(model: Any) -> str:
    """Of the model that the weights go into."""
    if isinstance(model, str):
        return repr(files.version(model) or model)
    try:
        return inspect.getsource(model)
    except (OSError, TypeError):
        return repr(model)
