"""Kills a job at seeded random moments, resumes it, and compares with an uninterrupted run.

    python -m benchmarks.soak --cifar10=FOLDER --kills=20

Each trial starts a job of one or two workers, and sends one of them SIGKILL, SIGTERM or SIGINT at
some moment between its claim of the folder and its end. The same command then runs again, with a
number of workers that is drawn anew.
"""

import argparse
import json
import random
import signal
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.processes import finish, start_job

SIGNALS = [signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGINT]


def soak(flags, folder, *, kills, seed=0, most_workers=2):
    """Yields a line about each trial. Raises if any result differs."""
    flags = [*flags, "--precision=float32", "--save_every=0.1", "--worker_timeout=20"]
    draws, whole = random.Random(seed), folder / "whole"
    job = _start(flags, whole, 1)
    began = time.monotonic()
    _expect_success(job)
    seconds, expected = time.monotonic() - began, _answers(whole)
    trial = 0
    while kills:
        trial += 1
        output = folder / f"trial-{trial}"
        before, after = (draws.randint(1, most_workers) for _ in range(2))
        victim, number, moment = draws.randrange(before), draws.choice(SIGNALS), draws.random()
        job = _start(flags, output, before)
        time.sleep(moment * seconds)
        job[victim].send_signal(number)
        if not finish(job)[victim][0]:
            seconds *= 0.8  # The job had ended, so this was no kill.
            continue
        kills -= 1
        notes = _expect_success(start_job([*flags, f"--output_dir={output}"], after))
        words, numbers = _answers(output)
        if words != expected[0] or (output / "parts").exists():
            raise AssertionError(f"{output} differs from {whole}")
        # float32's rounding follows an image's place in its batch.
        np.testing.assert_allclose(numbers, expected[1], rtol=0, atol=1e-5)
        resumed = [line for line in notes.splitlines() if "Resuming" in line or "before" in line]
        yield (
            f"{number.name} to worker {victim} of {before} at {moment:.0%}, then {after} "
            f"worker(s): the same result. {' '.join(resumed) or 'Nothing was saved yet.'}"
        )


def _start(flags, output, workers):
    """Returns once the job has claimed its folder: until then it has written nothing."""
    job = start_job([*flags, f"--output_dir={output}"], workers)
    while not (output / "run.json").exists() and job[0].poll() is None:
        time.sleep(0.005)
    return job


def _expect_success(job):
    outcomes = finish(job)
    if any(status for status, _ in outcomes):
        raise AssertionError(outcomes)
    return outcomes[0][1]


def _answers(output):
    """Every image's id, label and answer, in order; and its confidence, and every metric."""
    metrics = json.loads((output / "results.json").read_text())["metrics"]
    rows = [line.split(",") for line in (output / "predictions.csv").read_text().splitlines()[1:]]
    return [row[:3] for row in rows], [*(float(row[3]) for row in rows), *metrics.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cifar10", type=Path, required=True, help="Holds test/ and resnet8.h5.")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--limit", type=int, default=2000)
    given = parser.parse_args()
    flags = [
        f"--model={given.cifar10 / 'resnet8.h5'}",
        f"--data={given.cifar10 / 'test'}",
        f"--limit={given.limit}",
        "--normalize=none",
        "--views=identity, rotate(uniform(-10, 10))",
    ]
    with tempfile.TemporaryDirectory() as folder:
        for line in soak(flags, Path(folder), kills=given.kills, seed=given.seed):
            print(line, flush=True)
    print(f"All {given.kills} killed jobs resumed to the uninterrupted result.")


if __name__ == "__main__":
    main()
