"""One formula for tensors and for arrays: `xp = library_of(values)`, and then TensorFlow's names.

The step gives tensors to the merge and the scores. Saved outputs are arrays, and need no import.
"""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tfpipe.lazy import tf

_LEAST_NORMAL = np.finfo(np.float32).smallest_normal


class _TopK(NamedTuple):
    values: np.ndarray
    indices: np.ndarray


def _exp(logs: np.ndarray) -> np.ndarray:
    """TensorFlow takes subnormal floats for zero, which a high temperature would show."""
    return np.asarray(np.exp(np.where(logs < np.log(_LEAST_NORMAL), -np.inf, logs)))


def _log(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(values, np.full_like(values, -np.inf), where=values >= _LEAST_NORMAL))


def _softmax(logits: np.ndarray) -> np.ndarray:
    terms = _exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(terms / terms.sum(-1, keepdims=True))


def _top_k(values: np.ndarray, count: int) -> _TopK:
    order = np.argsort(-values, stable=True)[..., :count].astype(np.int32)
    return _TopK(np.take_along_axis(values, order, -1), order)


_NUMPY = SimpleNamespace(
    **{
        name: getattr(np, name)
        for name in (
            *("abs", "equal", "maximum", "square", "where"),
            *("pad", "reshape", "transpose", "zeros_like", "float32", "int32", "uint8"),
        )
    },
    argmax=lambda values, axis, dtype: values.argmax(axis).astype(dtype),
    cast=np.ndarray.astype,
    exp=_exp,
    gather=lambda values, indices: values[indices],
    math=SimpleNamespace(log=_log, top_k=_top_k),
    nn=SimpleNamespace(softmax=_softmax),
    one_hot=lambda indices, depth: (indices[..., None] == np.arange(depth)).astype(np.float32),
    reduce_any=np.any,
    reduce_max=np.max,
    reduce_mean=np.mean,
    reduce_min=np.min,
    reduce_sum=lambda values, axis, keepdims=False: values.sum(axis, values.dtype, None, keepdims),
)


def library_of(values: Any) -> Any:
    return _NUMPY if isinstance(values, np.ndarray) else tf
