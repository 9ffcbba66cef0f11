"""Python's values as the text of a table's cells. A list is JSON, and a missing value is empty."""

import json
import os
import re
from typing import Any

# How pandas and NumPy print their missing values, whose types need not be imported then.
_MISSING = ("None", "nan", "<NA>", "NaT")
_NUMPY_SCALAR = re.compile(r"""\bnp\.(?:\w+\(('[^']*'|"[^"]*"|[^()]*)\)|(True|False)_)""")


def as_cell(value: Any) -> str:
    if isinstance(value, str):
        return str(value)
    plain = _plain(value)
    if isinstance(plain, list | dict):
        return json.dumps(plain, ensure_ascii=False, default=str)
    return "" if plain is None else str(plain)


def as_stored_cell(value: Any) -> str:
    """From a shard. JSON can spell half a surrogate pair, which no file could hold."""
    return as_cell(value).encode(errors="replace").decode().strip()


def _plain(value: Any) -> Any:
    if hasattr(value, "numpy") and not hasattr(value, "tolist"):  # TensorFlow's.
        value = value.numpy()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=str)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return None if str(value) in _MISSING else value


def without_numpy(cell: str) -> str:
    """pandas saves a list of NumPy's numbers as `[np.int64(0), np.int64(3)]`."""
    return _NUMPY_SCALAR.sub(r"\1\2", cell) if cell.startswith(("[", "(", "{")) else cell
