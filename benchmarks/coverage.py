"""How often the 95% intervals hold the truth when images come in units, by seeded simulation.

    python benchmarks/coverage.py [--runs=2000]

`alike` is the correlation of two images of one unit. Each cell is the coverage with the units
given, and in brackets without them. `p < 0.05` is the paired test's false alarms.
"""

import argparse
import itertools

import numpy as np

from tfpipe.tasks import statistics
from tfpipe.tasks.samples import Resamples

COLUMNS = ("share", "paired share", "p < 0.05", "mean", "bootstrap")


def draw_units(rng, count, sizes):
    """Unequal ones have from one image to some dozens."""
    each = 4 if sizes == "equal" else np.ceil(rng.lognormal(1, 1, count)).astype(int)
    return np.repeat(np.arange(count), each)


def draw_uniform(rng, units, alike):
    """Each image takes its unit's number, or one of its own."""
    is_copy = rng.random(len(units)) < alike**0.5
    return np.where(is_copy, rng.random(units[-1] + 1)[units], rng.random(len(units)))


def trial(rng, units, share, alike, given):
    def holds(interval, truth):
        return np.nan if interval is None else interval[0] <= truth <= interval[1]

    uniform, changed = draw_uniform(rng, units, alike), (1 - share) / 2
    values = np.sqrt(uniform)  # Their mean is 2/3.
    broken = uniform > 1 - changed / 2
    gain = statistics.compare(uniform < changed, broken, given)
    no_gain = statistics.compare(uniform < changed / 2, broken, given)
    resampled = None
    if units[-1] + 1 >= 20:  # As in `compare`.
        means = Resamples(len(units), given).mean(values)
        resampled = statistics.percentile_interval(means[1:], given)
    return [
        holds(statistics.interval(uniform < share, given), share),
        holds(gain["interval"], changed / 2),
        no_gain["p_value"] < 0.05,
        holds(statistics.interval(values, given), 2 / 3),
        holds(resampled, 2 / 3),
    ]


def coverage(count, sizes, share, alike, runs, *, with_units=True):
    rng, found = np.random.default_rng(0), []
    for _ in range(runs):
        units = draw_units(rng, count, sizes)
        found.append(trial(rng, units, share, alike, units if with_units else None))
    return dict(zip(COLUMNS, np.mean(found, 0), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs = parser.parse_args().runs
    print("| units | sizes | true share | alike |", " | ".join(COLUMNS), "|")
    print("|---" * (4 + len(COLUMNS)) + "|")
    for case in itertools.product(
        (5, 20, 200), ("equal", "unequal"), (0.5, 0.9, 0.99), (0, 0.3, 0.9)
    ):
        ours = coverage(*case, runs)
        plain = coverage(*case, runs // 10, with_units=False)
        cells = ("" if np.isnan(ours[n]) else f"{ours[n]:.3f} ({plain[n]:.2f})" for n in COLUMNS)
        print("|", " | ".join([*map(str, case), *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
