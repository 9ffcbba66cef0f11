"""NumPy's archives, which a killed process or a disk may have damaged."""

import contextlib
import errno
import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfpipe import files

# What reading a damaged zip file raises. A RuntimeError is a wrong bit that asks for a password, or
# for an unknown compression.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError)


def as_archive(arrays: Mapping[str, Any]) -> bytes:
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()


@contextlib.contextmanager
def open_archive(path: str) -> Iterator[Any]:
    try:
        with files.reading(path) as file, np.load(file) as archive:
            yield archive
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        raise zipfile.BadZipFile("A member starts before the file does") from error
