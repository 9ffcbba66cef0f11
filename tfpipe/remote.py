"""The half of `files` that goes through `tf.io.gfile`. It raises Python's errors."""

import contextlib
import errno
import io
import os
import re
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tfpipe.lazy import tf

REQUESTS_IN_FLIGHT = 64  # Each is mostly a wait.
_FILE_NAME = re.compile(r"\.(jpe?g|png|webp|bmp|tiff?|gif|avif|json|npz|csv|txt|tfrecord)$", re.I)


@contextlib.contextmanager
def _gfile() -> Iterator[Any]:
    try:
        yield tf.io.gfile
    except tf.errors.NotFoundError as error:
        raise FileNotFoundError(error.message) from error
    except tf.errors.OpError as error:
        raise OSError(error.message) from error


def exists(path: str) -> bool:
    with _gfile() as gfile:
        return bool(gfile.exists(path))


def is_folder(path: str) -> bool:
    with _gfile() as gfile:
        return bool(gfile.isdir(path))


def glob(pattern: str) -> list[str]:
    with _gfile() as gfile:
        return sorted(gfile.glob(pattern))


def entries(folder: str) -> list[tuple[str, bool]]:
    """Google Cloud Storage ends a folder's name with a slash. Elsewhere, one may have to ask."""
    with _gfile() as gfile:
        listed = [name for name in gfile.listdir(folder) if name.strip("/")]
    kinds = {name.strip("/"): name.endswith("/") for name in sorted(listed)}
    if not (folder.startswith("gs://") or any(kinds.values())):
        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
            # Beside a folder, a name like a file's may be one too.
            for like_a_file in (False, True):
                names = [name for name in kinds if bool(_FILE_NAME.search(name)) == like_a_file]
                paths = [os.path.join(folder, name) for name in names]
                kinds |= zip(names, pool.map(is_folder, paths), strict=True)
                if not any(kinds.values()):
                    break
    return sorted(kinds.items())


def size(path: str) -> int:
    with _gfile() as gfile:
        return int(gfile.stat(path).length)


def version(path: str) -> tuple[int, ...]:
    with _gfile() as gfile:
        status = gfile.stat(path)
    # Some keep no times, so only the content tells.
    return status.length, status.mtime_nsec, status.mtime_nsec or zlib.crc32(read(path))


def read(path: str) -> bytes:
    with _gfile() as gfile, gfile.GFile(path, "rb") as file:
        return bytes(file.read())


class Reader(io.RawIOBase):
    def __init__(self, path: str) -> None:
        with _gfile() as gfile:
            self._file, self._size, self._position = gfile.GFile(path, "rb"), size(path), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := (0, self._position, self._size)[whence] + offset) < 0:
            raise OSError(errno.EINVAL, "A place before the file's start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        with _gfile():
            self._file.seek(self._position)
            content = self._file.read(len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def download(path: str, local: str, is_a_folder: bool) -> None:
    if not is_a_folder:
        with _gfile() as gfile:
            return gfile.copy(path, local)
    os.mkdir(local)
    for name, is_inner in entries(path):
        download(os.path.join(path, name), os.path.join(local, name), is_inner)


def upload(local: str, path: str) -> None:
    """An object store needs no folders, and refuses them to a role that only has objects."""
    try:
        with _gfile() as gfile:
            gfile.copy(local, path, overwrite=True)
    except FileNotFoundError:
        with _gfile() as gfile:
            gfile.makedirs(os.path.dirname(path))
            gfile.copy(local, path, overwrite=True)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError), _gfile() as gfile:
        gfile.remove(path)
