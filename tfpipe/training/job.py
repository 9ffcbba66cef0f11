"""What `pseudo-label` and `study` share: a model, its data sets, and an output folder."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe import imports
from tfpipe.config.training import TrainingCommandOptions
from tfpipe.data.opening import sample
from tfpipe.data.source import TEXT, Source
from tfpipe.engine.loop import Clock
from tfpipe.engine.pipeline import make_pipeline, open_models
from tfpipe.engine.plan import Plan, fingerprint_of, open_data
from tfpipe.engine.runner import Runner, score_in_memory
from tfpipe.engine.warmup import custom_views_digest
from tfpipe.errors import InputError
from tfpipe.report.progress import Reporter
from tfpipe.report.summary import versions
from tfpipe.store.cache import open_cache
from tfpipe.store.checkpoints import Checkpoints
from tfpipe.store.results import FORMAT_VERSION, Results
from tfpipe.store.run_folder import open_run_folder
from tfpipe.store.scores import Scores
from tfpipe.store.tables import write_table
from tfpipe.training.batches import Augmenter
from tfpipe.training.leaks import find_leaks, find_shared_units
from tfpipe.training.live import live_devices, live_scorer
from tfpipe.training.splits import Split
from tfpipe.training.trainer import Trainer
from tfpipe.views.augmentations import Augmentation
from tfpipe.views.draws import seeded

# Gives a row for each readable image, in source order.
ScoreSplit = Callable[[Split], Scores]


class TrainingJob:
    def __init__(
        self,
        command: str,
        options: TrainingCommandOptions,
        data: Mapping[str, Any],
        *,
        unlabelled: Sequence[str] = (),
        trained_on: Sequence[str] = (),
    ) -> None:
        """`data` has each data set, or None, by its flag. The first one names the classes."""
        self._began = time.perf_counter(), time.process_time()
        self.command, self.options, self._trained_on = command, options, trained_on
        self.reporter = Reporter(quiet=options.output.quiet)
        self.leaks: list[dict[str, Any]] = []
        self.precision = "as written"
        sources = {
            flag: self._open(flag, given, labelled=flag not in unlabelled)
            for flag, given in data.items()
            if given is not None
        }
        with seeded(options.views.seed):
            self.model, *others = open_models(options)
            if others:
                raise InputError(f"{command} takes one model.")
            source = next((s for s in sources.values() if s.is_encoded), sources["data"])
            self.pipeline = make_pipeline(options, [self.model], source, labelled=True)
        self.pipeline.measures_doubt = True
        self.splits = {flag: self._split(flag, source) for flag, source in sources.items()}
        self._shared_units = find_shared_units(
            [self.splits[flag] for flag in trained_on],
            [self.splits[flag] for flag in options.held_out.splits if flag in self.splits],
            self.reporter.note,
            allowed=options.held_out.transductive,
        )
        self.devices: list[str] = []
        # Labelling's batch size changes no result, and a training's is in its own options.
        settings: dict[str, Any] = {"batch_size": None}
        if trained_on:
            self._devices = live_devices(self.reporter.note)
            self.devices = self._devices.names
            self.trainer = Trainer(
                self.model, self.pipeline, options, jit=self._devices.whole_step_xla
            )
            settings = {
                "augmentations": [(one.name, one.policy.names) for one in options.augmentations],
                "training": self.trainer.digest(),
                "code": imports.source_digest(options.model_code, with_imports=True),
            }
        plans = {flag: split.plan for flag, split in self.splits.items()}
        # The name that Keras makes up for a model in Python differs from one call to the next.
        name = self.model.name if isinstance(options.model.model, str) else "model"
        self.folder = open_run_folder(
            options,
            command,
            fingerprint_of(command, options, plans, **settings),
            name=f"{command}-{name}",
            repeat=options.output.overwrite,
            inputs=lambda: itertools.chain(*(plan.input_files() for plan in plans.values())),
        )

    def finished(self, names: Iterable[str], known: Mapping[str, str] = {}) -> Results | None:
        """The same job's results, if they are there. Raises if it may not write these files."""
        if self.folder.has_work(itertools.chain(["unreadable.csv"], names), known):
            return None
        return Results(self.folder.path, self.folder.earlier_results(self.reporter.note))

    def take_folder(self, precision: str = "float32") -> Checkpoints:
        views = custom_views_digest(self.splits["data"].plan, self.options.custom_views)
        self.folder.settle(precision, views)
        self.folder.take(self.reporter.note)
        return Checkpoints(self.folder.progress)

    def labelling(self) -> ScoreSplit:
        """Scores the model as given, as `evaluate` does."""
        batch_size = self.options.training.batch_size
        run, folder = dataclasses.replace(self.options.run, batch_size=batch_size), self.folder
        ready = Runner(self.splits["data"].plan, run, self.reporter.note)
        calibration = ready.warm_up()
        self.precision, self.devices = calibration.precision, calibration.devices
        self.take_folder(self.precision)

        def score(split: Split) -> Scores:
            runner = ready.for_plan(split.plan, split.flag)
            while True:  # Again if a job with the same work has ended, and removed the progress.
                left = runner.remaining(folder, split.plan.indices)
                with self.reporter.progress(len(left), f"images of --{split.flag}") as advance:
                    saved = runner.saved(folder, runner.score_into(folder, left, Clock(), advance))
                split.leave_out(saved.unreadable())
                if not runner.lacking(saved):
                    return split.plan.with_units(saved.scores())
                folder.check_still_ours()

        return score

    @contextlib.contextmanager
    def training(self) -> Iterator[ScoreSplit]:
        """Scores the weights that the trainer has at the time."""
        for split in self.splits.values():
            split.hold(open_cache(self.options.run, self.reporter.note), self.reporter)
        self.leaks = find_leaks(
            [self.splits[flag] for flag in self._trained_on],
            [split for flag, split in self.splits.items() if flag not in self._trained_on],
            allowed=self.options.held_out.transductive,
        )
        largest = max((split.plan for split in self.splits.values()), key=lambda p: len(p.indices))
        scorer = live_scorer(largest, self.options.run, self._devices, self.trainer.forward)
        with self.trainer:
            yield lambda split: split.plan.with_units(
                score_in_memory(split.plan, scorer, split.batches(scorer.batch_size))
            )

    def augmenter(self, augmentation: Augmentation, split: Split) -> Augmenter:
        augmenter = Augmenter(augmentation, self.pipeline.models[0], self.pipeline.task.outputs)
        augmenter.check(split.canvases(np.resize(split.index, self.options.training.images_a_step)))
        return augmenter

    def publish(
        self,
        findings: dict[str, Any],
        write_files: Callable[[Path], None],
        page: Callable[[dict[str, Any]], str],
    ) -> Results:
        """`findings` are the command's own entries of `results.json`."""
        summary = {
            "format_version": FORMAT_VERSION,
            "model": self.model.name,
            "examples": {flag: len(split.index) for flag, split in self.splits.items()},
            "unreadable": sum(len(split.unreadable) for split in self.splits.values()),
            "transductive": any(leak["trained_on"] for leak in self.leaks + self._shared_units),
            "shared_images": self.leaks,
            "shared_units": self._shared_units,
            "views": self.pipeline.policy.names,
            "precision": self.precision,
            "devices": self.devices,
            "class_names": self.pipeline.task.class_names,
            "preprocessing": self.pipeline.models[0].describe(),
            "task": self.options.task.name,
            "notes": self.reporter.notes,
            "versions": versions(),
            "timing": {
                "total_seconds": time.perf_counter() - self._began[0],
                "cpu_seconds": time.process_time() - self._began[1],
            },
            **findings,
        }
        rows = [
            (split.plan.source.ids[index], reason, flag)
            for flag, split in self.splits.items()
            for index, reason in sorted(split.unreadable.items())
        ]
        columns = zip(("id", "reason", "data"), np.array(rows, TEXT).reshape(-1, 3).T, strict=True)

        def write_all(stage: Path) -> None:
            write_table(stage / "unreadable.csv", dict(columns))
            write_files(stage)

        self.folder.publish(summary, write_all, lambda: page(summary), self.reporter.note)
        return Results(self.folder.path, self.folder.close())

    def _open(self, flag: str, given: Any, *, labelled: bool) -> Source:
        options = dataclasses.replace(self.options.data, data=given)
        read = functools.partial(open_data, labelled=labelled, outputs=self.options.output_folders)
        with _about(flag):
            try:
                source = read(options)
            except InputError as error:
                # Images to train on or to label often come with no table.
                if flag in self.options.held_out.splits or not options.unit_column:
                    raise
                source = read(dataclasses.replace(options, unit_column=None))
                source.notes.append(
                    f"--{flag} has no units, so it is not checked for the held-out ones. {error}"
                )
        if source.is_stream:
            raise InputError(f"{flag} is read many times, so pass files or arrays, not a Dataset.")
        return source

    def _split(self, flag: str, source: Source) -> Split:
        # An unlabelled split gets stand-ins, so that one traced step serves all splits.
        labels: Any = np.zeros(len(source), np.int32)
        if source.labels is not None:
            with _about(flag):
                labels = self.pipeline.task.read_labels(source)
        for note in source.notes:  # Reading the labels adds some.
            self.reporter.note(note)
        limit = self.options.data.limit if flag == "data" else None
        # True labels of the images to be labelled must not shape their sample.
        strata = labels if self.command == "study" else None
        indices = sample(len(source), limit, strata, self.pipeline.seed, source.units)
        if source.units is not None:
            count = len(np.unique(source.units[indices]))
            self.reporter.note(f"--{flag} has {count:,} unit(s) of {source.unit_column}.")
        return Split(flag, Plan(self.pipeline, source, labels, indices))


@contextlib.contextmanager
def _about(flag: str) -> Iterator[None]:
    """The readers speak of --data, whichever data set they read."""
    try:
        yield
    except InputError as error:
        if flag == "data":
            raise
        text = str(error).replace("--data", f"--{flag}")
        raise InputError(text if flag in text else f"--{flag}: {text}") from error
