"""Chooses the views of `eval.flags`, and then scores them with the model of each training seed.

    PYTHONPATH=. python benchmarks/demo_policy.py --work=FOLDER [--seeds=5]

`analyze` sees only the validation images and the demo's own model, which is seed 0.
"""

import argparse
from pathlib import Path

import tfpipe
from tfpipe import demo

# No rotation or shear: with them, the search fits the slant of the few validation writers.
POOL = "shift_pixels(x=[-2, -1, 0, 1, 2], y=[-2, -1, 0, 1, 2]), identity, zoom([0.9, 1.1])"


def choose(work: Path) -> str:
    demo.write(demo.VALIDATION, work / "validation")
    analysis = tfpipe.analyze(
        demo.ADDRESS,
        str(work / "validation/labels.csv"),
        unit_column=demo.UNIT_COLUMN,
        views=POOL,
        max_views=9,
        held_out=0.1,
        precision="float32",  # So that every machine chooses alike.
        output_dir=str(work / "analysis"),
        overwrite=True,
    )
    # The search's longest policy. The recommendation leans to few views on only 300 digits.
    views = analysis["searched"][-1]["views"]
    return ", ".join(dict.fromkeys(["identity", *views]))  # Identity gives the baseline.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    views = choose(arguments.work)
    print(f"--views={views}", flush=True)
    for seed in range(arguments.seeds):
        model = arguments.work / f"seed-{seed}.keras"
        demo.train(model, seed)
        results = tfpipe.evaluate(str(model), demo.ADDRESS, normalize="unit", views=views)
        print(seed, results.baseline["top1"], results.comparison, flush=True)


if __name__ == "__main__":
    main()
