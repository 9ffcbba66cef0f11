"""Names that show a data set's splits. A score is never of training and test images together."""

import re
from collections.abc import Iterable

TRAIN = "train"

_SPLIT = re.compile(r"(?<![a-z])(train|test|val)(?:ing|id|idation)?(?:set)?(?![a-z])")


def splits_in(*paths: str) -> frozenset[str]:
    """Of "train", "test" and "val"."""
    return frozenset(split for path in paths for split in _SPLIT.findall(path.lower()))


def are_several(names: Iterable[str]) -> bool:
    """`test_valid` and `test_invalid` are classes, but `train` and `train_val` are splits."""
    each = set(map(splits_in, names))
    return len(each) > 1 and not frozenset.intersection(*each) - {TRAIN}


def named_for_splits(names: Iterable[str]) -> list[str]:
    """The held-out ones come first."""
    return sorted(filter(splits_in, names), key=lambda name: splits_in(name) == {TRAIN})
