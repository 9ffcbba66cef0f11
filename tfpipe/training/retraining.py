"""Retrains a model on its own labels, beside a baseline that has none (Lee 2013)."""

import dataclasses
from typing import Any

import numpy as np

from tfpipe.config.training import PseudoLabelOptions
from tfpipe.store.run_folder import TRAINED_MODEL
from tfpipe.store.scores import Scores
from tfpipe.tasks.statistics import compare_means
from tfpipe.tasks.task import Rows
from tfpipe.training.batches import Examples
from tfpipe.training.job import ScoreSplit, TrainingJob
from tfpipe.training.labelling import label, score_held_out
from tfpipe.training.trainer import State, Term, is_builder, unweighted


def ramp_weight(share: float, start: float, end: float) -> float:
    """Zero until `start` of the training has passed, and rising evenly to one at `end`."""
    return 1.0 if share >= end else 0.0 if share <= start else (share - start) / (end - start)


@dataclasses.dataclass
class _Candidate:
    name: str
    seed: int
    state: State
    held_out: dict[str, Scores]  # The first split chooses, and the last is reported.
    chosen_by: float

    @property
    def reported(self) -> Rows:
        return list(self.held_out.values())[-1].tta(0)


class Retraining:
    """Retrains from one seed after another, and remembers the best model of them all."""

    _best: _Candidate

    def __init__(self, job: TrainingJob, options: PseudoLabelOptions, score: ScoreSplit) -> None:
        self._job, self._options, self._trainer, self._score = job, options, job.trainer, score
        self._metrics = job.pipeline.task.metrics
        self._augmenter = job.augmenter(options.augmentations[0], job.splits["train_data"])
        self._trains_first = is_builder(options.model.model) and not options.model.weights
        self._checkpoints = job.take_folder()

    def run(self) -> tuple[dict[str, Scores], dict[str, Any]]:
        """The best model's held-out scores, and the findings. The trainer is left with it."""
        runs = [self._from_seed(seed) for seed in self._options.all_seeds]
        best = self._best
        self._trainer.restore(best.state)
        done = [run for run in runs if run["after"]]
        top1 = {
            name: np.array([run[name]["top1"] for run in done])
            for name in ("before", "baseline", "after")
        }
        return best.held_out, {
            "chosen_on": next(iter(best.held_out)),
            "reported_on": list(best.held_out)[-1],
            "trained_first": self._trains_first,
            "steps": self._options.training.steps,
            "seeds": runs,
            "over_seeds": {
                name: compare_means(top1["after"], top1[name]) for name in ("before", "baseline")
            }
            if len(done) > 1
            else None,
            "kept": {
                "model": best.name,
                "seed": best.seed,
                **self._figures(best),
                "path": TRAINED_MODEL,
            },
        }

    def _from_seed(self, seed: int) -> dict[str, Any]:
        start = self._trainer.afresh(seed) if self._trains_first else self._trainer.given
        if self._trains_first:
            start = self._train(f"seed {seed}, round 0", start, [self._labelled(seed, 0)])
        before = after = self._candidate("before", seed, start)
        rounds = []
        for number in range(1, self._options.retraining.rounds + 1):
            self._trainer.restore(after.state)
            labels = label(self._job, self._options.labelling, self._score, after.held_out)
            if not labels.facts["kept"]:
                self._job.reporter.note(
                    f"Seed {seed} stops before round {number}: no label was kept."
                )
                break
            terms = [self._labelled(seed, number), self._pseudo(seed, number, labels.kept)]
            state = self._train(f"seed {seed}, round {number}", after.state, terms)
            after = self._candidate(f"round {number}", seed, state)
            rounds.append({"round": number, "labels": labels.facts, **self._figures(after)})
        run = {"seed": seed, "before": self._figures(before), "rounds": rounds}
        if not rounds:
            return run | dict.fromkeys(["after", "baseline", "against_before", "against_baseline"])
        # More steps alone can help, so the baseline takes the same ones without the pseudo-labels.
        for number in range(1, len(rounds) + 1):
            start = self._train(
                f"seed {seed}, baseline {number}", start, [self._labelled(seed, number)]
            )
        baseline = self._candidate("baseline", seed, start)
        return run | {
            "after": self._figures(after),
            "baseline": self._figures(baseline),
            "against_before": self._metrics.compare(after.reported, before.reported),
            "against_baseline": self._metrics.compare(after.reported, baseline.reported),
        }

    def _figures(self, candidate: _Candidate) -> dict[str, Any]:
        rows = candidate.reported
        return {
            **self._metrics(rows),
            "entropy": float(rows["entropy"].mean(dtype=np.float64)),
            "choice_top1": candidate.chosen_by,
        }

    def _candidate(self, name: str, seed: int, state: State) -> _Candidate:
        self._trainer.restore(state)
        held_out = score_held_out(self._job, self._score)
        hits = self._metrics.per_image_score(next(iter(held_out.values())).tta(0))
        found = _Candidate(name, seed, state, held_out, float(hits.mean()))
        if not hasattr(self, "_best") or found.chosen_by > self._best.chosen_by:
            self._best = found
        return found

    def _train(self, name: str, start: State, terms: list[Term]) -> State:
        steps = self._options.training.steps
        if saved := self._checkpoints.state(name):
            self._job.reporter.note(f"Resuming: the training of {name} is finished.")
            return saved
        self._trainer.restore(self._trainer.restarted(start))
        with self._job.reporter.progress(steps, f"steps of {name}") as advance:
            self._trainer.train(terms, range(steps), advance)
        self._checkpoints.save_state(name, state := self._trainer.state())
        return state

    def _labelled(self, seed: int, number: int) -> Term:
        split, size = self._job.splits["train_data"], self._options.training.images_a_step
        return unweighted(Examples(split, (seed, number, 1), size=size).dynamic(self._augmenter))

    def _pseudo(self, seed: int, number: int, kept: Rows) -> Term:
        options, routine = self._options.retraining, self._options.training
        size = options.pseudo_batch_size or routine.images_a_step
        labelled = (kept["index"], kept["prediction"])
        examples = Examples(self._job.splits["data"], (seed, number, 2), labelled, size=size)

        def weight(step: int) -> float:
            share = (number - 1 + step / routine.steps) / options.rounds
            return options.pseudo_weight * ramp_weight(share, *options.ramp)

        return examples.dynamic(self._augmenter), weight
