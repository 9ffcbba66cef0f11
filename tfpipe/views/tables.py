"""Lists of operations as data, so that each kind of operation is traced only once."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

# Its kind, and a nest of Python numbers.
Operation = tuple[Hashable, Any]
# From a state, a kind and its numbers to the next state. Numbers that vary are scalar tensors.
Apply = Callable[[Any, Any, Any], Any]

# XLA fuses unrolled operations, which is faster to run, and far slower to compile if they are many.
_MOST_UNROLLED = 3


class Table:
    def __init__(self, lists: Sequence[Sequence[Operation]]) -> None:
        groups: dict[Hashable, tuple[int, Hashable, list[Any]]] = {}
        forms, rows = [], []
        for kind, numbers in itertools.chain(*lists):
            key = kind, _layout(numbers)
            form, _, members = groups.setdefault(key, (len(groups), kind, []))
            forms.append(form)
            rows.append(len(members))
            members.append(numbers)
        self._groups = [(kind, members) for _, kind, members in groups.values()]
        self._forms, self._rows = np.array(forms, np.int32), np.array(rows, np.int32)
        self._starts = np.cumsum([0, *map(len, lists)], dtype=np.int32)
        patterns = {tuple(forms[start:end]) for start, end in itertools.pairwise(self._starts)}
        self._shared = patterns.pop() if len(patterns) == 1 else None

    def run(self, position: tf.Tensor, state: Any, apply: Apply) -> Any:
        """Applies one of the lists to a tensor, whose shape each operation keeps."""

        def of_form(form: int, at: tf.Tensor, state: Any) -> Any:
            kind, members = self._groups[form]
            return apply(state, kind, _row(members, tf.gather(self._rows, at)))

        def step(at: tf.Tensor, state: Any) -> Any:
            each = [functools.partial(of_form, n, at, state) for n in range(len(self._groups))]
            return at + 1, _switch(tf.gather(self._forms, at), each)

        start = tf.gather(self._starts, position)
        if self._shared is not None and len(self._shared) <= _MOST_UNROLLED:
            for offset, form in enumerate(self._shared):
                state = of_form(form, start + offset, state)
            return state
        end = tf.gather(self._starts, position + 1)
        return tf.while_loop(
            lambda at, _: at < end,
            lambda at, old: _shaped_like(step(at, old), (at, old)),
            (start, tf.cast(state, tf.float32)),
        )[1]

    def once(self, position: tf.Tensor, state: Any, apply: Apply) -> Any:
        """For lists of one operation, which may change the state's shape."""
        row = tf.gather(self._rows, position)

        def of_group(kind: Hashable, members: list[Any]) -> Any:
            return apply(state, kind, _row(members, row))

        each = [functools.partial(of_group, *group) for group in self._groups]
        return _switch(tf.gather(self._forms, position), each)


def _switch(form: tf.Tensor, branches: Sequence[Callable[[], Any]]) -> Any:
    return branches[0]() if len(branches) == 1 else tf.switch_case(form, branches)


def _shaped_like(new: Any, old: Any) -> Any:
    return tf.nest.map_structure(lambda one, like: tf.ensure_shape(one, like.shape), new, old)


def _layout(numbers: Any) -> Hashable:
    if isinstance(numbers, dict):
        return tuple(map(_layout, numbers.values()))
    return tuple(map(_layout, numbers)) if isinstance(numbers, tuple | list) else None


def _row(members: list[Any], row: tf.Tensor) -> Any:
    """A number that all members share stays a Python number."""

    def leaf(*column: Any) -> Any:
        if len(set(column)) == 1:
            return column[0]
        is_whole = all(isinstance(one, int) for one in column)
        return tf.gather(np.array(column, np.int32 if is_whole else np.float32), row)

    columns = zip(*map(tf.nest.flatten, members), strict=True)
    return tf.nest.pack_sequence_as(members[0], [leaf(*column) for column in columns])
