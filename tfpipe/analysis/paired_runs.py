"""What two runs share: the same images, with the same labels, in one numbering of the classes."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from tfpipe.data.class_names import loose
from tfpipe.errors import InputError
from tfpipe.store.saved_run import SavedRun
from tfpipe.tasks.task import Rows, TaskSpec

SIDES = ("baseline", "candidate")

Note = Callable[[str], None]


@dataclasses.dataclass(frozen=True)
class PairedRuns:
    """Whatever is there twice has the baseline's first."""

    runs: Sequence[SavedRun]
    places: np.ndarray  # [2, images]: each image's row in either run.
    rows: Sequence[Rows]  # Only the columns that both have, and `unit` if either has units.
    task: TaskSpec  # With the baseline's options and names.
    groups: dict[str, np.ndarray]  # Each image's value in each column.
    is_whole: bool  # Whether nothing of either run was left out.

    def __len__(self) -> int:
        return self.places.shape[1]

    def losses(self) -> list[str]:
        """What the candidate has failed to score, of all that the baseline did."""
        old, new = self.runs
        failed = new.unreadable()
        images = len(failed) and max(
            len(set(failed).intersection(old.scores.ids)),
            len(set(_paths(new, failed)).intersection(_paths(old, old.scores.ids))),
        )
        if new.is_pooled:  # Its ids are units', so they cannot tell.
            images = len(set(failed).difference(old.unreadable()))
        outputs = max(old.task.outputs - self.task.outputs, 0)
        counts = {
            f"The candidate could not read {images:,} image(s) of the baseline.": images,
            f"The candidate lacks {outputs:,} of the baseline's outputs.": outputs,
        }
        return [text for text in counts if counts[text]]

    @property
    def is_labelled(self) -> bool:
        return all(run.is_labelled for run in self.runs)


def pair(runs: Sequence[SavedRun], note: Note) -> PairedRuns:
    kinds = [run.summary["task"] for run in runs]
    if kinds[0] != kinds[1]:
        raise InputError(f"The baseline's task is {kinds[0]}, and the candidate's is {kinds[1]}.")
    _check_pooled_alike(runs)
    places = _shared_images(runs, note)
    names = runs[0].scores.rows.keys() & runs[1].scores.rows.keys()
    rows = [
        taken({name: run.scores.rows[name] for name in names}, at)
        for run, at in zip(runs, places, strict=True)
    ]
    task, orders = _shared_classes(runs, rows, note)
    has_all_classes = all(task.outputs >= run.task.outputs for run in runs)
    rows = [task.pairing.renumbered(own, order) for own, order in zip(rows, orders, strict=True)]
    if (label := task.pairing.label) in names:
        differs = differ(rows[0][label], rows[1][label])
        example = runs[0].scores.ids[places[0, differs.argmax()]]
        found = f"{differs.sum():,} of the {len(differs):,} shared {runs[0].counted}s have other "
        found += f"labels in the candidate, such as {example}."
        if differs.all():
            raise InputError(f"{found} That leaves nothing to compare.")
        if differs.any():
            note(f"{found} They are left out.")
            places, rows = places[:, ~differs], [taken(own, ~differs) for own in rows]
    if any(run.is_from_table for run in runs):
        _undo_rounding(*rows)
    if (units := _units(runs, places, note)) is not None:
        rows = [own | {"unit": units} for own in rows]
    has_all_images = all(len(run.scores.ids) == places.shape[1] for run in runs)
    is_whole = has_all_images and (has_all_classes or label not in names)
    return PairedRuns(runs, places, rows, task, _groups(runs, places, note), is_whole)


def _check_pooled_alike(runs: Sequence[SavedRun]) -> None:
    old, new = (repr(r.summary["units"]["column"]) if r.is_pooled else "image" for r in runs)
    if old.casefold() != new.casefold():
        raise InputError(
            f"The baseline has an answer for each {old}, and the candidate for each {new}. Run "
            "both with --pool_units and one --unit_column, or neither with --pool_units."
        )


def taken(rows: Rows, which: Any) -> Rows:
    return {name: column[which] for name, column in rows.items()}


def differ(ours: np.ndarray, theirs: np.ndarray, *, is_rounded: bool = True) -> np.ndarray:
    """For each image. `predictions.csv` is rounded to six digits, and float32 has seven."""
    share = 1e-5 if is_rounded else 3e-7
    same = np.isclose(ours, theirs, share, 0) if ours.dtype.kind == "f" else ours == theirs
    return ~same.reshape(len(same), -1).all(1)


def _undo_rounding(old: Rows, new: Rows) -> None:
    """Or a table's six digits could fail --max_drop=0. An `error` is derived, and less exact."""
    same = ~np.any([differ(old[name], new[name]) for name in old.keys() - {"error"}], 0)
    for name, column in new.items():
        column[same] = old[name][same]


def _shared_images(runs: Sequence[SavedRun], note: Note) -> np.ndarray:
    ids, counted = [run.scores.ids for run in runs], runs[0].counted
    found = _matches(*ids)
    # Class folders and a table may name the same files from different places.
    found = found or _matches(*map(_paths, runs, ids))
    if not found:
        raise InputError(
            f"The runs share no {counted}. The baseline has ids such as {ids[0][0]!r}, and the "
            f"candidate such as {ids[1][0]!r}."
        )
    if repeats := max(len(own) - len(set(own)) for own in ids):
        note(
            f"{repeats:,} image(s) repeat an id. They are paired in order if both runs have the "
            "id as often, and else left out."
        )
    if len(found) < max(map(len, ids)):
        note(
            f"The runs are compared on the {len(found):,} {counted}s that they share, of the "
            f"baseline's {len(ids[0]):,} and the candidate's {len(ids[1]):,}."
        )
    places, stamps = np.array(found).T, [run.scores.stamps for run in runs]
    if all(map(len, stamps)) and (changed := stamps[0][places[0]] != stamps[1][places[1]]).any():
        note(
            f"The data differs: {changed.sum():,} of the shared {counted}s, such as "
            f"{ids[0][places[0, changed.argmax()]]}, were changed or copied between the runs."
        )
    return places


def _paths(run: SavedRun, ids: Iterable[str]) -> list[str]:
    """Empty unless its images are files."""
    root = run.scores.header["image_dir"]
    return [os.path.normpath(os.path.join(root, id_)) for id_ in ids] if root else []


def _matches(ours: Sequence[Hashable], theirs: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The places of equal keys. A key that one side has more often could be any of them."""
    counts, other_counts = collections.Counter(ours), collections.Counter(theirs)
    if len(counts) < len(ours) or len(other_counts) < len(theirs):
        ours, theirs = _numbered(ours, counts), _numbered(theirs, other_counts)
    places = {key: at for at, key in enumerate(theirs)}
    return [(at, places[key]) for at, key in enumerate(ours) if key in places]


def _numbered(keys: Sequence[Hashable], counts: collections.Counter) -> list[Hashable]:
    seen: dict[Hashable, Any] = collections.defaultdict(itertools.count)
    return [(key, counts[key], next(seen[key])) for key in keys]


def _shared_classes(
    runs: Sequence[SavedRun], rows: Sequence[Rows], note: Note
) -> tuple[TaskSpec, np.ndarray]:
    """The task of both, and each run's numbers for its classes: -1 where it lacks one."""
    first, second = (run.task for run in runs)
    ours, theirs = (list(map(str, task.names.tolist())) for task in (first, second))
    found = _same_classes(first, second, rows)
    extra = sorted(set(range(second.outputs)) - set(found.values()))
    lone = [name for at, name in enumerate(ours) if at not in found] + [theirs[at] for at in extra]
    pairs = sorted(found.items())
    if not first.pairing.needs_shared_classes:
        pairs = [(at, found.get(at, -1)) for at in range(first.outputs)] + [(-1, n) for n in extra]
    elif not pairs and any(column.ndim == 2 for column in rows[0].values()):
        raise InputError(f"The runs share no output: {ours[0]!r} is not among the candidate's.")
    if renamed := [(ours[a], theirs[b]) for a, b in found.items() if ours[a] != theirs[b]]:
        example = "{!r} is taken for the candidate's {!r}".format(*renamed[0])
        note(f"{len(renamed):,} class(es) have other names. The baseline's {example}.")
    if any(a != b for a, b in found.items()):
        note("The runs number their classes differently, which is allowed for.")
    # A table without names shows only the classes that occur.
    if lone and all(run.task.class_names or not run.is_from_table for run in runs):
        fate = " They are left out." * first.pairing.needs_shared_classes
        note(f"{len(lone):,} class(es), such as {lone[0]!r}, are in only one of the runs.{fate}")
    has_own_names = first.class_names or not second.class_names
    names = [theirs[b] if a < 0 or (b >= 0 and not has_own_names) else ours[a] for a, b in pairs]
    return TaskSpec(first.options, len(names), names), np.array(pairs, int).reshape(-1, 2).T


def _same_classes(first: TaskSpec, second: TaskSpec, rows: Sequence[Rows]) -> dict[int, int]:
    """By name; then by the images that have them as labels; and, if no name tells, by place."""
    found: dict[int, int] = {}
    used: set[int] = set()

    def add(pairs: Iterable[tuple[int, int]]) -> None:
        for ours, theirs in pairs:
            if ours not in found and theirs not in used:
                found[ours] = theirs
                used.add(theirs)

    most = min(first.outputs, second.outputs)
    if first.class_names and second.class_names:
        for spelt in (str, loose):
            add(_matches(*(list(map(spelt, task.names)) for task in (first, second))))
    is_by_name = bool(found)
    if len(found) < most and (first.class_names or second.class_names):
        add(first.pairing.same_classes(*rows))
    if not is_by_name:
        add((at, at) for at in range(most))
    return found


def _units(runs: Sequence[SavedRun], places: np.ndarray, note: Note) -> np.ndarray | None:
    """One run's serve both. Images are independent only if neither run has them in one unit."""
    found = [
        np.unique(run.scores.units[at], return_inverse=True)[1]
        for run, at in zip(runs, places, strict=True)
        if run.scores.units is not None
    ]
    if len(found) < 2:
        return found[0] if found else None
    ours, theirs = found
    pairs = len(np.unique(ours * len(ours) + theirs))
    if pairs == ours.max() + 1 == theirs.max() + 1:
        return ours
    from scipy.sparse import coo_array, csgraph

    note("The runs' units differ. Images that share a unit in either run count as one unit.")
    links = coo_array((np.ones(len(ours)), (ours, theirs + len(ours))), [2 * len(ours)] * 2)
    return np.asarray(csgraph.connected_components(links, directed=False)[1][ours])


def _groups(runs: Sequence[SavedRun], places: np.ndarray, note: Note) -> dict[str, np.ndarray]:
    """One run's column serves both."""
    found: dict[str, np.ndarray] = {}
    for run, at in zip(runs, places, strict=True):
        for name, (values, codes) in run.scores.groups.items():
            column = np.array(values, object)[codes[at]]
            if moved := np.count_nonzero(found.setdefault(name, column) != column):
                note(f"{moved:,} image(s) differ in their {name}. The baseline's is used.")
    return found
