"""Runs contenders in turn, each in a fresh process, and prints their medians side by side."""

import csv
import dataclasses
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parent.parent


@dataclasses.dataclass
class Contender:
    name: str
    command: list[str]
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    after: Callable[[], object] = lambda: None


def script(name, file, task, python=sys.executable, **environment):
    path = ROOT / "benchmarks" / "contenders" / file
    return Contender(name, [python, str(path), json.dumps(task)], environment)


def tfpipe(name, options, command="evaluate", **environment):
    flags = [f"--{key}={value}" for key, value in options.items()]
    return Contender(name, [sys.executable, "-m", "tfpipe", command, *flags], environment)


def measure(contender):
    """What the contender reports, with its whole time and peak memory."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **contender.environment}
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(
            contender.command, cwd=folder, env=environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        figures = {"seconds": time.perf_counter() - began, "megabytes": usage.ru_maxrss / 1024}
        lines = Path(log.name).read_text().splitlines()
        if status:
            sys.exit("\n".join([f"{contender.name} failed:", *lines[-20:]]))
        for line in lines:
            if line.startswith('{"'):
                figures |= json.loads(line)
        for path in Path(folder).glob("runs/*/results.json"):
            figures |= _from_results(path)
        contender.after()
        return figures


def _from_results(path):
    results = json.loads(path.read_text())
    answers = []
    for table in path.parent.glob("predictions.csv"):  # robustness has none.
        with open(table) as file:
            answers = [row.get("prediction") for row in csv.DictReader(file)]
    return {
        "rate": results["timing"]["images_per_second"],
        "top1": (results["metrics"] or {}).get("top1"),
        "answers": answers,
        "passes": results["timing"].get("model_passes"),
        "note": f"{results['runtime']}, {results['precision']}, "
        f"{results['mean_views']:.3g} passes, {results.get('rechecked', 0)} rechecked",
    }


def compare(title, contenders, rounds, *, tolerance=None):
    """Ratios are the first contender's rate over each other's, within a round."""
    runs = [[measure(contender) for contender in contenders] for _ in range(rounds)]
    print(f"\n{title}\n\n| | a second | first / this | range | seconds | MB | top-1 | |")
    print("|---" * 8 + "|")
    first = runs[0][0]
    for position, contender in enumerate(contenders):
        own = [run[position] for run in runs]
        rate, seconds, megabytes = (
            statistics.median(figures[key] for figures in own)
            for key in ("rate", "seconds", "megabytes")
        )
        ratios = [run[0]["rate"] / run[position]["rate"] for run in runs]
        top1, note = own[0].get("top1"), own[0].get("note", "")
        if tolerance and position and "answers" in own[0]:
            same = statistics.mean(map(str.__eq__, own[0]["answers"], first["answers"]))
            note += f", {same:.2%} the same answers"
        print(
            f"| {contender.name} | {rate:,.1f} | {statistics.median(ratios):.2f} "
            f"| {min(ratios):.2f}-{max(ratios):.2f} | {seconds:.1f} | {megabytes:.0f} "
            f"| {'' if top1 is None else f'{top1:.4f}'} | {note} |",
            flush=True,
        )
        if tolerance and top1 is not None and abs(top1 - first["top1"]) > tolerance:
            sys.exit(f"{contender.name} differs in accuracy by more than {tolerance}.")


def resampled(source, target, count):
    """Class folders of `count` links to the source's images, repeated or thinned out evenly."""
    images = sorted(Path(source).resolve().glob("*/*"))
    for number in range(count):
        image = images[number * len(images) // count]
        link = Path(target, image.parent.name, f"{number}{image.suffix}")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(image)
    return str(target)


def altered(source, target, numbers):
    """Class folders of distinct photos: seeded crops of the source's, of half a side or more."""
    images = sorted(Path(source).resolve().glob("*/*"))
    for number in numbers:
        original, rng = images[number % len(images)], random.Random(number)
        path = Path(target, original.parent.name, f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        image, share = Image.open(original).convert("RGB"), rng.uniform(0.5, 1)
        left, top = (rng.uniform(0, 1 - share) * side for side in image.size)
        box = left, top, left + share * image.width, top + share * image.height
        image.resize(image.size, box=box).save(path, quality=90)
    return str(target)
