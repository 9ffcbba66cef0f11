"""Finds an order of the classes under which a model would score far better.

Any run has some order that scores a little better by luck, and a model that gives one answer to
everything has one that scores much better. Neither may be offered as advice.
"""

import math
from typing import Any

import numpy as np

_FAR_BETTER = 2  # Times the mean recall of the classes that move.
_EVIDENCE = 7.0  # In nats, beyond what the choice among the orders explains.
_MOST_MATCHED = 4000  # Classes. Matching takes their square in memory.


def better_order(confusion: Any) -> np.ndarray | None:
    """Each label's right output. The counts, dense or sparse, are by label.

    Of an offset and a free order that gain about alike, the offset is given.
    """
    from scipy import sparse

    counts = sparse.csr_array(confusion, dtype=np.float64)
    same = np.arange(counts.shape[0])
    shifted = (np.roll(same, step) for step in (-1, 1))
    orders = [one for one in shifted if _is_far_better(counts, same, one, choices=math.log(2))]
    orders += [_matched(counts)]
    hits = [counts[same, order].sum() for order in orders]
    best = next(one for one, own in zip(orders, hits, strict=True) if own >= 0.99 * max(hits))
    return best if np.count_nonzero(counts.sum(1)[best != same]) > 1 else None


def offset_of(order: np.ndarray) -> int:
    """What the order adds to every label, going round at the ends; else 0."""
    same = np.arange(len(order))
    return next((step for step in (1, -1) if np.array_equal(order, np.roll(same, -step))), 0)


def _matched(counts: Any) -> np.ndarray:
    """The order with the most hits, less each of its cycles that the counts do not prove."""
    order = np.arange(counts.shape[0])
    seen = np.flatnonzero(counts.sum(0) + counts.sum(1))
    is_outdone = counts.max(1).toarray().ravel() > _FAR_BETTER * counts.diagonal() + _EVIDENCE
    if len(seen) > _MOST_MATCHED or not is_outdone.any():
        return order
    from scipy import optimize

    gains = counts[seen][:, seen].toarray() + 0.1 * np.eye(len(seen))  # A tie moves nothing.
    order[seen] = seen[optimize.linear_sum_assignment(gains, maximize=True)[1]]
    left = set(np.flatnonzero(order != np.arange(len(order))).tolist())
    while left:
        cycle = [left.pop()]
        while (following := int(order[cycle[-1]])) in left:
            left.remove(following)
            cycle.append(following)
        choices = len(cycle) * math.log(len(order))
        if not _is_far_better(counts, np.array(cycle), order[cycle], choices):
            order[cycle] = cycle
    return order


def _is_far_better(counts: Any, labels: np.ndarray, outputs: np.ndarray, choices: float) -> bool:
    """`choices` is the logarithm of the number of such moves that there were to choose from."""
    sizes, old, new = counts.sum(1)[labels], counts[labels, labels], counts[labels, outputs]
    present = sizes > 0
    before, after = ((hits[present] / sizes[present]).mean() for hits in (old, new))
    # An output that no label has may just be the model's favourite mistake.
    if after <= _FAR_BETTER * before or (after < 0.5 and not present.all()):
        return False
    both = old.sum() + new.sum()
    evidence = sum(n * math.log(2 * n / both) for n in (old.sum(), new.sum()) if n)
    return bool(new.sum() > old.sum() and evidence > choices + _EVIDENCE)
