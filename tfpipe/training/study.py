"""The trainings of a study, and what is measured of each."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tfpipe.config.training import StudyOptions
from tfpipe.errors import InputError
from tfpipe.tasks.affinity import affinity
from tfpipe.training.batches import Augmenter, Examples
from tfpipe.training.findings import Record
from tfpipe.training.job import ScoreSplit, TrainingJob
from tfpipe.training.trainer import unweighted
from tfpipe.views.augmentations import CLEAN


class _Training(NamedTuple):
    seed: int
    number: int  # Of the augmentation; 0 is none.
    mode: str
    switch: int = 0

    def __str__(self) -> str:
        return "-".join(map(str, self))


class Trainings:
    """Each training saves its record when it ends, and is not run again once it has one."""

    def __init__(self, job: TrainingJob, options: StudyOptions, score: ScoreSplit) -> None:
        self._job, self._options, self._trainer, self._score = job, options, job.trainer, score
        self._augmenters = [
            job.augmenter(a, job.splits["data"]) for a in (CLEAN, *options.augmentations)
        ]
        self._advance: Callable[[int], None] = lambda _: None
        self._checkpoints = job.take_folder()

    def all(self) -> list[Record]:
        saved, planned = self._checkpoints, list(self._planned())
        left = [one for one in planned if saved.record(str(one)) is None]
        if len(left) < len(planned):
            done = len(planned) - len(left)
            self._job.reporter.note(f"Resuming: {done} of {len(planned)} trainings are finished.")
        steps = sum(self._options.training.steps - one.switch for one in left)
        with self._job.reporter.progress(steps, "steps") as self._advance:
            for one in left:
                saved.save_record(str(one), self._run(one))
        return [saved.record(str(one)) for one in planned]

    def _planned(self) -> Iterator[_Training]:
        numbers = range(len(self._augmenters))
        for seed, number in itertools.product(self._options.all_seeds, numbers):
            yield _Training(seed, number, "dynamic" if number else "clean")
            for switch in self._options.switches if number else ():
                yield _Training(seed, number, "switch_off", switch)
            # An augmentation that draws nothing is the same either way.
            if self._options.study.static and self._augmenters[number].augmentation.is_random:
                yield _Training(seed, number, "static")

    def _run(self, training: _Training) -> Record:
        trainer, routine, saved = self._trainer, self._options.training, self._checkpoints
        seed, number, mode, switch = training
        examples = Examples(self._job.splits["data"], (seed,), size=routine.images_a_step)
        augmenter = self._augmenters[0 if switch else number]
        stream = examples.static(augmenter) if mode == "static" else examples.dynamic(augmenter)
        # Up to its switch a training is the dynamic one, so it starts from that one's state.
        if not (start := saved.state(str(training)) if switch else trainer.afresh(seed)):
            raise InputError(f"Some progress is missing. Remove {saved.folder} to start again.")
        trainer.restore(start)
        stops = self._options.switches if mode == "dynamic" else []
        for first, last in itertools.pairwise([switch, *stops, routine.steps]):
            trainer.train([unweighted(stream)], range(first, last), self._advance)
            if last in stops:
                saved.save_state(str(_Training(seed, number, "switch_off", last)), trainer.state())
        # A static training is measured on its own images, and any other on draws it has not seen.
        epoch = (
            0 if mode == "static" else routine.steps * routine.images_a_step // len(examples) + 1
        )
        return {
            "seed": seed,
            "augmentation": self._augmenters[number].augmentation.name,
            "mode": mode,
            "switch_step": switch,
            "training_loss": float(self._measure(examples, augmenter, epoch)[0].mean()),
            "validation_top1": self._top1("validation_data"),
            "test_top1": self._top1("test_data"),
            "affinity": self._affinities(seed) if mode == "clean" else None,
        }

    def _top1(self, flag: str) -> float:
        rows = self._score(self._job.splits[flag]).tta(0)
        return float(self._job.pipeline.task.metrics.per_image_score(rows).mean())

    def _affinities(self, seed: int) -> dict[str, Any]:
        """Of the clean model, on the validation images."""
        split = self._job.splits["validation_data"]
        examples = Examples(split, (seed, 1), size=self._options.training.images_a_step)
        clean, *changed = (self._measure(examples, one, 0)[1] for one in self._augmenters)
        pairs = zip(self._options.augmentations, changed, strict=True)
        units = None if (codes := split.plan.source.units) is None else codes[split.index]
        return {one.name: affinity(own, clean, units) for one, own in pairs}

    def _measure(self, examples: Examples, augmenter: Augmenter, epoch: int) -> tuple[Any, Any]:
        """Each augmented image's loss and hit. A blend's class is the one with the larger share."""
        losses, right = np.zeros(len(examples)), np.zeros(len(examples), bool)
        for places, (images, targets) in examples.one_pass(augmenter, epoch=epoch):
            logs = self._trainer.log_probabilities(images).numpy()
            losses[places] = -(targets * logs).sum(1)
            right[places] = logs.argmax(1) == targets.argmax(1)
        return losses, right
